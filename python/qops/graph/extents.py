"""Trace the extents that a graph computes at run time to the values that define them."""

from __future__ import annotations

from qops.graph.nodes import get_input
from qops.graph.rewriter import Rewriter

_MAX_SEARCH_DEPTH = 8


def match_shape_element(rewriter: Rewriter, value: str) -> tuple[str, int] | None:
    """Return (x, axis) if `value` has one element, the extent of x along the negative `axis`."""
    for _ in range(_MAX_SEARCH_DEPTH):
        if node := rewriter.get_producer(value, "Squeeze", "Unsqueeze"):
            value = node.inputs[0]
    node = rewriter.get_producer(value, "Gather", "Slice")
    shape = rewriter.get_producer(node.inputs[0], "Shape") if node else None
    if not node or not shape or shape.attrs or get_input(node, "steps"):
        return None
    start, rank = rewriter.constants.get(node.inputs[1]), rewriter.get_rank(shape.inputs[0])
    if start is None or not rank or rewriter.get_element_count(value) != 1 or start.size != 1:
        return None
    return (shape.inputs[0], start.item() % rank - rank) if -rank <= start.item() < rank else None


def find_earliest_value_with_same_extent(rewriter: Rewriter, x: str, axis: int) -> str:
    """Return the earliest value whose extent along the negative `axis` provably equals x's."""
    for _ in range(_MAX_SEARCH_DEPTH):
        node = rewriter.get_producer(x, "Add", "Div", "Mul", "Slice")
        if node is None:
            break
        if node.op == "Slice":
            axes, rank = rewriter.constants.get(get_input(node, "axes")), rewriter.get_rank(x)
            if axes is None or not rank or axis % rank in axes % rank:
                break
        elif not _has_unit_extent(rewriter, node.inputs[1], axis):
            break
        x = node.inputs[0]
    return x


def _has_unit_extent(rewriter: Rewriter, value: str, axis: int) -> bool:
    if (constant := rewriter.constants.get(value)) is None:
        return rewriter.get_element_count(value) == 1
    return bool(constant.ndim < -axis or constant.shape[axis] == 1)
