"""Softmax and the normalization layers, against float64 references."""

import numpy as np
import pytest

from nodes.harness import assert_bytes_equal, check_node, make_random, run_node

SHAPES_AND_AXES = [
    *(((19, n), -1) for n in (1, 2, 7, 15, 16, 17, 31, 33, 128, 385, 2500)),
    *(((2, 19, 3, 7), axis) for axis in (0, 1, 2, -1)),
    ((3, 1, 5), 1),
    ((0, 5), 1),
    ((3, 101, 259), 2),
]


@pytest.mark.parametrize(("shape", "axis"), SHAPES_AND_AXES)
def test_softmax(shape, axis):
    x = 3 * make_random(shape) + 100
    shifted = x.astype(np.float64) - x.max(axis, keepdims=True)
    log_probabilities = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    check_node("Softmax", [x], np.exp(log_probabilities), rtol=1e-6, axis=axis)
    check_node("LogSoftmax", [x], log_probabilities, rtol=3e-7, atol=5e-7, axis=axis)


@pytest.mark.parametrize("length", [3, 16, 37])
def test_log_softmax_of_a_probability_near_one(length):
    x = np.full((3, length), -25, np.float32)
    x[0, 0], x[1, -1], x[2, :2] = 0, 0, 0
    small_term = np.exp(-25.0)
    log_sums = np.log1p(
        [[(length - 1) * small_term], [(length - 1) * small_term], [1 + (length - 2) * small_term]]
    )
    check_node("LogSoftmax", [x], x - log_sums, rtol=1e-6, atol=0)


def test_softmax_of_masked_rows():
    lowest = np.finfo(np.float32).min
    x = np.float32(
        [[0, -np.inf, 0, lowest], [lowest] * 4, [-np.inf] * 4, [1, np.nan, 2, 3], [np.inf, 0, 0, 0]]
    )
    assert_bytes_equal(
        run_node("Softmax", x), np.float32([[0.5, 0, 0.5, 0], [0.25] * 4, *[[np.nan] * 4] * 3])
    )


def test_softmax_ignores_masked_padding():
    x = make_random((5, 21))
    padded = np.pad(x, [(0, 0), (0, 60)], constant_values=-np.inf)
    assert_bytes_equal(run_node("Softmax", padded)[:, :21], run_node("Softmax", x))


def normalize_reference(x, axis, epsilon, subtract_mean=True):
    axes = tuple(range(axis % x.ndim, x.ndim))
    mean = x.mean(axes, np.float64, keepdims=True) * subtract_mean
    inverse_std = (((x - mean) ** 2).mean(axes, keepdims=True) + epsilon) ** -0.5
    return (x - mean) * inverse_std, mean, inverse_std


@pytest.mark.parametrize(("shape", "axis"), SHAPES_AND_AXES)
def test_layer_normalization(shape, axis):
    x, scale, bias = (
        make_random(shape),
        make_random(shape[axis:], seed=1),
        make_random(shape[axis:], seed=2),
    )
    normalized, mean, inverse_std = normalize_reference(x, axis, 0.01)
    attrs = {"axis": axis, "epsilon": 0.01, "rtol": 1e-6, "atol": 1e-6}
    expected = [normalized * scale + bias, mean, inverse_std]
    check_node("LayerNormalization", [x, scale, bias], expected, output_count=3, **attrs)
    check_node(
        "RMSNormalization",
        [x, scale],
        normalize_reference(x, axis, 0.01, False)[0] * scale,
        **attrs,
    )


@pytest.mark.parametrize("scale_shape", [(), (1, 1, 9), (4, 1), (3, 4, 9), (3, 1, 1)])
@pytest.mark.parametrize("bias_shape", [(9,), (3, 1, 9)])
def test_scale_and_bias_broadcast(scale_shape, bias_shape):
    x, scale, bias = (
        make_random((3, 4, 9)),
        make_random(scale_shape, seed=1),
        make_random(bias_shape, seed=2),
    )
    expected = normalize_reference(x, 1, 1e-5)[0] * scale + bias
    check_node("LayerNormalization", [x, scale, bias], expected, axis=1, atol=1e-6)


def test_a_large_mean_causes_no_cancellation_in_the_variance():
    x = make_random((4, 384)) + 1000
    check_node(
        "LayerNormalization", [x, np.float32(1)], normalize_reference(x, -1, 1e-5)[0], atol=3e-4
    )


def test_empty_rows():
    x, nan = make_random((3, 0)), np.full((3, 1), np.nan, np.float32)
    check_node("Softmax", [x], x)
    check_node("LayerNormalization", [x, make_random(0)], [x, nan, nan], output_count=3)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("Softmax", [make_random((2, 3))], {"axis": 2}, "axis 2 is out of range"),
        ("Softmax", [make_random(())], {}, "axis -1 is out of range"),
        ("LayerNormalization", [make_random((2, 3)), make_random(4)], {}, "does not broadcast"),
        (
            "LayerNormalization",
            [make_random((2, 3)), make_random(3), make_random(2)],
            {},
            "does not broadcast",
        ),
    ],
)
def test_invalid_arguments(op, inputs, attrs, message):
    with pytest.raises(ValueError, match=message):
        run_node(op, *inputs, **attrs)


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
@pytest.mark.parametrize("shape", [(2, 9, 5), (1, 130, 1003), (3, 531, 64), (2, 16, 79)], ids=str)
def test_strided_axis_gives_the_bytes_of_an_adjacent_axis(op, shape):
    x = make_random(shape) + 3
    affine = [make_random(shape[-1], seed=seed) for seed in range(1 + (op[0] == "L"))]
    strided = x.swapaxes(1, 2).copy().swapaxes(1, 2)
    assert_bytes_equal(run_node(op, strided, *affine), run_node(op, x, *affine))
