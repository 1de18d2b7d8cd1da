"""Attention must be bit-identical to the separate nodes with an explicit mask."""

import numpy as np
import pytest

from nodes.harness import assert_bytes_equal, make_random, run_node


def make_operands(query_count, key_count, head_count=4, kv_heads=4):
    q = make_random((2, query_count, head_count, 20)).swapaxes(1, 2)
    k = make_random((2, kv_heads, key_count, 20), seed=1)
    return q, k.swapaxes(2, 3), make_random((2, kv_heads, key_count, 37), seed=2)


def make_scalar(value):
    return np.asarray(np.float32(value))


def compute_unfused(scores, v, is_unmasked=True):
    is_unmasked = np.broadcast_to(is_unmasked, scores.shape)
    weights = run_node("Softmax", np.where(is_unmasked, scores, make_scalar(-np.inf)), axis=-1)
    return np.where(
        is_unmasked.any(-1, keepdims=True), run_node("MatMul", weights, v), np.float32(0)
    )


@pytest.mark.parametrize("mask_shape", [(2, 1, 1, 75), (1, 1, 61, 75), (61, 1)])
@pytest.mark.parametrize(("name", "op"), [("scale", "Mul"), ("divisor", "Div")])
def test_scale_bias_and_mask(mask_shape, name, op):
    q, k, v = make_operands(61, 75)
    mask, bias = make_random(mask_shape), make_random((4, 61, 75), seed=3)
    scores = run_node(op, run_node("MatMul", q, k), make_scalar(1.7))
    actual = run_node("Attention", q, k, v, mask, **{name: 1.7})
    assert_bytes_equal(actual, compute_unfused(scores + mask, v))
    actual = run_node("Attention", q, k, v, mask, None, None, None, bias, **{name: 1.7})
    assert_bytes_equal(actual, compute_unfused(scores + bias + mask, v))


@pytest.mark.parametrize(("query_count", "key_count"), [(1, 200), (7, 7), (150, 290)])
@pytest.mark.parametrize(
    "attrs",
    [{"causal": True}, {"causal": True, "window": 30}, {"window": 0, "right_window": 5}, {}],
)
def test_key_bounds(query_count, key_count, attrs):
    q, k, v = make_operands(query_count, key_count)
    key_lengths, offsets = (
        np.int32([key_count, key_count // 3]),
        np.int64([key_count - query_count, -2]),
    )
    keys = np.arange(key_count)
    distances = keys - np.arange(query_count)[:, None] - offsets[:, None, None, None]
    is_unmasked = (keys < key_lengths[:, None, None, None]) & (
        distances >= -attrs.get("window", 999)
    )
    is_unmasked &= distances <= (0 if "causal" in attrs else attrs.get("right_window", 999))
    actual = run_node("Attention", q, k, v, None, None, key_lengths, offsets, **attrs)
    assert_bytes_equal(actual, compute_unfused(run_node("MatMul", q, k), v, is_unmasked))


@pytest.mark.parametrize("query_count", [1, 30])
@pytest.mark.parametrize("kv_heads", [1, 2, 6])
def test_shared_heads_and_softcap(query_count, kv_heads):
    q, k, v = make_operands(query_count, 50, 6, kv_heads)
    mask = make_random(50)
    scores = run_node("MatMul", q, np.repeat(k, 6 // kv_heads, axis=1))
    capped = run_node("Tanh", scores / np.float32(3)) * np.float32(3)
    expected = compute_unfused(capped + mask, np.repeat(v, 6 // kv_heads, axis=1))
    for kv_heads_attribute in kv_heads, -1:
        actual = run_node("Attention", q, k, v, mask, kv_heads=kv_heads_attribute, softcap=3.0)
        assert_bytes_equal(actual, expected)


@pytest.mark.parametrize("is_boolean", [False, True])
def test_only_a_fully_masked_row_gives_zeros(is_boolean):
    q, k, v = make_operands(3, 5)
    k[..., 4] = np.nan
    is_unmasked = np.array([[False] * 5, [True] * 5, [False] * 4 + [True]])
    mask = is_unmasked if is_boolean else np.float32(np.where(is_unmasked, 0, -np.inf))
    y = run_node("Attention", q, k, v, mask, fill=-np.inf, zero_masked_rows=True)
    assert (y[:, :, 0] == 0).all()
    assert np.isnan(y[:, :, 1:]).all()


def test_kv_heads_must_divide_the_query_heads():
    with pytest.raises(ValueError, match="3 heads of k must divide the 4 heads of q"):
        run_node("Attention", *make_operands(2, 2, 4, 3), kv_heads=-1)
