"""If, Loop and Scan. cpp/src/runtime/nodes/control_flow.cpp gives the native nodes' layouts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qops.graph.ir import Graph, ValueInfo
from qops.graph.shape_inference import ShapeInference
from qops.onnx.container_types import format_dtype, get_container_kind
from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import BOOL, INT64, DType
from qops.onnx.graph_importer import BodyInput, Subgraph
from qops.onnx.limits import MAX_RANK, MAX_TENSOR_ELEMENTS
from qops.onnx.model import OnnxGraph, OnnxValueInfo
from qops.onnx.registry import INTS, POSITIVE_INT, Attribute, lowers, make_required

_GRAPH = make_required(Attribute(OnnxGraph))
_DIRECTIONS = Attribute(list, None, (0, 1))
_BRANCH_NAMES = ("then_branch", "else_branch")


@lowers("If", "bool", outputs=None, then_branch=_GRAPH, else_branch=_GRAPH)
def lower_if(ctx: LoweringContext) -> list[str]:
    """With a constant condition, only the selected branch needs to be supported."""
    for name in _BRANCH_NAMES:
        _require_signature(ctx, name, 0, len(ctx.outputs))
    condition = ctx.get_constant(ctx.inputs[0])
    if condition is not None and condition.size == 1:
        branch = ctx.attrs["then_branch" if condition.item() else "else_branch"]
        results = ctx.importer.inline_subgraph(branch)
        ctx.copy_narrow_dtypes(branch.outputs)
        return results

    branches = [ctx.importer.lower_subgraph(ctx.attrs[name]) for name in _BRANCH_NAMES]
    dtypes, else_dtypes = ([x.dtype for x in branch.graph.outputs] for branch in branches)
    _require_dtypes(ctx, "else_branch", ctx.attrs["else_branch"].outputs, else_dtypes, dtypes)
    ranks = [_infer_output_ranks(x.graph) for x in branches if not x.always_fails]
    ranks = ranks or [[None] * len(dtypes)]
    attrs = {
        "then_branch": branches[0].graph,
        "else_branch": branches[1].graph,
        "output_ranks": _encode_ranks(_merge_ranks(ranks[0], ranks[-1])),
    }
    ctx.copy_narrow_dtypes(ctx.attrs["then_branch"].outputs)
    inputs = [ctx.inputs[0], *branches[0].captured_values, *branches[1].captured_values]
    return ctx.emit_node("If", inputs, dtypes, attrs)


@lowers("Loop", "int64? bool? any?*", outputs=None, body=_GRAPH)
def lower_loop(ctx: LoweringContext) -> list[str]:
    """As in ONNX Runtime, the body's condition ends the loop even if input 1 is omitted."""
    trip_count, condition, *initial_values = ctx.inputs
    if initial_values == [""]:
        initial_values = []
    ctx.require(all(initial_values), "an initial value of a loop-carried input is omitted")
    _require_carried_outputs(ctx, len(initial_values))
    _require_signature(ctx, "body", 2 + len(initial_values), 1 + len(ctx.outputs))
    onnx_body = ctx.attrs["body"]
    # Exporters declare the iteration number and the condition with the shape [] or [1].
    iteration_rank, condition_rank = (int(len(x.shape or ()) == 1) for x in onnx_body.inputs[:2])
    condition = ctx.emit(
        "Reshape", condition or ctx.add_constant(True), ctx.add_int64([1] * condition_rank)
    )
    body_inputs = [BodyInput(INT64, iteration_rank), BodyInput(BOOL, None)]
    body_inputs += [_make_body_input(ctx, 2 + i, None) for i in range(len(initial_values))]
    body = ctx.importer.lower_subgraph(onnx_body, body_inputs)
    _require_dtypes(ctx, "body", onnx_body.outputs, [body.graph.outputs[0].dtype], [BOOL])
    zeros = [0] * (len(ctx.outputs) - len(initial_values))
    attrs = {
        "iteration_rank": iteration_rank,
        "scan_output_axes": zeros,
        "scan_output_directions": zeros,
    }
    return _emit_loop(ctx, body, trip_count, condition, initial_values, [], attrs)


