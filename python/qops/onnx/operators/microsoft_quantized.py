"""The com.microsoft operators that ONNX Runtime's static quantizer writes."""

from __future__ import annotations

from typing import Any

import numpy as np

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    EIGHT_BIT_TYPES,
    FLOAT32,
    INT32,
)
from qops.onnx.operators.layers import convert_to_bias, transpose_matrix
from qops.onnx.operators.normalization import emit_flattened_softmax
from qops.onnx.operators.quantization import emit_dequantize, emit_quantize, make_quant_params
from qops.onnx.operators.window_attributes import POOL_ATTRIBUTES, convert_window_attributes
from qops.onnx.registry import (
    FLAG_OFF,
    FLAG_ON,
    INT,
    INTS,
    get_native_attribute,
    lowers,
    make_required,
)

_UNARY_SIGNATURE = "T float32 T? float32 T?"


@lowers(
    "com.microsoft.QGemm",
    "T1 float32 T1 T2 float32 T2 int32? float32? T3?",
    T1=EIGHT_BIT_TYPES,
    T2=EIGHT_BIT_TYPES,
    T3=EIGHT_BIT_TYPES,
    alpha=1.0,
    transA=FLAG_OFF,
    transB=FLAG_OFF,
)
def lower_qgemm(ctx: LoweringContext) -> str:
    a, a_scale, a_zero_point, b, b_scale, b_zero_point, addend, y_scale, y_zero_point = ctx.inputs
    ctx.require(
        bool(y_scale) == bool(y_zero_point), "y_scale and y_zero_point must be given together"
    )
    dtype = ctx.get_dtype(y_zero_point) if y_scale else FLOAT32
    if ctx.attrs["transA"]:
        a = transpose_matrix(ctx, a)
    weight = b if ctx.attrs["transB"] else transpose_matrix(ctx, b)
    # Only the weight's scale may be zero or negative, so b_scale takes the sign of alpha.
    a_scale = ctx.emit_scale(a_scale, abs(ctx.attrs["alpha"]) or 1)
    b_scale = ctx.emit_scale(b_scale, np.sign(ctx.attrs["alpha"]))
    bias = ""
    if (stored_weight := ctx.get_constant(weight)) is not None:
        ctx.require(stored_weight.ndim == 2, f"input {b!r} has rank {stored_weight.ndim}, not 2")
        bias = convert_to_bias(ctx, addend, len(stored_weight))
    is_fused = bias or not addend
    params = {"weight": weight, "bias": bias}
    params |= make_quant_params(
        ctx, "x", a_scale if is_fused else "", a_zero_point, ctx.get_dtype(a)
    )
    params |= make_quant_params(
        ctx, "w", b_scale if is_fused else "", b_zero_point, ctx.get_dtype(b)
    )
    if is_fused:
        params |= make_quant_params(ctx, "y", y_scale, y_zero_point, dtype) if y_scale else {}
        return ctx.emit("Linear", a, dtype=dtype, params=params)
    product = ctx.emit("Linear", a, dtype=INT32, params=params)
    accumulators = ctx.emit_cast(ctx.emit("Add", product, addend), FLOAT32)
    accumulator_scale = ctx.emit("Mul", a_scale, b_scale)
    if not y_scale:
        return ctx.emit("Mul", accumulators, accumulator_scale)
    rescaled = ctx.emit("Mul", accumulators, ctx.emit("Div", accumulator_scale, y_scale))
    return emit_quantize(ctx, rescaled, ctx.add_float32(1), y_zero_point, dtype)


@lowers(
    "com.microsoft.QLinearAdd com.microsoft.QLinearMul",
    "T float32 T? T float32 T? float32 T?",
    T=EIGHT_BIT_TYPES,
)
def lower_qlinear_binary(ctx: LoweringContext) -> str:
    a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale, y_zero_point = ctx.inputs
    dtype = ctx.get_dtype(a)
    params = make_quant_params(ctx, "a", a_scale, a_zero_point, dtype)
    params |= make_quant_params(ctx, "b", b_scale, b_zero_point, dtype)
    params |= make_quant_params(ctx, "y", y_scale, y_zero_point, dtype)
    return ctx.emit(ctx.op.replace("Linear", ""), a, b, params=params)


