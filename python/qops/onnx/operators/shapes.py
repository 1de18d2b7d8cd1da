"""Operators that read shapes, or move elements without changing their values."""

from __future__ import annotations

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    ALL_TYPES,
    INDEX_TYPES,
    INT64,
)
from qops.onnx.registry import (
    INT,
    INTS,
    NATIVE,
    POSITIVE_INT,
    lowers,
    make_enum,
    make_required,
)


@lowers("Shape", "T", T=ALL_TYPES, start=INT, end=INT)
@lowers("Size", "T", T=ALL_TYPES)
def lower_shape_query(ctx: LoweringContext) -> str:
    return ctx.emit(ctx.op, *ctx.inputs, dtype=INT64, **ctx.attrs)


@lowers("Concat", "T*", T=ALL_TYPES, axis=NATIVE)
@lowers(
    "DepthToSpace SpaceToDepth",
    "T",
    T=ALL_TYPES,
    blocksize=make_required(POSITIVE_INT),
    mode=NATIVE,
)
@lowers("Expand Tile", "T int64", T=ALL_TYPES)
@lowers("Flatten", "T", T=ALL_TYPES, axis=NATIVE)
@lowers(
    "Pad",
    "T int64 T? I?",
    T=ALL_TYPES,
    I=INDEX_TYPES,
    since=11,
    mode=NATIVE,
)
@lowers("Reshape", "T int64", T=ALL_TYPES, allowzero=NATIVE)
@lowers("Slice", "T I I I? I?", T=ALL_TYPES, I=INDEX_TYPES, since=10)
@lowers("Squeeze", "T int64?", T=ALL_TYPES, since=13)
@lowers("Transpose", "T", T=ALL_TYPES, perm=NATIVE)
@lowers("Unsqueeze", "T int64", T=ALL_TYPES, since=13)
def lower_data_movement(ctx: LoweringContext) -> str:
    return ctx.emit(ctx.op, *ctx.inputs, **ctx.attrs)


@lowers("Squeeze", "T", T=ALL_TYPES, axes=INTS)
@lowers("Unsqueeze", "T", T=ALL_TYPES, axes=make_required(INTS))
def lower_squeeze_with_attributes(ctx: LoweringContext) -> str:
    return ctx.emit(ctx.op, ctx.inputs[0], ctx.add_int64(ctx.attrs.get("axes")))


@lowers("Slice", "T", T=ALL_TYPES, starts=make_required(INTS), ends=make_required(INTS), axes=INTS)
def lower_slice_with_attributes(ctx: LoweringContext) -> str:
    bounds = [ctx.add_int64(ctx.attrs.get(name)) for name in ("starts", "ends", "axes")]
    return ctx.emit("Slice", ctx.inputs[0], *bounds)


@lowers("Split", "T", T=ALL_TYPES, outputs=None, axis=NATIVE, split=INTS)
@lowers("Split", "T int64?", T=ALL_TYPES, since=13, outputs=None, axis=NATIVE)
@lowers("Split", "T int64?", T=ALL_TYPES, since=18, outputs=None, axis=NATIVE, num_outputs=INT)
def lower_split(ctx: LoweringContext) -> list[str]:
    x, output_count = ctx.inputs[0], len(ctx.outputs)
    has_sizes_input = len(ctx.inputs) > 1
    sizes = ctx.inputs[1] if has_sizes_input else ctx.add_int64(ctx.attrs.pop("split", 0) or None)
    if (num_outputs := ctx.attrs.pop("num_outputs", None)) is not None:
        ctx.attrs["allow_uneven"] = 1
        ctx.require(not sizes, f"num_outputs={num_outputs} cannot be combined with input 'split'")
        ctx.require(
            num_outputs == output_count,
            f"num_outputs is {num_outputs}, but the node has {output_count} outputs",
        )
    return ctx.emit_node("Split", [x, sizes], [ctx.get_dtype(x)] * output_count, ctx.attrs)


@lowers(
    "Pad",
    "float32",
    pads=make_required(INTS),
    value=0.0,
    mode=make_enum("constant", "reflect", "edge"),
)
def lower_pad_with_attributes(ctx: LoweringContext) -> str:
    pads, value = ctx.add_int64(ctx.attrs["pads"]), ctx.add_float32(ctx.attrs["value"])
    return ctx.emit("Pad", ctx.inputs[0], pads, value, mode=ctx.attrs["mode"])


@lowers("CenterCropPad", "T I", T=ALL_TYPES, I=INDEX_TYPES, since=18, axes=INTS)
def lower_center_crop_pad(ctx: LoweringContext) -> str:
    x, axes = ctx.inputs[0], ctx.add_int64(ctx.attrs.get("axes"))
    extents = ctx.emit("Gather", ctx.emit_shape(x), axes) if axes else ctx.emit_shape(x)
    total_pads = ctx.emit("Sub", ctx.emit_cast(ctx.inputs[1], INT64), extents)
    begin_pads = ctx.emit(
        "Div", total_pads, ctx.add_int64(2)
    )  # rounds toward zero, and a negative pad crops
    pads = ctx.emit("Concat", begin_pads, ctx.emit("Sub", total_pads, begin_pads), axis=0)
    return ctx.emit("Pad", x, pads, "", axes)
