"""Fuse QuantizeLinear into a preceding integer operator that has static input scales."""

from __future__ import annotations

import numpy as np

from qops.graph.ir import Node
from qops.graph.nodes import has_attribute
from qops.graph.op_traits import LAYER_OPS
from qops.graph.post_ops import get_post_ops
from qops.graph.quantization import get_quant_params, is_finite_multiplier
from qops.graph.rewriter import Rewriter


def fuse_output_quantization(rewriter: Rewriter) -> None:
    for quantize in rewriter.iter_nodes("QuantizeLinear"):
        params = get_quant_params(quantize, "y")
        node = rewriter.get_single_use_producer(quantize.inputs[0], *LAYER_OPS, "QMatMul")
        if params and node and not get_post_ops(node) and _can_requantize(node, params.scale):
            attrs = node.attrs | params.to_attributes("y")
            rewriter.fuse_into_producer(node, quantize, attrs=attrs)


def _can_requantize(node: Node, y_scale: float) -> bool:
    """Whether `node` has an input scale, and its constant multipliers and bias are finite."""
    names = ("a_scale", "b_scale") if node.op == "QMatMul" else ("x_scale", "w_scale")
    if not has_attribute(node, names[0]):
        return False
    input_scale, weight_scale = (np.abs(node.attrs.get(name, 1)).max(initial=0) for name in names)
    has_finite_bias = is_finite_multiplier(node.attrs.get("bias", 0), divisor=y_scale)
    return has_finite_bias and is_finite_multiplier(input_scale, weight_scale, y_scale)