@lowers(
    "com.microsoft.QLinearAveragePool",
    _UNARY_SIGNATURE,
    T=EIGHT_BIT_TYPES,
    channels_last=FLAG_OFF,
    count_include_pad=FLAG_OFF,
    **POOL_ATTRIBUTES,
)
@lowers(
    "com.microsoft.QLinearGlobalAveragePool",
    _UNARY_SIGNATURE,
    T=EIGHT_BIT_TYPES,
    channels_last=FLAG_OFF,
)
def lower_qlinear_average_pool(ctx: LoweringContext) -> str:
    x, x_scale, x_zero_point, y_scale, y_zero_point = ctx.inputs
    params = make_quant_params(ctx, "x", x_scale, x_zero_point, ctx.get_dtype(x))
    params |= make_quant_params(ctx, "y", y_scale, y_zero_point, ctx.get_dtype(x))
    op, channels_last = ctx.op.removeprefix("QLinear"), ctx.attrs.pop("channels_last")
    attrs = convert_window_attributes(ctx)
    if attrs.get("ceil_mode") and attrs["count_include_pad"]:
        attrs = _convert_ceil_mode_to_padding(attrs)
    if not channels_last:
        return ctx.emit(op, x, params=params, **attrs)
    rank = len(attrs["kernel_shape"]) + 2 if attrs else ctx.infer_rank(x) or 0
    ctx.require(rank > 2, f"channels_last=1 requires input {x!r} to have a known rank of 3 or more")
    channels_first = ctx.emit("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])
    pooled = ctx.emit(op, channels_first, params=params, **attrs)
    return ctx.emit("Transpose", pooled, perm=[0, *range(2, rank), 1])


def _convert_ceil_mode_to_padding(attrs: dict[str, Any]) -> dict[str, Any]:
    """QLinearAveragePool, unlike AveragePool, counts window positions beyond the end padding."""
    if attrs.get("auto_pad", "none") != "none":
        return attrs
    kernel_shape = np.array(attrs["kernel_shape"])
    begin_pads, end_pads = np.reshape(attrs.get("pads", [0] * 2 * len(kernel_shape)), (2, -1))
    extra_pads = np.minimum(np.subtract(attrs.get("strides", 1), 1), kernel_shape - 1 - end_pads)
    pads = np.concatenate([begin_pads, end_pads + extra_pads.clip(0)]).tolist()
    return attrs | {"ceil_mode": 0, "pads": pads}


@lowers(
    "com.microsoft.QLinearLeakyRelu",
    _UNARY_SIGNATURE,
    T=EIGHT_BIT_TYPES,
    alpha=get_native_attribute("LeakyRelu", "alpha"),
)
@lowers(
    "com.microsoft.QLinearReduceMean",
    _UNARY_SIGNATURE,
    T=EIGHT_BIT_TYPES,
    axes=make_required(INTS),
    keepdims=FLAG_ON,
)
@lowers("com.microsoft.QLinearSigmoid", _UNARY_SIGNATURE, T=EIGHT_BIT_TYPES)
@lowers(
    "com.microsoft.QLinearSoftmax",
    _UNARY_SIGNATURE,
    T=EIGHT_BIT_TYPES,
    axis=-1,
    opset=make_required(INT),
)
def lower_qlinear_unary(ctx: LoweringContext) -> str:
    x, x_scale, x_zero_point, y_scale, y_zero_point = ctx.inputs
    op, dequantized = ctx.op.removeprefix("QLinear"), emit_dequantize(ctx, x, x_scale, x_zero_point)
    if ctx.attrs.pop("opset", 13) < 13:
        y = emit_flattened_softmax(ctx, op, dequantized, ctx.attrs["axis"])
    else:
        axes = ctx.add_int64(ctx.attrs.pop("axes", None))
        y = ctx.emit(op, dequantized, axes, **ctx.attrs)
    return emit_quantize(ctx, y, y_scale, y_zero_point, ctx.get_dtype(x))


@lowers(
    "com.microsoft.QLinearConcat",
    "float32 T T* float32* T*",
    T=EIGHT_BIT_TYPES,
    axis=make_required(INT),
)
def lower_qlinear_concat(ctx: LoweringContext) -> str:
    inputs = ctx.inputs
    operands = [
        _emit_requantize(ctx, inputs[i : i + 3], inputs[:2]) for i in range(2, len(inputs), 3)
    ]
    return ctx.emit("Concat", *operands, **ctx.attrs)


@lowers("com.microsoft.QLinearWhere", "bool T float32 T T float32 T float32 T", T=EIGHT_BIT_TYPES)
def lower_qlinear_where(ctx: LoweringContext) -> str:
    a, b = (_emit_requantize(ctx, ctx.inputs[i : i + 3], ctx.inputs[7:]) for i in (1, 4))
    return ctx.emit("Where", ctx.inputs[0], a, b, dtype=ctx.get_dtype(a))


def _emit_requantize(ctx: LoweringContext, operand: list[str], output_params: list[str]) -> str:
    """Convert `operand` (tensor, scale, zero point) to `output_params` (scale, zero point)."""
    x, scale, zero_point = operand
    y_scale, y_zero_point = output_params
    arrays: list[Any] = [ctx.get_constant(value) for value in (scale, zero_point, *output_params)]
    if all(a is not None for a in arrays) and all(map(np.array_equal, arrays[:2], arrays[2:])):
        return x
    dequantized = emit_dequantize(ctx, x, scale, zero_point)
    return emit_quantize(ctx, dequantized, y_scale, y_zero_point, ctx.get_dtype(x))
