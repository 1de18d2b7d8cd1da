"""Float results depend on values and shapes only: not on strides, and not on zero padding."""

import itertools

import numpy as np
import pytest

from nodes.harness import (
    assert_bytes_equal,
    check_node,
    make_int64,
    make_random,
    run_node,
    to_channels_last,
    to_strided,
)


def sum_even_odd(x):
    """Sum axis 0 in the order that docs/arithmetic.md specifies."""
    while len(x) > 1:
        half = 1 << (len(x) - 1).bit_length() - 1
        x = np.concatenate([x[: len(x) - half] + x[half:], x[len(x) - half : half]])
    return x[0] + np.float32(0)


def generate_layouts(x):
    """Yield `x` with negative strides, non-contiguous, and contiguous in several axis orders."""
    yield from (x, to_channels_last(x), to_strided(x), np.flip(np.flip(x).copy()))
    for order in itertools.islice(itertools.permutations(range(x.ndim)), 2, None, 7):
        yield x.transpose(order).copy().transpose(np.argsort(order))


def check_layout_independence(op, x, *other_inputs, **attrs):
    broadcasts = [np.broadcast_to(x.take([0], axis), x.shape) for axis in (1, -1)]
    for layouts in generate_layouts(x), *([y.copy(), y] for y in broadcasts):
        expected, *results = (run_node(op, y, *other_inputs, **attrs) for y in layouts)
        for result in results:
            assert_bytes_equal(result, expected)


@pytest.mark.parametrize("inner_size", [1, 3, 40, 130])
def test_sums_follow_the_even_odd_order(inner_size):
    for extent in *range(1, 19), 33, 65, 71, 129, 255, 257, 513, 700, 800, 1100, 4099:
        x = make_random((2, extent, inner_size), seed=extent)
        check_node("ReduceSum", [x, make_int64(1)], sum_even_odd(x.swapaxes(0, 1)), keepdims=0)


@pytest.mark.parametrize("shape", [(1_500_001,), (70_001, 5), (700, 2100), (3, 150_000), (16_385,)])
def test_threads_keep_the_even_odd_order(shape):
    x = make_random(shape)
    check_node("ReduceSum", [x, make_int64(0)], sum_even_odd(x), keepdims=0)


@pytest.mark.parametrize("token_count", [5, 200, 300, 5000])
@pytest.mark.parametrize("axis", [1, 2])
def test_zero_padding_does_not_change_a_sum(token_count, axis):
    x = make_random((2, token_count, 19)).swapaxes(1, axis).copy()
    x[0] = -0.0
    expected = run_node("ReduceSum", x, make_int64(axis))
    for padding in (1, 0), (0, 7), (37, 0), (259, 300), (4097, 1):
        padded = np.pad(x, [padding if i == axis else (0, 0) for i in range(3)])
        check_node("ReduceSum", [padded, make_int64(axis)], expected)


def test_masked_scores_do_not_change_a_softmax():
    scores = make_random((2, 300))
    padded = np.pad(scores, [(0, 0), (37, 5)], constant_values=-np.inf)
    assert_bytes_equal(run_node("Softmax", padded)[:, 37:-5], run_node("Softmax", scores))


@pytest.mark.parametrize("shape", [(3, 20, 9, 11), (2, 35, 3, 4)])
@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "ReduceL2", "ReduceProd"])
def test_reductions_are_independent_of_layout(op, shape):
    x = 1 + make_random(shape) / 64
    for count in range(1, 5):
        for axes in itertools.combinations(range(4), count):
            check_layout_independence(op, x, make_int64(*axes))


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_max_and_min_order_signed_zeros(axes):
    x = np.copysign(np.float32(0), make_random((40, 50)))
    zeros = np.zeros_like(x.max(axes))
    check_node("ReduceMax", [x, make_int64(*axes)], zeros, keepdims=0)
    check_node("ReduceMin", [x, make_int64(*axes)], -zeros, keepdims=0)


WINDOW = {"kernel_shape": make_int64(3, 3), "pads": make_int64(1, 1, 1, 1)}


@pytest.mark.parametrize(
    ("op", "other_inputs", "attrs"),
    [
        *(("CumSum", [np.array(axis)], {}) for axis in (1, 3)),
        *((op, [], {"axis": axis}) for op in ("Softmax", "LogSoftmax") for axis in (1, 3)),
        *(
            (op, [make_random(37)], {"axis": axis})
            for op in ("LayerNormalization", "RMSNormalization")
            for axis in (1, 3)
        ),
        ("AveragePool", [], WINDOW),
        ("MaxPool", [], WINDOW),
        ("GlobalAveragePool", [], {}),
        ("GlobalMaxPool", [], {}),
        *(
            ("Resize", [None, np.float32(scales)], {"mode": mode})
            for mode in ("linear", "cubic")
            for scales in ((1, 1, 1.7, 2.3), (1, 1, 0.6, 0.7), (1.5, 1.3, 0.7, 1.2))
        ),
        (
            "ScatterND",
            [make_int64(1, 0, 1, 1)[:, None], make_random((4, 20, 9, 37), seed=1)],
            {"reduction": "add"},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_operators_are_independent_of_layout(op, other_inputs, attrs):
    x = make_random((2, 20, 9, 37))
    if "Max" in op:
        x = np.copysign(np.float32(0), x)
    check_layout_independence(op, x, *other_inputs, **attrs)
