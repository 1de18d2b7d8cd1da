"""Operators that reduce, scan or sort along axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    COMMON_NUMERIC_TYPES,
    COMMON_TYPES,
    FLOAT32,
    FLOAT64,
    FLOAT_TYPES,
    INDEX_TYPES,
    INT32,
    INT64,
)
from qops.onnx.operators.shape_helpers import emit_full_like, emit_reshape_like
from qops.onnx.registry import (
    INT,
    INTS,
    NATIVE,
    get_native_attribute,
    lowers,
    make_required,
)

_ACCUMULATOR_TYPES = (*FLOAT_TYPES, INT32, INT64)
_EXTREMUM_TYPES = (*COMMON_TYPES, FLOAT64)
# Later opsets take `axes` as an input instead of an attribute.
_NEW_OPSET_ATTRIBUTES: dict[str, Any] = {
    name: get_native_attribute("ReduceSum", name) for name in ("keepdims", "noop_with_empty_axes")
}
_OLD_OPSET_ATTRIBUTES: dict[str, Any] = {
    "axes": INTS,
    "keepdims": _NEW_OPSET_ATTRIBUTES["keepdims"],
}
_ARITHMETIC_REDUCTIONS = "ReduceL1 ReduceMean ReduceProd ReduceSumSquare"


@lowers("ReduceMax ReduceMin", "T", T=_EXTREMUM_TYPES, **_OLD_OPSET_ATTRIBUTES)
@lowers("ReduceMax ReduceMin", "T int64?", T=_EXTREMUM_TYPES, since=18, **_NEW_OPSET_ATTRIBUTES)
@lowers(_ARITHMETIC_REDUCTIONS, "T", T=_ACCUMULATOR_TYPES, **_OLD_OPSET_ATTRIBUTES)
@lowers(_ARITHMETIC_REDUCTIONS, "T int64?", T=_ACCUMULATOR_TYPES, since=18, **_NEW_OPSET_ATTRIBUTES)
@lowers("ReduceSum", "T", T=_ACCUMULATOR_TYPES, **_OLD_OPSET_ATTRIBUTES)
@lowers("ReduceSum", "T int64?", T=_ACCUMULATOR_TYPES, since=13, **_NEW_OPSET_ATTRIBUTES)
@lowers("ReduceL2 ReduceLogSum", "T", T=FLOAT_TYPES, **_OLD_OPSET_ATTRIBUTES)
@lowers("ReduceL2 ReduceLogSum", "T int64?", T=FLOAT_TYPES, since=18, **_NEW_OPSET_ATTRIBUTES)
def lower_reduction(ctx: LoweringContext) -> str:
    op, x, axes = ctx.op, ctx.inputs[0], _pop_axes(ctx)
    if op == "ReduceLogSum":
        return ctx.emit("Log", ctx.emit("ReduceSum", x, axes, **ctx.attrs))
    if op == "ReduceL1":
        op, x = "ReduceSum", ctx.emit("Abs", x)
    elif op == "ReduceSumSquare":
        op, x = "ReduceSum", ctx.emit("Mul", x, x)
    return ctx.emit(op, x, axes, **ctx.attrs)


@lowers("ReduceLogSumExp", "float32", **_OLD_OPSET_ATTRIBUTES)
@lowers("ReduceLogSumExp", "float32 int64?", since=18, **_NEW_OPSET_ATTRIBUTES)
def lower_log_sum_exp(ctx: LoweringContext) -> str:
    x, axes, limits = ctx.inputs[0], _pop_axes(ctx), np.finfo(FLOAT32)
    (maximum,) = ctx.emit_node("ReduceMax", [x, axes], [FLOAT32], ctx.attrs | {"keepdims": 1})
    # A finite shift keeps an infinite maximum from giving NaN.
    shift = ctx.emit("Clip", maximum, min=np.asarray(limits.min), max=np.asarray(limits.max))
    total = ctx.emit("ReduceSum", ctx.emit("Exp", ctx.emit("Sub", x, shift)), axes, **ctx.attrs)
    return ctx.emit("Add", ctx.emit("Log", total), emit_reshape_like(ctx, shift, total))


def _pop_axes(ctx: LoweringContext) -> str:
    """Return the axes as a value, and remove them from `ctx.attrs` if they are an attribute."""
    return ctx.inputs[1] if len(ctx.inputs) > 1 else ctx.add_int64(ctx.attrs.pop("axes", None))


@lowers(
    "ArgMax ArgMin",
    "T",
    T=COMMON_NUMERIC_TYPES,
    axis=NATIVE,
    keepdims=NATIVE,
    select_last_index=NATIVE,
)
def lower_arg_reduction(ctx: LoweringContext) -> str:
    return ctx.emit(ctx.op, *ctx.inputs, dtype=INT64, **ctx.attrs)


@lowers("TopK", "float32", outputs=2, axis=NATIVE, k=make_required(INT))
@lowers(
    "TopK",
    "T int64",
    T=COMMON_NUMERIC_TYPES,
    since=10,
    outputs=2,
    axis=NATIVE,
    largest=NATIVE,
    sorted=NATIVE,
)
def lower_top_k(ctx: LoweringContext) -> list[str]:
    x = ctx.inputs[0]
    k = ctx.inputs[1] if len(ctx.inputs) > 1 else ctx.add_int64([ctx.attrs.pop("k")])
    return ctx.emit_node("TopK", [x, k], [ctx.get_dtype(x), INT64], ctx.attrs)


@lowers(
    "CumProd CumSum", "T I", T=_ACCUMULATOR_TYPES, I=INDEX_TYPES, exclusive=NATIVE, reverse=NATIVE
)
def lower_cumulative_reduction(ctx: LoweringContext) -> str:
    return ctx.emit(ctx.op, *ctx.inputs, **ctx.attrs)


@lowers("LogCumSumExp", "float32", since=29, axis=NATIVE)
def lower_log_cum_sum_exp(ctx: LoweringContext) -> str:
    return ctx.emit(ctx.op, *ctx.inputs, **ctx.attrs)


@lowers("Hardmax", "float32", axis=1)
def lower_flattened_hardmax(ctx: LoweringContext) -> str:
    x = ctx.inputs[0]
    return emit_reshape_like(ctx, _emit_hardmax(ctx, ctx.emit("Flatten", x, **ctx.attrs), 1), x)


@lowers("Hardmax", "float32", since=13, axis=-1)
def lower_hardmax(ctx: LoweringContext) -> str:
    return _emit_hardmax(ctx, ctx.inputs[0], ctx.attrs["axis"])


def _emit_hardmax(ctx: LoweringContext, x: str, axis: int) -> str:
    max_indices = ctx.emit("ArgMax", x, dtype=INT64, axis=axis)
    zeros, ones = emit_full_like(ctx, 0, x), emit_full_like(ctx, 1, max_indices)
    return ctx.emit("ScatterElements", zeros, max_indices, ones, axis=axis)
