"""The result of `quantize_model`."""

from __future__ import annotations

from typing import Literal, NamedTuple


class LayerReport(NamedTuple):
    """`snr_db` is the SNR at the outputs if only the layers that read `input` are quantized.

    It is None if it was not measured. `float_reason` is None for an 8-bit layer.
    """

    name: str
    op: str
    input: str
    is_smoothed: bool
    snr_db: float | None
    float_reason: str | None


class OutputReport(NamedTuple):
    snr_db: float
    worst_channel_snr_db: float


class QuantizationReport(NamedTuple):
    """`outputs` is measured on the held-out feeds, so it is empty in dynamic mode."""

    mode: Literal["static", "dynamic"]
    float_bytes: int
    quantized_bytes: int
    calibration_feed_count: int
    held_out_feed_count: int
    outputs: dict[str, OutputReport]
    layers: list[LayerReport]
