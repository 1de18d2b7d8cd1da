"""The quantized operators of the ai.onnx domain."""

from __future__ import annotations

from typing import Any

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    DTYPES,
    EIGHT_BIT_TYPES,
    FLOAT16,
    FLOAT32,
    INT16,
    INT32,
    INT64,
    TYPE_CODES,
    UINT8,
    UINT16,
    DType,
)
from qops.onnx.four_bit import FOUR_BIT_TYPES, view_four_bit_values
from qops.onnx.limits import MAX_TENSOR_ELEMENTS
from qops.onnx.operators.block_quantization import try_lower_block_weight
from qops.onnx.operators.window_attributes import CONV_ATTRIBUTES, convert_window_attributes
from qops.onnx.registry import (
    FLAG_ON,
    NATIVE,
    Attribute,
    lowers,
    make_enum,
)

_UNDEFINED_TYPE = 0
_FLOAT_TYPE_CODE = make_enum(_UNDEFINED_TYPE, TYPE_CODES[FLOAT32], TYPE_CODES[FLOAT16])
_QUANTIZED_TYPES = (*EIGHT_BIT_TYPES, UINT16, INT16)
_GRANULARITY_ATTRIBUTES: dict[str, Any] = {
    "axis": NATIVE,
    "block_size": Attribute(int, 0, range(MAX_TENSOR_ELEMENTS + 1)),
}
OPERAND_TYPES: dict[str, Any] = {"T1": EIGHT_BIT_TYPES, "T2": EIGHT_BIT_TYPES}


def make_quant_params(
    ctx: LoweringContext, prefix: str, scale: str, zero_point: str, dtype: DType
) -> dict[str, str]:
    """Return the `params` entries `prefix`_scale and `prefix`_zero_point.

    An omitted `zero_point` is 0 of type `dtype`. Constants of one element become scalars.
    """
    scales, zero_points = ctx.get_constant(scale), ctx.get_constant(zero_point)
    if scales is not None and zero_points is not None and zero_points.size not in (1, scales.size):
        ctx.require(
            scales.size == 1 and prefix in ("a", "b", "w"),
            f"{prefix} has {scales.size} scales and {zero_points.size} zero points",
        )
    zero_point = zero_point or ctx.add_constant(0, dtype)
    params = {f"{prefix}_scale": scale, f"{prefix}_zero_point": zero_point}
    for name, array in zip(params, (scales, zero_points), strict=True):
        if array is not None and array.size == 1 and array.ndim > 0:
            params[name] = ctx.add_constant(array.reshape(()))
    return params


def emit_quantize(
    ctx: LoweringContext, x: str, scale: str, zero_point: str, dtype: DType, axis: int = 1
) -> str:
    params = make_quant_params(ctx, "y", scale, zero_point, dtype)
    _validate_scale_shape(ctx, x, scale, axis)
    return ctx.emit("QuantizeLinear", x, dtype=dtype, params=params, axis=axis)


def emit_dequantize(
    ctx: LoweringContext, x: str, scale: str, zero_point: str, axis: int = 1
) -> str:
    params = make_quant_params(ctx, "x", scale, zero_point, ctx.get_dtype(x))
    _validate_scale_shape(ctx, x, scale, axis)
    return ctx.emit("DequantizeLinear", x, dtype=FLOAT32, params=params, axis=axis)


def _validate_scale_shape(ctx: LoweringContext, x: str, scale: str, axis: int) -> None:
    values, scales = ctx.get_constant(x), ctx.get_constant(scale)
    if scales is None or scales.size == 1:
        return
    ctx.require(scales.ndim == 1, f"scale {scale!r} has shape {list(scales.shape)}, not rank 1")
    if values is not None:
        ctx.require(
            -values.ndim <= axis < values.ndim and values.shape[axis] == scales.size,
            f"scale {scale!r} has {scales.size} elements, which does not match axis {axis} "
            f"of shape {list(values.shape)}",
        )


def _expand_block_parameter(ctx: LoweringContext, x: str, parameter: str) -> str:
    """Repeat a per-block `parameter` to the shape of `x`, as float32."""
    axis = ctx.attrs["axis"]
    indices = ctx.emit_indices(x, axis)
    block_indices = ctx.emit("Div", indices, ctx.add_int64(ctx.attrs["block_size"]))
    return ctx.emit("Gather", ctx.emit_cast(parameter, FLOAT32), block_indices, axis=axis)


@lowers(
    "QuantizeLinear com.microsoft.QuantizeLinear",
    "T1 T2 T3?",
    T1=(FLOAT32, INT32, INT64),
    T2=(FLOAT32, INT32, INT64),
    T3=_QUANTIZED_TYPES,
    output_dtype=make_enum(_UNDEFINED_TYPE, *(TYPE_CODES[dtype] for dtype in _QUANTIZED_TYPES)),
    precision=_FLOAT_TYPE_CODE,
    saturate=FLAG_ON,  # affects only 8-bit float types
    **_GRANULARITY_ATTRIBUTES,
)
def lower_quantize_linear(ctx: LoweringContext) -> str:
    x, scale, zero_point = ctx.inputs
    output_dtype = DTYPES.get(ctx.attrs["output_dtype"])
    dtype = ctx.get_dtype(zero_point) if zero_point else output_dtype or UINT8
    ctx.require(
        output_dtype is None or output_dtype == dtype,
        f"output_dtype is {output_dtype}, but the zero point is {dtype}",
    )
    x, scale = ctx.emit_cast(x, FLOAT32), ctx.emit_cast(scale, FLOAT32)
    if not ctx.attrs["block_size"]:
        return emit_quantize(ctx, x, scale, zero_point, dtype, ctx.attrs["axis"])
    rounded = ctx.emit("Round", ctx.emit("Div", x, _expand_block_parameter(ctx, x, scale)))
    if zero_point:
        rounded = ctx.emit("Add", rounded, _expand_block_parameter(ctx, x, zero_point))
    return emit_quantize(ctx, rounded, ctx.add_float32(1), "", dtype)


