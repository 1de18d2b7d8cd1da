"""Find the layers in which a quantized model loses accuracy against its float original."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qops.cli import models
from qops.cli.arguments import require_extra
from qops.cli.inputs import (
    Feed,
    add_input_argument,
    append_shapes_to_errors,
    get_input_paths,
    get_synthetic_names,
    render_inputs,
)
from qops.cli.layer_noise import LayerNoise, find_quantizing_nodes, measure_layers
from qops.cli.node_names import find_layer_nodes
from qops.cli.output_noise import NoiseMeter, find_token_mask
from qops.cli.snr import DEGRADED_DB, EXACT_DB
from qops.cli.synthetic_inputs import add_shape_argument, build_feed
from qops.cli.terminal import Report, render_table, truncate_name
from qops.compiler import CompilerOptions, import_graph, optimize_graph
from qops.graph.ir import Graph
from qops.onnx.model import OnnxNode
from qops.onnx.reader import read_model
from qops.onnx.source import FileSource
from qops.output_files import validate_output_path
from qops.session import InferenceSession

_WORST_LAYER_COUNT = 5
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


class _LoadedModel(NamedTuple):
    path: str
    session: InferenceSession
    onnx_nodes: list[OnnxNode]
    graph: Graph


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("float", metavar="FLOAT", help=f"the original: {models.MODEL_HELP}")
    parser.add_argument(
        "quantized",
        nargs="?",
        metavar="INT8",
        help="the model that was made from FLOAT; with --quantize, the default is FLOAT",
    )
    add_input_argument(parser)
    add_shape_argument(parser)
    models.add_compiler_arguments(parser)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw a .png, .svg or .pdf")


def build_report(arguments: argparse.Namespace) -> Report:
    _resolve_positional_arguments(arguments)
    if arguments.plot:
        require_extra("matplotlib", "plot", "--plot")
    options = models.get_compiler_options(arguments)
    has_mode_flags = options.per_token or options.quantize
    float_model = _load_model(arguments.float, CompilerOptions())
    quantized_model = _load_model(arguments.quantized, options)
    if find_quantizing_nodes(float_model.graph):
        raise ValueError(f"FLOAT {arguments.float} is quantized: give the float model first")
    output_names = _find_common_outputs(float_model.session, quantized_model.session)
    model_inputs = float_model.session.get_inputs()
    input_paths = itertools.chain(
        get_input_paths(model_inputs, arguments.inputs),
        models.iterate_model_files(float_model.path),
        models.iterate_model_files(quantized_model.path),
    )
    validate_output_path(arguments.plot, _PLOT_SUFFIXES, input_paths)

    feed, feed_report = build_feed(model_inputs, arguments)
    with append_shapes_to_errors(feed_report):
        expected_outputs, actual_outputs = (
            dict(zip(output_names, model.session.run(output_names, feed), strict=True))
            for model in (float_model, quantized_model)
        )
    _validate_signal(expected_outputs)
    # --per-token and --quantize skip padded tokens, whose values are then unspecified.
    token_mask = find_token_mask(feed) if has_mode_flags else None
    meter = NoiseMeter(expected_outputs, actual_outputs, token_mask)
    if has_mode_flags:  # their passes analyze the whole graph, so they cannot run per subgraph
        optimize_graph(quantized_model.graph, options)
    layers, paired_names = measure_layers(
        float_model.graph, quantized_model.graph, feed, meter, is_optimized=has_mode_flags
    )
    if not layers and options.quantize:
        raise ValueError(f"--quantize finds no matrix product to quantize in {arguments.quantized}")
    if not layers:
        raise ValueError(
            f"no 8-bit layer of {arguments.quantized} has a tensor name from {arguments.float}: "
            "give the float model first, as the exact file that was quantized"
        )
    report: Report = {
        "warnings": [],
        "float": arguments.float,
        "quantized": arguments.quantized,
        "per_token": options.per_token,
        "quantize": options.quantize,
        "inputs": feed_report,
        "outputs": meter.snr_db,
        "output_channels": meter.describe_channels(),
        "layers": [layer._asdict() for layer in layers],
        "quantized_tensors": len(find_quantizing_nodes(quantized_model.graph)),
        "worst": [
            entry | _describe_nodes(float_model.onnx_nodes, layers[entry["layer"]], paired_names)
            for entry in _rank_layers(layers)[:_WORST_LAYER_COUNT]
        ],
        "plot": arguments.plot and str(arguments.plot),
    }
    report["warnings"] += _generate_warnings(report)
    if arguments.plot:
        from qops.cli.plot import plot_noise

        plot_noise(report, arguments.plot)
    return report


def render_report(report: Report) -> Iterator[str]:
    for warning in report["warnings"]:
        yield from (f"Warning: {warning}", "")
    yield from render_inputs(report["inputs"])
    yield from ("", "Signal-to-noise in dB. Higher is better, and 6 dB is one bit.")
    yield "  So far     this tensor in the quantized model"
    yield "  Alone      this tensor when its layer gets exact inputs"
    yield from ("  At output  the worst output when only this layer is quantized", "")
    snr_keys = ("so_far", "alone", "at_output")
    layer_rows = [
        (index, layer["tensor"], layer["op"], *(_format_db(layer[key]) for key in snr_keys))
        for index, layer in enumerate(report["layers"])
    ]
    yield from render_table(
        [">#", "Tensor", "Operator", ">So far", ">Alone", ">At output"], layer_rows
    )
    yield from ("", *_render_outputs(report), "", *_render_worst_layers(report))
    if report["plot"]:
        yield from ("", f"Wrote {report['plot']}")


def _resolve_positional_arguments(arguments: argparse.Namespace) -> None:
    """With --quantize, INT8 defaults to FLOAT, and argparse may have stored an INPUT in it."""
    second_argument = arguments.quantized
    if not arguments.quantize:
        if second_argument is None:
            raise argparse.ArgumentError(None, "INT8 is required unless --quantize is given")
    elif second_argument is None:
        arguments.quantized = arguments.float
    elif second_argument.lower().endswith((".npy", ".npz")):
        arguments.quantized = arguments.float
        arguments.inputs = [second_argument, *arguments.inputs]


def _load_model(address: str, options: CompilerOptions) -> _LoadedModel:
    """`options` apply to the session. The graph is not optimized."""
    path = models.resolve_model_path(address)
    with models.prefix_model_errors(address):
        session = InferenceSession(path, per_token=options.per_token, quantize=options.quantize)
        model = read_model(FileSource(path))
        onnx_nodes = list(model.nodes)
        return _LoadedModel(path, session, onnx_nodes, import_graph(model))


def _find_common_outputs(*sessions: InferenceSession) -> list[str]:
    float_inputs, quantized_inputs = (
        sorted(entry.name for entry in session.get_inputs()) for session in sessions
    )
    if float_inputs != quantized_inputs:
        raise ValueError(f"the models take different inputs: {float_inputs} and {quantized_inputs}")
    float_outputs, quantized_outputs = (
        [entry.name for entry in session.get_outputs()] for session in sessions
    )
    common_outputs = [name for name in float_outputs if name in quantized_outputs]
    if not common_outputs:
        raise ValueError(
            f"the models have no output in common: {float_outputs} and {quantized_outputs}"
        )
    return common_outputs


def _validate_signal(expected_outputs: Feed) -> None:
    """Reject outputs without finite values, against which every layer would measure as exact."""
    for name, array in expected_outputs.items():
        if array.size and np.isnan(array).all():
            raise ValueError(f"the float model's output {name!r} is all NaN on these inputs")
    if not any(array.size for array in expected_outputs.values()):
        raise ValueError("the float model's outputs are empty on these inputs")


def _rank_layers(layers: list[LayerNoise]) -> list[Report]:
    """Sort the inexact layers by their share of the summed `at_output` noise power."""
    noise_powers = {
        index: 10 ** (-layer.at_output / 10)
        for index, layer in enumerate(layers)
        if layer.at_output < EXACT_DB
    }
    total_power = sum(noise_powers.values())
    return [
        {"layer": index, "tensor": layers[index].tensor, "share": power / total_power}
        for index, power in sorted(noise_powers.items(), key=lambda item: -item[1])
    ]


def _describe_nodes(
    onnx_nodes: list[OnnxNode], layer: LayerNoise, paired_names: set[str]
) -> Report:
    nodes = find_layer_nodes(
        onnx_nodes, layer.tensor, paired_names, include_consumers=layer.is_8_bit
    )
    return {
        "nodes": [node.name for node in nodes if node.name],
        "unnamed_node_count": sum(not node.name for node in nodes),
    }


def _generate_warnings(report: Report) -> Iterator[str]:
    if synthetic_names := get_synthetic_names(report["inputs"]):
        yield (
            f"the inputs {synthetic_names} are synthetic, so these figures do not predict accuracy "
            "on real data or match calibrated ranges: give real ones."
        )
    paired_count, quantized_count = len(report["layers"]), report["quantized_tensors"]
    if 2 * paired_count < quantized_count:
        yield (
            f"only {paired_count} of {quantized_count} 8-bit tensors are paired with a float "
            "tensor: is this the same network?"
        )
    for name, channels in report["output_channels"].items():
        if channels["degraded_count"]:
            yield (
                f"{channels['degraded_count']} of {channels['channel_count']} channels on axis "
                f"{channels['axis']} of output {name!r} are below {DEGRADED_DB:.0f} dB, "
                "and retain less than one bit."
            )


def _render_outputs(report: Report) -> Iterator[str]:
    rows = []
    for name, snr_db in report["outputs"].items():
        channels = report["output_channels"].get(name, {"axis": "", "worst": []})
        worst_channels = ", ".join(
            f"{entry['channel']}: {_format_db(entry['snr_db'])}" for entry in channels["worst"]
        )
        rows.append((name, _format_db(snr_db), channels["axis"], worst_channels))
    yield from render_table(["Output", ">dB", ">Axis", "Worst channels (index: dB)"], rows)


def _render_worst_layers(report: Report) -> Iterator[str]:
    if not report["worst"]:
        yield "No layer alone changes the outputs."
        return
    rows = []
    for entry in report["worst"]:
        layer = report["layers"][entry["layer"]]
        snr, share = _format_db(layer["at_output"]), f"{entry['share']:.0%}"
        rows.append((entry["layer"], layer["tensor"], layer["op"], snr, share))
    yield from render_table(
        [">#", "Most accuracy is lost in", "Operator", ">At output", ">Share of noise"], rows
    )
    yield from ("", "To keep a layer float, add its nodes to the quantizer's nodes_to_exclude:")
    if report["quantize"]:
        yield "(--quantize excludes no nodes: use ONNX Runtime's quantize_dynamic and --per-token)"
    for entry in report["worst"]:
        line = f"  {truncate_name(entry['tensor'])}: {entry['nodes']}"  # full node names
        if entry["unnamed_node_count"]:
            line += f" and {entry['unnamed_node_count']} unnamed, which must be named first"
        yield line


def _format_db(snr_db: float) -> str:
    return "exact" if snr_db >= EXACT_DB else f"{snr_db:.1f}"
