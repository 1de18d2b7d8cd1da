"""ONNX Runtime's GroupQueryAttention: causal attention over a key-value cache."""

from __future__ import annotations

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import BOOL, INT64
from qops.onnx.operators.attention import make_scale_params
from qops.onnx.operators.heads import merge_heads, split_heads
from qops.onnx.operators.rotary import emit_rotation
from qops.onnx.registry import (
    FLAG_OFF,
    FLOAT,
    POSITIVE_INT,
    Attribute,
    lowers,
    make_enum,
    make_required,
)

_HEAD_AXIS, _TOKEN_AXIS = 1, 2


@lowers(
    "com.microsoft.GroupQueryAttention",
    "float32 float32? float32? float32? float32? int32 int32 float32? float32? int64? float32?",
    outputs=3,
    causal=make_enum(1),
    do_rotary=FLAG_OFF,
    k_quant_type=make_enum("NONE"),
    kv_num_heads=make_required(POSITIVE_INT),
    local_window_size=Attribute(int, -1, range(-1, 2**31)),
    num_heads=make_required(POSITIVE_INT),
    qk_output=make_enum(0),
    rotary_interleaved=FLAG_OFF,
    scale=FLOAT,
    sliding_window_cache=make_enum(0),
    smooth_softmax=make_enum(-1, 0),
    softcap=0.0,
    v_quant_type=make_enum("NONE"),
)
def lower_group_query_attention(ctx: LoweringContext) -> list[str]:
    """No `head_sink`, quantized cache or normalization weights."""
    _, _, _, past_k, past_v, last_indices, total_length, _, _, _, bias = ctx.inputs
    ctx.require(bool(past_k) == bool(past_v), "past_key and past_value must be given together")
    ctx.require(ctx.attrs["local_window_size"], "local_window_size must be positive or -1, not 0")
    vector_shape = ctx.add_int64([-1])
    last_indices, total_length = (
        ctx.emit("Reshape", ctx.emit_cast(value, INT64), vector_shape)
        for value in (last_indices, total_length)
    )
    key_lengths = ctx.emit("Add", last_indices, ctx.add_int64(1))
    # A prompt is padded on the right, so its key length may be below the token count.
    token_count = ctx.emit_dimension(ctx.inputs[0], 1)
    past_lengths = ctx.emit("Relu", ctx.emit("Sub", key_lengths, token_count))

    q, k, v = _split_query_key_value(ctx, past_lengths, total_length)
    present = [
        ctx.emit("AppendToCache", tokens, past_lengths, total_length, past)
        for tokens, past in ((k, past_k), (v, past_v))
    ]
    k, v = present
    if bias:  # `bias` has no columns for the unused end of a preallocated cache
        start, axis = ctx.add_int64([0]), ctx.add_int64([_TOKEN_AXIS])
        k, v = (ctx.emit("Slice", cache, start, total_length, axis) for cache in present)
    y = ctx.emit(
        "Attention",
        *(q, ctx.emit("Transpose", k, perm=[0, 1, 3, 2]), v, bias, "", key_lengths, past_lengths),
        params=make_scale_params(ctx, ctx.attrs.get("scale") or None, ctx.emit_shape(q, start=-1)),
        causal=1,
        # local_window_size counts the query's own position.
        window=max(ctx.attrs["local_window_size"] - 1, -1),
        softcap=max(ctx.attrs["softcap"], 0.0),
        kv_heads=ctx.attrs["kv_num_heads"],
    )
    return [merge_heads(ctx, y), *present]


def _split_query_key_value(ctx: LoweringContext, past_lengths: str, total_length: str) -> list[str]:
    """Return the query, key and value with split heads, after any rotary embedding."""
    query, key, value, *_, cos, sin, _, _ = ctx.inputs
    head_count, kv_head_count = ctx.attrs["num_heads"], ctx.attrs["kv_num_heads"]
    ctx.require(bool(key) == bool(value), "key and value must be given together")
    ctx.require(
        head_count % kv_head_count == 0,
        f"kv_num_heads {kv_head_count} does not divide num_heads {head_count}",
    )
    ctx.require(
        not ctx.attrs["do_rotary"] or (cos and sin), "do_rotary needs cos_cache and sin_cache"
    )

    def rotate_heads(x: str) -> str:
        if not ctx.attrs["do_rotary"]:
            return x
        positions = _emit_positions(ctx, past_lengths, total_length)
        rotary_size = ctx.emit("Mul", ctx.emit_shape(cos, start=1), ctx.add_int64(2))
        return emit_rotation(
            ctx, x, (cos, sin), positions, rotary_size, ctx.attrs["rotary_interleaved"]
        )

    def split_head_axis(x: str, *counts: int) -> list[str]:
        inputs, dtypes = [x, ctx.add_int64(counts)], [ctx.get_dtype(x)] * len(counts)
        return ctx.emit_node("Split", inputs, dtypes, {"axis": _HEAD_AXIS})

    if key:
        k, v = (split_heads(ctx, x, kv_head_count) for x in (key, value))
        return [rotate_heads(split_heads(ctx, query, head_count)), rotate_heads(k), v]
    packed = split_heads(ctx, query, head_count + 2 * kv_head_count)
    query_and_key, v = split_head_axis(packed, head_count + kv_head_count, kv_head_count)
    return [*split_head_axis(rotate_heads(query_and_key), head_count, kv_head_count), v]


def _emit_positions(ctx: LoweringContext, past_lengths: str, total_length: str) -> str:
    """Emit the int64 [batch, length] positions of the new tokens."""
    query, position_ids = ctx.inputs[0], ctx.inputs[9]
    indices = ctx.emit_indices(query, 1)
    if not position_ids:
        return ctx.emit("Add", ctx.emit("Unsqueeze", past_lengths, ctx.add_int64([1])), indices)
    # Of a first prompt's position_ids, the operator uses only the first element.
    flat_ids = ctx.emit("Reshape", position_ids, ctx.add_int64([-1]))
    consecutive_ids = ctx.emit(
        "Add", ctx.emit("Gather", flat_ids, ctx.add_int64(0), axis=0), indices
    )
    is_first_prompt = ctx.emit("Equal", total_length, ctx.emit_dimension(query, 1), dtype=BOOL)
    return ctx.emit("Where", is_first_prompt, consecutive_ids, position_ids, dtype=INT64)
