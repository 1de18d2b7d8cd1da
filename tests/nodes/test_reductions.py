"""The Reduce*, ArgMax, ArgMin, TopK and CumSum nodes."""

import itertools

import numpy as np
import pytest

from nodes.harness import ALL_DTYPES, NUMERIC_DTYPES, check_node, make_int64, make_random, run_node

CUMSUM_DTYPES = [np.float32, np.int32, np.int64]
# Either the reduced axis is split into chunks, or the inner axes are split into column blocks.
LARGE_SHAPES_AND_AXES = [
    ((70_001,), 0),
    ((9, 8193), 1),
    ((2, 2600, 19), 1),
    ((31, 4100), 0),
    ((3001, 35), 1),
]


def make_small_integers(shape, dtype=np.float32):
    """Return integers in [-9, 9] as `dtype`: ties are frequent, and every float sum is exact."""
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


@pytest.mark.parametrize(
    "axes", [c for n in range(1, 5) for c in itertools.combinations(range(4), n)]
)
def test_every_set_of_axes(axes):
    for shape in [(2, 19, 3, 7), (3, 1, 18, 1)]:
        x = make_small_integers(shape)
        check_node("ReduceSum", [x, make_int64(*axes)], x.sum(axes, keepdims=True))
        check_node("ReduceMax", [x, make_int64(*axes) - 4], x.max(axes), keepdims=0)


@pytest.mark.parametrize("axis", [0, 1])
def test_ties_across_the_chunks_of_a_long_axis(axis):
    x = np.zeros((3, 150_000), np.float32)
    x[1, [5, 70_000]] = x[2, [66_000, 149_000]] = 1
    x = x if axis else x.T.copy()
    for select_last, expected in enumerate(
        [make_int64(0, 5, 66_000), make_int64(149_999, 70_000, 149_000)]
    ):
        check_node("ArgMax", [x], expected, axis=axis, keepdims=0, select_last_index=select_last)


@pytest.mark.parametrize(("shape", "axis"), LARGE_SHAPES_AND_AXES)
def test_large_reductions(shape, axis):
    x = make_random(shape) + 3
    x_float64 = x.astype(np.float64)
    check_node("ReduceMean", [x, make_int64(axis)], x_float64.mean(axis, keepdims=True), rtol=1e-6)
    check_node(
        "ReduceL2",
        [x, make_int64(axis)],
        np.linalg.norm(x_float64, axis=axis),
        rtol=1e-6,
        keepdims=0,
    )
    check_node("ArgMax", [x], x.argmax(axis), axis=axis, keepdims=0)
    check_node("CumSum", [x, np.int64(axis)], x.cumsum(axis))


def test_long_sum_is_accurate():
    x = np.full(3_000_000, 0.1, np.float32)
    np.testing.assert_allclose(run_node("ReduceSum", x), [x.sum(dtype=np.float64)], rtol=1e-5)


@pytest.mark.parametrize("dtype", ALL_DTYPES)
@pytest.mark.parametrize("axis", [0, 1])
def test_reduce_max_and_min(dtype, axis):
    x = make_random((70, 131), dtype)
    if dtype == np.float32:
        x[3, 130] = x[69, 5] = np.nan
    if dtype == np.bool_:
        x[3], x[:, 5], x[4], x[:, 6] = True, True, False, False
    check_node("ReduceMax", [x, make_int64(axis)], x.max(axis, keepdims=True))
    check_node("ReduceMin", [x, make_int64(axis)], x.min(axis, keepdims=True))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("axis", [0, 1])
def test_integer_sums_and_products_wrap(dtype, axis):
    x = make_random((21, 37), dtype) | 1
    check_node("ReduceSum", [x, make_int64(axis)], x.sum(axis, dtype), keepdims=0)
    check_node("ReduceProd", [x, make_int64(axis)], x.prod(axis, dtype), keepdims=0)


def test_float_product_and_integer_mean():
    x = make_random((21, 37))
    check_node("ReduceProd", [x, make_int64(1)], x.prod(1, np.float64), rtol=2e-6, keepdims=0)
    large_values = np.int32([[2**31 - 1, 2**31 - 3], [-3, -4]])
    check_node("ReduceMean", [large_values, make_int64(1)], np.int32([2**31 - 2, -3]), keepdims=0)


def test_omitted_axes():
    x = make_small_integers((3, 4))
    check_node("ReduceSum", [x], x.sum(keepdims=True))
    check_node("ReduceSum", [x, make_int64()], x.sum(), keepdims=0)
    check_node("ReduceSum", [x, make_int64()], x, noop_with_empty_axes=1)
    check_node("ReduceL2", [x], np.abs(x), noop_with_empty_axes=1)
    check_node("ReduceMean", [np.float32(3)], np.float32(3))


