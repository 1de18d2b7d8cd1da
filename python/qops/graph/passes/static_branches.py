"""Remove an If that compares two provably equal extents, and then only forwards its inputs.

DeBERTa's exports branch in this way on the query and key lengths of self-attention.
"""

from __future__ import annotations

from qops.graph.extents import find_earliest_value_with_same_extent, match_shape_element
from qops.graph.rewriter import Rewriter


def remove_static_branches(rewriter: Rewriter) -> None:
    for node in rewriter.iter_nodes("If"):
        negation = rewriter.get_producer(node.inputs[0], "Not")
        if not _compares_equal_extents(rewriter, (negation or node).inputs[0]):
            continue
        # The inputs are the condition, then_branch's captured values, and else_branch's.
        first_input_index = 1 + (len(node.attrs["then_branch"].inputs) if negation else 0)
        branch = node.attrs["else_branch" if negation else "then_branch"]
        sources = {x.name: node.inputs[first_input_index + i] for i, x in enumerate(branch.inputs)}
        for nested in branch.nodes:
            if nested.op == "Identity" and nested.inputs[0] in sources:
                sources[nested.outputs[0]] = sources[nested.inputs[0]]
        if all(node.outputs) and all(y.name in sources for y in branch.outputs):
            rewriter.bypass_node(node, *(sources[y.name] for y in branch.outputs))


def _compares_equal_extents(rewriter: Rewriter, condition: str) -> bool:
    equal = rewriter.get_producer(condition, "Equal")
    if equal is None:
        return False
    first, second = (match_shape_element(rewriter, value) for value in equal.inputs)
    if not first or not second or first[1] != second[1]:
        return False
    return find_earliest_value_with_same_extent(
        rewriter, *first
    ) == find_earliest_value_with_same_extent(rewriter, *second)
