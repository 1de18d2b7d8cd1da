"""Whole text encoders: the fusions, and the per-token and quantize modes."""

from collections import Counter

import numpy as np
import pytest

import qops
from graph.builder import BOOL, FLOAT, GraphBuilder, load_graph, make_model
from graph.encoders import (
    ATTENTION_PATTERNS,
    HIDDEN_SIZE,
    add_dynamic_linear,
    add_float_linear,
    build_encoder,
    make_feed,
)
from onnx_models.oracle import run_onnxruntime
from qops.graph import optimize
from qops.graph.nodes import get_input

LINEAR_BY_MODE = {"per_token": add_dynamic_linear, "quantize": add_float_linear}
LENGTHS = [23, 1, 7, 16]


def compute_snr_db(reference, result):
    return 10 * np.log10(np.sum(reference**2) / np.sum((reference - result) ** 2))


def run_model(output, feed, **options):
    return qops.InferenceSession(make_model(output), **options).run(None, feed)[0]


@pytest.mark.parametrize(
    ("add_layer", "min_snr_db"), [(add_float_linear, 100), (add_dynamic_linear, 50)]
)
@pytest.mark.parametrize("attention", ATTENTION_PATTERNS)
def test_every_attention_pattern_fuses_fully(attention, add_layer, min_snr_db):
    hidden, _ = build_encoder(ATTENTION_PATTERNS[attention], add_layer)
    graph = load_graph(make_model(hidden))
    notes = optimize(graph)
    ops = Counter(node.op for node in graph.nodes)
    assert (ops["Linear"], ops["Attention"], ops["LayerNormalization"]) == (8, 2, 5)
    assert not {"MatMul", "QMatMul", "Erf", "Gelu", "DynamicQuantizeLinear"} & set(ops)
    assert len(notes) == (8 if add_layer is add_float_linear else 0)
    feed = make_feed(LENGTHS, 23)
    assert (
        compute_snr_db(run_onnxruntime(make_model(hidden), feed)[0], run_model(hidden, feed))
        > min_snr_db
    )


@pytest.mark.parametrize("mode", LINEAR_BY_MODE)
@pytest.mark.parametrize("attention", ATTENTION_PATTERNS)
def test_sequence_gives_the_same_bytes_in_any_batch(isa, attention, mode):
    hidden, _ = build_encoder(ATTENTION_PATTERNS[attention], LINEAR_BY_MODE[mode])
    session = qops.InferenceSession(make_model(hidden), **{mode: True})
    assert not session.notes
    for padded_length in (23, 24, 150):
        feed = make_feed(LENGTHS, padded_length)
        (batch,) = session.run(None, feed)
        for row, length in enumerate(LENGTHS):
            (unbatched,) = session.run(
                None, {k: v[row : row + 1, :length] for k, v in feed.items()}
            )
            assert unbatched.tobytes() == batch[row, :length].tobytes()


@pytest.mark.parametrize("mode", LINEAR_BY_MODE)
def test_modes_are_closer_to_float_than_one_scale_per_batch(mode):
    feed = make_feed(LENGTHS, 30)
    is_real_token = feed["attention_mask"] != 0
    reference, per_batch = (
        run_onnxruntime(make_model(build_encoder(add_linear=add_layer)[0]), feed)[0][is_real_token]
        for add_layer in (add_float_linear, add_dynamic_linear)
    )
    result = run_model(build_encoder(add_linear=LINEAR_BY_MODE[mode])[0], feed, **{mode: True})[
        is_real_token
    ]
    assert compute_snr_db(reference, per_batch) < compute_snr_db(reference, result) < 60


@pytest.mark.parametrize("mode", LINEAR_BY_MODE)
def test_every_layer_is_integer_and_skips_padding(mode):
    hidden, mask = build_encoder(add_linear=LINEAR_BY_MODE[mode])
    graph = load_graph(make_model(hidden))
    optimize(graph, **{mode: True})
    layers = [node for node in graph.nodes if node.op in ("Linear", "Attention")]
    assert [get_input(node, "token_mask") for node in layers] == [mask.name] * 10
    assert Counter(node.attrs.get("dynamic") for node in layers) == {"row": 8, None: 2}


