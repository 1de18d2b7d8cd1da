"""Show a model's inputs and outputs, what runs in int8, and what does not and why."""

from __future__ import annotations

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator

from qops.cli import models
from qops.cli.terminal import Report, format_shape, render_table, truncate_name
from qops.compiler import build_executable, import_graph, optimize_graph
from qops.errors import ModelError
from qops.graph.block_weights import count_weights
from qops.graph.ir import Graph, Node
from qops.graph.nodes import has_attribute
from qops.graph.op_traits import LAYER_OPS, selects_elements
from qops.onnx.dtypes import FLOAT32, INT8, UINT8, get_type_name
from qops.onnx.model import OnnxValueInfo, iter_nested_nodes
from qops.onnx.reader import read_model
from qops.onnx.source import FileSource

# The values of a step's "arithmetic" key, in the order of the table.
_ARITHMETIC_KINDS = _INT8, _DYNAMIC_INT8, _FLOAT, _CONVERSION, _DATA_MOVEMENT = (
    "int8",
    "int8, scaled on the fly",
    "float32",
    "conversion",
    "shapes and indexing",
)
_CONVERSION_OPS = {"Cast", "DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"}
_FLOAT_DIAGNOSTIC_PREFIX = "stays float: "
_DEFAULT_FLOAT_REASON = "the file computes it in float"
_MAX_NAMES_PER_REASON = 3


def configure_parser(parser: argparse.ArgumentParser) -> None:
    models.add_model_argument(parser)
    models.add_compiler_arguments(parser)


def build_report(arguments: argparse.Namespace) -> Report:
    model_path = models.resolve_model_path(arguments.model)
    with models.prefix_model_errors(arguments.model):
        model = read_model(FileSource(model_path))
    report: Report = {
        "model": arguments.model,
        "producer": model.metadata.producer_name,
        "nodes_in_file": len(list(iter_nested_nodes(model.nodes))),
        "inputs": [_describe_value(value) for value in model.inputs],
        "outputs": [_describe_value(value) for value in model.outputs],
        "unsupported": [],
    }
    try:
        graph = import_graph(model)
        diagnostics = optimize_graph(graph, models.get_compiler_options(arguments))
        float_reasons = {
            diagnostic.node: diagnostic.message.removeprefix(_FLOAT_DIAGNOSTIC_PREFIX)
            for diagnostic in diagnostics
            if diagnostic.message.startswith(_FLOAT_DIAGNOSTIC_PREFIX)
        }
        steps = [
            _describe_step(nested, node, float_reasons)
            for nested in graph.iter_graphs()
            for node in nested.nodes
        ]
        build_executable(graph)
    except ModelError as error:
        summary, *problems = str(error).split("\n  ")
        return report | {
            "unsupported": problems or [summary],
            "error": "qops cannot run this model",
        }
    missed_fusions = [
        {"node": diagnostic.node, "reason": diagnostic.message}
        for diagnostic in diagnostics
        if not diagnostic.message.startswith(_FLOAT_DIAGNOSTIC_PREFIX)
    ]
    return report | {"steps": steps, "not_fused": missed_fusions}


def render_report(report: Report) -> Iterator[str]:
    yield f"{report['model']}: {report['nodes_in_file']} nodes"
    for title, values in (("Input", report["inputs"]), ("Output", report["outputs"])):
        yield ""
        rows = [(value["name"], value["type"], format_shape(value["shape"])) for value in values]
        yield from render_table([title, "Type", "Shape"], rows)
    if report["unsupported"]:
        yield from ("", "Unsupported:", *(f"  {problem}" for problem in report["unsupported"]))
        return
    steps = report["steps"]
    yield from ("", f"Everything is supported, and runs as {len(steps)} steps.", "")
    yield from render_table(["Arithmetic", "Operator", ">Steps", ">Weights"], _count_steps(steps))
    float_steps = [
        (f"{step['op']}: {step['reason']}", step["name"])
        for step in steps
        if step["arithmetic"] == _FLOAT
    ]
    yield from _render_reasons("Stays float", float_steps)
    yield from _render_reasons("Not fused", [(n["reason"], n["node"]) for n in report["not_fused"]])


def _describe_value(value: OnnxValueInfo) -> Report:
    return {"name": value.name, "type": get_type_name(value.element_type), "shape": value.shape}


def _describe_step(graph: Graph, node: Node, float_reasons: dict[str, str]) -> Report:
    name, arithmetic = node.name or node.outputs[0], _classify_arithmetic(graph, node)
    weights = count_weights(node)
    step = {"name": name, "op": node.op, "arithmetic": arithmetic, "weights": weights}
    if arithmetic == _FLOAT:
        step["reason"] = float_reasons.get(name, _DEFAULT_FLOAT_REASON)
    return step


def _classify_arithmetic(graph: Graph, node: Node) -> str:
    if node.op in LAYER_OPS:
        return (
            _DYNAMIC_INT8
            if has_attribute(node, "dynamic", "quantizes_input")
            else _INT8
            if has_attribute(node, "w_zero_point")
            else _FLOAT
        )
    if node.get_subgraphs():
        return _DATA_MOVEMENT
    if node.op in _CONVERSION_OPS:
        return _CONVERSION
    is_data_movement = selects_elements(node) and not node.op.endswith("Pool")
    if is_data_movement or node.op in ("Concat", "ConstantOfShape", "Identity", "Shape"):
        return _DATA_MOVEMENT
    dtypes = {graph.dtypes[value] for value in (*node.inputs, *node.outputs) if value}
    return _INT8 if dtypes & {UINT8, INT8} else _FLOAT if FLOAT32 in dtypes else _DATA_MOVEMENT


def _count_steps(steps: list[Report]) -> Iterator[tuple[str, str, int, str]]:
    step_counts: Counter[tuple[str, str]] = Counter()
    weight_counts: Counter[tuple[str, str]] = Counter()
    for step in steps:
        key = step["arithmetic"], "any" if step["arithmetic"] == _DATA_MOVEMENT else step["op"]
        step_counts[key] += 1
        weight_counts[key] += step["weights"]
    for key in sorted(
        step_counts,
        key=lambda key: (_ARITHMETIC_KINDS.index(key[0]), -weight_counts[key], -step_counts[key]),
    ):
        yield *key, step_counts[key], f"{weight_counts[key]:,}" if weight_counts[key] else ""


def _render_reasons(title: str, reasons_and_names: list[tuple[str, str]]) -> Iterator[str]:
    names_by_reason = defaultdict(list)
    for reason, name in reasons_and_names:
        names_by_reason[reason].append(name)
    yield from ("", f"{title}:" if names_by_reason else f"{title}: nothing")
    for reason, names in names_by_reason.items():
        yield f"  {reason}"
        yield from (f"      {truncate_name(name)}" for name in names[:_MAX_NAMES_PER_REASON])
        if len(names) > _MAX_NAMES_PER_REASON:
            yield f"      and {len(names) - _MAX_NAMES_PER_REASON} more"
