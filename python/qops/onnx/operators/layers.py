"""Float convolutions and matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    FLOAT32,
)
from qops.onnx.operators.window_attributes import (
    CONV_ATTRIBUTES,
    NONNEGATIVE_INTS,
    POSITIVE_INTS,
    convert_window_attributes,
)
from qops.onnx.registry import (
    FLAG_OFF,
    lowers,
)

GEMM_ATTRIBUTES: dict[str, Any] = {
    "alpha": 1.0,
    "beta": 1.0,
    "transA": FLAG_OFF,
    "transB": FLAG_OFF,
}


@lowers("Conv", "float32 float32 float32?", **CONV_ATTRIBUTES)
@lowers(
    "ConvTranspose",
    "float32 float32 float32?",
    output_padding=NONNEGATIVE_INTS,
    output_shape=POSITIVE_INTS,
    **CONV_ATTRIBUTES,
)
def lower_conv(ctx: LoweringContext) -> str:
    """One or two spatial axes."""
    x, weight, bias = ctx.inputs
    attrs = convert_window_attributes(ctx, weight)
    return ctx.emit(ctx.op, x, params={"weight": weight, "bias": bias}, **attrs)


@lowers("MatMul", "float32 float32")
def lower_matmul(ctx: LoweringContext) -> str:
    return ctx.emit("MatMul", *ctx.inputs)


@lowers("Gemm", "float32 float32 float32?", **GEMM_ATTRIBUTES)
def lower_gemm(ctx: LoweringContext) -> str:
    a, b, addend = ctx.inputs
    alpha, beta = ctx.attrs["alpha"], ctx.attrs["beta"]
    if ctx.attrs["transA"]:
        rank = ctx.infer_rank(a) or 2
        a = ctx.emit("Transpose", a, perm=[*range(rank - 2), rank - 1, rank - 2]) if rank > 1 else a
    addend = ctx.emit_scale(addend, beta) if addend and beta else ""
    if (stored_array := ctx.get_stored_array(b)) is None:
        product = ctx.emit("MatMul", a, transpose_matrix(ctx, b) if ctx.attrs["transB"] else b)
    else:
        ctx.require(stored_array.ndim == 2, f"input {b!r} has rank {stored_array.ndim}, not 2")
        weight = b if ctx.attrs["transB"] else transpose_matrix(ctx, b)
        column_count = stored_array.shape[1 - ctx.attrs["transB"]]
        bias = convert_to_bias(ctx, addend, column_count) if alpha == 1 else ""
        product = ctx.emit("Linear", a, params={"weight": weight, "bias": bias})
        addend = "" if bias else addend
    return ctx.emit_sum(ctx.emit_scale(product, alpha), addend)


def convert_to_bias(ctx: LoweringContext, addend: str, column_count: int) -> str:
    """Return `addend` as a stored vector of `column_count` elements, or "" if it is not one."""
    stored_array = ctx.get_stored_array(addend)
    if stored_array is None:
        return ""
    if stored_array.shape == (column_count,):
        return addend
    is_row = stored_array.shape in ((), (1,), (1, 1), (1, column_count))
    if is_row and ctx.get_constant(addend) is not None:
        return ctx.add_constant(np.resize(stored_array, column_count))
    return ""


def transpose_matrix(ctx: LoweringContext, matrix: str) -> str:
    """Transpose `matrix`. A constant stays constant and quantized, so that it can be packed."""
    stored_array = ctx.get_stored_array(matrix)
    if stored_array is None:
        return ctx.emit("Transpose", matrix, perm=[1, 0])
    ctx.require(stored_array.ndim == 2, f"input {matrix!r} has rank {stored_array.ndim}, not 2")
    transposed = ctx.add_constant(stored_array.T)
    dequantize = ctx.get_producer(matrix, "DequantizeLinear")
    if dequantize is None:
        return ctx.emit_cast(transposed, ctx.get_dtype(matrix))
    attrs = dequantize.attrs | {"axis": 1 - dequantize.attrs["axis"] % 2}
    params = dequantize.dynamic_attributes
    return ctx.emit(dequantize.op, transposed, dtype=FLOAT32, params=params, **attrs)
