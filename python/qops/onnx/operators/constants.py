"""Operators that create tensors or convert their element type."""

from __future__ import annotations

from typing import Any

import numpy as np

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    ALL_TYPES,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOAT_TYPES,
    INT16,
    INT32,
    INT64,
    INTERNAL_DTYPES,
    DType,
    get_type_name,
    widen_array,
)
from qops.onnx.registry import (
    FLAG_ON,
    FLOAT,
    INT,
    INTS,
    TENSOR,
    lowers,
    make_enum,
    make_required,
)

# These two attributes affect only 8-bit float types.
_CAST_ATTRIBUTES: dict[str, Any] = {
    "saturate": FLAG_ON,
    "round_mode": make_enum("up", "down", "nearest"),
}


@lowers(
    "Constant",
    "",
    value=TENSOR,
    value_float=FLOAT,
    value_floats=TENSOR,
    value_int=INT,
    value_ints=INTS,
)
def lower_constant(ctx: LoweringContext) -> str:
    ctx.require(len(ctx.attrs) == 1, f"exactly one value attribute is required; got {[*ctx.attrs]}")
    ((name, value),) = ctx.attrs.items()
    array = value if name == "value" else np.array(value, FLOAT32 if "float" in name else INT64)
    ctx.declare_output_dtype(array.dtype)
    if array.dtype == FLOAT16:
        return ctx.emit_cast(ctx.add_constant(array), FLOAT32)
    return ctx.add_constant(widen_array(array))


@lowers("ConstantOfShape", "int64", since=9, value=TENSOR)
def lower_constant_of_shape(ctx: LoweringContext) -> str:
    value = ctx.attrs.get("value", np.zeros(1, FLOAT32))
    ctx.require(value.size == 1, f"attribute 'value' has {value.size} elements, not 1")
    dtype = ctx.declare_output_dtype(value.dtype)
    if dtype == FLOAT64:  # a native attribute holds float32
        return ctx.emit("Expand", ctx.add_constant(value.reshape(())), ctx.inputs[0])
    return ctx.emit("ConstantOfShape", ctx.inputs[0], dtype=dtype, value=widen_array(value))


@lowers("Range", "T T T", T=(*FLOAT_TYPES, INT16, INT32, INT64), since=11, stash_type=make_enum(1))
def lower_range(ctx: LoweringContext) -> str:
    return ctx.emit("Range", *ctx.inputs)


@lowers("Cast", "T", T=ALL_TYPES, since=6, to=make_required(INT), **_CAST_ATTRIBUTES)
def lower_cast(ctx: LoweringContext) -> str:
    return _cast_input(ctx, get_dtype_attribute(ctx, "to", FLOAT32))


@lowers("CastLike", "T1 T2", T1=ALL_TYPES, T2=ALL_TYPES, since=15, **_CAST_ATTRIBUTES)
def lower_cast_like(ctx: LoweringContext) -> str:
    return _cast_input(ctx, ctx.get_declared_dtype(1))


def _cast_input(ctx: LoweringContext, dtype: DType) -> str:
    ctx.declare_output_dtype(dtype)
    x = ctx.inputs[0]
    return x if dtype == ctx.get_declared_dtype(0) else ctx.emit_cast(x, dtype)


@lowers("Identity", "T", T=ALL_TYPES)
def lower_identity(ctx: LoweringContext) -> str:
    return ctx.inputs[0]


@lowers("Dropout", "float32", outputs=2, ratio=FLOAT)
@lowers("Dropout", "float32 float32? bool?", since=12, outputs=2, seed=INT)
def lower_dropout(ctx: LoweringContext) -> list[str]:
    """Inference only."""
    x, training_mode = ctx.inputs[0], ctx.inputs[2] if len(ctx.inputs) > 2 else ""
    if training_mode:
        flag = ctx.get_constant(training_mode)
        ctx.require(
            flag is not None and not flag.any(),
            f"training_mode {training_mode!r} must be a constant false",
        )
    if not ctx.has_output(1):
        return [x]
    one = np.ones(1, BOOL if ctx.opset >= 10 else FLOAT32)
    return [x, ctx.emit("ConstantOfShape", ctx.emit_shape(x), dtype=one.dtype, value=one)]


@lowers("EyeLike", "T", T=ALL_TYPES, since=9, dtype=INT, k=0)
def lower_eye_like(ctx: LoweringContext) -> str:
    x = ctx.inputs[0]
    ctx.require((rank := ctx.infer_rank(x)) in (2, None), f"input {x!r} has rank {rank}, not 2")
    rows = ctx.emit("Unsqueeze", ctx.emit_indices(x, 0), ctx.add_int64([1]))
    columns = ctx.emit("Add", rows, ctx.add_int64(ctx.attrs["k"]))
    is_diagonal = ctx.emit("Equal", columns, ctx.emit_indices(x, 1), dtype=BOOL)
    dtype = get_dtype_attribute(ctx, "dtype", ctx.get_declared_dtype(0))
    return emit_output_cast(ctx, is_diagonal, dtype)


def get_dtype_attribute(ctx: LoweringContext, name: str, default: DType) -> DType:
    """Return the type whose ONNX code is attribute `name`, or `default` if that is absent."""
    if (code := ctx.attrs.get(name)) is None:
        return default
    ctx.require(
        code in INTERNAL_DTYPES, f"attribute {name!r} is the unsupported type {get_type_name(code)}"
    )
    return INTERNAL_DTYPES[code]


def emit_output_cast(ctx: LoweringContext, value: str, dtype: DType) -> str:
    """Convert `value` to `dtype`, and declare that as the type of the node's output."""
    ctx.declare_output_dtype(dtype)
    return ctx.emit_cast(value, dtype)
