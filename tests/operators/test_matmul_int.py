import numpy as np
import pytest

import qops
from operators import reference
from operators.support import (
    QUANTIZED_DTYPES,
    check_on_all_targets,
    make_random_bytes,
    make_random_qtensor,
)
from qops import QParams, QTensor

parametrize_dtypes = pytest.mark.parametrize(
    ("a_dtype", "b_dtype"), [(a, b) for a in QUANTIZED_DTYPES for b in QUANTIZED_DTYPES]
)


def check_matmul_int(a, b):
    left, right = (
        reference.subtract_zero_point(x) if isinstance(x, QTensor) else np.int64(x) for x in (a, b)
    )
    check_on_all_targets(lambda: qops.matmul_int(a, b), np.asarray(left @ right, np.int32))


@parametrize_dtypes
def test_small_and_odd_shapes(rng, a_dtype, b_dtype):
    sizes = [*range(1, 11), 15, 16, 17, 31, 33, 63, 64, 65, 129]
    for m, k, n in [*rng.choice(sizes, (40, 3)), (130, 300, 257), (2, 700, 1301)]:
        check_matmul_int(
            make_random_bytes(rng, (m, k), a_dtype), make_random_bytes(rng, (k, n), b_dtype)
        )


@parametrize_dtypes
@pytest.mark.parametrize("row_count", [1, 7, 17])
def test_extreme_operands_never_saturate(a_dtype, b_dtype, row_count):
    a_limits, b_limits = ([np.iinfo(t).min, np.iinfo(t).max] for t in (a_dtype, b_dtype))
    b = np.tile(np.array(b_limits, b_dtype), (33_000, 3))
    for value in a_limits:
        check_matmul_int(np.full((row_count, 33_000), value, a_dtype), b)


@parametrize_dtypes
@pytest.mark.parametrize(("a_axis", "b_axis"), [(None, None), (0, None), (None, 1), (0, 1)])
@pytest.mark.parametrize("row_count", [2, 13, 19])
def test_zero_points_are_subtracted(rng, a_dtype, b_dtype, a_axis, b_axis, row_count):
    a = make_random_qtensor(rng, (row_count, 71), a_dtype, axis=a_axis)
    check_matmul_int(a, make_random_qtensor(rng, (71, 67), b_dtype, axis=b_axis))


@pytest.mark.parametrize(
    "shapes",
    [
        ((9,), (9,)),
        ((9,), (9, 5)),
        ((4, 9), (9,)),
        ((3, 4, 9), (9, 5)),
        ((4, 9), (3, 9, 5)),
        ((2, 1, 4, 9), (7, 9, 5)),
        ((9,), (2, 9, 5)),
        ((4, 9), (1, 1, 9, 5)),
        ((0, 9), (9, 5)),
        ((4, 0), (0, 5)),
        ((4, 9), (9, 0)),
        ((0, 4, 9), (9, 5)),
        ((24, 40, 64), (24, 64, 40)),
    ],
    ids=str,
)
def test_shapes_follow_numpy(rng, shapes):
    check_matmul_int(
        make_random_qtensor(rng, shapes[0]), make_random_bytes(rng, shapes[1], np.int8)
    )


def test_large_k_is_exact_if_the_result_fits_int32(rng):
    b = rng.integers(-3, 4, (1_000_003, 2), np.int8)
    a = QTensor(make_random_bytes(rng, (2, 1_000_003), np.uint8), QParams(1.0, 200))
    check_matmul_int(a, b)


def test_a_product_that_could_overflow_is_rejected():
    with pytest.raises(ValueError, match="overflows int32"):
        qops.matmul_int(np.full((1, 40_000), 255, np.uint8), np.full((40_000, 1), 255, np.uint8))


def test_list_dtype_is_inferred_from_the_value_range():
    assert qops.matmul_int([[255, 1]], [[-128], [3]]).tolist() == [[-32637]]
