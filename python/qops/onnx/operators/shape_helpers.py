"""Tensors whose shape follows that of another tensor at run time, for composed lowerings."""

from __future__ import annotations

import numpy as np

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import INT64


def emit_along_axis(ctx: LoweringContext, vector: str, reference: str, axis: int) -> str:
    """Reshape `vector` to the rank of `reference`, with its elements along `axis`."""
    rank = ctx.infer_rank(reference)
    if rank is None:
        rank_vector = ctx.emit_shape(ctx.emit_shape(reference))
        ones = ctx.emit("ConstantOfShape", rank_vector, value=np.ones(1, INT64))
        shape = ctx.emit("ScatterElements", ones, ctx.add_int64([axis]), ctx.add_int64([-1]))
    else:
        ctx.require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
        shape = ctx.add_int64([-1 if i == axis % rank else 1 for i in range(rank)])
    return ctx.emit("Reshape", vector, shape)


def emit_coordinates(ctx: LoweringContext, value: str, axis: int) -> str:
    """Emit each element's index along `axis`, with extent 1 on the other axes of `value`."""
    return emit_along_axis(ctx, ctx.emit_indices(value, axis), value, axis)


def emit_flatten(ctx: LoweringContext, value: str) -> str:
    return ctx.emit("Reshape", value, ctx.add_int64([-1]))


def emit_reshape_like(ctx: LoweringContext, value: str, reference: str) -> str:
    return ctx.emit("Reshape", value, ctx.emit_shape(reference), allowzero=1)


def emit_full_like(ctx: LoweringContext, fill_value: float, reference: str) -> str:
    """Emit a float32 tensor of `fill_value` with the shape of `reference`."""
    return ctx.emit("Expand", ctx.add_float32(fill_value), ctx.emit_shape(reference))
