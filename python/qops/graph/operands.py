"""Interpret the constant operands of a node: axes, clamp bounds, padding and channel vectors."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.graph.ir import Node
from qops.graph.nodes import get_input
from qops.graph.pattern import AnyValue, Op, match_pattern
from qops.graph.rewriter import Rewriter
from qops.graph.schemas import SCHEMAS

_WEIGHTS = AnyValue()
_NAN_TO_ZERO = Op("Where", Op("IsNaN", _WEIGHTS), 0, _WEIGHTS)


def get_axes(rewriter: Rewriter, node: Node) -> list[int] | None:
    """Return the axes along which `node` operates, if they are explicit and constant."""
    if "axis" in SCHEMAS[node.op].attributes:
        return [node.get_attribute("axis")]
    axes = rewriter.constants.get(get_input(node, "axes") or get_input(node, "axis"))
    return None if axes is None else [int(axis) for axis in axes.flat]


def get_clamp_bounds(node: Node) -> dict[str, float] | None:
    """Return `min` and `max` of a Relu, or of a Clip whose bounds are constant and ordered."""
    if node.op == "Relu":
        return {"min": 0.0}
    if node.op != "Clip" or node.dynamic_attributes:
        return None
    arrays = {name: np.asarray(node.attrs[name]) for name in ("min", "max") if name in node.attrs}
    if any(array.size != 1 for array in arrays.values()):
        return None
    bounds: dict[str, float] = {name: array.item() for name, array in arrays.items()}
    return bounds if bounds.get("min", -np.inf) <= bounds.get("max", np.inf) else None


def get_pad_value(rewriter: Rewriter, pad: Node) -> float | None:
    """Return the value that `pad` writes, if it has mode "constant" and the value is constant."""
    value = get_input(pad, "constant_value")
    array = rewriter.constants.get(value) if value else np.zeros(())
    if pad.get_attribute("mode") != "constant" or array is None or array.size != 1:
        return None
    return float(array.item())


def get_channel_vector(rewriter: Rewriter, layer: Node, value: str) -> NDArray[Any] | None:
    """Return the constant `value` as a scalar or a vector over the output channels of `layer`.

    Returns None if broadcasting `value` with the layer's output involves any other axis.
    """
    weight, constant = layer.attrs["weight"], rewriter.constants.get(value)
    if constant is None or not rewriter.preserves_rank(constant, layer.outputs[0]):
        return None
    if constant.size == 1:
        return constant.reshape(())
    channel_axis = 1 - weight.ndim
    if constant.ndim < -channel_axis:
        return None
    is_per_channel = constant.shape[channel_axis] == constant.size == len(weight)
    return constant.reshape(-1) if is_per_channel else None


def may_pool_only_padding(pool: Node) -> bool:
    """Whether a window of `pool` may contain no input element, so that its result is not finite."""
    kernel_shape, pads, dilations = (
        np.ravel(pool.attrs.get(name, ())) for name in ("kernel_shape", "pads", "dilations")
    )
    if (dilations > 1).any():
        return bool(pads.any() or pool.attrs.get("auto_pad", "none") != "none")
    return pads.size == 2 * kernel_shape.size and bool((pads >= np.tile(kernel_shape, 2)).any())


def find_nan_to_zero(rewriter: Rewriter, weights: str) -> Node | None:
    """Return the Where that replaces NaN in `weights` by 0, if `weights` has no other use."""
    consumers = rewriter.get_consumers(weights)
    if len(consumers) != 2 or weights in rewriter.outputs:
        return None
    return next((node for node in consumers if match_pattern(rewriter, _NAN_TO_ZERO, node)), None)
