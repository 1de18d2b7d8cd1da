"""Fold an activation's per-channel scales into the weight scales of the adjacent convolutions.

Both passes need one zero point for all channels. They leave per-tensor parameters with scale 1,
which `select_integer_layers` and `fuse_output_quantization` then accept.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qops.graph.ir import Node
from qops.graph.nodes import copy_node
from qops.graph.post_ops import get_post_ops
from qops.graph.quantization import (
    QuantParams,
    find_quantized_constant,
    is_8_bit,
    make_dequantize_node,
    make_quantize_node,
)
from qops.graph.rewriter import Rewriter

# Within these bounds, the product or quotient of two scales is a normal float32.
_MIN_SCALE, _MAX_SCALE = 1e-18, 1e18


class _ChannelParams(NamedTuple):
    scales: NDArray[Any]
    unit_params: QuantParams


def fold_depthwise_input_scales(rewriter: Rewriter) -> None:
    for conv in rewriter.iter_nodes("Conv"):
        dequantize = rewriter.get_producer(conv.inputs[0], "DequantizeLinear")
        weight_value = conv.dynamic_attributes.get("weight", "")
        weight = find_quantized_constant(rewriter, weight_value)
        if not dequantize or not weight or weight.axis not in (None, 0) or weight.data.ndim < 3:
            continue
        output_count, group_width = weight.data.shape[:2]
        params = _get_channel_params(dequantize, "x", conv.get_attribute("group"))
        if not params or group_width != 1 or output_count % params.scales.size:
            continue
        if not _are_scales_in_range(weight.scale):
            continue
        scales = np.repeat(params.scales, output_count // params.scales.size) * weight.scale
        attrs = {"x_scale": scales, "x_zero_point": np.resize(weight.zero_point, output_count)}
        data = rewriter.create_constant(weight_value, weight.data)
        x, w = (rewriter.create_value(name, np.float32) for name in (conv.inputs[0], weight_value))
        dynamic_attributes = conv.dynamic_attributes | {"weight": w}
        rewriter.replace_node(
            conv,
            make_dequantize_node(dequantize.inputs[0], x, params.unit_params, dequantize.name),
            Node("DequantizeLinear", [data], [w], attrs | {"axis": 0}, name=conv.name),
            copy_node(conv, inputs=[x, *conv.inputs[1:]], dynamic_attributes=dynamic_attributes),
        )


def fold_output_scales(rewriter: Rewriter) -> None:
    for quantize in rewriter.iter_nodes("QuantizeLinear"):
        conv = rewriter.get_single_use_producer(quantize.inputs[0], "Conv")
        if not conv or conv.dynamic_attributes or get_post_ops(conv) or "x_scale" not in conv.attrs:
            continue
        params = _get_channel_params(quantize, "y", len(conv.attrs["weight"]))
        # Only bounds of 0 and infinity are equal in every channel after the division.
        bounds = {abs(conv.get_attribute(name)) for name in ("min", "max")}
        if (
            not params
            or not bounds <= {0, np.inf}
            or not _are_scales_in_range(conv.attrs["w_scale"])
        ):
            continue
        # An int32 bias is in units of x_scale * w_scale, so it needs no division.
        arrays = {
            name: conv.attrs[name]
            for name in ("w_scale", "bias")
            if name in conv.attrs and conv.attrs[name].dtype == np.float32
        }
        if any(array.shape not in ((), params.scales.shape) for array in arrays.values()):
            continue
        attrs = conv.attrs | {name: array / params.scales for name, array in arrays.items()}
        scaled = rewriter.create_value(conv.outputs[0], np.float32)
        rewriter.replace_node(
            quantize,
            copy_node(conv, outputs=[scaled], attrs=attrs),
            make_quantize_node(scaled, quantize.outputs[0], params.unit_params, quantize.name),
        )


def _get_channel_params(node: Node, prefix: str, channel_count: int) -> _ChannelParams | None:
    """Return the `prefix` parameters of `node` if they have constant scales along axis 1."""
    if node.dynamic_attributes or node.get_attribute("axis") != 1 or channel_count < 2:
        return None
    scales, zero_points = node.attrs[f"{prefix}_scale"], node.attrs[f"{prefix}_zero_point"]
    if scales.shape != (channel_count,) or zero_points.shape not in ((), scales.shape):
        return None
    if not _are_scales_in_range(scales) or not is_8_bit(zero_points.dtype) or np.ptp(zero_points):
        return None
    return _ChannelParams(scales, QuantParams(1, int(zero_points.flat[0]), zero_points.dtype))


def _are_scales_in_range(scales: NDArray[Any]) -> bool:
    return bool(((scales > _MIN_SCALE) & (scales < _MAX_SCALE)).all())