@lowers(
    "DequantizeLinear com.microsoft.DequantizeLinear",
    "T float32 T?",
    T=(*_QUANTIZED_TYPES, INT32, *FOUR_BIT_TYPES),
    output_dtype=_FLOAT_TYPE_CODE,
    **_GRANULARITY_ATTRIBUTES,
)
def lower_dequantize_linear(ctx: LoweringContext) -> str:
    x, scale, zero_point = ctx.inputs
    if ctx.attrs["output_dtype"] != _UNDEFINED_TYPE:
        ctx.declare_output_dtype(DTYPES[ctx.attrs["output_dtype"]])
    if weight := try_lower_block_weight(ctx):
        return weight
    x, zero_point = (_widen_four_bit_constant(ctx, value) for value in (x, zero_point))
    if not ctx.attrs["block_size"]:
        return emit_dequantize(ctx, x, scale, zero_point, ctx.attrs["axis"])
    unscaled = emit_dequantize(ctx, x, ctx.add_float32(1), "")
    if zero_point:
        unscaled = ctx.emit("Sub", unscaled, _expand_block_parameter(ctx, x, zero_point))
    return ctx.emit("Mul", unscaled, _expand_block_parameter(ctx, x, scale))


def _widen_four_bit_constant(ctx: LoweringContext, value: str) -> str:
    array = ctx.get_constant(value)
    if array is None or array.dtype not in FOUR_BIT_TYPES:
        return value
    return ctx.add_constant(view_four_bit_values(array))


@lowers("DynamicQuantizeLinear", "float32", outputs=3)
def lower_dynamic_quantize_linear(ctx: LoweringContext) -> list[str]:
    return emit_dynamic_quantize(ctx, ctx.inputs[0])


def emit_dynamic_quantize(ctx: LoweringContext, x: str) -> list[str]:
    """Return the quantized form of `x`, its scale and its zero point."""
    return ctx.emit_node("DynamicQuantizeLinear", [x], [UINT8, FLOAT32, UINT8], {})


@lowers(
    "QLinearConv",
    "T1 float32 T1 T2 float32 T2 float32 T3 int32?",
    T3=EIGHT_BIT_TYPES,
    **OPERAND_TYPES,
    **CONV_ATTRIBUTES,
)
def lower_qlinear_conv(ctx: LoweringContext) -> str:
    """One or two spatial axes."""
    x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, bias = ctx.inputs
    dtype = ctx.get_dtype(y_zero_point)
    params = {"weight": w, "bias": bias}
    params |= make_quant_params(ctx, "x", x_scale, x_zero_point, ctx.get_dtype(x))
    params |= make_quant_params(ctx, "w", w_scale, w_zero_point, ctx.get_dtype(w))
    params |= make_quant_params(ctx, "y", y_scale, y_zero_point, dtype)
    return ctx.emit("Conv", x, dtype=dtype, params=params, **convert_window_attributes(ctx, w))


@lowers("ConvInteger", "T1 T2 T1? T2?", **OPERAND_TYPES, **CONV_ATTRIBUTES)
def lower_conv_integer(ctx: LoweringContext) -> str:
    """One or two spatial axes."""
    x, w, x_zero_point, w_zero_point = ctx.inputs
    params = {"weight": w}
    params |= make_quant_params(ctx, "x", "", x_zero_point, ctx.get_dtype(x))
    params |= make_quant_params(ctx, "w", "", w_zero_point, ctx.get_dtype(w))
    return ctx.emit("Conv", x, dtype=INT32, params=params, **convert_window_attributes(ctx, w))


@lowers(
    "QLinearMatMul", "T1 float32 T1 T2 float32 T2 float32 T3", T3=EIGHT_BIT_TYPES, **OPERAND_TYPES
)
def lower_qlinear_matmul(ctx: LoweringContext) -> str:
    a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale, y_zero_point = ctx.inputs
    dtype = ctx.get_dtype(y_zero_point)
    params = make_quant_params(ctx, "a", a_scale, a_zero_point, ctx.get_dtype(a))
    params |= make_quant_params(ctx, "b", b_scale, b_zero_point, ctx.get_dtype(b))
    params |= make_quant_params(ctx, "y", y_scale, y_zero_point, dtype)
    return ctx.emit("QMatMul", a, b, dtype=dtype, params=params)


@lowers("MatMulInteger", "T1 T2 T1? T2?", **OPERAND_TYPES)
def lower_matmul_integer(ctx: LoweringContext) -> str:
    return emit_integer_matmul(ctx, *ctx.inputs)


def emit_integer_matmul(
    ctx: LoweringContext, a: str, b: str, a_zero_point: str, b_zero_point: str
) -> str:
    params = make_quant_params(ctx, "a", "", a_zero_point, ctx.get_dtype(a))
    params |= make_quant_params(ctx, "b", "", b_zero_point, ctx.get_dtype(b))
    return ctx.emit("QMatMul", a, b, dtype=INT32, params=params)
