"""Select integer operators for convolutions and matrix products of dequantized operands.

The output stays float32; `fuse_output_quantization` fuses a QuantizeLinear that follows.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.graph.ir import Node
from qops.graph.op_traits import LAYER_OPS
from qops.graph.quantization import (
    can_overflow_int32,
    find_quantized_constant,
    find_quantized_source,
    flatten_parameter,
    is_8_bit,
    is_finite_multiplier,
)
from qops.graph.rewriter import Rewriter

# Quantizers round the bias scale, `x_scale * w_scale`, in different precisions.
_BIAS_SCALE_TOLERANCE = 1e-6
_QMATMUL_TO_LINEAR_PREFIXES = {"a_": "x_", "b_": "w_"}


def select_integer_layers(rewriter: Rewriter) -> None:
    for node in rewriter.iter_nodes(*LAYER_OPS, "MatMul"):
        is_matmul = node.op == "MatMul"
        weight = node.inputs[1] if is_matmul else node.dynamic_attributes.get("weight", "")
        dequantize = rewriter.get_producer(weight, "DequantizeLinear")
        if not dequantize:
            continue
        constant = rewriter.constants.get(dequantize.inputs[0])
        if is_matmul and (constant is None or constant.ndim != 2):
            reason = _try_select_qmatmul(rewriter, node)
        else:
            reason = _try_select_layer(rewriter, node, weight)
        if reason:
            rewriter.add_diagnostic(node, "float", reason)


def convert_qmatmuls_to_linear(rewriter: Rewriter) -> None:
    """Replace a QMatMul by a constant matrix with a Linear, whose weight is packed once."""
    for qmatmul in rewriter.iter_nodes("QMatMul"):
        weight = rewriter.constants.get(qmatmul.inputs[1])
        if weight is None or weight.ndim != 2:
            continue
        if not _has_linear_parameters(rewriter, qmatmul):
            reason = "the weight is packed on every call: a parameter is not per tensor"
            rewriter.add_diagnostic(qmatmul, "unfused", reason)
            continue
        attrs = {_rename_attribute(k): flatten_parameter(x) for k, x in qmatmul.attrs.items()}
        dynamic_attributes = {
            _rename_attribute(k): v for k, v in qmatmul.dynamic_attributes.items()
        }
        rewriter.update_node(
            qmatmul,
            op="Linear",
            inputs=qmatmul.inputs[:1],
            attrs=attrs | {"weight": weight.T},
            dynamic_attributes=dynamic_attributes,
        )


def _has_linear_parameters(rewriter: Rewriter, qmatmul: Node) -> bool:
    """Whether all parameters are per tensor, except that constant ones of `b` may be per column."""
    return all(
        rewriter.get_element_count(value) == 1 for value in qmatmul.dynamic_attributes.values()
    ) and all(
        array.size == 1 or (name.startswith("b_") and array.size == array.shape[-1])
        for name, array in qmatmul.attrs.items()
    )


def _rename_attribute(name: str) -> str:
    return _QMATMUL_TO_LINEAR_PREFIXES.get(name[:2], name[:2]) + name[2:]


def _try_select_layer(rewriter: Rewriter, layer: Node, weight_value: str) -> str | None:
    """Return None after replacing `layer` by an integer layer, or the reason why it stays float."""
    weight = find_quantized_constant(rewriter, weight_value)
    if weight is None or not is_8_bit(weight.data.dtype) or weight.data.ndim < 2:
        return "the quantized weight is not an 8-bit constant"
    is_matmul = layer.op == "MatMul"
    if weight.axis not in (None, 1 if is_matmul else 0):
        return "the weight's scales are not along the output channels"
    x = find_quantized_source(rewriter, layer.inputs[0])
    if x is None:
        return "the input is not quantized with one constant scale"
    if not is_finite_multiplier(weight.scale, x.params.scale):
        return "x_scale * w_scale is not finite"
    data = weight.data.T if is_matmul else weight.data
    if can_overflow_int32(data, weight.zero_point):
        return "the accumulators could overflow int32"

    attrs = layer.attrs | x.params.to_attributes("x")
    attrs |= {"weight": data, "w_scale": weight.scale, "w_zero_point": weight.zero_point}
    dynamic_attributes = {k: v for k, v in layer.dynamic_attributes.items() if k != "weight"}
    accumulator_scale = np.broadcast_to(attrs["x_scale"] * weight.scale, len(data))
    bias = _find_int32_bias(rewriter, dynamic_attributes.get("bias", ""), accumulator_scale)
    if bias is not None:
        attrs["bias"] = bias
        del dynamic_attributes["bias"]
    op = "Linear" if is_matmul else layer.op
    rewriter.update_node(
        layer, op=op, inputs=[x.name], attrs=attrs, dynamic_attributes=dynamic_attributes
    )
    return None


def _find_int32_bias(
    rewriter: Rewriter, value: str, accumulator_scale: NDArray[Any]
) -> NDArray[Any] | None:
    """Return the int32 constant that `value` dequantizes, if its scale is `accumulator_scale`.

    A bias with any other scale is folded to float32, which the layer adds without rounding.
    """
    bias = find_quantized_constant(rewriter, value)
    if bias is None or bias.data.dtype != np.int32 or bias.zero_point.any():
        return None
    if bias.data.shape != accumulator_scale.shape:
        return None
    is_close = np.isclose(bias.scale, accumulator_scale, rtol=_BIAS_SCALE_TOLERANCE, atol=0)
    return bias.data if is_close.all() else None


def _try_select_qmatmul(rewriter: Rewriter, matmul: Node) -> str | None:
    """Return None after replacing `matmul` by a QMatMul, or the reason why it stays float."""
    a, b = (find_quantized_source(rewriter, value) for value in matmul.inputs)
    if not a or not b:
        return "the operands are not both quantized with one constant scale each"
    if not is_finite_multiplier(a.params.scale, b.params.scale):
        return "a_scale * b_scale is not finite"
    attrs = a.params.to_attributes("a") | b.params.to_attributes("b")
    rewriter.update_node(matmul, op="QMatMul", inputs=[a.name, b.name], attrs=attrs)
    return None
