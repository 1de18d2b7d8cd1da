"""NonZero, Unique and ScatterElements, against NumPy."""

import numpy as np
import pytest

from nodes.harness import ALL_DTYPES, TEST_SHAPES, check_node, make_random, run_node

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("dtype", ALL_DTYPES)
@pytest.mark.parametrize("shape", [*TEST_SHAPES, (70, 1)])
def test_nonzero(shape, dtype):
    x = make_random(shape, dtype)
    for density in 0, 0.02, 1:
        masked = np.where(np.random.default_rng(1).random(shape) < density, x, dtype(0))
        check_node("NonZero", [masked], np.argwhere(masked).T)


def test_nonzero_counts_nan_and_not_negative_zero():
    check_node("NonZero", [np.float32([-0.0, np.nan, 1e-45, 0])], [[1, 2]])


@pytest.mark.parametrize("dtype", ALL_DTYPES)
@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize(
    ("shape", "axis"), [((0,), 0), ((999,), 0), ((2, 300, 2), 1), ((3, 50), -1)]
)
def test_unique(shape, axis, is_sorted, dtype):
    x = np.random.default_rng(0).integers(-2, 2 if len(shape) > 1 else 99, shape).astype(dtype)
    _, first_indices, inverse_indices, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(counts)) if is_sorted else np.argsort(first_indices)
    first_indices, inverse_indices = (
        first_indices[order],
        np.argsort(order)[inverse_indices.ravel()],
    )
    expected = [x.take(first_indices, axis), first_indices, inverse_indices, counts[order]]
    check_node("Unique", [x], expected, output_count=4, axis=axis, sorted=is_sorted)


def test_unique_merges_zeros_and_nans():
    expected = [np.float32([0, 1, np.nan]), [1, 4, 0], [2, 0, 2, 0, 1], [2, 1, 2]]
    check_node("Unique", [np.float32([np.nan, 0, -np.nan, -0.0, 1])], expected, output_count=4)


REDUCTIONS = {"none": None, "add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


@pytest.mark.parametrize("dtype", ALL_DTYPES)
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(
    ("shape", "update_shape", "axis"),
    [((5,), (9,), 0), ((4, 5, 6), (3, 9, 2), 1), ((3, 4), (3, 0), -1), ((7, 3000), (19, 3000), 0)],
)
def test_scatter_elements(shape, update_shape, axis, reduction, dtype):
    x, updates = make_random(shape, dtype), make_random(update_shape, dtype, seed=1)
    if dtype == np.float32:
        x.flat[1], updates.flat[:1] = np.nan, np.nan
    indices = np.random.default_rng(2).integers(-shape[axis], shape[axis], update_shape)
    coordinates, expected = list(np.indices(update_shape)), x.copy()
    coordinates[axis] = indices
    if reduction == "none":
        expected[tuple(coordinates)] = updates
    else:
        REDUCTIONS[reduction].at(expected, tuple(coordinates), updates)
    check_node("ScatterElements", [x, indices, updates], expected, axis=axis, reduction=reduction)


@pytest.mark.parametrize(
    ("indices", "update_shape", "message"),
    [
        ([[2]], (1, 1), "index 2 is out of range"),
        ([[-3]], (1, 1), "index -3 is out of range"),
        ([[0, 0, 0]], (1, 3), "do not fit data"),
        ([[0]], (1, 2), "updates must have the shape of indices"),
    ],
)
def test_scatter_elements_with_invalid_arguments(indices, update_shape, message):
    with pytest.raises(ValueError, match=message):
        run_node(
            "ScatterElements", make_random((2, 2)), np.array(indices), make_random(update_shape)
        )