@lowers(
    "Scan",
    "any*",
    since=9,
    outputs=None,
    body=_GRAPH,
    num_scan_inputs=make_required(POSITIVE_INT),
    scan_input_axes=INTS,
    scan_input_directions=_DIRECTIONS,
    scan_output_axes=INTS,
    scan_output_directions=_DIRECTIONS,
)
def lower_scan(ctx: LoweringContext) -> list[str]:
    scan_input_count = ctx.attrs["num_scan_inputs"]
    carried_count = len(ctx.inputs) - scan_input_count
    ctx.require(
        carried_count >= 0,
        f"num_scan_inputs is {scan_input_count}, but the node has {len(ctx.inputs)} inputs",
    )
    _require_carried_outputs(ctx, carried_count)
    _require_signature(ctx, "body", len(ctx.inputs), len(ctx.outputs))
    attrs = {}
    for kind, count in (("input", scan_input_count), ("output", len(ctx.outputs) - carried_count)):
        for name in (f"scan_{kind}_axes", f"scan_{kind}_directions"):
            attrs[name] = ctx.attrs.get(name, [0] * count)
            ctx.require(
                len(attrs[name]) == count, f"{name} has {len(attrs[name])} entries, not {count}"
            )
    initial_values, scan_inputs = ctx.inputs[:carried_count], ctx.inputs[carried_count:]
    body_inputs = [_make_body_input(ctx, index, None) for index in range(carried_count)]
    for index, value in enumerate(scan_inputs, carried_count):
        _require_tensor(ctx, f"scan input {value!r}", ctx.get_dtype(value))
        rank = ctx.infer_rank(value)
        body_inputs.append(_make_body_input(ctx, index, rank - 1 if rank else None))
    body = ctx.importer.lower_subgraph(ctx.attrs["body"], body_inputs)
    # The native body also takes the iteration number, and passes the condition through.
    builder = ctx.importer.builder
    iteration, condition = (
        ValueInfo(builder.create_value("scan", dtype), dtype, ()) for dtype in (INT64, BOOL)
    )
    body.graph.dtypes |= {iteration.name: INT64, condition.name: BOOL}
    body.graph.inputs[:0] = iteration, condition
    body.graph.outputs.insert(0, condition)
    return _emit_loop(ctx, body, "", ctx.add_constant(True), initial_values, scan_inputs, attrs)


def _emit_loop(
    ctx: LoweringContext,
    body: Subgraph,
    trip_count: str,
    condition: str,
    initial_values: list[str],
    scan_inputs: list[str],
    attrs: dict[str, Any],
) -> list[str]:
    carried_count = len(initial_values)
    declarations = ctx.attrs["body"].outputs[-len(ctx.outputs) :]
    dtypes = [output.dtype for output in body.graph.outputs[1:]]
    _require_dtypes(ctx, "body", declarations, dtypes, list(map(ctx.get_dtype, initial_values)))
    ranks = _infer_loop_ranks(body.graph, list(map(ctx.infer_rank, initial_values)))
    empty_results = []
    for index, axis in enumerate(attrs["scan_output_axes"], carried_count):
        _require_tensor(ctx, f"scan output {declarations[index].name!r}", dtypes[index])
        rank = ranks[index]
        shape = _get_empty_shape(declarations[index], rank, axis)
        empty_results.append(ctx.add_constant(np.empty(shape, dtypes[index])))
        ranks[index] = len(shape) if rank == len(shape) - 1 else None
    ctx.copy_narrow_dtypes(declarations)
    inputs = [trip_count, condition, *initial_values, *scan_inputs, *empty_results]
    attrs |= {"body": body.graph, "output_ranks": _encode_ranks(ranks)}
    return ctx.emit_node("Loop", inputs + body.captured_values, dtypes, attrs)


