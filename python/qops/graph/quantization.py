"""The constant quantization parameters of a node, and the limits of integer arithmetic."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qops.graph.ir import Node
from qops.graph.rewriter import Rewriter

# Outside these bounds, dequantizing and then quantizing an 8-bit value may change it.
_MIN_SCALE, _MAX_SCALE = 1e-37, 1e36
# The largest magnitude of an 8-bit value minus its zero point.
_MAX_CENTERED_VALUE = 255
_INT32_MAX = 2**31 - 1
# The native layers' limit on the weights of one output channel.
_MAX_DEPTH = 2**23


@dataclass(frozen=True)
class QuantParams:
    """Per-tensor parameters: the 8-bit `q` represents `(q - zero_point) * scale`, and scale > 0."""

    scale: float
    zero_point: int
    dtype: np.dtype[Any]

    def to_attributes(self, prefix: str) -> dict[str, Any]:
        return {
            f"{prefix}_scale": np.array(self.scale, np.float32),
            f"{prefix}_zero_point": np.array(self.zero_point, self.dtype),
        }


class QuantizedValue(NamedTuple):
    name: str
    params: QuantParams


class QuantizedConstant(NamedTuple):
    """`scale` and `zero_point` are scalars, or vectors along the non-negative `axis` of `data`.

    `axis` is None if `scale` is a scalar. Scales may have any value, and `data` any integer dtype.
    """

    data: NDArray[Any]
    scale: NDArray[Any]
    zero_point: NDArray[Any]
    axis: int | None


def is_8_bit(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 1


def make_all_values(dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return the 256 values of an 8-bit `dtype` in lookup table order, which is by bit pattern."""
    return np.arange(256, dtype=np.uint8).view(dtype)


def flatten_parameter(array: NDArray[Any]) -> NDArray[Any]:
    """Return a scale or zero point as a scalar if it has one element, and otherwise as a vector."""
    return array.reshape(() if array.size == 1 else -1)


def get_quant_params(node: Node | None, prefix: str) -> QuantParams | None:
    """Return the `prefix` parameters of `node` if they are constant, per tensor and 8-bit."""
    if node is None:
        return None
    scale, zero_point = node.attrs.get(f"{prefix}_scale"), node.attrs.get(f"{prefix}_zero_point")
    if scale is None or zero_point is None or scale.size != 1 or zero_point.size != 1:
        return None
    if not is_8_bit(zero_point.dtype) or not _MIN_SCALE < scale.item() < _MAX_SCALE:
        return None
    return QuantParams(scale.item(), zero_point.item(), zero_point.dtype)


def find_quantized_source(rewriter: Rewriter, value: str) -> QuantizedValue | None:
    """Return the 8-bit value from which `value` is dequantized with per-tensor parameters."""
    dequantize = rewriter.get_producer(value, "DequantizeLinear")
    params = get_quant_params(dequantize, "x")
    return QuantizedValue(dequantize.inputs[0], params) if dequantize and params else None


def find_quantized_constant(rewriter: Rewriter, value: str) -> QuantizedConstant | None:
    """Return the constant from which `value` is dequantized with valid constant parameters."""
    dequantize = rewriter.get_producer(value, "DequantizeLinear")
    if not dequantize or dequantize.dynamic_attributes:
        return None
    data = rewriter.constants.get(dequantize.inputs[0])
    scale, zero_point = (
        flatten_parameter(dequantize.attrs[k]) for k in ("x_scale", "x_zero_point")
    )
    if data is None or zero_point.shape not in ((), scale.shape):
        return None
    if scale.ndim == 0:
        return QuantizedConstant(data, scale, zero_point, None)
    axis = int(dequantize.get_attribute("axis"))
    if not -data.ndim <= axis < data.ndim or data.shape[axis] != scale.size:
        return None
    return QuantizedConstant(data, scale, zero_point, axis % data.ndim)


def make_dequantize_node(source: str, output: str, params: QuantParams, name: str) -> Node:
    return Node("DequantizeLinear", [source], [output], params.to_attributes("x"), name=name)


def make_quantize_node(source: str, output: str, params: QuantParams, name: str) -> Node:
    return Node("QuantizeLinear", [source], [output], params.to_attributes("y"), name=name)


def is_finite_multiplier(scale: ArrayLike, factor: ArrayLike = 1, divisor: ArrayLike = 1) -> bool:
    """Whether every element of `(scale * factor) / divisor` is finite in float32."""
    scale, factor, divisor = (np.asarray(x, np.float32) for x in (scale, factor, divisor))
    with np.errstate(all="ignore"):
        return bool(np.isfinite(scale * factor / divisor).all())


def can_overflow_int32(weight: NDArray[Any], zero_point: NDArray[Any]) -> bool:
    """Whether some 8-bit input overflows an accumulator. `weight` is [output channels, ...]."""
    depth = weight.size // max(len(weight), 1)
    if depth * _MAX_CENTERED_VALUE**2 <= _INT32_MAX:
        return False
    if depth > _MAX_DEPTH or zero_point.size not in (1, len(weight)):
        return True
    for channel, offset in zip(weight, np.resize(zero_point, len(weight)), strict=True):
        centered = channel.astype(np.int16) - offset
        max_sum = max(int(centered.clip(min=0).sum()), -int(centered.clip(max=0).sum()))
        if max_sum * _MAX_CENTERED_VALUE > _INT32_MAX:
            return True
    return False
