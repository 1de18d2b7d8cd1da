"""Elementwise operators."""

from __future__ import annotations

import functools
import math

import numpy as np

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    ALL_TYPES,
    BFLOAT16,
    BFLOAT16_MAX,
    BOOL,
    COMMON_NUMERIC_TYPES,
    FLOAT_TYPES,
    INT32,
    INT64,
    INTEGER_TYPES,
    NUMERIC_TYPES,
)
from qops.onnx.registry import (
    FLAG_ON,
    FLOAT,
    NATIVE,
    lowers,
    make_enum,
    make_required,
)


@lowers("Ceil Cos Exp Floor Log Reciprocal Round Sin Sqrt", "T", T=FLOAT_TYPES)
@lowers("Erf HardSwish Sigmoid Softplus Tanh", "float32")
@lowers("Acos Acosh Asin Asinh Atan Atanh Cosh Expm1 Log1p Sinh Softsign Tan", "float32")
@lowers("Selu", "float32", alpha=NATIVE, gamma=NATIVE)
@lowers("Shrink", "float32", bias=NATIVE, lambd=NATIVE)
@lowers("BitwiseAnd BitwiseOr BitwiseXor", "T T", T=INTEGER_TYPES, since=18)
@lowers("Abs Neg Sign", "T", T=NUMERIC_TYPES)
@lowers("Relu", "T", T=COMMON_NUMERIC_TYPES)
@lowers("Celu Elu LeakyRelu ThresholdedRelu", "float32", alpha=NATIVE)
@lowers("Gelu", "float32", approximate=NATIVE)
@lowers("HardSigmoid", "float32", alpha=NATIVE, beta=NATIVE)
@lowers("Add Div Mul Sub", "T T", T=NUMERIC_TYPES)
@lowers("Mod", "T T", T=NUMERIC_TYPES, fmod=NATIVE)
@lowers("Pow", "T1 T2", T1=(*FLOAT_TYPES, INT32, INT64), T2=NUMERIC_TYPES)
@lowers("PRelu", "float32 float32")
@lowers("Not", "bool")
@lowers("And Or Xor", "bool bool")
def lower_elementwise(ctx: LoweringContext) -> str:
    return ctx.emit(ctx.op, *ctx.inputs, **ctx.attrs)


@lowers("Greater GreaterOrEqual Less LessOrEqual", "T T", T=NUMERIC_TYPES)
@lowers("Equal", "T T", T=ALL_TYPES)
@lowers("IsNaN", "T", T=FLOAT_TYPES)
def lower_predicate(ctx: LoweringContext) -> str:
    return ctx.emit(ctx.op, *ctx.inputs, dtype=BOOL)


@lowers("IsInf", "T", T=FLOAT_TYPES, detect_negative=FLAG_ON, detect_positive=FLAG_ON)
def lower_is_inf(ctx: LoweringContext) -> str:
    def emit_comparison(infinity: float, flag_name: str) -> str:
        operand = ctx.add_constant(
            infinity if ctx.attrs[flag_name] else math.nan, ctx.get_dtype(ctx.inputs[0])
        )
        return ctx.emit("Equal", ctx.inputs[0], operand, dtype=BOOL)

    is_negative = emit_comparison(-math.inf, "detect_negative")
    return ctx.emit("Or", is_negative, emit_comparison(math.inf, "detect_positive"))


@lowers("Where", "bool T T", T=ALL_TYPES)
def lower_where(ctx: LoweringContext) -> str:
    return ctx.emit("Where", *ctx.inputs, dtype=ctx.get_dtype(ctx.inputs[1]))


@lowers("Max Min", "T*", T=NUMERIC_TYPES)
@lowers("Mean Sum", "T*", T=FLOAT_TYPES)
def lower_variadic(ctx: LoweringContext) -> str:
    op = ctx.op if ctx.op in ("Max", "Min") else "Add"
    result = functools.reduce(lambda a, b: ctx.emit(op, a, b), ctx.inputs)
    if ctx.op != "Mean":
        return result
    return ctx.emit("Div", result, ctx.add_constant(len(ctx.inputs), ctx.get_dtype(result)))


@lowers("Clip", "float32", min=FLOAT, max=FLOAT)
def lower_clip_with_attributes(ctx: LoweringContext) -> str:
    bounds = {name: ctx.add_float32(bound) for name, bound in ctx.attrs.items()}
    return _emit_clip(ctx, bounds.get("min", ""), bounds.get("max", ""))


@lowers("Clip", "T T? T?", T=NUMERIC_TYPES, since=11)
def lower_clip(ctx: LoweringContext) -> str:
    return _emit_clip(ctx, *ctx.inputs[1:])


def _emit_clip(ctx: LoweringContext, minimum: str, maximum: str) -> str:
    """An omitted bound defaults to the finite limit of the input's type, so it clips infinity."""
    x, declared_dtype = ctx.inputs[0], ctx.get_declared_dtype(0)
    if (dtype := ctx.get_dtype(x)).kind == "f":
        limit = BFLOAT16_MAX if declared_dtype == BFLOAT16 else np.finfo(declared_dtype).max
        minimum = minimum or ctx.add_constant(-limit, dtype)
        maximum = maximum or ctx.add_constant(limit, dtype)
    if dtype in COMMON_NUMERIC_TYPES:
        return ctx.emit("Clip", x, params={"min": minimum, "max": maximum})
    for op, bound in ("Max", minimum), ("Min", maximum):
        x = ctx.emit(op, x, ctx.emit("Reshape", bound, ctx.add_int64([]))) if bound else x
    return x


@lowers("Swish", "float32", alpha=1.0)
def lower_swish(ctx: LoweringContext) -> str:
    return emit_swish(ctx, ctx.inputs[0], ctx.attrs["alpha"])


def emit_swish(ctx: LoweringContext, x: str, alpha: float) -> str:
    return ctx.emit("Mul", x, ctx.emit("Sigmoid", ctx.emit_scale(x, alpha)))


@lowers("Mish", "float32")
def lower_mish(ctx: LoweringContext) -> str:
    x = ctx.inputs[0]
    return ctx.emit("Mul", x, ctx.emit("Tanh", ctx.emit("Softplus", x)))


@lowers("SwiGLU", "float32 float32", since=28, alpha=1.0)
def lower_swiglu(ctx: LoweringContext) -> str:
    gate, x = ctx.inputs
    return ctx.emit("Mul", emit_swish(ctx, gate, ctx.attrs["alpha"]), x)


@lowers("GeGLU", "float32 float32", since=29, approximate=make_enum("none", "tanh"))
def lower_geglu(ctx: LoweringContext) -> str:
    gate, x = ctx.inputs
    return ctx.emit("Mul", ctx.emit("Gelu", gate, **ctx.attrs), x)


@lowers("BitwiseNot", "T", T=INTEGER_TYPES, since=18)
def lower_bitwise_not(ctx: LoweringContext) -> str:
    x = ctx.inputs[0]
    return ctx.emit("BitwiseXor", x, ctx.add_constant(~np.zeros((), ctx.get_dtype(x))))


@lowers(
    "BitShift",
    "T T",
    T=INTEGER_TYPES,
    since=11,
    direction=make_required(make_enum("LEFT", "RIGHT")),
)
def lower_bit_shift(ctx: LoweringContext) -> str:
    return ctx.emit("ShiftLeft" if ctx.attrs["direction"] == "LEFT" else "ShiftRight", *ctx.inputs)
