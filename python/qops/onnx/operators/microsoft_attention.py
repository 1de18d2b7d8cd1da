"""The attention operators that ONNX Runtime's transformer optimizer writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
)
from qops.onnx.operators.attention import emit_attention, make_scale_params
from qops.onnx.operators.heads import merge_heads, split_heads
from qops.onnx.operators.microsoft_layers import emit_rescaled_matmul
from qops.onnx.operators.microsoft_normalization import find_source_mask
from qops.onnx.operators.quantization import OPERAND_TYPES
from qops.onnx.operators.window_attributes import POSITIVE_INTS
from qops.onnx.registry import (
    FLAG_OFF,
    INT,
    POSITIVE_INT,
    lowers,
    make_enum,
    make_required,
)

_ATTENTION_ATTRIBUTES: dict[str, Any] = {
    "mask_filter_value": -10000.0,
    "num_heads": make_required(POSITIVE_INT),
    "scale": 0.0,  # 0 selects 1 / sqrt(head_size)
    "unidirectional": FLAG_OFF,
}
_SELF_ATTENTION_ATTRIBUTES: dict[str, Any] = _ATTENTION_ATTRIBUTES | {
    "do_rotary": make_enum(0),
    "past_present_share_buffer": make_enum(0),
}


@lowers(
    "com.microsoft.Attention",
    "float32 float32 float32? int32? float32? float32?",
    outputs=2,
    qkv_hidden_sizes=POSITIVE_INTS,
    rotary_embedding_dim=INT,  # affects only do_rotary=1
    **_SELF_ATTENTION_ATTRIBUTES,
)
def lower_self_attention(ctx: LoweringContext) -> list[str]:
    """`mask_index` has rank 1, 2 or 3."""
    x, weight, bias, mask, past, attention_bias = ctx.inputs
    qkv = ctx.emit_sum(ctx.emit("MatMul", x, weight), bias)
    return _emit_self_attention(ctx, qkv, mask, past, attention_bias)


@lowers(
    "com.microsoft.QAttention",
    "T1 T2 float32 float32 float32 int32? T1? T2? float32?",
    outputs=2,
    **OPERAND_TYPES,
    **_SELF_ATTENTION_ATTRIBUTES,
)
def lower_quantized_self_attention(ctx: LoweringContext) -> list[str]:
    """`mask_index` has rank 1, 2 or 3."""
    x, weight, bias, x_scale, w_scale, mask, x_zero_point, w_zero_point, past = ctx.inputs
    operands = (x, x_scale, x_zero_point), (weight, w_scale, w_zero_point)
    return _emit_self_attention(ctx, emit_rescaled_matmul(ctx, *operands, bias), mask, past, "")


def _emit_self_attention(
    ctx: LoweringContext, qkv: str, mask: str, past: str, attention_bias: str
) -> list[str]:
    """`past` and the second output stack the keys and the values along axis 0."""
    sizes = ctx.attrs.get("qkv_hidden_sizes") or None
    ctx.require(sizes is None or len(sizes) == 3, f"qkv_hidden_sizes is {sizes}, not 3 sizes")
    projections = ctx.emit_node("Split", [qkv, ctx.add_int64(sizes)], [FLOAT32] * 3, {"axis": -1})
    heads = [split_heads(ctx, x, ctx.attrs["num_heads"]) for x in projections]
    if sizes:
        hidden_size = ctx.add_int64(sizes[:1])
    else:
        hidden_size = ctx.emit("Div", ctx.emit_shape(ctx.inputs[1], start=-1), ctx.add_int64(3))
    past_kv = [past and ctx.emit("Gather", past, ctx.add_int64(i), axis=0) for i in (0, 1)]
    y, k, v = _emit_masked_attention(ctx, heads, hidden_size, past_kv, mask, attention_bias)
    if not ctx.has_output(1):
        return [y]
    k, v = (ctx.emit("Unsqueeze", x, ctx.add_int64([0])) for x in (k, v))
    return [y, ctx.emit("Concat", k, v, axis=0)]


@lowers(
    "com.microsoft.MultiHeadAttention",
    "float32 float32 float32 float32? int32? float32? float32? float32?",
    outputs=3,
    **_ATTENTION_ATTRIBUTES,
)
def lower_multi_head_attention(ctx: LoweringContext) -> list[str]:
    """No packed QKV or KV. `unidirectional` aligns the last query with the last key."""
    q, k, v, bias, mask, attention_bias, past_k, past_v = ctx.inputs
    ctx.require(bool(past_k) == bool(past_v), "past_key and past_value must be given together")
    head_count = ctx.attrs["num_heads"]
    hidden_size = _emit_hidden_size(ctx, q)
    q_bias, k_bias, v_bias = _split_qkv_bias(ctx, bias, hidden_size) if bias else ("", "", "")
    q = split_heads(ctx, ctx.emit_sum(q, q_bias), head_count)
    if ctx.require_rank(k, (3, 4)) == 3:  # keys and values of rank 4 already include their bias
        k = split_heads(ctx, ctx.emit_sum(k, k_bias), head_count)
        v = split_heads(ctx, ctx.emit_sum(v, v_bias), head_count)
    return _emit_masked_attention(
        ctx, (q, k, v), hidden_size, (past_k, past_v), mask, attention_bias
    )


def _emit_hidden_size(ctx: LoweringContext, x: str) -> str:
    """Emit the last dimension of `x` as a vector, which is constant if a stored weight gives it."""
    linear, matmul = ctx.get_producer(x, "Linear"), ctx.get_producer(x, "MatMul")
    if linear and "weight" in linear.attrs:
        return ctx.add_int64(linear.attrs["weight"].shape[:1])
    weight = ctx.get_stored_array(matmul.inputs[1]) if matmul else None
    if weight is not None and weight.ndim == 2:
        return ctx.add_int64(weight.shape[1:])
    return ctx.emit_shape(x, start=-1)


def _split_qkv_bias(ctx: LoweringContext, bias: str, hidden_size: str) -> list[str]:
    v_size = ctx.emit("Sub", ctx.emit_shape(bias), ctx.emit("Add", hidden_size, hidden_size))
    sizes = ctx.emit("Concat", hidden_size, hidden_size, v_size, axis=0)
    return ctx.emit_node("Split", [bias, sizes], [FLOAT32] * 3, {"axis": 0})


def _emit_masked_attention(
    ctx: LoweringContext,
    qkv: Sequence[str],
    hidden_size: str,
    past: Sequence[str],
    mask: str,
    attention_bias: str,
) -> list[str]:
    """Return the output with merged heads, and the present keys and values.

    `qkv` and `past` (keys and values, or two "") have split heads.
    """
    (q, k, v), (past_k, past_v) = qkv, past
    if past_k:
        k, v = ctx.emit("Concat", past_k, k, axis=2), ctx.emit("Concat", past_v, v, axis=2)
    if mask:
        is_unmasked = _emit_key_mask(ctx, mask, k, has_past=bool(past_k))
        terms = ctx.add_float32(0), ctx.add_float32(ctx.attrs["mask_filter_value"])
        mask = ctx.emit("Where", is_unmasked, *terms, dtype=FLOAT32)
    query_offset = ""
    if is_causal := ctx.attrs["unidirectional"]:
        query_offset = ctx.emit("Sub", ctx.emit_dimension(k, 2), ctx.emit_dimension(q, 2))
    head_size = ctx.emit("Div", hidden_size, ctx.add_int64(ctx.attrs["num_heads"]))
    params = make_scale_params(ctx, ctx.attrs["scale"] or None, head_size)
    mask = ctx.emit_sum(mask, attention_bias)
    y = emit_attention(ctx, (q, k, v), mask, "", query_offset, params=params, causal=is_causal)
    return [merge_heads(ctx, y), k, v]


def _emit_key_mask(ctx: LoweringContext, mask: str, k: str, has_past: bool) -> str:
    """Convert `mask` to a bool tensor that broadcasts to [batch, heads, queries, keys]."""
    rank = ctx.require_rank(mask, (1, 2, 3))
    if rank == 1 and not has_past and (token_mask := find_source_mask(ctx, mask)):
        # These nodes do not read `k`, so all layers share them.
        lengths = ctx.emit("Reshape", ctx.emit_cast(mask, INT64), ctx.add_int64([-1, 1, 1, 1]))
        return ctx.emit("Less", ctx.emit_indices(token_mask, 1), lengths, dtype=BOOL)
    if rank == 1:
        return _convert_key_ranges_to_mask(ctx, ctx.emit_cast(mask, INT64), k)
    is_unmasked = ctx.emit("Greater", mask, ctx.add_constant(0, INT32), dtype=BOOL)
    if rank == 2:  # a mask with one column is a placeholder, and masks no key
        is_placeholder = ctx.emit(
            "Equal", ctx.emit_shape(mask, start=1), ctx.add_int64(1), dtype=BOOL
        )
        is_unmasked = ctx.emit("Or", is_unmasked, is_placeholder)
    return ctx.emit("Unsqueeze", is_unmasked, ctx.add_int64([1, 2] if rank == 2 else [1]))


def _convert_key_ranges_to_mask(ctx: LoweringContext, ranges: str, k: str) -> str:
    """`ranges` has each row's end index, then start indices only if its size is 2 * batch."""
    batch_size, key_indices = ctx.emit_shape(k, end=1), ctx.emit_indices(k, 2)
    double_size = ctx.emit("Add", batch_size, batch_size)
    column = ctx.emit("Reshape", ranges, ctx.add_int64([-1, 1, 1, 1]))
    ends = ctx.emit("Slice", column, ctx.add_int64([0]), batch_size)
    last_rows = ctx.emit(
        "Slice", column, ctx.emit("Neg", batch_size), ctx.add_int64([np.iinfo(INT64).max])
    )
    has_starts = ctx.emit("Equal", ctx.emit_shape(ranges), double_size, dtype=BOOL)
    starts = ctx.emit("Where", has_starts, last_rows, ctx.add_int64(0), dtype=INT64)
    is_after_start = ctx.emit("LessOrEqual", starts, key_indices, dtype=BOOL)
    return ctx.emit("And", is_after_start, ctx.emit("Less", key_indices, ends, dtype=BOOL))
