"""Operands on both sides of each bound under which AVX2 accumulates in int16.

Uniform random operands exceed every bound, so the other tests barely cover the acc16 kernels.
"""

import numpy as np
import pytest

import qops
from operators import reference
from operators.support import check_on_all_targets
from qops import QParams, QTensor

COLUMN_COUNT = 56
ROWS_PER_BOUND = 6


def check_matmul_int(a, b, zero_point=0):
    """`zero_point` is a scalar, or a column with one for each row of `a`."""
    expected = np.int32((np.float64(a) - zero_point) @ np.float64(b))
    params = (
        QParams(1, zero_point.ravel(), axis=0) if np.ndim(zero_point) else QParams(1, zero_point)
    )
    x, w = QTensor(np.uint8(a), params), QTensor(np.int8(b), QParams(1, 0, np.int8))
    check_on_all_targets(lambda: qops.matmul_int(x, w), expected)


def make_gaussian(rng, shape, mean, stddev, dtype=np.uint8):
    """Return normally distributed values with a few outliers."""
    values = rng.normal(mean, stddev, shape)
    values.flat[rng.integers(0, values.size, 3)] = rng.choice([-255, 255], 3)
    return np.clip(values.round(), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@pytest.mark.parametrize("weight", [1, 2, 4, 8, 16, 17, 32, 64, 65, 127, -8, -64, -128])
def test_parallel_operands_reach_the_bound_of_every_span_length(weight):
    values = np.repeat(np.arange(256), ROWS_PER_BOUND)
    check_matmul_int(np.tile(values[:, None], 600), np.full((600, COLUMN_COUNT), weight))


@pytest.mark.parametrize("weight", [4, 16, 64, 65, 127, -64, -65, -128])
@pytest.mark.parametrize("mean", [20, 70, 128, 190])
def test_parallel_operands_around_an_offset_row(weight, mean):
    for stddev in 1, 7, 8, 9, 31, 32, 33, 63, 64, 65, 66, 127:
        values = np.clip(mean + stddev * np.resize([1, -1, 0], 50), 0, 255)
        check_matmul_int(np.tile(values[:, None], 260), np.full((260, COLUMN_COUNT), weight), mean)


@pytest.mark.parametrize("zero_point", [0, 100])
@pytest.mark.parametrize("column_count", [48, 56])
def test_an_outlier_is_detected_at_every_index(zero_point, column_count):
    row_count, depth = 23, 70
    for index in range(2 * depth):
        a, b = np.full((row_count, depth), zero_point + 1), np.ones((depth, column_count))
        # An adjacent pair, which may saturate, or the same index of two adjacent K groups.
        large_indices = np.array([index // 2, index // 2 + (1, 4)[index % 2]]) % depth
        a[index % row_count, large_indices], b[large_indices, -1 - index % 17] = 255, 127
        check_matmul_int(a, b, zero_point)


def make_sparse_rows(values, mean, span_count=16):
    """Return rows of `mean` in which one span of 16 elements starts with a row of `values`."""
    rows = np.full((len(values), span_count, 16), mean)
    indices = np.arange(len(values))
    rows[indices, indices % span_count, : values.shape[1]] = values
    return rows.reshape(len(values), -1)


@pytest.mark.parametrize("mean", [16, 128, 240])
@pytest.mark.parametrize(
    "weight_pair", [(127, 127), (-128, -128), (127, -128), (60, 127), (-128, -30), (0, 127)]
)
def test_centered_pairs_on_both_sides_of_saturation(weight_pair, mean):
    pairs = np.mgrid[0:256:3, 0:256:3].reshape(2, -1).T
    b = np.zeros((16, 16, COLUMN_COUNT))
    b[:, :2, -1] = weight_pair
    check_matmul_int(make_sparse_rows(pairs, mean), b.reshape(-1, COLUMN_COUNT), mean)


@pytest.mark.parametrize("signs", [(1,), (-1,), (1, -1), (1, 1, -1, -1)])
@pytest.mark.parametrize("weight", [33, 50, 64, 65, 100, 127, -128])
def test_centered_spans_on_both_sides_of_their_own_bound(weight, signs):
    span_signs = np.resize(signs, 16)
    a = make_sparse_rows(128 + np.arange(-127, 128).repeat(17)[:, None] * span_signs, 128, 17)
    # Each span has a different bound, which one column sets.
    b = np.ones((17, 16, COLUMN_COUNT))
    for span in range(17):
        b[span, :, 3 * span + 7] = np.clip(weight * span_signs // (1 + span % 3), -128, 127)
    check_matmul_int(a, b.reshape(-1, COLUMN_COUNT), 128)


@pytest.mark.parametrize("outlier_fraction", [0, 0.02, 0.05, 1])
@pytest.mark.parametrize("extremes", [(255,), (0,), (0, 255)])
@pytest.mark.parametrize("weights", [(-128,), (127,), (127, -128)])
def test_extreme_operands_with_every_row_count_and_k_tail(rng, weights, extremes, outlier_fraction):
    shapes = [(row_count, 100) for row_count in [*range(1, 27), 121, 145]]
    shapes += [(13, depth) for depth in [*range(24, 97), 521]]
    for row_count, depth in shapes:
        b = np.tile(np.resize(weights, depth)[:, None], COLUMN_COUNT)
        is_outlier = rng.random((row_count, depth)) < outlier_fraction
        for zero_point in 128, rng.choice([0, 90, 128, 255], (row_count, 1)):
            a = np.where(is_outlier, np.resize(extremes, depth), zero_point)
            check_matmul_int(a, b, zero_point)


def test_too_many_outliers_in_the_last_rows_keep_the_zero_points(rng):
    zero_points = rng.integers(100, 156, (60, 1))
    a = zero_points + rng.integers(-9, 10, (60, 128))
    a[42:] = rng.choice([0, 255], (18, 128))
    check_matmul_int(a, rng.integers(-128, 128, (128, COLUMN_COUNT)), zero_points)


@pytest.mark.parametrize("weight_zero_point", [0, 9])
@pytest.mark.parametrize("shape", [(5, 384, 48), (257, 130, 100), (400, 602, 57)])
def test_operands_that_fill_their_range(rng, shape, weight_zero_point):
    row_count, depth, column_count = shape
    zero_points = rng.integers(70, 190, row_count)
    a = make_gaussian(rng, (row_count, depth), zero_points[:, None], 30)
    b = make_gaussian(rng, (column_count, depth), 0, 38, np.int8)
    x = QTensor(a, QParams(1, zero_points, axis=0))
    weight = QTensor(b, QParams(1, weight_zero_point, np.int8))
    expected = reference.subtract_zero_point(x) @ reference.subtract_zero_point(weight).T
    check_on_all_targets(lambda: qops.Linear(weight)(x), np.float32(expected))


@pytest.mark.parametrize("seed", range(40))
def test_gaussian_linear_layers(seed):
    rng = np.random.default_rng(seed)
    m, k, n = rng.choice([3, 4, 7, 23, 49, 131, 300]), rng.integers(24, 300), rng.integers(48, 90)
    zero_point, weight_zero_point = rng.choice([0, 20, 128]), rng.choice([0, 0, 9])
    params = QParams(1, np.full(m, zero_point), axis=0) if seed % 3 else QParams(1, zero_point)
    x = QTensor(make_gaussian(rng, (m, k), zero_point, rng.choice([2, 10, 25])), params)
    values = make_gaussian(rng, (n, k), 0, rng.choice([3, 20, 45]), np.int8)
    weight = QTensor(values, QParams(1, weight_zero_point, np.int8))
    expected = np.float32(
        reference.subtract_zero_point(x) @ reference.subtract_zero_point(weight).T
    )
    check_on_all_targets(lambda: qops.Linear(weight)(x), expected)


@pytest.mark.parametrize("zero_point", [0, 120])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("channel_count", [25, 64])
@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        (1, {"stride": 2, "padding": 1}),
        (1, {}),
        (3, {"stride": 2, "padding": 1}),
        (3, {"dilation": 2, "padding": 2}),
    ],
)
def test_gaussian_convolutions(rng, kernel, options, channel_count, groups, zero_point):
    x = QTensor(
        make_gaussian(rng, (2, groups * channel_count, 15, 14), zero_point, 12),
        QParams(1, zero_point),
    )
    weight_values = make_gaussian(
        rng, (groups * COLUMN_COUNT, channel_count, kernel, kernel), 0, 30, np.int8
    )
    weight, options = QTensor(weight_values, QParams(1, 0, np.int8)), options | {"groups": groups}
    accumulators = reference.convolve(
        reference.subtract_zero_point(x), reference.subtract_zero_point(weight), **options
    )
    expected = np.float32(accumulators).transpose(0, 3, 1, 2)
    check_on_all_targets(lambda: qops.Conv2d(weight, **options)(x), expected)
