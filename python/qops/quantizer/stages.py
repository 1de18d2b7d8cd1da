"""The stages of static and dynamic quantization, in order."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from qops.compiler import CompilerOptions, compile_model, import_graph
from qops.onnx.external_data import list_external_locations
from qops.onnx.model import Model
from qops.onnx.reader import read_model
from qops.onnx.source import PathOrBytes, open_source
from qops.output_files import validate_output_path
from qops.quantizer.block_weights import write_block_model
from qops.quantizer.calibration import Calibration, ProgressTracker
from qops.quantizer.editor import ModelEditor, is_op, load_editor
from qops.quantizer.layers import Layer, find_layers
from qops.quantizer.noise import CHANNEL_MARGIN_DB, OutputNoise, convert_to_db, measure_noise
from qops.quantizer.report import LayerReport, OutputReport, QuantizationReport
from qops.quantizer.search import Plan, PlanSearch
from qops.quantizer.writer import QdqWriter, write_dynamic_model, write_float_layers

_NO_LAYERS_MESSAGE = "the main graph has no Conv, Gemm or MatMul with a constant float32 weight"
_QUANTIZED_OP_MARKERS = ("Quant", "Dequant", "QLinear", "Integer", "NBits", "QGemm", "QAttention")


class _Candidate(NamedTuple):
    """A quantized model, with its noise on the held-out feeds."""

    plan: Plan
    editor: ModelEditor
    noises: dict[str, OutputNoise]

    def meets_budget(self, min_snr_db: float) -> bool:
        return all(noise.meets_budget(min_snr_db) for noise in self.noises.values())


def run_stages(
    model: PathOrBytes,
    output_path: Path,
    feeds: Iterable[Mapping[str, Any]] | None,
    weight_bits: int,
    min_snr_db: float | None,
    track_progress: ProgressTracker,
) -> QuantizationReport:
    source = open_source(model)
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    data_paths = [path.parent / name for name in list_external_locations(str(path))] if path else []
    validate_output_path(output_path, (".onnx",), [path, *data_paths] if path else [])
    _validate_float_model(read_model(source))
    editor = load_editor(source, path, needs_per_axis=feeds is not None)
    layers = find_layers(editor)
    if not layers:
        raise ValueError(_NO_LAYERS_MESSAGE)
    if feeds is None:
        editor, report = _quantize_dynamically(editor, layers, weight_bits)
    else:
        editor = write_float_layers(editor, layers)
        calibration = Calibration(editor, layers, feeds, track_progress)
        editor, report = _quantize_statically(editor, calibration, min_snr_db)
    return report._replace(
        float_bytes=source.size + sum(map(os.path.getsize, data_paths)),
        quantized_bytes=sum(map(os.path.getsize, editor.save(output_path))),
    )


def _validate_float_model(model: Model) -> None:
    for node in model.nodes:
        if any(marker in node.op for marker in _QUANTIZED_OP_MARKERS):
            raise ValueError(f"the model is already quantized: it has {node.describe_node()}")
    import_graph(model)


def _quantize_dynamically(
    editor: ModelEditor, layers: list[Layer], weight_bits: int
) -> tuple[ModelEditor, QuantizationReport]:
    products = [layer for layer in layers if layer.op != "Conv"]
    if not products:
        raise ValueError("the model's layers are all convolutions, which need calibration data")
    entries = [
        LayerReport(
            layer.name,
            layer.op,
            layer.input,
            False,
            None,
            "a convolution needs calibration data" if layer.op == "Conv" else None,
        )
        for layer in layers
    ]
    entries += _report_unsupported_layers(editor, layers)
    report = QuantizationReport("dynamic", 0, 0, 0, 0, {}, entries)
    write_model = write_block_model if weight_bits == 4 else write_dynamic_model
    return write_model(editor, products), report


def _quantize_statically(
    editor: ModelEditor, calibration: Calibration, min_snr_db: float | None
) -> tuple[ModelEditor, QuantizationReport]:
    if not calibration.layers:
        raise ValueError(_NO_LAYERS_MESSAGE)
    search = PlanSearch(calibration)
    plan, quantized_editor, noises = _choose_candidate(editor, calibration, search, min_snr_db)
    entries = []
    for layer in calibration.layers:
        quant_params = plan.tensor_params.get(layer.input)
        is_smoothed = quant_params is not None and quant_params.multipliers is not None
        snr_db = convert_to_db(search.trials[layer.input].noise)
        reason = None if quant_params else "too much noise at the outputs"
        entries.append(LayerReport(layer.name, layer.op, layer.input, is_smoothed, snr_db, reason))
    entries += _report_unsupported_layers(editor, calibration.layers)
    samples = calibration.samples
    counts = samples.calibration_count, len(samples.held_out.feeds)
    outputs = {name: _report_output(noise) for name, noise in noises.items()}
    return quantized_editor, QuantizationReport("static", 0, 0, *counts, outputs, entries)


def _choose_candidate(
    editor: ModelEditor, calibration: Calibration, search: PlanSearch, min_snr_db: float | None
) -> _Candidate:
    """Start from the default plan, and bisect the number of further tensors that stay float."""
    float_set = search.choose_float_set()
    remaining = [key for key in search.float_fallback_order if key not in float_set]

    def build_candidate(count: int) -> _Candidate:
        plan = search.make_plan({*float_set, *remaining[:count]})
        return _evaluate_plan(editor, calibration, plan)

    candidate = build_candidate(0)
    if min_snr_db is None or candidate.meets_budget(min_snr_db):
        return candidate
    # Keeping `failing_count` more entries float fails, and `passing_count` leaves no 8-bit layer.
    failing_count = 0
    passing_count = max(
        (i + 1 for i, key in enumerate(remaining) if isinstance(key, str)), default=0
    )
    best = None
    while passing_count - failing_count > 1:
        count = (failing_count + passing_count) // 2
        candidate = build_candidate(count)
        if candidate.meets_budget(min_snr_db):
            best, passing_count = candidate, count
        else:
            failing_count = count
    if best:
        return best
    name, noise = next(
        entry for entry in candidate.noises.items() if not entry[1].meets_budget(min_snr_db)
    )
    snr_db, channel_snr_db = _report_output(noise)
    raise ValueError(
        f"min_snr_db={min_snr_db:g} cannot be met, so nothing was written: with only the least "
        f"sensitive tensor in 8 bits, output {name!r} has {snr_db:.1f} dB, and its worst channel "
        f"{channel_snr_db:.1f} dB of the required {min_snr_db - CHANNEL_MARGIN_DB:g}"
    )


def _evaluate_plan(editor: ModelEditor, calibration: Calibration, plan: Plan) -> _Candidate:
    quantized_editor = QdqWriter(editor, calibration, plan).editor
    compiled = compile_model(read_model(quantized_editor.create_source()), CompilerOptions())
    output_names = [value.name for value in compiled.outputs]

    def run_quantized(feed: dict[str, Any]) -> dict[str, Any]:
        arrays = compiled.executable.native.run([feed[value.name] for value in compiled.inputs])
        return dict(zip(output_names, arrays, strict=True))

    feeds = calibration.track_progress("Evaluating", calibration.samples.held_out.feeds)
    pairs = ((calibration.simulator.compute_outputs(x, {}), run_quantized(x)) for x in feeds)
    return _Candidate(plan, quantized_editor, measure_noise(pairs))


def _report_output(noise: OutputNoise) -> OutputReport:
    return OutputReport(convert_to_db(noise.ratio), convert_to_db(noise.worst_channel_ratio))


def _report_unsupported_layers(editor: ModelEditor, layers: list[Layer]) -> list[LayerReport]:
    """Report the nodes that multiply by a weight, and that are not among `layers`."""
    products = {layer.product for layer in layers}
    reason = "the quantizer does not support this form"
    return [
        LayerReport(node.name or node.output[0], node.op_type, node.input[0], False, None, reason)
        for node in editor.nodes
        if node.output[0] not in products
        and (
            is_op(node, "Conv", "ConvTranspose", "LSTM", "GRU")
            or (
                is_op(node, "Gemm", "MatMul") and not editor.constants.keys().isdisjoint(node.input)
            )
        )
    ]
