"""Report the nodes that stay float or unfused, unless an earlier pass gave a specific reason."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from qops.graph.block_weights import has_float_zero_points, is_block_quantized
from qops.graph.ir import Node
from qops.graph.nodes import has_attribute
from qops.graph.op_traits import CLAMP_OPS, ELEMENTWISE_OPS, LAYER_OPS, REARRANGEMENT_OPS
from qops.graph.rewriter import Rewriter

_FLOAT_REASONS = {
    "ConvTranspose": "there is no 8-bit transposed convolution",
    "MatMul": "the operands are not both quantized with one constant scale each",
}
_UNFUSED_REASONS = {
    "DynamicQuantizeLinear": "dynamic quantization is not fused: a consumer is not an integer "
    "layer with constant weights",
    "Erf": "GELU is not fused: the nodes around this Erf match no known pattern",
}
# The longest chain of nodes that is searched between a Softmax and each of its matrix products.
_MAX_SEARCH_DEPTH = 16


def report_unfused_nodes(rewriter: Rewriter) -> None:
    for node in rewriter.iter_nodes(*_UNFUSED_REASONS):
        rewriter.add_diagnostic(node, "unfused", _UNFUSED_REASONS[node.op])
    for layer in rewriter.iter_nodes(*LAYER_OPS):
        if layer.dynamic_attributes:
            names = ", ".join(sorted(layer.dynamic_attributes))
            reason = f"the layer is prepared on every call: not constant: {names}"
            rewriter.add_diagnostic(layer, "unfused", reason)
    for sqrt in rewriter.iter_nodes("Sqrt"):
        add = rewriter.get_producer(sqrt.inputs[0], "Add")
        if add and any(rewriter.get_producer(value, "ReduceMean") for value in add.inputs):
            reason = "normalization is not fused: the nodes match no pattern over the last axis"
            rewriter.add_diagnostic(sqrt, "unfused", reason)
    for softmax in rewriter.iter_nodes("Softmax"):
        _report_unfused_attention(rewriter, softmax)


def report_float_nodes(rewriter: Rewriter) -> None:
    """A float32 node that gets no diagnostic here is a float32 node in the file too."""
    for node in rewriter.iter_nodes():
        if node.op in _FLOAT_REASONS:
            rewriter.add_diagnostic(node, "float", _FLOAT_REASONS[node.op])
        elif node.op == "Linear" and is_block_quantized(node):
            if has_float_zero_points(node):
                rewriter.add_diagnostic(node, "float", "the weight's zero points are floats")
            elif not node.attrs.get("quantizes_input"):
                reason = "the file asks for a float product: quantize=True selects int8"
                rewriter.add_diagnostic(node, "float", reason)
        elif node.op in LAYER_OPS:
            if not has_attribute(node, "w_zero_point"):
                rewriter.add_diagnostic(node, "float", "the weight is not quantized")
        elif _is_wrapped_in_qdq(rewriter, node):
            reason = f"the file wraps it in Q/DQ, but qops has no 8-bit {node.op} for its operands"
            rewriter.add_diagnostic(node, "float", reason)


def _report_unfused_attention(rewriter: Rewriter, softmax: Node) -> None:
    def get_predecessors(node: Node) -> Iterable[Node]:
        return filter(None, map(rewriter.get_producer, node.inputs))

    def get_successors(node: Node) -> Iterable[Node]:
        return rewriter.get_consumers(node.outputs[0])

    products = [
        _find_matrix_product(softmax, get_neighbors)
        for get_neighbors in (get_predecessors, get_successors)
    ]
    ops = {product.op if product else "" for product in products}
    if "" not in ops:
        cause = "the nodes between the products are not only scaling, masking, Q/DQ and Softmax"
        rewriter.add_diagnostic(softmax, "unfused", f"attention is not fused: {cause}")


def _find_matrix_product(
    start: Node, get_neighbors: Callable[[Node], Iterable[Node]]
) -> Node | None:
    """Search breadth first from `start`, through elementwise and rearranging nodes."""
    frontier, visited = [start], {start}
    for _ in range(_MAX_SEARCH_DEPTH):
        neighbors = dict.fromkeys(n for node in frontier for n in get_neighbors(node))
        frontier = []
        for node in neighbors:
            if node.op in ("MatMul", "QMatMul"):
                return node
            if node not in visited and (node.op in ELEMENTWISE_OPS or node.op in REARRANGEMENT_OPS):
                visited.add(node)
                frontier.append(node)
    return None


def _is_wrapped_in_qdq(rewriter: Rewriter, node: Node) -> bool:
    """Whether the variable float32 inputs of `node` are dequantized, and its output quantized."""
    output = node.outputs[0]
    if node.op == "DequantizeLinear" or rewriter.dtypes.get(output) != np.float32:
        return False
    producer = rewriter.get_producer(node.inputs[0]) if node.op in CLAMP_OPS else None
    if producer and producer.op not in CLAMP_OPS and _is_wrapped_in_qdq(rewriter, producer):
        return True
    inputs = [v for v in node.inputs if v not in rewriter.constants]
    float_inputs = [value for value in inputs if rewriter.dtypes.get(value) == np.float32]
    if not float_inputs or not all(
        rewriter.get_producer(value, "DequantizeLinear") for value in float_inputs
    ):
        return False
    if clamp := rewriter.get_sole_consumer(output, *CLAMP_OPS):
        output = clamp.outputs[0]
    return any(
        consumer.op == "QuantizeLinear"
        or (
            consumer.op in LAYER_OPS
            and consumer.inputs[0] == output
            and "x_scale" in consumer.attrs
        )
        for consumer in rewriter.get_consumers(output)
    )
