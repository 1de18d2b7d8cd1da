"""`quantize_model`: validate the arguments, run the stages and write the result."""

from __future__ import annotations

import importlib.util
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qops.float_mode import use_standard_float_mode
from qops.onnx.source import PathOrBytes
from qops.quantizer.report import QuantizationReport

if TYPE_CHECKING:
    from qops.quantizer.calibration import ProgressTracker


@use_standard_float_mode
def quantize_model(
    model: PathOrBytes,
    output_path: str | os.PathLike[str],
    calibration_feeds: Iterable[Mapping[str, Any]] | None = None,
    *,
    weight_bits: int = 8,
    min_snr_db: float | None = None,
    track_progress: ProgressTracker | None = None,
) -> QuantizationReport:
    """Write an int8 version of the float `model` to `output_path`, atomically.

    `calibration_feeds` yields at least 8 feed dictionaries, and is read once. Without it, matrix
    products are quantized dynamically, and `weight_bits=4` stores their weights in blocks.
    With `min_snr_db`, tensors stay float until every output
    reaches that signal-to-noise ratio on held-out feeds; ValueError is raised if none can.
    `track_progress(label, items)` must yield `items`, and may display a counter.
    """
    if weight_bits not in (4, 8):
        raise ValueError(f"weight_bits must be 4 or 8, not {weight_bits!r}")
    if weight_bits == 4 and calibration_feeds is not None:
        raise ValueError("weight_bits=4 does not use calibration data: omit the data")
    if isinstance(calibration_feeds, Mapping):
        raise TypeError("calibration_feeds must be an iterable of feeds, not a single feed")
    if min_snr_db is not None and not (math.isfinite(min_snr_db) and abs(min_snr_db) <= 150):
        raise ValueError(f"min_snr_db must be between -150 and 150, not {min_snr_db}")
    if min_snr_db is not None and calibration_feeds is None:
        raise ValueError("min_snr_db needs calibration data, on which to measure the noise")
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("quantize_model needs onnx: install it, or qops's [quantize] extra")
    from qops.quantizer.stages import run_stages

    return run_stages(
        model,
        Path(output_path),
        calibration_feeds,
        weight_bits,
        None if min_snr_db is None else float(min_snr_db),
        track_progress or (lambda label, items: items),
    )
