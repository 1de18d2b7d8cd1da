"""The Attention operator of the ai.onnx domain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    BOOL,
    FLOAT32,
    TYPE_CODES,
)
from qops.onnx.operators.heads import has_merged_heads, merge_heads, split_heads
from qops.onnx.registry import (
    FLAG_OFF,
    FLOAT,
    NATIVE,
    POSITIVE_INT,
    Attribute,
    lowers,
    make_enum,
)

_WINDOW_SIZE = Attribute(int, -1, range(-1, 2**31))  # -1 is unbounded
_ATTENTION_ATTRIBUTES: dict[str, Any] = {
    "is_causal": FLAG_OFF,
    "kv_num_heads": POSITIVE_INT,
    "left_window_size": _WINDOW_SIZE,
    "q_num_heads": POSITIVE_INT,
    "qk_matmul_output_mode": make_enum(0, 1, 2, 3),  # affects only output 3, which is unsupported
    "right_window_size": _WINDOW_SIZE,
    "scale": FLOAT,
    "softcap": NATIVE,
    "softmax_precision": make_enum(TYPE_CODES[FLOAT32]),
}


@lowers(
    "Attention",
    "float32 float32 float32 M? float32? float32? int64?",
    M=(FLOAT32, BOOL),
    since=23,
    outputs=3,
    **_ATTENTION_ATTRIBUTES,
)
def lower_attention(ctx: LoweringContext) -> list[str]:
    """No `qk_matmul_output`."""
    q, k, v, mask, past_k, past_v, key_lengths = ctx.inputs
    ctx.require(bool(past_k) == bool(past_v), "past_key and past_value must be given together")
    ctx.require(not (past_k and key_lengths), "nonpad_kv_seqlen cannot be combined with past_key")
    is_merged = has_merged_heads(ctx, "q_num_heads", "kv_num_heads")
    if is_merged:
        q = split_heads(ctx, q, ctx.attrs["q_num_heads"])
        k, v = (split_heads(ctx, x, ctx.attrs["kv_num_heads"]) for x in (k, v))
    query_offset = ""
    if past_k:
        query_offset = ctx.emit_dimension(past_k, 2)
        k, v = ctx.emit("Concat", past_k, k, axis=2), ctx.emit("Concat", past_v, v, axis=2)
    elif key_lengths:
        query_offset = ctx.emit("Sub", key_lengths, ctx.emit_dimension(q, 2))
    if mask and ctx.opset >= 24 and ctx.infer_rank(mask) != 0:
        mask = _pad_mask(ctx, mask, k)
    y = emit_attention(
        ctx,
        (q, k, v),
        mask,
        key_lengths,
        query_offset,
        params=make_scale_params(ctx, ctx.attrs.get("scale"), ctx.emit_shape(q, start=-1)),
        causal=ctx.attrs["is_causal"],
        window=ctx.attrs["left_window_size"],
        right_window=ctx.attrs["right_window_size"],
        softcap=max(ctx.attrs["softcap"], 0.0),
        kv_heads=-1,  # read from the shape of `k`
        zero_masked_rows=1,
        fill=-math.inf,
    )
    return [merge_heads(ctx, y) if is_merged else y, k, v]


def _pad_mask(ctx: LoweringContext, mask: str, k: str) -> str:
    """From opset 24, keys beyond the last axis of `mask` are masked. Opset 23 broadcasts it."""
    pad_count = ctx.emit("Sub", ctx.emit_shape(k, start=2, end=3), ctx.emit_shape(mask, start=-1))
    pads = ctx.emit("Concat", ctx.add_int64([0]), ctx.emit("Relu", pad_count), axis=0)
    padding = ctx.add_constant(False) if ctx.get_dtype(mask) == BOOL else ctx.add_float32(-math.inf)
    return ctx.emit("Pad", mask, pads, padding, ctx.add_int64([-1]))


def make_scale_params(ctx: LoweringContext, scale: float | None, head_size: str) -> dict[str, str]:
    """Return the `params` that multiply the scores by `scale`, by default 1 / sqrt(head_size)."""
    if scale is None:
        return {"divisor": ctx.emit("Sqrt", ctx.emit_cast(head_size, FLOAT32))}
    return {"scale": ctx.add_float32(scale)}


def emit_attention(
    ctx: LoweringContext,
    qkv: Sequence[str],
    mask: str,
    key_lengths: str,
    query_offset: str,
    **keywords: Any,
) -> str:
    """Emit the native node. `qkv` has split heads, and `keywords` are those of `ctx.emit`."""
    q, k, v = qkv
    transposed_k = ctx.emit("Transpose", k, perm=[0, 1, 3, 2])
    return ctx.emit(
        "Attention", q, transposed_k, v, mask, "", key_lengths, query_offset, **keywords
    )
