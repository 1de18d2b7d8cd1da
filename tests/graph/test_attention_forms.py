"""Statically quantized attention and DeBERTa's attention: their fusion, and the per-token mode."""

import numpy as np
import pytest

import qops
from graph.builder import BOOL, apply_all_passes, load_graph, make_model, run_graph
from graph.encoders import FLOAT32_MIN, HEAD_COUNT, build_encoder, make_feed
from qops.graph import optimize, pipeline
from qops.graph.passes.flex_attention import fuse_flex_attention


def attend_quantized(q, transposed_k, key_mask):
    scores = (q.add_qdq() @ transposed_k.add_qdq()).add_qdq(0.2) * 0.3
    return (scores + key_mask.Cast(to=BOOL).Where(0.0, -1e4)).Softmax().add_qdq(1 / 255, 0)


def attend_with_quantized_mask(q, transposed_k, key_mask):
    scores = (q.add_qdq() @ transposed_k.add_qdq()).add_qdq(0.2)
    mask = key_mask.Cast(to=BOOL).Where(0.0, -2000.0).add_qdq(8, 255)
    return (scores + mask).add_qdq(8, 240).Softmax().add_qdq(1 / 255, 0)


def attend_with_three_masks(q, transposed_k, key_mask):
    is_real_token = key_mask.Cast(to=BOOL)
    scores = (
        is_real_token.Where(q @ transposed_k / 3.0, -np.inf) + is_real_token.Where(0.5, -7.0) + 0.25
    )
    weights = scores.Softmax()
    return weights.IsNaN().Where(0.0, weights)


FLEX_PATTERNS = [attend_quantized, attend_with_quantized_mask, attend_with_three_masks]


@pytest.mark.parametrize("attend", FLEX_PATTERNS)
@pytest.mark.parametrize("length", [1, 19, 150])
def test_flex_attention_is_bit_identical_to_the_unfused_graph(builder, isa, attend, length):
    q, transposed_k, v = (
        builder.add_float_input(2, 3, *x) for x in ((length, 24), (24, length), (length, 7))
    )
    key_mask = builder.add_input(builder.rng.integers(0, 2, (2, 1, 1, length)))
    model = make_model((attend(q, transposed_k, key_mask) @ v.add_qdq()).add_qdq(0.01))
    fused, unfused = load_graph(model), load_graph(model)
    passes = pipeline.get_passes(per_token=False, quantize=False)
    pipeline.run_passes(fused, passes)
    pipeline.run_passes(unfused, [x for x in passes if x is not fuse_flex_attention])
    assert [node.op for node in fused.nodes].count("FlexAttention") == 1
    assert (
        run_graph(fused, builder.feed)[0].tobytes() == run_graph(unfused, builder.feed)[0].tobytes()
    )


def reshape_batch(x, *extents):
    shape = x.Shape()
    matrix_shape = shape.Slice([-2], [-1]), shape.Slice([-1], [2**62])
    return x.Reshape(x.builder.add_node("Concat", list(extents), *matrix_shape, axis=0))


class DisentangledWeights:
    """DeBERTa's attention weights, which multiply values whose heads are merged with the batch."""

    def __init__(self, q, transposed_k, key_mask, reverses_queries=False):
        builder = q.builder
        q, transposed_k = reshape_batch(q, -1), reshape_batch(transposed_k, -1)
        scores = q @ transposed_k
        positions = builder.add_node("Range", 0, q.Shape().Gather(1), 1)
        buckets = ((positions.Unsqueeze([1]) - positions) + 4).Clip(0, 7)
        extents = q.Shape().Slice([0], [2]).Concat(positions.Shape(), axis=0)
        table = builder.add_constant(builder.make_gaussian(1, 8, 8)).Expand(
            q.Shape().Slice([0], [1]).Concat([1, 1], axis=0)
        )
        queries = q.Slice([-1], [-(2**62)], [1], [-1]) if reverses_queries else q
        content_to_position, position_to_content = (
            (x @ table).GatherElements(buckets.Expand(extents), axis=-1)
            for x in (queries, transposed_k.Transpose(perm=[0, 2, 1]))
        )
        bias = content_to_position + position_to_content.Transpose(perm=[0, 2, 1])
        is_masked = (key_mask * key_mask.Transpose(perm=[0, 1, 3, 2])).Equal(0)
        scores = is_masked.Where(FLOAT32_MIN, reshape_batch(scores + bias, -1, HEAD_COUNT))
        self._weights = reshape_batch(is_masked.Where(0.0, scores.Softmax()), -1)

    def __matmul__(self, v):
        return reshape_batch(self._weights @ reshape_batch(v, -1), -1, HEAD_COUNT)


def test_disentangled_attention_fuses(builder, isa):
    q, transposed_k, v = (
        builder.add_float_input(3, HEAD_COUNT, *x) for x in ((9, 8), (8, 9), (9, 8))
    )
    key_mask = builder.add_input(builder.rng.integers(0, 2, (3, 1, 1, 9)))
    result = apply_all_passes(DisentangledWeights(q, transposed_k, key_mask) @ v)
    assert result.get_node("Attention").attrs["mask_heads"] == HEAD_COUNT


@pytest.mark.parametrize("attend", [*FLEX_PATTERNS, DisentangledWeights])
def test_sequence_output_is_bit_identical_with_any_padding(attend):
    model = make_model(build_encoder(attend, has_positions=False)[0])
    session, feed = qops.InferenceSession(model, per_token=True), make_feed([23, 23], 23)
    (expected,) = session.run(None, {name: array[:1] for name, array in feed.items()})
    for left, right in ((0, 0), (0, 70), (5, 3)):
        padded = {name: np.pad(array, ((0, 0), (left, right))) for name, array in feed.items()}
        assert session.run(None, padded)[0][0, left : left + 23].tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "build_output",
    [
        lambda: build_encoder(lambda *x: DisentangledWeights(*x, reverses_queries=True))[0],
        lambda: build_encoder()[0].add_qdq().Transpose(perm=[0, 2, 1]).ReduceMean([-1]),
    ],
)
def test_padding_that_reaches_a_bias_or_an_8_bit_mean_is_rejected(build_output):
    with pytest.raises(qops.ModelError, match="may read padded"):
        optimize(load_graph(make_model(build_output())), per_token=True)
