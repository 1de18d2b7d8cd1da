"""The Gather, GatherElements, GatherND, ScatterND and Trilu nodes."""

import numpy as np
import pytest

from nodes.harness import ONE_DTYPE_PER_ITEMSIZE, check_node, make_int64, make_random, run_node


def make_indices(extent, shape, dtype=np.int64):
    return np.random.default_rng(1).integers(-extent, extent, shape, dtype)


@pytest.mark.parametrize("dtype", ONE_DTYPE_PER_ITEMSIZE)
@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_gather(dtype, axis):
    x = make_random((2, 19, 1, 4), dtype)
    for shape in [(), (0,), (1,), (37,), (2, 5)]:
        indices = make_indices(x.shape[axis], shape, np.int32 if axis else np.int64)
        check_node("Gather", [x, indices], x.take(indices, axis), axis=axis)


@pytest.mark.parametrize("axis", [0, 1])
def test_large_gathers(axis):
    x, indices = make_random((301, 301)), make_indices(301, (301, 301))
    check_node("Gather", [x, indices[0]], x.take(indices[0], axis), axis=axis)
    check_node("GatherElements", [x, indices], np.take_along_axis(x, indices, axis), axis=axis)


@pytest.mark.parametrize("dtype", ONE_DTYPE_PER_ITEMSIZE)
def test_gather_elements_with_indices_smaller_than_the_data(dtype):
    x = make_random((4, 5, 6), dtype)
    for shape in [(3, 9, 2), (1, 1, 1), (4, 0, 6), (4, 3, 1)]:
        indices = make_indices(5, shape, np.int32)
        expected = np.take_along_axis(x[: shape[0], :, : shape[2]], indices, 1)
        check_node("GatherElements", [x, indices], expected, axis=-2)


@pytest.mark.parametrize("dtype", ONE_DTYPE_PER_ITEMSIZE)
@pytest.mark.parametrize("index_depth", [1, 2, 3])
def test_gather_nd(dtype, index_depth):
    x, indices = make_random((2, 4, 5, 6), dtype), make_indices(4, (2, 7, index_depth))
    expected = np.stack([x[b][tuple(indices[b].T)] for b in range(2)])
    check_node("GatherND", [x, indices], expected, batch_dims=1)
    check_node("GatherND", [x[0], indices], x[0][tuple(np.moveaxis(indices, -1, 0))])


@pytest.mark.parametrize("dtype", [*ONE_DTYPE_PER_ITEMSIZE, np.bool_])
@pytest.mark.parametrize(
    ("reduction", "combine"),
    [
        ("none", lambda _, update: update),
        ("add", np.add),
        ("mul", np.multiply),
        ("min", np.minimum),
        ("max", np.maximum),
    ],
)
def test_scatter_nd_applies_updates_in_order(dtype, reduction, combine):
    for index_depth in (1, 3):
        x, indices = make_random((3, 4, 19), dtype), make_indices(3, (9, index_depth))
        updates, expected = make_random((9, *x.shape[index_depth:]), dtype, seed=1), x.copy()
        for index, update in zip(map(tuple, indices), updates, strict=True):
            expected[index] = combine(expected[index], update)
        check_node("ScatterND", [x, indices, updates], expected, reduction=reduction)


@pytest.mark.parametrize("dtype", ONE_DTYPE_PER_ITEMSIZE)
@pytest.mark.parametrize("shape", [(2, 5, 19), (19, 5), (0, 4)])
def test_trilu(dtype, shape):
    x = make_random(shape, dtype)
    check_node("Trilu", [x], np.triu(x))
    for k in (-30, -2, 0, 3, 30):
        check_node("Trilu", [x, np.int64(k)], np.triu(x, k))
        check_node("Trilu", [x, np.int64(k)], np.tril(x, k), upper=0)
    check_node("Trilu", [x, np.int64(2**63 - 1)], x, upper=0)


@pytest.mark.parametrize("index", [3, -4, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize(
    ("op", "shape", "updates"),
    [
        ("Gather", (), None),
        ("Gather", (5,), None),
        ("GatherElements", (5, 2), None),
        ("GatherND", (5, 2), None),
        ("ScatterND", (5, 2), make_random(5)),
    ],
)
def test_an_index_out_of_range_is_an_error(op, shape, updates, index):
    indices = np.zeros(shape, np.int64)
    indices.flat[-1] = index
    with pytest.raises(ValueError, match=f"index {index} is out of range for an axis of 3"):
        run_node(op, make_random((3, 3)), indices, updates)


@pytest.mark.parametrize(
    ("op", "inputs", "error", "message"),
    [
        ("Gather", [make_random(3), make_random(2)], TypeError, "int32 or int64"),
        ("Gather", [make_random((0, 3)), make_int64(0)], ValueError, "out of range"),
        (
            "GatherElements",
            [make_random((3, 2)), make_indices(3, (3, 3))],
            ValueError,
            "do not fit",
        ),
        ("GatherElements", [make_random(0), make_int64(0)], ValueError, "is empty"),
        ("GatherND", [make_random((3, 3)), make_int64(0, 0, 0)], ValueError, "do not fit"),
        (
            "ScatterND",
            [make_random((3, 3)), make_int64(0), make_random(2)],
            ValueError,
            r"shape \[3\]",
        ),
        ("Trilu", [make_random(3)], ValueError, "at least 2"),
    ],
)
def test_invalid_arguments(op, inputs, error, message):
    with pytest.raises(error, match=message):
        run_node(op, *inputs)
