"""The products and activations that ONNX Runtime's graph optimizer writes into saved models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    EIGHT_BIT_TYPES,
    FLOAT32,
)
from qops.onnx.limits import MAX_RANK
from qops.onnx.operators.elementwise import emit_swish
from qops.onnx.operators.layers import GEMM_ATTRIBUTES, lower_gemm
from qops.onnx.operators.quantization import (
    OPERAND_TYPES,
    emit_dynamic_quantize,
    emit_integer_matmul,
)
from qops.onnx.operators.window_attributes import CONV_ATTRIBUTES, convert_window_attributes
from qops.onnx.registry import (
    FLAG_OFF,
    FLOAT,
    TENSOR,
    lowers,
    make_enum,
)

# The attributes of each fused activation, in the order of FusedConv's `activation_params`.
_ACTIVATION_PARAMETERS = {
    "": (),
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}


@lowers("com.microsoft.Gelu", "float32")
@lowers("com.microsoft.BiasGelu", "float32 float32")
@lowers("com.microsoft.FastGelu", "float32 float32?")
def lower_gelu(ctx: LoweringContext) -> str:
    x = ctx.emit_sum(*ctx.inputs)
    return ctx.emit("Gelu", x, approximate="tanh" if ctx.op == "FastGelu" else "none")


@lowers("com.microsoft.QuickGelu", "float32", alpha=1.702)
def lower_quick_gelu(ctx: LoweringContext) -> str:
    return emit_swish(ctx, ctx.inputs[0], ctx.attrs["alpha"])


@lowers(
    "com.microsoft.FusedConv",
    "float32 float32 float32? float32?",
    activation=make_enum(*_ACTIVATION_PARAMETERS),
    activation_params=TENSOR,
    **CONV_ATTRIBUTES,
)
def lower_fused_conv(ctx: LoweringContext) -> str:
    """One or two spatial axes."""
    x, weight, bias, residual = ctx.inputs
    activation = ctx.attrs.pop("activation")
    parameters = np.ravel(ctx.attrs.pop("activation_params", [])).astype(FLOAT32).tolist()
    attrs = convert_window_attributes(ctx, weight)
    y = ctx.emit("Conv", x, params={"weight": weight, "bias": bias}, **attrs)
    return _emit_activation(ctx, ctx.emit_sum(y, residual), activation, parameters)


@lowers(
    "com.microsoft.FusedGemm",
    "float32 float32 float32?",
    activation=make_enum(*(name for name in _ACTIVATION_PARAMETERS if name != "Clip")),
    activation_alpha=FLOAT,
    activation_beta=FLOAT,
    **GEMM_ATTRIBUTES,
)
def lower_fused_gemm(ctx: LoweringContext) -> str:
    activation = ctx.attrs["activation"]
    keys = [f"activation_{name}" for name in _ACTIVATION_PARAMETERS[activation]]
    parameters = [ctx.attrs[key] for key in keys if key in ctx.attrs]
    return _emit_activation(ctx, lower_gemm(ctx), activation, parameters)


def _emit_activation(ctx: LoweringContext, x: str, op: str, parameters: list[float]) -> str:
    names = _ACTIVATION_PARAMETERS[op]
    ctx.require(
        len(parameters) == len(names),
        f"activation {op!r} takes the parameters {list(names)}; got {parameters}",
    )
    attrs: dict[str, Any] = dict(zip(names, parameters, strict=True))
    if op == "Clip":  # the bounds are tensors of the input's type
        return ctx.emit(op, x, params={name: ctx.add_float32(attrs[name]) for name in names})
    return ctx.emit(op, x, **attrs) if op else x


@lowers(
    "com.microsoft.FusedMatMul",
    "float32 float32",
    alpha=1.0,
    transA=FLAG_OFF,
    transB=FLAG_OFF,
    transBatchA=FLAG_OFF,
    transBatchB=FLAG_OFF,
)
def lower_fused_matmul(ctx: LoweringContext) -> str:
    """The rank of a transposed input must be known at load."""
    a, b = (_transpose_operand(ctx, x, name) for x, name in zip(ctx.inputs, "AB", strict=True))
    return ctx.emit_scale(ctx.emit("MatMul", a, b), ctx.attrs["alpha"])


def _transpose_operand(ctx: LoweringContext, x: str, name: str) -> str:
    """transBatch moves axis 0 after the batch axes; trans then swaps the last two axes."""
    swaps_matrix_axes, moves_first_axis = ctx.attrs[f"trans{name}"], ctx.attrs[f"transBatch{name}"]
    if not swaps_matrix_axes and not moves_first_axis:
        return x
    axes = list(range(ctx.require_rank(x, range(1, MAX_RANK + 1))))
    if moves_first_axis:
        ctx.require(len(axes) > 2, f"transBatch{name}=1 requires input {x!r} to have a batch axis")
        axes.insert(len(axes) - 2, axes.pop(0))
    if swaps_matrix_axes:
        axes[-2:] = reversed(axes[-2:])
    return ctx.emit("Transpose", x, perm=axes)


@lowers(
    "com.microsoft.MatMulIntegerToFloat", "T1 T2 float32 float32 T1? T2? float32?", **OPERAND_TYPES
)
def lower_matmul_integer_to_float(ctx: LoweringContext) -> str:
    a, b, a_scale, b_scale, a_zero_point, b_zero_point, bias = ctx.inputs
    return emit_rescaled_matmul(ctx, (a, a_scale, a_zero_point), (b, b_scale, b_zero_point), bias)


@lowers("com.microsoft.DynamicQuantizeMatMul", "float32 T float32 T? float32?", T=EIGHT_BIT_TYPES)
def lower_dynamic_quantize_matmul(ctx: LoweringContext) -> str:
    a, *b, bias = ctx.inputs
    return emit_rescaled_matmul(ctx, emit_dynamic_quantize(ctx, a), b, bias)


def emit_rescaled_matmul(
    ctx: LoweringContext, a: Sequence[str], b: Sequence[str], bias: str
) -> str:
    """Emit the float product of `a` and `b`, each a tensor, its scale and its zero point.

    The nodes are those of a dynamically quantized export, which the passes fuse into one layer.
    """
    (a_values, a_scale, a_zero_point), (b_values, b_scale, b_zero_point) = a, b
    accumulators = emit_integer_matmul(ctx, a_values, b_values, a_zero_point, b_zero_point)
    scale = ctx.emit("Mul", a_scale, b_scale)
    return ctx.emit_sum(ctx.emit("Mul", ctx.emit_cast(accumulators, FLOAT32), scale), bias)
