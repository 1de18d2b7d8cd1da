"""Random operators."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import ALL_TYPES, BOOL, FLOAT16, FLOAT32, INDEX_TYPES, INT64, DType
from qops.onnx.operators.constants import emit_output_cast, get_dtype_attribute
from qops.onnx.registry import FLOAT, INT, INTS, NATIVE, get_native_attribute, lowers, make_required

_COMMON_ATTRIBUTES: dict[str, Any] = {"dtype": INT, "seed": FLOAT}
_NORMAL_ATTRIBUTES: dict[str, Any] = _COMMON_ATTRIBUTES | {
    name: get_native_attribute("RandomNormal", name) for name in ("mean", "scale")
}
_UNIFORM_ATTRIBUTES: dict[str, Any] = _COMMON_ATTRIBUTES | {
    name: get_native_attribute("RandomUniform", name) for name in ("low", "high")
}


@lowers("RandomNormal", "", shape=make_required(INTS), **_NORMAL_ATTRIBUTES)
@lowers("RandomUniform", "", shape=make_required(INTS), **_UNIFORM_ATTRIBUTES)
@lowers("RandomNormalLike", "T", T=ALL_TYPES, **_NORMAL_ATTRIBUTES)
@lowers("RandomUniformLike", "T", T=ALL_TYPES, **_UNIFORM_ATTRIBUTES)
def lower_random(ctx: LoweringContext) -> str:
    """Every run draws the same numbers."""
    if ctx.inputs:
        shape, default_dtype = ctx.emit_shape(ctx.inputs[0]), ctx.get_declared_dtype(0)
    else:
        shape, default_dtype = ctx.add_int64(ctx.attrs["shape"]), FLOAT32
    dtype = get_dtype_attribute(ctx, "dtype", default_dtype)
    ctx.require(dtype.kind == "f", f"the output type must be a float type, not {dtype}")
    parameters = {
        key: x for key, x in ctx.attrs.items() if key not in ("shape", *_COMMON_ATTRIBUTES)
    }
    samples = _emit_sampler(ctx, ctx.op.removesuffix("Like"), shape, FLOAT32, **parameters)
    if dtype == FLOAT16 and "high" in parameters:  # rounding must not reach the excluded `high`
        with np.errstate(over="ignore"):
            maximum = np.nextafter(np.float16(parameters["high"]), np.float16(parameters["low"]))
        samples = ctx.emit("Min", samples, ctx.add_float32(maximum))
    return emit_output_cast(ctx, samples, dtype)


@lowers("Bernoulli", "float32", since=15, **_COMMON_ATTRIBUTES)
def lower_bernoulli(ctx: LoweringContext) -> str:
    """Every run draws the same numbers."""
    probabilities = ctx.inputs[0]
    samples = _emit_sampler(ctx, "RandomUniform", ctx.emit_shape(probabilities), FLOAT32)
    dtype = get_dtype_attribute(ctx, "dtype", ctx.get_declared_dtype(0))
    return emit_output_cast(ctx, ctx.emit("Less", samples, probabilities, dtype=BOOL), dtype)


@lowers("Multinomial", "float32", sample_size=NATIVE, **_COMMON_ATTRIBUTES)
def lower_multinomial(ctx: LoweringContext) -> str:
    """Runs on equal inputs draw the same classes."""
    dtype = get_dtype_attribute(ctx, "dtype", INDEX_TYPES[0])
    ctx.require(dtype in INDEX_TYPES, f"attribute 'dtype' must be int32 or int64, not {dtype}")
    classes = _emit_sampler(ctx, ctx.op, ctx.inputs[0], INT64, sample_size=ctx.attrs["sample_size"])
    return ctx.emit_cast(classes, dtype)


def _emit_sampler(ctx: LoweringContext, op: str, operand: str, dtype: DType, **attrs: Any) -> str:
    """Without a `seed` attribute, the seed is derived from the node's output name."""
    seed_source = repr(ctx.attrs.get("seed", ctx.outputs[0]))
    seed = int.from_bytes(hashlib.sha256(seed_source.encode()).digest()[:8], "little", signed=True)
    return ctx.emit(op, operand, dtype=dtype, seed=seed, **attrs)