@pytest.mark.parametrize(
    ("op", "identity"),
    [
        ("ReduceSum", np.float32(0)),
        ("ReduceProd", np.int64(1)),
        ("ReduceMean", np.float32(np.nan)),
        ("ReduceMax", np.float32(-np.inf)),
        ("ReduceMax", np.int8(-128)),
        ("ReduceMin", np.float32(np.inf)),
        ("ReduceMin", np.True_),
    ],
)
def test_empty_reductions(op, identity):
    x = np.zeros((2, 0, 3), identity.dtype)
    check_node(op, [x, make_int64(1)], np.full((2, 1, 3), identity))
    check_node(op, [x, make_int64(2)], np.full((2, 0, 1), identity))


@pytest.mark.parametrize("dtype", NUMERIC_DTYPES)
@pytest.mark.parametrize(("op", "reference"), [("ArgMax", np.argmax), ("ArgMin", np.argmin)])
def test_argmax_and_argmin(op, reference, dtype):
    x = make_small_integers((1, 35, 67), dtype)
    if dtype == np.float32:
        x[0, 3, [7, 60]] = np.nan
    for axis in range(3):
        check_node(op, [x], reference(x, axis, keepdims=True), axis=axis)
        last_index = x.shape[axis] - 1 - reference(np.flip(x, axis), axis)
        check_node(op, [x], last_index, axis=axis, keepdims=0, select_last_index=1)


@pytest.mark.parametrize("dtype", NUMERIC_DTYPES)
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_keeps_ties_in_index_order(dtype, largest):
    x = make_small_integers((3, 40, 300), dtype)
    for axis, k in [(0, 3), (1, 1), (1, 0), (2, 7), (2, 200)]:
        order = np.argsort(x.astype(np.int64) * (1 - 2 * largest), axis, kind="stable")
        indices = order.take(range(k), axis)
        expected = [np.take_along_axis(x, indices, axis), indices]
        check_node("TopK", [x, make_int64(k)], expected, output_count=2, axis=axis, largest=largest)


def test_top_k_of_special_values():
    x = np.float32([-0.0, np.nan, np.inf, 0, -np.inf, -np.nan, -1])
    assert run_node("TopK", x, make_int64(7), output_count=2)[1].tolist() == [1, 5, 2, 0, 3, 6, 4]
    extremes = make_int64(0, -(2**63), 2**63 - 1)
    assert run_node("TopK", extremes, make_int64(3), output_count=2, largest=0)[1].tolist() == [
        1,
        0,
        2,
    ]


@pytest.mark.parametrize("dtype", CUMSUM_DTYPES)
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_cumulative_sum(dtype, exclusive, reverse):
    x = (
        make_small_integers((1, 5, 19), dtype)
        if dtype == np.float32
        else make_random((1, 5, 19), dtype)
    )
    for axis in (0, 1, -1):
        flip_if_reversed = (lambda a, axis=axis: np.flip(a, axis)) if reverse else np.asarray
        expected = flip_if_reversed(flip_if_reversed(x).cumsum(axis, dtype)) - x * dtype(exclusive)
        check_node("CumSum", [x, np.int32(axis)], expected, exclusive=exclusive, reverse=reverse)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("ReduceSum", [make_random((2, 3)), make_int64(2)], "axis 2 is out of range"),
        ("ArgMax", [make_random((0, 3))], "is empty"),
        ("TopK", [make_random((2, 3)), make_int64(4)], "k is 4"),
        ("TopK", [make_random((2, 3)), make_int64(-1)], "k is -1"),
        ("CumSum", [make_random((2, 3)), make_int64(0, 1)], "single value"),
    ],
)
def test_invalid_arguments(op, inputs, message):
    with pytest.raises(ValueError, match=message):
        run_node(op, *inputs)


@pytest.mark.parametrize("dtype", NUMERIC_DTYPES)
@pytest.mark.parametrize("extent", [2, 3, 4, 5, 15, 16, 63, 64, 100])
def test_many_short_rows(extent, dtype):
    x = make_random((4500, extent), dtype)
    check_node("ReduceMin", [x, make_int64(1)], x.min(1), keepdims=0)
    check_node("ArgMin", [x], x.argmin(1), axis=1, keepdims=0)
    last_indices = extent - 1 - x[:, ::-1].argmax(1)
    check_node("ArgMax", [x], last_indices, axis=1, keepdims=0, select_last_index=1)


def test_global_average_of_an_empty_plane_equals_reduce_mean():
    x = np.zeros((2, 3, 0, 4), np.float32)
    check_node("GlobalAveragePool", [x], np.full((2, 3, 1, 1), np.nan, np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
@pytest.mark.parametrize("shape", [(5, 9, 2), (4, 70, 3), (3, 101, 7), (3, 22, 12), (2, 13, 33)])
def test_extremes_over_a_middle_axis_with_few_columns(shape, dtype):
    x = make_random(shape, dtype)
    for op, reduce in (("ReduceMax", np.max), ("ReduceMin", np.min)):
        check_node(op, [x, make_int64(1)], reduce(x, 1, keepdims=True), keepdims=1)
    check_node("ArgMax", [x], x.argmax(1, keepdims=True), axis=1, keepdims=1)
