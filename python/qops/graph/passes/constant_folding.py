"""Fold the dequantized constants that no integer operator uses, and the nodes that consume them."""

from __future__ import annotations

from qops.graph.ir import Node
from qops.graph.op_traits import ELEMENTWISE_OPS
from qops.graph.rewriter import Rewriter
from qops.graph.schemas import Trait, find_ops_with_trait

_NON_EXPANDING_OPS = find_ops_with_trait(Trait.REARRANGES, Trait.READS_SHAPE_ONLY) | {
    "Slice",
    "Split",
}


def fold_constants(rewriter: Rewriter) -> None:
    for node in rewriter.iter_nodes():
        if node.dynamic_attributes:
            node = bind_constant_attributes(rewriter, node)
        if _is_profitable_to_fold(rewriter, node):
            rewriter.fold_node(node)


def convert_matmuls_to_linear(rewriter: Rewriter) -> None:
    """Replace a MatMul by a constant matrix with a Linear, whose weight is packed once."""
    for matmul in rewriter.iter_nodes("MatMul"):
        weight = rewriter.constants.get(matmul.inputs[1])
        if weight is not None and weight.ndim == 2:
            attrs = {"weight": weight.T}
            rewriter.update_node(matmul, op="Linear", inputs=matmul.inputs[:1], attrs=attrs)


def _is_profitable_to_fold(rewriter: Rewriter, node: Node) -> bool:
    """Whether all inputs of `node` are constant, and no output is larger than the largest."""
    if not all(value in rewriter.constants for value in node.get_read_values()):
        return False
    if node.op in ELEMENTWISE_OPS:
        arrays = [rewriter.constants[value] for value in node.get_read_values()]
        return len({array.shape for array in arrays if array.size != 1}) <= 1
    return node.op in _NON_EXPANDING_OPS


def bind_constant_attributes(rewriter: Rewriter, node: Node) -> Node:
    """Move the dynamic attributes of `node` whose values are constants into `attrs`."""
    constants, dynamic = rewriter.constants, node.dynamic_attributes
    bound_attributes = {
        name: constants[value] for name, value in dynamic.items() if value in constants
    }
    if not bound_attributes:
        return node
    unbound_attributes = {
        name: value for name, value in dynamic.items() if name not in bound_attributes
    }
    return rewriter.update_node(
        node, attrs=node.attrs | bound_attributes, dynamic_attributes=unbound_attributes
    )
