"""Rotary position embeddings."""

from __future__ import annotations

from typing import Any

import numpy as np

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    INT64,
)
from qops.onnx.operators.heads import (
    has_merged_heads,
    merge_heads,
    split_heads,
    split_heads_by_size,
)
from qops.onnx.registry import (
    FLAG_OFF,
    NONNEGATIVE_RANGE,
    Attribute,
    lowers,
    make_enum,
)

_OPTIONAL_COUNT = Attribute(int, 0, NONNEGATIVE_RANGE)
_ROTARY_ATTRIBUTES: dict[str, Any] = {
    "interleaved": FLAG_OFF,
    "num_heads": _OPTIONAL_COUNT,
    "rotary_embedding_dim": _OPTIONAL_COUNT,
}


@lowers("RotaryEmbedding", "float32 float32 float32 int64?", since=23, **_ROTARY_ATTRIBUTES)
def lower_rotary_embedding(ctx: LoweringContext) -> str:
    x, cos, sin, position_ids = ctx.inputs
    if not has_merged_heads(ctx, "num_heads"):
        return _emit_rotary_embedding(ctx, x, cos, sin, position_ids)
    x = split_heads(ctx, x, ctx.attrs["num_heads"])
    return merge_heads(ctx, _emit_rotary_embedding(ctx, x, cos, sin, position_ids))


@lowers(
    "com.microsoft.RotaryEmbedding",
    "float32 int64 float32 float32",
    is_packed_batching=make_enum(0),
    scale=make_enum(1.0),
    **_ROTARY_ATTRIBUTES,
)
def lower_microsoft_rotary_embedding(ctx: LoweringContext) -> str:
    x, position_ids, cos, sin = ctx.inputs
    is_merged = ctx.require_rank(x, (3, 4)) == 3
    if ctx.require_rank(position_ids, (0, 1, 2)) < 2:  # the position of the first token
        start = ctx.emit("Reshape", position_ids, ctx.add_int64([1, 1]))
        position_ids = ctx.emit("Add", start, ctx.emit_indices(x, -2))
    if not is_merged:
        return _emit_rotary_embedding(ctx, x, cos, sin, position_ids)
    if ctx.attrs["rotary_embedding_dim"]:
        ctx.require(ctx.attrs["num_heads"], "rotary_embedding_dim requires num_heads")
        x = split_heads(ctx, x, ctx.attrs["num_heads"])
    else:
        head_size = ctx.emit("Mul", ctx.emit_shape(cos, start=1), ctx.add_int64(2))
        x = split_heads_by_size(ctx, x, head_size)
    return merge_heads(ctx, _emit_rotary_embedding(ctx, x, cos, sin, position_ids))


def _emit_rotary_embedding(
    ctx: LoweringContext, x: str, cos: str, sin: str, position_ids: str
) -> str:
    size = ctx.attrs["rotary_embedding_dim"]
    rotary_size = ctx.add_int64([size] if size else None)
    return emit_rotation(ctx, x, (cos, sin), position_ids, rotary_size, ctx.attrs["interleaved"])


def emit_rotation(
    ctx: LoweringContext,
    x: str,
    tables: tuple[str, str],
    position_ids: str,
    rotary_size: str,
    is_interleaved: bool,
) -> str:
    """Rotate the first `rotary_size` (an int64 vector, or "" for all) elements of each head.

    `x` has the split layout. Any `position_ids` select rows of the cosine and sine `tables`.
    """
    cos, sin = (
        ctx.emit("Gather", table, position_ids, axis=0) if position_ids else table
        for table in tables
    )
    if not rotary_size:
        return _rotate_pairs(ctx, x, cos, sin, is_interleaved)
    first, last = ctx.add_int64([0]), ctx.add_int64([np.iinfo(INT64).max])
    rotary_part, remainder = (
        ctx.emit("Slice", x, start, end, ctx.add_int64([3]))
        for start, end in ((first, rotary_size), (rotary_size, last))
    )
    rotated = _rotate_pairs(ctx, rotary_part, cos, sin, is_interleaved)
    return ctx.emit("Concat", rotated, remainder, axis=3)


def _rotate_pairs(ctx: LoweringContext, x: str, cos: str, sin: str, is_interleaved: bool) -> str:
    """Rotate pairs along the last axis of `x`. `cos` and `sin` are [batch, length, pair_count]."""
    axis, pair_shape = (4, [-1, 2]) if is_interleaved else (3, [2, -1])
    pairs = ctx.emit("Reshape", x, ctx.add_int64([0, 0, 0, *pair_shape]))
    # A pair (a, b) becomes (a, b) * cos + (b, a) * (-sin, sin).
    reversal = (ctx.add_int64([value]) for value in (-1, np.iinfo(INT64).min, axis, -1))
    swapped = ctx.emit("Slice", pairs, *reversal)
    cos, sin = (ctx.emit("Unsqueeze", table, ctx.add_int64([1, axis])) for table in (cos, sin))
    cos = ctx.emit("Concat", cos, cos, axis=axis)
    sin = ctx.emit("Concat", ctx.emit("Neg", sin), sin, axis=axis)
    rotated = ctx.emit("Add", ctx.emit("Mul", pairs, cos), ctx.emit("Mul", swapped, sin))
    return ctx.emit("Reshape", rotated, ctx.add_int64([0, 0, 0, -1]))