def add_masked_mean(hidden, mask):
    weights = mask.Unsqueeze([2]).Expand(hidden.Shape()).Cast(to=FLOAT)
    mean = (hidden * weights).ReduceSum([1], keepdims=0) / weights.ReduceSum([1], keepdims=0)
    return mean / mean.ReduceL2([1])


def add_classifier(hidden, _):
    builder = hidden.builder
    return add_dynamic_linear(
        hidden.Gather(0, axis=1), builder.make_gaussian(HIDDEN_SIZE, 3), builder.make_gaussian(3)
    ).Softmax()


def add_masked_maximum(hidden, mask):
    key_mask = mask.Unsqueeze([1]).Cast(to=BOOL)
    return key_mask.Where(hidden.Transpose(perm=[0, 2, 1]), -np.inf).ReduceMax([-1])


def add_masked_matmul(hidden, mask):
    return mask.Unsqueeze([1]).Cast(to=FLOAT) @ hidden


def add_grouped_head(hidden, _):
    """Has four rows per sequence, which are not its four tokens."""
    builder = hidden.builder
    groups = hidden.Gather(0, axis=1).Reshape([0, 4, -1])
    return add_dynamic_linear(
        groups, builder.make_gaussian(HIDDEN_SIZE // 4, 3), builder.make_gaussian(3)
    )


@pytest.mark.parametrize(
    "add_head",
    [add_masked_mean, add_masked_maximum, add_masked_matmul, add_classifier, add_grouped_head],
)
def test_heads_that_ignore_padding_are_batch_independent(add_head):
    output = add_head(*build_encoder())
    lengths = [4, 1, 3, 2]  # as many sequences as tokens, so that the two axes can be confused
    for padded_length in (4, 40):
        feed = make_feed(lengths, padded_length)
        batch = run_model(output, feed, per_token=True)
        for row, length in enumerate(lengths):
            unbatched = {name: array[row : row + 1, :length] for name, array in feed.items()}
            assert run_model(output, unbatched, per_token=True).tobytes() == batch[row].tobytes()


def attend_with_inverted_mask(q, transposed_k, key_mask):
    return (q @ transposed_k + key_mask.Cast(to=BOOL).Where(-1e9, 0.0)).Softmax()


def attend_with_soft_mask(q, transposed_k, key_mask):
    return (q @ transposed_k + key_mask.Cast(to=FLOAT)).Softmax()


def attend_with_multiplied_mask(q, transposed_k, key_mask):
    return (q @ transposed_k * key_mask.Cast(to=FLOAT)).Softmax()


def attend_with_saturated_mask(q, transposed_k, key_mask):
    return (q @ transposed_k + key_mask.Cast(to=BOOL).Where(0.0, -1e9)).add_qdq(0.2).Softmax()


def build_tokens_last(add_layer):
    return build_encoder(add_linear=add_layer)[0].Transpose(perm=[0, 2, 1])


def make_pooled_builder(add_head):
    """`add_head` takes [batch, features, length] and a float mask that broadcasts over it."""

    def build_output(add_layer):
        hidden, mask = build_encoder(add_linear=add_layer)
        return add_head(hidden.Transpose(perm=[0, 2, 1]), mask.Unsqueeze([1]).Cast(to=FLOAT))

    return build_output


def zero_padded_tokens(hidden, key_mask):
    return key_mask.Cast(to=BOOL).Where(hidden, 0.0)


def add_token_conv(hidden):
    return hidden.Transpose(perm=[0, 2, 1]).Conv(
        hidden.builder.make_gaussian(2, HIDDEN_SIZE, 3), pads=[1, 1]
    )


@pytest.mark.parametrize(
    ("reason", "build_output"),
    [
        (
            "ReduceMean may read padded",
            lambda add_layer: build_encoder(add_linear=add_layer)[0].ReduceMean([1]),
        ),
        (
            "ReduceMean may read padded",
            lambda add_layer: build_tokens_last(add_layer).ReduceMean([-1]),
        ),
        ("ArgMax may read padded", lambda add_layer: build_tokens_last(add_layer).ArgMax(axis=2)),
        (
            "Softmax may read padded",
            lambda add_layer: build_encoder(add_linear=add_layer)[0].Gather(3, axis=2).Softmax(),
        ),
        (
            "ReduceMax may read padded",
            make_pooled_builder(lambda x, key_mask: (x * key_mask).ReduceMax([2])),
        ),
        (
            "ReduceMax may read padded",
            make_pooled_builder(lambda x, key_mask: zero_padded_tokens(x, key_mask).ReduceMax([2])),
        ),
        (
            "ReduceMean may read padded",
            make_pooled_builder(
                lambda x, key_mask: zero_padded_tokens(x, key_mask).ReduceMean([2])
            ),
        ),
        (
            "ReduceSum may read padded",
            make_pooled_builder(lambda x, key_mask: (x + key_mask).ReduceSum([2])),
        ),
        (
            "Softmax may read padded",
            make_pooled_builder(lambda x, key_mask: (x + key_mask).Softmax()),
        ),
        (
            "MatMul may read padded",
            make_pooled_builder(lambda x, key_mask: x @ (key_mask + 1.0).Transpose(perm=[0, 2, 1])),
        ),
        (
            "Gather may read padded",
            lambda add_layer: build_encoder(add_linear=add_layer)[0].Gather(-1, axis=1),
        ),
        (
            "Conv may read padded",
            lambda add_layer: add_token_conv(build_encoder(add_linear=add_layer)[0]),
        ),
        ("where it is 0", lambda add_layer: build_encoder(attend_with_inverted_mask, add_layer)[0]),
        ("where it is 0", lambda add_layer: build_encoder(attend_with_soft_mask, add_layer)[0]),
        (
            "where it is 0",
            lambda add_layer: build_encoder(attend_with_saturated_mask, add_layer)[0],
        ),
        (
            "attention is not fused",
            lambda add_layer: build_encoder(attend_with_multiplied_mask, add_layer)[0],
        ),
        (
            "one scale from the whole batch",
            lambda add_layer: build_encoder(add_linear=add_layer)[0].DynamicQuantizeLinear(
                outputs=3
            )[1],
        ),
    ],
)
def test_padding_dependence_is_an_error_for_per_token_and_a_diagnostic_for_quantize(
    reason, build_output
):
    with pytest.raises(qops.ModelError, match=f"per_token cannot .*{reason}"):
        qops.InferenceSession(make_model(build_output(add_dynamic_linear)), per_token=True)
    model, feed = make_model(build_output(add_float_linear)), make_feed(LENGTHS, 30)
    session = qops.InferenceSession(model, quantize=True)
    assert any(reason in note.message for note in session.notes)
    assert compute_snr_db(run_onnxruntime(model, feed)[0], session.run(None, feed)[0]) > 20


def test_length_first_tensors_are_not_treated_as_token_rows():
    hidden, _ = build_encoder(add_linear=add_float_linear)
    length_first = hidden.Transpose(perm=[1, 0, 2]) @ hidden.builder.make_gaussian(HIDDEN_SIZE, 5)
    output, feed = length_first.Transpose(perm=[1, 0, 2]), make_feed([3, 1, 3], 3)
    is_real_token = feed["attention_mask"] != 0
    expected = run_onnxruntime(make_model(output), feed)[0]
    assert (
        compute_snr_db(
            expected[is_real_token], run_model(output, feed, per_token=True)[is_real_token]
        )
        > 100
    )


@pytest.mark.parametrize("mode", LINEAR_BY_MODE)
@pytest.mark.parametrize("min_norm", [None, 1e-12])
def test_skipped_tokens_are_never_divided_by_their_zero_norm(mode, min_norm):
    hidden, mask = build_encoder(add_linear=LINEAR_BY_MODE[mode])
    builder = hidden.builder
    tokens = LINEAR_BY_MODE[mode](
        hidden, builder.make_gaussian(HIDDEN_SIZE, 8), builder.make_gaussian(8)
    )
    model = make_model(add_masked_mean(tokens / tokens.ReduceL2([-1]).Clip(min_norm), mask))
    session = qops.InferenceSession(model, **{mode: True})
    assert ["give NaN" in note.message for note in session.notes] == ([] if min_norm else [True])
    assert (
        compute_snr_db(run_onnxruntime(model, builder.feed)[0], session.run(None, builder.feed)[0])
        > 20
    )


def test_causal_mask_does_not_make_zeros_padding():
    """This model masks the tokens of type 7, so a token of type 0 is not padding."""

    def attend_causally(q, transposed_k, token_types):
        positions = q.builder.add_node("Range", 0, q.Shape().Gather(2), 1)
        is_unmasked = positions.LessOrEqual(positions.Unsqueeze([1])).And(
            token_types.Equal(7).Not()
        )
        return (q @ transposed_k / 8.0 + is_unmasked.Where(0.0, -1e9)).Softmax()

    hidden, _ = build_encoder(attend_causally, add_float_linear)
    feed = hidden.builder.feed
    assert (
        compute_snr_db(
            run_onnxruntime(make_model(hidden), feed)[0], run_model(hidden, feed, quantize=True)
        )
        > 20
    )


def test_length_fixed_by_tracing_is_reported_as_the_cause():
    def attend_with_fixed_length(q, transposed_k, key_mask):
        return ATTENTION_PATTERNS["added"](q, transposed_k, key_mask.Reshape([-1, 1, 1, 9]))

    with pytest.raises(
        qops.ModelError, match=r"a probe run on short sequences fails: .*cannot reshape"
    ):
        qops.InferenceSession(
            make_model(build_encoder(attend_with_fixed_length)[0]), per_token=True
        )


def test_normalization_of_8_bit_embeddings_is_fused():
    builder = GraphBuilder()
    x = (
        builder.add_constant(builder.make_integers(9, 6))
        .Gather(builder.add_input(np.int64([[3, 0]])))
        .DequantizeLinear(0.02)
    )
    graph = load_graph(make_model(x / (x.Pow(2.0).ReduceMean([-1]) + 1e-6).Sqrt()))
    assert not optimize(graph)
    assert [node.op for node in graph.nodes] == ["Gather", "DequantizeLinear", "RMSNormalization"]


def test_without_a_mask_rows_are_still_independent():
    builder = GraphBuilder()
    y = add_dynamic_linear(
        builder.add_input(builder.make_gaussian(5, 12), "x"),
        builder.make_gaussian(12, 7),
        builder.make_gaussian(7),
    )
    rows = [run_model(y, {"x": row[None]}, per_token=True) for row in builder.feed["x"]]
    assert np.concatenate(rows).tobytes() == run_model(y, builder.feed, per_token=True).tobytes()


def test_quantize_handles_zero_and_infinite_channels():
    builder = GraphBuilder()
    x, weight = builder.add_float_input(3, 8), builder.make_gaussian(8, 4)
    weight[:, 1] = 0
    result = run_model(x @ weight, builder.feed, quantize=True)
    assert not result[:, 1].any()
    assert compute_snr_db(builder.feed[x.name] @ weight, result) > 35
    weight[0, 0] = np.inf
    session = qops.InferenceSession(make_model(x @ weight), quantize=True)
    assert "not finite" in session.notes[0].message


def add_attention_pooling(hidden, mask):
    scores = hidden.Gather([0], axis=2).Transpose(perm=[0, 2, 1])
    weights = mask.Unsqueeze([1]).Cast(to=BOOL).Where(scores, -np.inf).Softmax()
    return weights.ReduceMax([-1])


@pytest.mark.parametrize(
    "add_head", [add_masked_mean, add_masked_maximum, add_masked_matmul, add_attention_pooling]
)
@pytest.mark.parametrize("length", [7, 300])
def test_pooled_result_does_not_depend_on_left_padding(add_head, length):
    model = make_model(add_head(*build_encoder(layer_count=1, has_positions=False)))
    session, feed = qops.InferenceSession(model, per_token=True), make_feed([length], length)
    (expected,) = session.run(None, feed)
    for pads in ((1, 0), (37, 5), (300, 0)):
        padded = {name: np.pad(array, ((0, 0), pads)) for name, array in feed.items()}
        assert session.run(None, padded)[0].tobytes() == expected.tobytes()


def test_every_attention_must_mask_the_padding():
    patterns = iter([ATTENTION_PATTERNS["added"], attend_with_soft_mask])
    hidden, _ = build_encoder(lambda *operands: next(patterns)(*operands))
    with pytest.raises(qops.ModelError, match="in every attention"):
        qops.InferenceSession(make_model(hidden), per_token=True)
