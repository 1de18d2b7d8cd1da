"""Fourier transforms, window functions and mel filters."""

from __future__ import annotations

import math
from typing import Any

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import FLOAT32, FLOAT64, INDEX_TYPES, INT64, DType
from qops.onnx.operators.constants import emit_output_cast, get_dtype_attribute
from qops.onnx.registry import FLAG_ON, INT, NATIVE, lowers

_WINDOW_ATTRIBUTES: dict[str, Any] = {"output_datatype": INT, "periodic": FLAG_ON}
# A window is the sum of coefficients[k] * cos(2 pi k n / period).
_WINDOW_COEFFICIENTS = {
    "BlackmanWindow": (0.42, -0.5, 0.08),
    "HammingWindow": (25 / 46, -21 / 46),
    "HannWindow": (0.5, -0.5),
}


@lowers("DFT", "float32 I?", I=INDEX_TYPES, since=17, axis=1, inverse=NATIVE, onesided=NATIVE)
@lowers("DFT", "float32 I? int64?", I=INDEX_TYPES, since=20, inverse=NATIVE, onesided=NATIVE)
@lowers("STFT", "float32 I float32? I?", I=INDEX_TYPES, since=17, onesided=NATIVE)
def lower_fourier_transform(ctx: LoweringContext) -> str:
    axis = ctx.add_int64(ctx.attrs.pop("axis", None))
    return ctx.emit(ctx.op, *ctx.inputs, axis, **ctx.attrs)


@lowers(" ".join(_WINDOW_COEFFICIENTS), "I", I=INDEX_TYPES, since=17, **_WINDOW_ATTRIBUTES)
@lowers("HammingWindow", "I", I=INDEX_TYPES, since=29, alpha=0.54, beta=0.46, **_WINDOW_ATTRIBUTES)
def lower_window(ctx: LoweringContext) -> str:
    coefficients = _WINDOW_COEFFICIENTS[ctx.op]
    if "alpha" in ctx.attrs:
        coefficients = (ctx.attrs["alpha"], -ctx.attrs["beta"])
    size, one = ctx.emit_cast(ctx.inputs[0], INT64), ctx.add_int64(1)
    indices = ctx.emit_cast(ctx.emit("Range", ctx.add_int64(0), size, one), FLOAT32)
    period = size if ctx.attrs["periodic"] else ctx.emit("Sub", size, one)
    increment = ctx.emit("Div", ctx.add_float32(math.tau), ctx.emit_cast(period, FLOAT32))
    angles = ctx.emit("Mul", indices, increment)
    terms = [
        ctx.emit_scale(ctx.emit("Cos", ctx.emit_scale(angles, harmonic)), coefficient)
        for harmonic, coefficient in enumerate(coefficients[1:], 1)
    ]
    window = ctx.emit_sum(*terms, ctx.add_float32(coefficients[0]))
    return emit_output_cast(ctx, window, _get_output_dtype(ctx))


@lowers("MelWeightMatrix", "I I I float32 float32", I=INDEX_TYPES, since=17, output_datatype=INT)
def lower_mel_weight_matrix(ctx: LoweringContext) -> str:
    filters = ctx.emit(ctx.op, *ctx.inputs, dtype=FLOAT32)
    return emit_output_cast(ctx, filters, _get_output_dtype(ctx))


def _get_output_dtype(ctx: LoweringContext) -> DType:
    dtype = get_dtype_attribute(ctx, "output_datatype", FLOAT32)
    ctx.require(
        dtype != FLOAT64, "output_datatype is double, but the values have float32 precision"
    )
    return dtype
