"""Softmax and the normalization layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    FLOAT32,
    INT64,
    TYPE_CODES,
)
from qops.onnx.registry import (
    FLAG_OFF,
    NATIVE,
    POSITIVE_INT,
    get_native_attribute,
    lowers,
    make_enum,
    make_required,
)

_EPSILON = get_native_attribute("LayerNormalization", "epsilon")
_STASH_TYPE = make_enum(TYPE_CODES[FLOAT32])
_LAYER_NORM_ATTRIBUTES: dict[str, Any] = {
    "axis": get_native_attribute("LayerNormalization", "axis"),
    "epsilon": _EPSILON,
    "stash_type": _STASH_TYPE,
}
_BATCH_NORM_SIGNATURE = "float32 float32 float32 float32 float32"
_BATCH_NORM_ATTRIBUTES: dict[str, Any] = {"epsilon": _EPSILON, "momentum": 0.9}
_GROUP_NORM_ATTRIBUTES: dict[str, Any] = {
    "epsilon": _EPSILON,
    "num_groups": make_required(POSITIVE_INT),
}


@lowers("LogSoftmax Softmax", "float32", since=13, axis=NATIVE)
def lower_softmax(ctx: LoweringContext) -> str:
    return ctx.emit(ctx.op, *ctx.inputs, **ctx.attrs)


@lowers("LogSoftmax Softmax", "float32", axis=1)
def lower_flattened_softmax(ctx: LoweringContext) -> str:
    return emit_flattened_softmax(ctx, ctx.op, ctx.inputs[0], ctx.attrs["axis"])


def emit_flattened_softmax(ctx: LoweringContext, op: str, x: str, axis: int) -> str:
    """Before opset 13, softmax normalizes over `axis` and all later axes together."""
    if axis == -1 or axis + 1 == ctx.infer_rank(x):
        return ctx.emit(op, x, axis=-1)
    rows = ctx.emit(op, ctx.emit("Flatten", x, axis=axis), axis=-1)
    return ctx.emit("Reshape", rows, ctx.emit_shape(x), allowzero=1)


@lowers("LayerNormalization", "float32 float32 float32?", outputs=3, **_LAYER_NORM_ATTRIBUTES)
@lowers(
    "RMSNormalization SimplifiedLayerNormalization", "float32 float32", **_LAYER_NORM_ATTRIBUTES
)
def lower_layer_normalization(ctx: LoweringContext) -> list[str]:
    del ctx.attrs["stash_type"]
    output_count = 3 if ctx.has_output(1) or ctx.has_output(2) else 1
    op = ctx.op if ctx.op == "LayerNormalization" else "RMSNormalization"
    return ctx.emit_node(op, ctx.inputs, [FLOAT32] * output_count, ctx.attrs)


@lowers("BatchNormalization", _BATCH_NORM_SIGNATURE, spatial=make_enum(1), **_BATCH_NORM_ATTRIBUTES)
@lowers(
    "BatchNormalization",
    _BATCH_NORM_SIGNATURE,
    since=14,
    outputs=3,
    training_mode=FLAG_OFF,
    **_BATCH_NORM_ATTRIBUTES,
)
def lower_batch_normalization(ctx: LoweringContext) -> list[str]:
    x, scale, bias, mean, variance = ctx.inputs
    running_statistics = []
    if ctx.attrs.get("training_mode"):  # exporters use it for weight standardization
        momentum = ctx.attrs["momentum"]
        mean, variance = _emit_channel_statistics(ctx, x)
        running_statistics = [
            ctx.emit(
                "Add", ctx.emit_scale(running, momentum), ctx.emit_scale(current, 1 - momentum)
            )
            for running, current in zip(ctx.inputs[3:], (mean, variance), strict=True)
        ]
    ctx.require(
        running_statistics or not any(ctx.outputs[1:]),
        f"outputs {ctx.outputs[1:]} require training_mode=1",
    )
    epsilon = ctx.add_float32(ctx.attrs["epsilon"])
    factor = ctx.emit("Div", scale, ctx.emit("Sqrt", ctx.emit("Add", variance, epsilon)))
    offset = ctx.emit("Sub", bias, ctx.emit("Mul", mean, factor))
    return [_emit_channel_affine(ctx, x, factor, offset), *running_statistics]


def _emit_channel_statistics(ctx: LoweringContext, x: str) -> tuple[str, str]:
    """Emit the mean and the variance of each channel of `x`."""
    planes, axes = ctx.emit("Reshape", x, ctx.add_int64([0, 0, -1])), ctx.add_int64([0, 2])
    mean = ctx.emit("ReduceMean", planes, axes, keepdims=1)
    centered = ctx.emit("Sub", planes, mean)
    variance = ctx.emit("ReduceMean", ctx.emit("Mul", centered, centered), axes, keepdims=0)
    return ctx.emit("Squeeze", mean, axes), variance


@lowers("InstanceNormalization", "float32 float32 float32", epsilon=_EPSILON)
def lower_instance_normalization(ctx: LoweringContext) -> str:
    x, scale, bias = ctx.inputs
    return _emit_channel_affine(ctx, _standardize_spatial_axes(ctx, x), scale, bias)


@lowers(
    "GroupNormalization",
    "float32 float32 float32",
    since=21,
    stash_type=_STASH_TYPE,
    **_GROUP_NORM_ATTRIBUTES,
)
def lower_group_normalization(ctx: LoweringContext) -> str:
    x, scale, bias = ctx.inputs
    standardized = ctx.emit("Reshape", _standardize_groups(ctx, x), ctx.emit_shape(x))
    return _emit_channel_affine(ctx, standardized, scale, bias)


@lowers("GroupNormalization", "float32 float32 float32", since=18, **_GROUP_NORM_ATTRIBUTES)
def lower_group_normalization_with_group_scales(ctx: LoweringContext) -> str:
    """One scale and bias for each group."""
    x, scale, bias = ctx.inputs
    groups = _emit_channel_affine(ctx, _standardize_groups(ctx, x), scale, bias)
    return ctx.emit("Reshape", groups, ctx.emit_shape(x))


def _standardize_groups(ctx: LoweringContext, x: str) -> str:
    groups = ctx.emit("Reshape", x, ctx.add_int64([0, ctx.attrs["num_groups"], -1]))
    return _standardize_spatial_axes(ctx, groups)


def _standardize_spatial_axes(ctx: LoweringContext, x: str) -> str:
    return ctx.emit(
        "LayerNormalization", x, ctx.add_float32(1), axis=2, epsilon=ctx.attrs["epsilon"]
    )


def _emit_channel_affine(ctx: LoweringContext, x: str, factor: str, offset: str) -> str:
    """Emit `x * factor + offset`, where `factor` and `offset` are vectors along axis 1."""
    rank = ctx.infer_rank(x)
    if rank is not None:
        shape = ctx.add_int64([-1] + [1] * (rank - 2))
    else:
        spatial_rank = ctx.emit_shape(ctx.emit_shape(x, start=2))
        ones = ctx.emit("ConstantOfShape", spatial_rank, value=np.ones(1, INT64))
        shape = ctx.emit("Concat", ctx.add_int64([-1]), ones, axis=0)
    scaled = ctx.emit("Mul", x, ctx.emit("Reshape", factor, shape))
    return ctx.emit("Add", scaled, ctx.emit("Reshape", offset, shape))
