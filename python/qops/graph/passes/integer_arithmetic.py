"""Select integer operators for Add, Mul and average pooling between Q/DQ nodes."""

from __future__ import annotations

import math

from qops.graph.ir import Node
from qops.graph.operands import get_clamp_bounds, may_pool_only_padding
from qops.graph.quantization import (
    QuantParams,
    find_quantized_source,
    get_quant_params,
    is_finite_multiplier,
)
from qops.graph.rewriter import Rewriter
from qops.graph.schemas import SCHEMAS

_INTEGER_OPS = {
    "Add": "QAdd",
    "Mul": "QMul",
    "AveragePool": "AveragePool",
    "GlobalAveragePool": "GlobalAveragePool",
}
# The native limit on the elements in an 8-bit pooling window.
_MAX_WINDOW_SIZE = 2**23
# The largest sum of two 8-bit values minus their zero points, which a scale ratio multiplies.
_MAX_SUM = 2 * 255


def select_integer_arithmetic(rewriter: Rewriter) -> None:
    for quantize in rewriter.iter_nodes("QuantizeLinear"):
        y_params = get_quant_params(quantize, "y")
        node = rewriter.get_single_use_producer(quantize.inputs[0])
        if y_params is None or node is None:
            continue
        if (bounds := get_clamp_bounds(node)) is not None:
            node = rewriter.get_single_use_producer(node.inputs[0], "Add", "Mul")
        if not node or node.op not in _INTEGER_OPS:
            continue
        sources = [find_quantized_source(rewriter, value) for value in node.inputs]
        operands = [x for x in sources if x and x.params.dtype == y_params.dtype]
        if operands != sources or not _has_integer_form(
            node, [x.params for x in operands], y_params
        ):
            continue
        op = _INTEGER_OPS[node.op]
        attrs = node.attrs | y_params.to_attributes("y") | (bounds or {})
        for declared, operand in zip(SCHEMAS[op].inputs, operands, strict=True):
            attrs |= operand.params.to_attributes(declared.name)
        inputs = [operand.name for operand in operands]
        rewriter.replace_node(quantize, Node(op, inputs, quantize.outputs, attrs, name=node.name))


def _has_integer_form(node: Node, input_params: list[QuantParams], y_params: QuantParams) -> bool:
    scales = [params.scale for params in input_params]
    if node.op == "Mul":
        return is_finite_multiplier(scales[0], scales[1], y_params.scale)
    if (
        may_pool_only_padding(node)
        or math.prod(node.attrs.get("kernel_shape", ())) > _MAX_WINDOW_SIZE
    ):
        return False
    return is_finite_multiplier(scales, _MAX_SUM, y_params.scale)
