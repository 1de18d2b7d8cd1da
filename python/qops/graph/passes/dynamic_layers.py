"""Fuse DynamicQuantizeLinear, an integer layer, Cast and the rescaling Mul into one layer."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.graph.ir import Node
from qops.graph.nodes import get_other_input
from qops.graph.op_traits import LAYER_OPS
from qops.graph.operands import get_channel_vector
from qops.graph.pattern import AnyValue, Op
from qops.graph.quantization import can_overflow_int32, is_finite_multiplier
from qops.graph.rewriter import Rewriter

_BIAS, _X_SCALE, _W_SCALE, _SHAPE = AnyValue(), AnyValue(), AnyValue(), AnyValue()
_FLOORED_BIAS = Op("Reshape", Op("Cast", Op("Floor", _BIAS / (_X_SCALE * _W_SCALE))), _SHAPE)


def fuse_dynamic_layers(rewriter: Rewriter) -> None:
    for layer in rewriter.iter_nodes(*LAYER_OPS):
        quantize = rewriter.get_producer(layer.inputs[0], "DynamicQuantizeLinear")
        if not quantize or len(quantize.outputs) != 3:
            continue
        quantized, _, zero_point = quantize.outputs
        if layer.inputs != [quantized] or layer.dynamic_attributes != {"x_zero_point": zero_point}:
            continue
        bias_add = rewriter.get_sole_consumer(layer.outputs[0], "Add")
        cast = rewriter.get_sole_consumer((bias_add or layer).outputs[0], "Cast")
        if not cast or rewriter.dtypes[layer.outputs[0]] != np.int32:
            continue
        if reason := _try_fuse_layer(rewriter, quantize, layer, cast):
            rewriter.add_diagnostic(layer, "unfused", f"the dynamic layer is not fused: {reason}")


def _try_fuse_layer(rewriter: Rewriter, quantize: Node, layer: Node, cast: Node) -> str | None:
    """Return None after fusing, or the reason why `layer` cannot be fused."""
    if cast.attrs["to"] != "float32":
        return "the accumulators are not cast to float32"
    if can_overflow_int32(layer.attrs["weight"], layer.attrs["w_zero_point"]):
        return "the accumulators may wrap around"
    # The expected form is Cast(accumulators) * (x_scale * w_scale).
    x_scale = quantize.outputs[1]
    rescale = rewriter.get_sole_consumer(cast.outputs[0], "Mul")
    scales = rescale and rewriter.get_producer(get_other_input(rescale, cast.outputs[0]), "Mul")
    w_scale = None
    if scales and x_scale in scales.inputs:
        w_scale = get_channel_vector(rewriter, layer, get_other_input(scales, x_scale))
    if rescale is None or w_scale is None or not is_finite_multiplier(w_scale):
        return "the accumulators are not rescaled by one finite constant per channel"
    attrs = layer.attrs | {"w_scale": w_scale, "dynamic": "tensor"}
    if cast.inputs != layer.outputs:
        bias = _find_floored_bias(rewriter, layer, x_scale, w_scale)
        if bias is None:
            return "an int32 term is added to the accumulators"
        attrs["floored_bias"] = bias
    fused = Node(layer.op, quantize.inputs, rescale.outputs, attrs, name=layer.name)
    rewriter.replace_node(rescale, fused)
    return None


def _find_floored_bias(
    rewriter: Rewriter, layer: Node, x_scale: str, w_scale: NDArray[Any]
) -> NDArray[Any] | None:
    """Return `bias` if the Add after `layer` adds int32(floor(bias / (x_scale * w_scale))).

    Some releases of ONNX Runtime's quantizer write a ConvInteger's bias in this form.
    """
    (add,) = rewriter.get_consumers(layer.outputs[0])
    term = get_other_input(add, layer.outputs[0])
    bindings = next(_FLOORED_BIAS.bind_value(rewriter, term, {_X_SCALE: x_scale}), None)
    if layer.op != "Conv" or bindings is None or not (w_scale > 0).all():
        return None
    bias, scale, shape = (rewriter.constants.get(bindings[p]) for p in (_BIAS, _W_SCALE, _SHAPE))
    if bias is None or scale is None or shape is None:
        return None
    weight = layer.attrs["weight"]
    spatial_extents = [1] * (weight.ndim - 2)
    is_equivalent = (
        bias.dtype == np.float32
        and bias.shape == weight.shape[:1]
        and shape.tolist() in ([1, -1, *spatial_extents], [1, len(weight), *spatial_extents])
        and scale.shape in ((), (1,), bias.shape)
        and (scale == w_scale).all()
    )
    return bias if is_equivalent else None
