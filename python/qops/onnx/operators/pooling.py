"""Pooling operators."""

from __future__ import annotations

import numpy as np

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    FLOAT32,
    INT8,
    INT64,
    UINT8,
)
from qops.onnx.operators.shape_helpers import emit_flatten
from qops.onnx.operators.window_attributes import (
    NONNEGATIVE_INTS,
    POOL_ATTRIBUTES,
    POSITIVE_INTS,
    convert_window_attributes,
)
from qops.onnx.registry import (
    FLAG_OFF,
    NATIVE,
    lowers,
    make_required,
)


@lowers("AveragePool", "float32", count_include_pad=NATIVE, **POOL_ATTRIBUTES)
@lowers(
    "MaxPool", "T", T=(FLOAT32, UINT8, INT8), outputs=2, storage_order=FLAG_OFF, **POOL_ATTRIBUTES
)
def lower_pool(ctx: LoweringContext) -> list[str]:
    """One to three spatial axes. With three, `count_include_pad`, `ceil_mode` and dilation cannot
    all be used, since ONNX's reference and ONNX Runtime then disagree on the divisor."""
    x, attrs = ctx.inputs[0], convert_window_attributes(ctx)
    dilations = attrs.get("dilations", [1])
    if attrs.get("count_include_pad") and attrs["ceil_mode"] and len(dilations) == 3:
        message = f"dilations {dilations} cannot be combined with count_include_pad and ceil_mode"
        ctx.require(max(dilations) == 1, message)
    if ctx.has_output(1):
        return ctx.emit_node("MaxPoolWithIndices", [x], [ctx.get_dtype(x), INT64], attrs)
    attrs.pop("storage_order", None)  # affects only the indices
    return [ctx.emit(ctx.op, x, **attrs)]


@lowers("GlobalAveragePool GlobalMaxPool", "float32")
def lower_global_pool(ctx: LoweringContext) -> str:
    return ctx.emit(ctx.op, *ctx.inputs)


@lowers(
    "MaxUnpool",
    "float32 int64 int64?",
    since=9,
    kernel_shape=make_required(POSITIVE_INTS),
    pads=NONNEGATIVE_INTS,
    strides=POSITIVE_INTS,
)
def lower_max_unpool(ctx: LoweringContext) -> str:
    x, indices, shape = ctx.inputs
    attrs = convert_window_attributes(ctx)
    if not shape:
        kernel = attrs["kernel_shape"]
        strides = np.array(attrs.get("strides", [1] * len(kernel)))
        pads = np.reshape(attrs.get("pads", [0, 0] * len(kernel)), (2, -1)).sum(axis=0)
        scaled_shape = ctx.emit("Mul", ctx.emit_shape(x), ctx.add_int64([1, 1, *strides]))
        shape = ctx.emit("Add", scaled_shape, ctx.add_int64([0, 0, *(kernel - strides - pads)]))
    zeros = emit_flatten(ctx, ctx.emit("ConstantOfShape", shape, dtype=FLOAT32))
    values = ctx.emit("ScatterElements", zeros, emit_flatten(ctx, indices), emit_flatten(ctx, x))
    return ctx.emit("Reshape", values, shape, allowzero=1)


@lowers(
    "Col2Im",
    "float32 int64 int64",
    since=18,
    dilations=POSITIVE_INTS,
    pads=NONNEGATIVE_INTS,
    strides=POSITIVE_INTS,
)
def lower_col2im(ctx: LoweringContext) -> str:
    """One to three spatial axes."""
    return ctx.emit(ctx.op, *ctx.inputs, **convert_window_attributes(ctx))