def _get_empty_shape(declaration: OnnxValueInfo, rank: int | None, axis: int) -> list[int]:
    """Return a scan output's shape after no iterations. An unknown extent is 0."""
    shape = [extent if isinstance(extent, int) else 0 for extent in declaration.shape or ()]
    if rank not in (None, len(shape)) or math.prod(filter(None, shape)) > MAX_TENSOR_ELEMENTS:
        shape = [0] * (rank or 0)
    del shape[MAX_RANK - 1 :]
    shape.insert(axis % (len(shape) + 1), 0)
    return shape


def _infer_loop_ranks(body: Graph, initial_ranks: list[int | None]) -> list[int | None]:
    """Declare the ranks of the carried inputs that `body` preserves, and return its outputs' ranks.

    The result omits the condition. The file's declarations are not used, because a carried value
    may change its rank and still run in ONNX Runtime.
    """

    def infer_ranks(carried_ranks: list[int | None]) -> list[int | None]:
        for index, rank in enumerate(carried_ranks, 2):
            shape = None if rank is None else (None,) * rank
            body.inputs[index] = replace(body.inputs[index], shape=shape)
        return _infer_output_ranks(body)[1:]

    preserved_ranks = _merge_ranks(initial_ranks, infer_ranks(initial_ranks))
    ranks = infer_ranks(preserved_ranks)
    if _merge_ranks(preserved_ranks, ranks) != preserved_ranks:
        preserved_ranks = [None] * len(initial_ranks)
        ranks = infer_ranks(preserved_ranks)
    return preserved_ranks + ranks[len(initial_ranks) :]


def _infer_output_ranks(graph: Graph) -> list[int | None]:
    shapes = ShapeInference(graph)
    for node in graph.nodes:
        shapes.infer_node(node)
    return [shapes.get_rank(output.name) for output in graph.outputs]


def _merge_ranks(first: list[int | None], second: list[int | None]) -> list[int | None]:
    """Return each rank that is equal in `first` and `second`, and None for the others."""
    return [a if a == b else None for a, b in zip(first, second, strict=False)]


def _encode_ranks(ranks: list[int | None]) -> list[int]:
    return [-1 if rank is None else rank for rank in ranks]


def _make_body_input(ctx: LoweringContext, input_index: int, rank: int | None) -> BodyInput:
    return BodyInput(
        ctx.get_dtype(ctx.inputs[input_index]), rank, ctx.get_narrow_dtype(input_index)
    )


def _require_signature(
    ctx: LoweringContext, attribute: str, input_count: int, output_count: int
) -> None:
    graph = ctx.attrs[attribute]
    ctx.require(
        (len(graph.inputs), len(graph.outputs)) == (input_count, output_count),
        f"{attribute} has {len(graph.inputs)} inputs and {len(graph.outputs)} outputs, "
        f"not {input_count} and {output_count}",
    )


def _require_carried_outputs(ctx: LoweringContext, carried_count: int) -> None:
    ctx.require(
        len(ctx.outputs) >= carried_count,
        f"the node has {len(ctx.outputs)} outputs for {carried_count} loop-carried values",
    )


def _require_dtypes(
    ctx: LoweringContext,
    attribute: str,
    outputs: list[OnnxValueInfo],
    dtypes: Sequence[DType],
    expected_dtypes: Sequence[DType],
) -> None:
    """Compare the leading `outputs`, for which there are `expected_dtypes`."""
    for output, dtype, expected in zip(outputs, dtypes, expected_dtypes, strict=False):
        ctx.require(
            dtype == expected,
            f"output {output.name!r} of {attribute} is {format_dtype(dtype)}, "
            f"not {format_dtype(expected)}",
        )


def _require_tensor(ctx: LoweringContext, description: str, dtype: DType) -> None:
    ctx.require(
        not get_container_kind(dtype), f"{description} is {format_dtype(dtype)}, not a tensor"
    )
