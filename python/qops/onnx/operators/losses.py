"""The classification losses."""

from __future__ import annotations

from typing import Any

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import BOOL, INDEX_TYPES, INT64
from qops.onnx.operators.shape_helpers import emit_full_like
from qops.onnx.registry import INT, lowers, make_enum

_LOSS_DECLARATIONS: dict[str, Any] = {
    "I": INDEX_TYPES,
    "since": 12,
    "ignore_index": INT,
    "reduction": make_enum("mean", "sum", "none"),
}


@lowers("NegativeLogLikelihoodLoss", "float32 I float32?", **_LOSS_DECLARATIONS)
def lower_negative_log_likelihood(ctx: LoweringContext) -> str:
    return _emit_loss(ctx, *ctx.inputs)


@lowers("SoftmaxCrossEntropyLoss", "float32 I float32?", outputs=2, **_LOSS_DECLARATIONS)
def lower_softmax_cross_entropy(ctx: LoweringContext) -> list[str]:
    log_probabilities = ctx.emit("LogSoftmax", ctx.inputs[0], axis=1)
    return [_emit_loss(ctx, log_probabilities, *ctx.inputs[1:]), log_probabilities]


def _emit_loss(ctx: LoweringContext, log_probabilities: str, labels: str, weights: str) -> str:
    labels, is_ignored = ctx.emit_cast(labels, INT64), ""
    if "ignore_index" in ctx.attrs:
        is_ignored = ctx.emit("Equal", labels, ctx.add_int64(ctx.attrs["ignore_index"]), dtype=BOOL)

    def zero_ignored_elements(value: str) -> str:
        if not is_ignored:
            return value
        dtype = ctx.get_dtype(value)
        return ctx.emit("Where", is_ignored, ctx.add_constant(0, dtype), value, dtype=dtype)

    labels, class_axis = zero_ignored_elements(labels), ctx.add_int64([1])
    indices = ctx.emit("Unsqueeze", labels, class_axis)
    selected = ctx.emit("GatherElements", log_probabilities, indices, axis=1)
    losses = ctx.emit("Neg", ctx.emit("Squeeze", selected, class_axis))
    if weights:
        label_weights = ctx.emit("Gather", weights, labels)
        losses = ctx.emit("Mul", losses, label_weights)
    else:
        label_weights = emit_full_like(ctx, 1, labels)
    losses = zero_ignored_elements(losses)
    if ctx.attrs["reduction"] == "none":
        return losses
    total = ctx.emit("ReduceSum", losses, keepdims=0)
    if ctx.attrs["reduction"] == "sum":
        return total
    return ctx.emit(
        "Div", total, ctx.emit("ReduceSum", zero_ignored_elements(label_weights), keepdims=0)
    )
