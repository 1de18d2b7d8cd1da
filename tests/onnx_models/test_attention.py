"""Attention and RotaryEmbedding of the ai.onnx domain: fusion, masks and invalid inputs."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import qops
from onnx_models.model_helpers import (
    assert_matches,
    load_session,
    make_model,
    make_node,
    make_single_node_model,
)

RNG = np.random.default_rng(0)


def make_floats(*shape):
    return RNG.standard_normal(shape, np.float32)


@pytest.mark.parametrize("attributes", [{}, {"scale": 0.3, "is_causal": 1}])
@pytest.mark.parametrize("kv_heads", [1, 2, 4])
@pytest.mark.parametrize(
    "mask", [None, make_floats(3, 5), make_floats(2, 1, 3, 4) > -0.5, np.tri(3, 5, -1, dtype=bool)]
)
def test_attention_is_one_node(mask, kv_heads, attributes):
    arrays = [
        make_floats(2, 4, 3, 8),
        make_floats(2, kv_heads, 5, 8),
        make_floats(2, kv_heads, 5, 6),
        mask,
    ]
    model, feed = make_single_node_model(
        "Attention", arrays, feed_count=4, opset_version=24, **attributes
    )
    session = load_session(model)
    assert_matches(session.run(None, feed), ReferenceEvaluator(model).run(None, feed))
    ops = {step.op for step in session.profile(feed, runs=1)}
    assert ops & {"Attention", "MatMul", "Softmax"} == {"Attention"}


@pytest.mark.filterwarnings("error")
def test_softcap_whose_reciprocal_overflows():
    q, k, v = make_floats(3, 1, 2, 3, 8)
    model, feed = make_single_node_model("Attention", [q, k, v], opset_version=23, softcap=1e-42)
    assert_matches(load_session(model).run(None, feed), [v.mean(2, keepdims=True).repeat(3, 2)])


@pytest.mark.parametrize(("kv", "kv_heads"), [("q projected", 2), ("shared_kv shared_kv", 1)])
def test_padding_is_skipped(kv, kv_heads):
    nodes = [
        make_node("MatMul", "x w", "projected"),
        make_node("Shape", "x", "length", start=1, end=2),
        make_node("Slice", "angles zero length one", "sliced_angles"),
        make_node("Cos", "sliced_angles", "cos"),
        make_node("Sin", "sliced_angles", "sin"),
        make_node("RotaryEmbedding", "projected cos sin", "q", num_heads=2),
        make_node("Unsqueeze", "mask axes", "key_mask"),
        make_node("MatMul", "x kv_weight", "shared_kv"),
        make_node("Attention", f"q {kv} key_mask", "y", q_num_heads=2, kv_num_heads=kv_heads),
    ]
    constants = {
        "w": make_floats(8, 8),
        "kv_weight": make_floats(8, 4),
        "angles": make_floats(1, 9, 2),
    }
    constants |= {"zero": [0], "one": [1], "axes": [1, 2]}
    inputs = {"x": (np.float32, [None, None, 8]), "mask": (np.bool_, [None, None])}
    session = load_session(make_model(nodes, inputs, "y", constants, opset=23), quantize=True)
    assert not session.notes
    feed = {"x": make_floats(2, 7, 8), "mask": np.arange(7) < [[7], [3]]}
    (batched,) = session.run(None, feed)
    (unbatched,) = session.run(None, {name: array[1:, :3] for name, array in feed.items()})
    assert batched[1, :3].tobytes() == unbatched.tobytes()
    assert not batched[1, 3:].any()


@pytest.mark.parametrize(
    ("shape", "extra_inputs", "message"),
    [
        ((2, 3, 8), [], "needs q_num_heads and kv_num_heads"),
        ((3, 8), [], "rank 2, not 3 or 4"),
        ((1, 2, 3, 8), [None, make_floats(1, 2, 1, 8)], "must be given together"),
    ],
)
def test_malformed_attention_is_rejected(shape, extra_inputs, message):
    model, _ = make_single_node_model(
        "Attention", [make_floats(*shape)] * 3 + extra_inputs, opset_version=23
    )
    with pytest.raises(qops.ModelError, match=message):
        load_session(model)


def compute_attention(q, k, v, bias):
    """Compute reference attention in float64. A row of `bias` that is all -inf gives zeros."""
    scores = q.astype(float) @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + bias
    weights = np.exp(scores)
    is_masked = np.all(np.broadcast_to(bias, scores.shape) == -np.inf, -1, keepdims=True)
    return np.float32(weights / np.where(is_masked, 1, weights.sum(-1, keepdims=True)) @ v)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("dtype", [np.bool_, np.float32])
@pytest.mark.parametrize("opset", [23, 24])
def test_mask_with_one_column_is_broadcast_at_opset_23_and_padded_later(opset, dtype, fused):
    q, k, v = make_floats(3, 2, 2, 3, 4)
    bias = np.float32([[0], [-np.inf], [0]])
    mask = bias == 0 if dtype == np.bool_ else bias
    model, feed = make_single_node_model(
        "Attention", [q, k, v, mask], feed_count=4, opset_version=opset
    )
    if opset == 24:
        bias = np.pad(bias, [(0, 0), (0, 2)], constant_values=-np.inf)
    assert_matches(
        load_session(model, fused=fused).run(None, feed), [compute_attention(q, k, v, bias)]
    )


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("is_causal", [0, 1])
@pytest.mark.parametrize("dtype", [np.bool_, np.float32])
def test_nan_key_propagates_to_every_row_that_is_not_fully_masked(dtype, is_causal, fused):
    q, k, v = make_floats(3, 1, 2, 3, 4)
    k[0, 0, 0, 0] = np.nan
    is_unmasked = np.array([[1, 1, 0], [0, 0, 0], [1, 1, 1]], np.bool_)
    mask = is_unmasked if dtype == np.bool_ else np.float32(np.where(is_unmasked, 0, -np.inf))
    model, feed = make_single_node_model(
        "Attention", [q, k, v, mask], opset_version=23, is_causal=is_causal
    )
    (y,) = load_session(model, fused=fused).run(None, feed)
    assert np.isnan(y[0, 0, [0, 2]]).all()
    assert not y[0, :, 1].any()
    assert np.isfinite(y[0, 1]).all()


@pytest.mark.parametrize("cache", ["none", "past", "nonpad_kv_seqlen"])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"is_causal": 1, "softcap": 1.5},
        {"is_causal": 1, "left_window_size": 2},
        {"left_window_size": 1, "right_window_size": 2},
        {"right_window_size": 0},
    ],
)
def test_key_bounds_build_no_mask(attributes, cache):
    arrays = [make_floats(3, 4, 6, 8), *make_floats(2, 3, 2, 9, 8), None]
    arrays += {
        "none": [],
        "past": [*make_floats(2, 3, 2, 4, 8)],
        "nonpad_kv_seqlen": [None, None, np.int64([9, 4, 0])],
    }[cache]
    model, feed = make_single_node_model(
        "Attention", arrays, feed_count=len(arrays), opset_version=25, **attributes
    )
    for fused in (True, False):
        session = load_session(model, fused=fused)
        assert_matches(session.run(None, feed), ReferenceEvaluator(model).run(None, feed))
        ops = {step.op for step in session.profile(feed, runs=1)}
        assert ops & {"Attention", "Expand", "MatMul", "Range", "Where"} == {"Attention"}
