"""Move Expand, which only creates a view, after the elementwise nodes that consume it.

Exporters expand a [batch, length] mask to [batch, 1, length, length] and then convert it, which
would take memory quadratic in the length.
"""

from __future__ import annotations

import numpy as np

from qops.graph.ir import Node
from qops.graph.nodes import copy_node, get_other_input
from qops.graph.op_traits import ELEMENTWISE_OPS
from qops.graph.rewriter import Rewriter
from qops.graph.schemas import SCHEMAS

# Per-axis parameters depend on the shape of the input.
_SHAPE_INDEPENDENT_OPS = [op for op in ELEMENTWISE_OPS if "axis" not in SCHEMAS[op].attributes]
_MAX_SEARCH_DEPTH = 6


def sink_expand(rewriter: Rewriter) -> None:
    for node in rewriter.iter_nodes("And"):
        _convert_and_to_expand(rewriter, node)
    if not rewriter.contains_op("Expand"):
        return
    for node in rewriter.iter_nodes(*_SHAPE_INDEPENDENT_OPS):
        for _ in range(_MAX_SEARCH_DEPTH):
            if (hoisted_node := _hoist_above_expand(rewriter, node)) is None:
                break
            node = hoisted_node


def _hoist_above_expand(rewriter: Rewriter, node: Node) -> Node | None:
    """If all variable inputs of `node` are expanded to one shape, hoist and return `node`."""
    expands = {
        value: rewriter.get_producer(value, "Expand")
        for value in node.inputs
        if value not in rewriter.constants
    }
    sources = {value: expand.inputs[0] for value, expand in expands.items() if expand}
    shapes = {expand.inputs[1] for expand in expands.values() if expand}
    if len(shapes) != 1 or len(sources) != len(expands):
        return None
    unexpanded = rewriter.create_value(node.outputs[0], rewriter.dtypes[node.outputs[0]])
    hoisted_node = copy_node(
        node, inputs=[sources.get(v, v) for v in node.inputs], outputs=[unexpanded]
    )
    expand_node = Node("Expand", [unexpanded, *shapes], node.outputs, name=node.name)
    rewriter.replace_node(node, hoisted_node, expand_node)
    return hoisted_node


def _convert_and_to_expand(rewriter: Rewriter, node: Node) -> None:
    """An And with an all-true operand only broadcasts its other operand."""
    for value in node.inputs:
        if _is_all_true(rewriter, value, _MAX_SEARCH_DEPTH):
            shape = rewriter.create_value(value, np.int64)
            rewriter.replace_node(
                node,
                Node("Shape", [value], [shape], name=node.name),
                copy_node(node, op="Expand", inputs=[get_other_input(node, value), shape]),
            )
            return


def _is_all_true(rewriter: Rewriter, value: str, max_depth: int) -> bool:
    """Whether `value` is a true constant, or `Range(0, n, 1) >= 0`, under Expand and Unsqueeze."""
    if value in rewriter.constants:
        return bool(rewriter.constants[value].all())
    if (expand := rewriter.get_producer(value, "Expand")) and max_depth:
        return _is_all_true(rewriter, expand.inputs[0], max_depth - 1)
    comparison = rewriter.get_producer(value, "GreaterOrEqual")
    if comparison is None or not _is_constant_equal(rewriter, comparison.inputs[1], 0):
        return False
    positions = comparison.inputs[0]
    for _ in range(max_depth):
        if unsqueeze := rewriter.get_producer(positions, "Unsqueeze"):
            positions = unsqueeze.inputs[0]
    range_node = rewriter.get_producer(positions, "Range")
    return (
        range_node is not None
        and _is_constant_equal(rewriter, range_node.inputs[0], 0)
        and _is_constant_equal(rewriter, range_node.inputs[2], 1)
    )


def _is_constant_equal(rewriter: Rewriter, value: str, number: int) -> bool:
    return value in rewriter.constants and bool((rewriter.constants[value] == number).all())
