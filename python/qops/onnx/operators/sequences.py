"""Sequences and optionals. At run time, an optional is a sequence of at most one element."""

from __future__ import annotations

import numpy as np

from qops.onnx.container_types import (
    format_dtype,
    get_container_kind,
    get_tensor_dtype,
    make_container_dtype,
)
from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import ALL_TYPES, BOOL, DTYPES, INDEX_TYPES, INT64, DType, get_type_name
from qops.onnx.registry import NATIVE, Attribute, lowers


@lowers("SequenceEmpty", "", since=11, dtype=1)
def lower_sequence_empty(ctx: LoweringContext) -> str:
    code = ctx.attrs["dtype"]
    ctx.require(code in DTYPES, f"attribute 'dtype' is the unsupported type {get_type_name(code)}")
    dtype = make_container_dtype("sequence", ctx.declare_output_dtype(DTYPES[code]))
    return ctx.emit("SequenceConstruct", dtype=dtype)


@lowers("SequenceConstruct", "T*", T=ALL_TYPES, since=11)
@lowers(
    "SplitToSequence", "T I?", T=ALL_TYPES, I=INDEX_TYPES, since=11, axis=NATIVE, keepdims=NATIVE
)
def lower_sequence_creation(ctx: LoweringContext) -> str:
    dtype = make_container_dtype("sequence", ctx.get_dtype(ctx.inputs[0]))
    return ctx.emit(ctx.op, *ctx.inputs, dtype=dtype, **ctx.attrs)


@lowers("SequenceInsert", "any T I?", T=ALL_TYPES, I=INDEX_TYPES, since=11)
def lower_sequence_insert(ctx: LoweringContext) -> str:
    """Input 0 is a sequence. Appending takes constant time."""
    expected, dtype = _get_element_dtype(ctx), ctx.get_dtype(ctx.inputs[1])
    ctx.require(dtype == expected, f"input {ctx.inputs[1]!r} is {dtype}, not {expected}")
    return ctx.emit(ctx.op, *ctx.inputs)


@lowers("SequenceErase", "any I?", I=INDEX_TYPES, since=11)
def lower_sequence_erase(ctx: LoweringContext) -> str:
    """Input 0 is a sequence."""
    _get_element_dtype(ctx)
    return ctx.emit(ctx.op, *ctx.inputs)


@lowers("ConcatFromSequence", "any", since=11, axis=NATIVE, new_axis=NATIVE)
@lowers("SequenceAt", "any I", I=INDEX_TYPES, since=11)
@lowers("SequenceLength", "any", since=11)
def lower_sequence_query(ctx: LoweringContext) -> str:
    """Input 0 is a sequence."""
    element_dtype = _get_element_dtype(ctx)
    dtype = INT64 if ctx.op == "SequenceLength" else element_dtype
    return ctx.emit(ctx.op, *ctx.inputs, dtype=dtype, **ctx.attrs)


@lowers("Optional", "any?", since=15, type=Attribute(np.dtype))
def lower_optional(ctx: LoweringContext) -> str:
    (value,) = ctx.inputs
    if value:
        ctx.require(not _is_optional(ctx, value), f"input {value!r} is already an optional")
        dtype = ctx.get_dtype(value)
    else:
        ctx.require("type" in ctx.attrs, "attribute 'type' is required if there is no input")
        dtype = ctx.declare_output_dtype(get_tensor_dtype(ctx.attrs["type"]))
        if get_container_kind(ctx.attrs["type"]):
            dtype = make_container_dtype("sequence", dtype)
    return ctx.emit("SequenceConstruct", value, dtype=make_container_dtype("optional", dtype))


@lowers("OptionalHasElement", "any?", since=15)
def lower_optional_has_element(ctx: LoweringContext) -> str:
    (value,) = ctx.inputs
    if not value or not _is_optional(ctx, value):
        return ctx.add_constant(bool(value))
    return ctx.emit_cast(ctx.emit("SequenceLength", value, dtype=INT64), BOOL)


@lowers("OptionalGetElement", "any", since=15)
def lower_optional_get_element(ctx: LoweringContext) -> str:
    (value,) = ctx.inputs
    if not _is_optional(ctx, value):
        return value
    return ctx.emit("SequenceAt", value, ctx.add_int64(0), dtype=ctx.get_dtype(value)[0])


@lowers("Identity", "any", since=14)
def lower_container_identity(ctx: LoweringContext) -> str:
    return ctx.inputs[0]


def _is_optional(ctx: LoweringContext, value: str) -> bool:
    return get_container_kind(ctx.get_dtype(value)) == "optional"


def _get_element_dtype(ctx: LoweringContext) -> DType:
    """Return the dtype of the elements of input 0, which must be a sequence."""
    dtype = ctx.get_dtype(ctx.inputs[0])
    ctx.require(
        get_container_kind(dtype) == "sequence",
        f"input {ctx.inputs[0]!r} is {format_dtype(dtype)}, not a sequence",
    )
    return get_tensor_dtype(dtype)
