"""ONNX Runtime's layer normalizations that are fused with a residual sum or an embedding lookup."""

from __future__ import annotations

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    BOOL,
    EIGHT_BIT_TYPES,
    INT32,
)
from qops.onnx.operators.quantization import emit_dequantize
from qops.onnx.registry import (
    FLAG_ON,
    lowers,
)

_DEFAULT_EPSILON = 1e-12


@lowers(
    "com.microsoft.SkipLayerNormalization",
    "float32 float32 float32 float32? float32?",
    outputs=4,
    epsilon=_DEFAULT_EPSILON,
)
@lowers(
    "com.microsoft.SkipSimplifiedLayerNormalization",
    "float32 float32 float32 float32?",
    outputs=4,
    epsilon=_DEFAULT_EPSILON,
)
def lower_skip_layer_normalization(ctx: LoweringContext) -> list[str]:
    """No `mean` or `inv_std_var` output."""
    x, skip, *affine_params, bias = ctx.inputs
    statistics = [name for name in ctx.outputs[1:3] if name]
    ctx.require(not statistics, f"the training outputs {statistics} are not supported")
    total = ctx.emit_sum(x, bias, skip)  # in this order, the layer that computes `x` fuses both
    op = "RMSNormalization" if "Simplified" in ctx.op else "LayerNormalization"
    return [ctx.emit(op, total, *affine_params, axis=-1, **ctx.attrs), "", "", total]


@lowers(
    "com.microsoft.EmbedLayerNormalization",
    "int32 int32? float32 float32 float32? float32 float32 int32? int32?",
    outputs=3,
    epsilon=_DEFAULT_EPSILON,
    mask_index_type=FLAG_ON,  # affects only shape inference
)
def lower_embed_layer_normalization(ctx: LoweringContext) -> list[str]:
    token_ids, segment_ids, *tables, gamma, beta, mask, position_ids = ctx.inputs
    embeddings = _gather_embeddings(ctx, tables, token_ids, position_ids, segment_ids)
    return _normalize_embeddings(ctx, embeddings, gamma, beta, mask)


@lowers(
    "com.microsoft.QEmbedLayerNormalization",
    "int32 int32? T T T? T T int32? float32 float32 float32? float32 float32 T T T? T T",
    outputs=2,
    epsilon=_DEFAULT_EPSILON,
    T=EIGHT_BIT_TYPES,
)
def lower_quantized_embed_layer_normalization(ctx: LoweringContext) -> list[str]:
    token_ids, segment_ids, *tables, gamma, beta, mask = ctx.inputs[:8]
    scales, zero_points = ctx.inputs[8:13], ctx.inputs[13:]
    ctx.require(
        bool(tables[2]) == bool(scales[2]),
        "segment_embedding and segment_embedding_scale must be given together",
    )
    quantized = [*_gather_embeddings(ctx, tables, token_ids, "", segment_ids), gamma, beta]
    *embeddings, gamma, beta = (
        x and emit_dequantize(ctx, x, scale, zero_point)
        for x, scale, zero_point in zip(quantized, scales, zero_points, strict=True)
    )
    return _normalize_embeddings(ctx, embeddings, gamma, beta, mask)


def _gather_embeddings(
    ctx: LoweringContext, tables: list[str], token_ids: str, position_ids: str, segment_ids: str
) -> list[str]:
    """Return the rows of the word, position and segment `tables`; "" for an omitted table."""
    ctx.require(
        bool(segment_ids) == bool(tables[2]),
        "segment_ids and segment_embedding must be given together",
    )
    indices = token_ids, position_ids or ctx.emit_indices(token_ids, 1), segment_ids
    return [
        table and ctx.emit("Gather", table, ids, axis=0)
        for table, ids in zip(tables, indices, strict=True)
    ]


def _normalize_embeddings(
    ctx: LoweringContext, embeddings: list[str], gamma: str, beta: str, mask: str
) -> list[str]:
    """Return the outputs: the normalized sum, the count of ones in each row of `mask`, the sum."""
    total = ctx.emit_sum(*embeddings)
    y = ctx.emit("LayerNormalization", total, gamma, beta, axis=-1, epsilon=ctx.attrs["epsilon"])
    if mask:
        is_token = ctx.emit("Equal", mask, ctx.add_constant(1, INT32), dtype=BOOL)
        lengths = ctx.emit(
            "ReduceSum", ctx.emit_cast(is_token, INT32), ctx.add_int64([1]), keepdims=0
        )
    else:
        lengths = ctx.emit(
            "Expand", ctx.add_constant(0, INT32), ctx.emit_shape(ctx.inputs[0], end=1)
        )
    # Attention selects its mask format by rank, which the Reshape makes known for any input.
    return [y, ctx.emit("Reshape", lengths, ctx.add_int64([-1])), total]


def find_source_mask(ctx: LoweringContext, lengths: str) -> str:
    """Return the [batch, length] tensor from which an embedding node counted `lengths`, or ""."""
    reshape = ctx.get_producer(lengths, "Reshape")
    reduction = reshape and ctx.get_producer(reshape.inputs[0], "ReduceSum")
    return reduction.inputs[0] if reshape and reduction and reduction.name == reshape.name else ""
