"""Normalization and pooling by Lp norms and standard deviations, composed from native nodes."""

from __future__ import annotations

import math

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import BOOL, FLOAT32
from qops.onnx.operators.shape_helpers import emit_reshape_like
from qops.onnx.operators.window_attributes import POOL_ATTRIBUTES, convert_window_attributes
from qops.onnx.registry import (
    POSITIVE_INT,
    POSITIVE_RANGE,
    Attribute,
    lowers,
    make_enum,
    make_required,
)

_NORM_ORDER = Attribute(int, 2, POSITIVE_RANGE)
_STATISTICS_AXES = Attribute(list, [0, 2, 3])
_DEFAULT_EPSILON = 1e-9


@lowers("LpNormalization", "float32", axis=-1, p=make_enum(2, 1))
def lower_lp_normalization(ctx: LoweringContext) -> str:
    x, axes = ctx.inputs[0], ctx.add_int64([ctx.attrs["axis"]])
    norm = _emit_root(ctx, ctx.emit("ReduceSum", _emit_power(ctx, x), axes))
    is_zero = ctx.emit("Equal", norm, ctx.add_float32(0), dtype=BOOL)
    divisor = ctx.emit("Where", is_zero, ctx.add_float32(math.inf), norm, dtype=FLOAT32)
    return ctx.emit("Div", x, divisor)


@lowers("LpPool", "float32", p=_NORM_ORDER, **POOL_ATTRIBUTES)
def lower_lp_pool(ctx: LoweringContext) -> str:
    """A window that `ceil_mode` truncates is scaled to the full kernel size, as in ONNX's
    reference and PyTorch."""
    attrs = convert_window_attributes(ctx)
    del attrs["p"]
    mean = ctx.emit("AveragePool", _emit_power(ctx, ctx.inputs[0]), count_include_pad=1, **attrs)
    return _emit_root(ctx, ctx.emit_scale(mean, math.prod(attrs["kernel_shape"])))


@lowers("GlobalLpPool", "float32", p=_NORM_ORDER)
def lower_global_lp_pool(ctx: LoweringContext) -> str:
    x = ctx.inputs[0]
    mean = ctx.emit("GlobalAveragePool", _emit_power(ctx, x))
    pixel_count = ctx.emit("ReduceProd", ctx.emit_shape(x, start=2), keepdims=0)
    return _emit_root(ctx, ctx.emit("Mul", mean, ctx.emit_cast(pixel_count, FLOAT32)))


def _emit_power(ctx: LoweringContext, x: str) -> str:
    """Emit |x|^p."""
    order = ctx.attrs["p"]
    base = ctx.emit("Abs", x) if order % 2 else x
    return base if order == 1 else ctx.emit("Pow", base, ctx.add_float32(order))


def _emit_root(ctx: LoweringContext, x: str) -> str:
    """Emit x^(1/p)."""
    order = ctx.attrs["p"]
    if order == 1:
        return x
    return ctx.emit("Sqrt", x) if order == 2 else ctx.emit("Pow", x, ctx.add_float32(1 / order))


@lowers("LRN", "float32", alpha=1e-4, beta=0.75, bias=1.0, size=make_required(POSITIVE_INT))
def lower_local_response_normalization(ctx: LoweringContext) -> str:
    x, size = ctx.inputs[0], ctx.attrs["size"]
    # In [N, 1, C, pixels], the channels are a spatial axis that a pool can slide along.
    squares = ctx.emit("Reshape", ctx.emit("Mul", x, x), ctx.add_int64([0, 0, -1]))
    mean = ctx.emit(
        "AveragePool",
        ctx.emit("Unsqueeze", squares, ctx.add_int64([1])),
        kernel_shape=[size, 1],
        pads=[(size - 1) // 2, 0, size // 2, 0],
        count_include_pad=1,
    )
    scaled_mean = ctx.emit_scale(emit_reshape_like(ctx, mean, x), ctx.attrs["alpha"])
    base = ctx.emit_sum(scaled_mean, ctx.add_float32(ctx.attrs["bias"]))
    exponent = ctx.emit_scale(ctx.emit("Log", base), -ctx.attrs["beta"])
    return ctx.emit("Mul", x, ctx.emit("Exp", exponent))


@lowers("MeanVarianceNormalization", "float32", since=9, axes=_STATISTICS_AXES)
@lowers(
    "MeanVarianceNormalization",
    "float32",
    since=29,
    axes=_STATISTICS_AXES,
    epsilon=_DEFAULT_EPSILON,
)
def lower_mean_variance_normalization(ctx: LoweringContext) -> str:
    x, axes = ctx.inputs[0], ctx.add_int64(ctx.attrs["axes"])
    centered = ctx.emit("Sub", x, ctx.emit("ReduceMean", x, axes))
    deviation = ctx.emit("Sqrt", ctx.emit("ReduceMean", ctx.emit("Mul", centered, centered), axes))
    epsilon = ctx.add_float32(ctx.attrs.get("epsilon", _DEFAULT_EPSILON))
    return ctx.emit("Div", centered, ctx.emit_sum(deviation, epsilon))
