"""A small text encoder, with each attention pattern that exporters write."""

import math

import numpy as np

from graph.builder import BOOL, FLOAT, GraphBuilder

VOCABULARY_SIZE, HIDDEN_SIZE, HEAD_COUNT = 50, 32, 4
FLOAT32_MIN = float(np.finfo(np.float32).min)
SCALE = (HIDDEN_SIZE // HEAD_COUNT) ** -0.5


def _attend_with_added_mask(q, transposed_k, key_mask):
    return (q @ transposed_k / (1 / SCALE) + (1.0 - key_mask.Cast(to=FLOAT)) * FLOAT32_MIN).Softmax(
        axis=3
    )


def _attend_with_minus_10000(q, transposed_k, key_mask):
    return ((1.0 - key_mask.Cast(to=FLOAT)) * -10000.0 + SCALE * (q @ transposed_k)).Softmax()


def _attend_with_selected_mask(q, transposed_k, key_mask):
    return (q @ transposed_k * SCALE + key_mask.Cast(to=BOOL).Where(0.0, FLOAT32_MIN)).Softmax()


def _attend_with_masked_fill(q, transposed_k, key_mask):
    scores = (q / (1 / SCALE)) @ transposed_k
    return (
        key_mask.Equal(0).Expand(scores.Shape()).Cast(to=BOOL).Where(FLOAT32_MIN, scores).Softmax()
    )


def _attend_with_where(q, transposed_k, key_mask):
    return key_mask.Cast(to=BOOL).Where(q @ transposed_k * SCALE, -math.inf).Softmax()


def _attend_with_split_scale(q, transposed_k, key_mask, operand_scale=SCALE**0.5):
    weights = (
        (q * operand_scale) @ (transposed_k * operand_scale)
        + key_mask.Cast(to=BOOL).Where([0.0], [-math.inf])
    ).Softmax()
    return weights.IsNaN().Where([0.0], weights)


def _attend_with_computed_scale(q, transposed_k, key_mask):
    depth = q.Shape().Slice([-1], [2**62]).Cast(to=FLOAT)
    return _attend_with_split_scale(q, transposed_k, key_mask, (1.0 / depth.Sqrt()).Sqrt())


def _attend_with_square_mask(q, transposed_k, key_mask):
    queries = q.builder.add_node("Range", 0, q.Shape().Gather(2), 1).Unsqueeze([0, 1, 3])
    inverted_mask = 1.0 - queries.GreaterOrEqual(0).And(key_mask.Cast(to=BOOL)).Cast(to=FLOAT)
    return (
        q @ transposed_k * SCALE + inverted_mask.Cast(to=BOOL).Where(FLOAT32_MIN, inverted_mask)
    ).Softmax()


def _attend_with_bias(q, transposed_k, key_mask):
    scores = q @ transposed_k * SCALE + q.builder.make_gaussian(1, HEAD_COUNT, 1, 1)
    return (scores + key_mask.Cast(to=BOOL).Where(0.0, FLOAT32_MIN)).Softmax()


def _attend_with_bias_and_where(q, transposed_k, key_mask):
    scores = q @ transposed_k * SCALE + q.builder.make_gaussian(1, HEAD_COUNT, 1, 1)
    return key_mask.Cast(to=BOOL).Where(scores, FLOAT32_MIN).Softmax()


def _attend_with_mask_before_bias(q, transposed_k, key_mask):
    scores = q @ transposed_k * SCALE + key_mask.Cast(to=BOOL).Where(0.0, FLOAT32_MIN)
    return (scores + q.builder.make_gaussian(1, HEAD_COUNT, 1, 1)).Softmax()


# Each returns attention weights from `q`, `transposed_k` and the mask as [batch, 1, 1, length].
ATTENTION_PATTERNS = {
    "added": _attend_with_added_mask,
    "added -10000": _attend_with_minus_10000,
    "selected": _attend_with_selected_mask,
    "filled": _attend_with_masked_fill,
    "where": _attend_with_where,
    "split scale": _attend_with_split_scale,
    "computed scale": _attend_with_computed_scale,
    "square": _attend_with_square_mask,
    "biased": _attend_with_bias,
    "biased, where": _attend_with_bias_and_where,
    "mask before bias": _attend_with_mask_before_bias,
}


def add_float_linear(x, weight, bias):
    return bias + x @ weight


def add_dynamic_linear(x, weight, bias):
    scales = np.abs(weight).max(axis=0) / 127
    quantized, scale, zero_point = x.DynamicQuantizeLinear(outputs=3)
    weight = np.rint(weight / scales).astype(np.int8)
    accumulators = quantized.MatMulInteger(weight, zero_point, np.zeros(len(scales), np.int8))
    return bias + accumulators.Cast(to=FLOAT) * (scale * scales)


def add_layer_norm(x, scale, bias):
    centered = x - x.ReduceMean([-1])
    return centered / (centered.Pow(2.0).ReduceMean([-1]) + 1e-12).Sqrt() * scale + bias


def add_gelu(x):
    return x * ((x / math.sqrt(2)).Erf() + 1.0) * 0.5


def make_feed(lengths, padded_length, seed=0):
    mask = (np.arange(padded_length) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(seed).integers(1, VOCABULARY_SIZE, (padded_length, len(lengths))).T
    return {"input_ids": ids * mask, "attention_mask": mask}


def build_encoder(
    attend=_attend_with_added_mask,
    add_linear=add_dynamic_linear,
    layer_count=2,
    has_positions=True,
):
    """Return the last hidden state and the mask input."""
    builder = GraphBuilder()
    ids, mask = (builder.add_input(array, name) for name, array in make_feed([9, 4, 1], 9).items())

    def add_dense(x, input_size=HIDDEN_SIZE, output_size=HIDDEN_SIZE):
        return add_linear(
            x,
            builder.make_gaussian(input_size, output_size, stddev=input_size**-0.5),
            builder.make_gaussian(output_size) / 4,
        )

    def add_normalization(x):
        return add_layer_norm(
            x, 1 + builder.make_gaussian(HIDDEN_SIZE) / 8, builder.make_gaussian(HIDDEN_SIZE) / 8
        )

    def split_heads(x, perm):
        shape = x.Shape().Slice([0], [2]).Concat([HEAD_COUNT, -1], axis=0)
        return x.Reshape(shape).Transpose(perm=perm)

    positions = builder.add_constant(builder.make_gaussian(300, HIDDEN_SIZE)).Slice(
        [0], ids.Shape(start=1)
    )
    x = builder.add_constant(builder.make_gaussian(VOCABULARY_SIZE, HIDDEN_SIZE)).Gather(ids)
    x = add_normalization(x + positions if has_positions else x)
    for _ in range(layer_count):
        q, transposed_k, v = (
            split_heads(add_dense(x), p) for p in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        context = attend(q, transposed_k, mask.Unsqueeze([1, 2])) @ v
        x = add_normalization(
            add_dense(context.Transpose(perm=[0, 2, 1, 3]).Reshape([0, 0, -1])) + x
        )
        x = add_normalization(
            x
            + add_dense(
                add_gelu(add_dense(x, output_size=2 * HIDDEN_SIZE)), input_size=2 * HIDDEN_SIZE
            )
        )
    return x, mask
