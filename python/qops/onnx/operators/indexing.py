"""Operators that gather, scatter or mask elements by index."""

from __future__ import annotations

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    ALL_TYPES,
    BOOL,
    COMMON_TYPES,
    FLOAT32,
    INDEX_TYPES,
    INT64,
    NUMERIC_TYPES,
)
from qops.onnx.operators.shape_helpers import (
    emit_along_axis,
    emit_coordinates,
    emit_flatten,
    emit_full_like,
)
from qops.onnx.registry import FLAG_OFF, FLAG_ON, INT, NATIVE, lowers, make_enum


@lowers("Gather GatherElements", "T I", T=ALL_TYPES, I=INDEX_TYPES, axis=NATIVE)
@lowers("GatherND", "T I", T=ALL_TYPES, I=INDEX_TYPES, batch_dims=NATIVE)
@lowers(
    "ScatterND",
    "T I T",
    T=ALL_TYPES,
    I=INDEX_TYPES,
    reduction=NATIVE,
)
@lowers("Trilu", "T int64?", T=ALL_TYPES, upper=NATIVE)
def lower_indexing(ctx: LoweringContext) -> str:
    return ctx.emit(ctx.op, *ctx.inputs, **ctx.attrs)


@lowers("Scatter", "T I T", T=ALL_TYPES, I=INDEX_TYPES, since=9, axis=0)
@lowers(
    "ScatterElements",
    "T I T",
    T=ALL_TYPES,
    I=INDEX_TYPES,
    since=11,
    axis=NATIVE,
    reduction=make_enum("none", "add", "mul", "min", "max", "mean"),
)
def lower_scatter_elements(ctx: LoweringContext) -> str:
    """Updates of one element apply in index order. The `mean` reduction requires floats."""
    if ctx.attrs.get("reduction") != "mean":
        return ctx.emit("ScatterElements", *ctx.inputs, **ctx.attrs)
    x, indices, updates = ctx.inputs
    dtype = ctx.get_dtype(x)
    ctx.require(dtype == FLOAT32, f"reduction 'mean' requires float data, not {dtype}")
    ctx.attrs["reduction"] = "add"
    x_ones, update_ones = emit_full_like(ctx, 1, x), emit_full_like(ctx, 1, updates)
    counts = ctx.emit("ScatterElements", x_ones, indices, update_ones, **ctx.attrs)
    return ctx.emit("Div", ctx.emit("ScatterElements", *ctx.inputs, **ctx.attrs), counts)


@lowers(
    "TensorScatter",
    "T T int64?",
    T=ALL_TYPES,
    since=24,
    axis=-2,
    mode=make_enum("linear", "circular"),
)
def lower_tensor_scatter(ctx: LoweringContext) -> str:
    cache, update, write_indices = ctx.inputs
    axis = ctx.attrs["axis"]
    ctx.require(axis != 0, "attribute 'axis' must not be 0, the batch axis")
    offsets = emit_along_axis(ctx, write_indices, update, 0) if write_indices else ""
    indices = ctx.emit_sum(emit_coordinates(ctx, update, axis), offsets)
    if ctx.attrs["mode"] == "circular":
        indices = ctx.emit("Mod", indices, ctx.emit_dimension(cache, axis))
    indices = ctx.emit("Expand", indices, ctx.emit_shape(update))
    return ctx.emit("ScatterElements", cache, indices, update, axis=axis)


@lowers("NonZero", "T", T=ALL_TYPES, since=9)
def lower_nonzero(ctx: LoweringContext) -> str:
    return ctx.emit("NonZero", *ctx.inputs, dtype=INT64)


@lowers("Compress", "T bool", T=ALL_TYPES, since=9, axis=INT)
def lower_compress(ctx: LoweringContext) -> str:
    x, condition = ctx.inputs
    indices = ctx.emit("Squeeze", ctx.emit("NonZero", condition, dtype=INT64), ctx.add_int64([0]))
    x = x if "axis" in ctx.attrs else emit_flatten(ctx, x)
    return ctx.emit("Gather", x, indices, **ctx.attrs)


@lowers("Unique", "T", T=COMMON_TYPES, since=11, outputs=4, axis=INT, sorted=NATIVE)
def lower_unique(ctx: LoweringContext) -> list[str]:
    x = ctx.inputs[0] if "axis" in ctx.attrs else emit_flatten(ctx, ctx.inputs[0])
    return ctx.emit_node("Unique", [x], [ctx.get_dtype(x), INT64, INT64, INT64], ctx.attrs)


@lowers("OneHot", "T1 T2 T3", T1=NUMERIC_TYPES, T2=NUMERIC_TYPES, T3=ALL_TYPES, since=9, axis=-1)
def lower_one_hot(ctx: LoweringContext) -> str:
    indices, depth = (ctx.emit_cast(value, INT64) for value in ctx.inputs[:2])
    axis, zero = ctx.attrs["axis"], ctx.add_int64(0)
    depth = ctx.emit("Reshape", depth, ctx.add_int64([]))
    is_negative = ctx.emit("Less", indices, zero, dtype=BOOL)
    indices = ctx.emit("Where", is_negative, ctx.emit("Add", indices, depth), indices, dtype=INT64)
    indices = ctx.emit("Unsqueeze", indices, ctx.add_int64([axis]))
    classes = emit_along_axis(ctx, ctx.emit("Range", zero, depth, ctx.add_int64(1)), indices, axis)
    off_value, on_value = (
        ctx.emit("Gather", ctx.inputs[2], ctx.add_int64(index)) for index in (0, 1)
    )
    is_hot = ctx.emit("Equal", indices, classes, dtype=BOOL)
    dtype = ctx.declare_output_dtype(ctx.get_declared_dtype(2))
    return ctx.emit("Where", is_hot, on_value, off_value, dtype=dtype)


@lowers("ReverseSequence", "T int64", T=ALL_TYPES, since=10, batch_axis=FLAG_ON, time_axis=FLAG_OFF)
def lower_reverse_sequence(ctx: LoweringContext) -> str:
    x, batch_axis, time_axis = ctx.inputs[0], ctx.attrs["batch_axis"], ctx.attrs["time_axis"]
    ctx.require(batch_axis != time_axis, f"batch_axis and time_axis are both {time_axis}")

    def emit_axis_view(vector: str, axis: int) -> str:
        return ctx.emit("Unsqueeze", vector, ctx.add_int64([1 - axis, 2]))

    time_indices, batch_indices = (
        emit_axis_view(ctx.emit_indices(x, i), i) for i in (time_axis, batch_axis)
    )
    lengths = emit_axis_view(ctx.inputs[1], batch_axis)
    reversed_indices = ctx.emit("Sub", ctx.emit("Sub", lengths, ctx.add_int64(1)), time_indices)
    is_in_sequence = ctx.emit("Less", time_indices, lengths, dtype=BOOL)
    time_indices = ctx.emit("Where", is_in_sequence, reversed_indices, time_indices, dtype=INT64)
    batch_indices = ctx.emit("Expand", batch_indices, ctx.emit_shape(time_indices))
    pairs = ctx.emit(
        "Concat",
        *((time_indices, batch_indices) if batch_axis else (batch_indices, time_indices)),
        axis=2,
    )
    return ctx.emit("GatherND", x, pairs)
