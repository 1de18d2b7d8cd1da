"""Simplify a Reshape whose target shape is computed at run time from its input's shape.

Exporters emit several nodes for each extent, which is measurable on short sequences.
"""

from __future__ import annotations

import numpy as np

from qops.graph.ir import Node
from qops.graph.rewriter import Rewriter
from qops.graph.shape_inference import get_shape_axes

# A constant extent, or (value, axis) for the extent of `value` along `axis`.
SymbolicExtent = int | tuple[str, int]

_SHAPE_ARITHMETIC_OPS = ("Concat", "Gather", "Shape", "Slice", "Squeeze", "Unsqueeze")
_MAX_SEARCH_DEPTH = 5
_MAX_RANK = 8


def simplify_reshapes(rewriter: Rewriter) -> None:
    for reshape in rewriter.iter_nodes("Reshape"):
        if reshape.inputs[1] not in rewriter.constants:
            shape = _infer_symbolic_shape(rewriter, reshape.inputs[1])
            if shape and not _convert_to_transpose(rewriter, reshape, shape):
                _set_constant_shape(rewriter, reshape, shape)


def _set_constant_shape(rewriter: Rewriter, reshape: Node, shape: list[SymbolicExtent]) -> None:
    """With allowzero=0, an extent of 0 copies the input's extent along that axis."""
    x = reshape.inputs[0]
    extents = [0 if extent == (x, axis) else extent for axis, extent in enumerate(shape)]
    if 0 not in shape and all(isinstance(extent, int) for extent in extents):
        target = rewriter.create_constant("shape", np.array(extents, np.int64))
        rewriter.update_node(reshape, inputs=[x, target], attrs={"allowzero": 0})


def _convert_to_transpose(rewriter: Rewriter, outer: Node, shape: list[SymbolicExtent]) -> bool:
    """Replace Reshape to rank 3, Transpose and Reshape, which copy, by a swap of the last axes."""
    transpose = rewriter.get_producer(outer.inputs[0], "Transpose")
    inner = rewriter.get_producer(transpose.inputs[0], "Reshape") if transpose else None
    if not transpose or not inner or list(transpose.get_attribute("perm") or ()) != [0, 2, 1]:
        return False
    x, rank = inner.inputs[0], len(shape)
    permutation = [*range(rank - 2), rank - 1, rank - 2]
    if rewriter.get_rank(x) != rank or shape != [(x, axis) for axis in permutation]:
        return False
    if _infer_symbolic_shape(rewriter, inner.inputs[1]) != [-1, (x, rank - 2), (x, rank - 1)]:
        return False
    rewriter.update_node(outer, op="Transpose", inputs=[x], attrs={"perm": permutation})
    return True


def _infer_symbolic_shape(
    rewriter: Rewriter, value: str, max_depth: int = _MAX_SEARCH_DEPTH
) -> list[SymbolicExtent] | None:
    """Return the elements of the integer vector or scalar `value`, if all are known."""
    length, rank = rewriter.get_element_count(value), rewriter.get_rank(value)
    if not length or length > _MAX_RANK or rank not in (0, 1) or max_depth == 0:
        return None
    if value in rewriter.constants:
        return [int(extent) for extent in rewriter.constants[value].flat]
    node = rewriter.get_producer(value, *_SHAPE_ARITHMETIC_OPS)
    if node is None:
        return None
    if node.op == "Shape":
        axes = get_shape_axes(node, rewriter.get_rank(node.inputs[0]) or 0)
        return [(node.inputs[0], axis) for axis in axes]
    extents: list[SymbolicExtent] = []
    for source in node.inputs if node.op == "Concat" else node.inputs[:1]:
        source_extents = _infer_symbolic_shape(rewriter, source, max_depth - 1)
        if source_extents is None:
            return None
        extents += source_extents
    if node.op == "Slice":
        if rank == 0:
            return None
        # The length of a Slice is known only if its bounds are constant and its step is 1.
        start, end = (rewriter.constants[bound].item() for bound in node.inputs[1:3])
        return extents[start:end]
    if node.op == "Gather":
        indices = rewriter.constants.get(node.inputs[1])
        if indices is None or not all(-len(extents) <= i < len(extents) for i in indices.flat):
            return None
        return [extents[index] for index in indices.flat]
    return extents
