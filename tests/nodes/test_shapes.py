"""Shape, view and data-movement nodes, and the generators ConstantOfShape and Range."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodes.harness import (
    ALL_DTYPES,
    ONE_DTYPE_PER_ITEMSIZE,
    check_node,
    make_int64,
    make_random,
    run_node,
)

X = make_random((2, 3, 1, 20))
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


def test_shape_and_size():
    check_node("Shape", [X], make_int64(2, 3, 1, 20))
    for start, end in [(1, 3), (-1, 9), (-9, -1), (3, 1), (INT64_MIN, INT64_MAX)]:
        check_node("Shape", [X], make_int64(*X.shape[start:end]), start=start, end=end)
    check_node("Size", [X], np.int64(120))


def test_reshaping():
    check_node("Identity", [X], X)
    for requested_shape, shape in [
        ((0, -1), (2, 60)),
        ((6, 4, 5), (6, 4, 5)),
        ((-1, 0, 2), (20, 3, 2)),
    ]:
        check_node("Reshape", [X, make_int64(*requested_shape)], X.reshape(shape))
    check_node("Reshape", [make_random(1), make_int64()], make_random(1)[0])
    check_node("Reshape", [make_random((3, 0)), make_int64(0, 7)], make_random((0, 7)), allowzero=1)
    for axis in range(-4, 5):
        check_node("Flatten", [X], X.reshape(np.prod(X.shape[:axis], dtype=int), -1), axis=axis)
    check_node("Squeeze", [X[:1]], X[0, :, 0])
    check_node("Squeeze", [X[:1], make_int64(-2)], X[:1, :, 0])
    check_node("Unsqueeze", [X, make_int64(-1, 0, 3)], np.expand_dims(X, (-1, 0, 3)))
    check_node("Expand", [X, make_int64(4, 1, 1, 5, 1)], np.broadcast_to(X, (4, 2, 3, 5, 20)))


@pytest.mark.parametrize("dtype", ONE_DTYPE_PER_ITEMSIZE)
def test_transpose(dtype):
    x = make_random((3, 17, 70), dtype)
    check_node("Transpose", [x], x.T)
    for perm in itertools.permutations(range(3)):
        check_node("Transpose", [x], x.transpose(perm), perm=perm)


slice_bounds = st.integers(-20, 22) | st.sampled_from([INT64_MIN, INT64_MAX])


@given(
    slice_bounds.filter(lambda start: start != INT64_MIN), slice_bounds, slice_bounds.filter(bool)
)
def test_slice(start, end, step):
    inputs = [X, make_int64(start, 1), make_int64(end, 3), make_int64(-1, 1), make_int64(step, 1)]
    check_node("Slice", inputs, X[:, 1:3, :, start:end:step])


def test_slice_defaults_and_clamping():
    check_node("Slice", [X, np.int32([1, 0]), np.int32([2, -1])], X[1:2, :-1])
    # Unlike Python, ONNX clamps a backward slice's start to the first element.
    check_node(
        "Slice", [X, make_int64(INT64_MIN), make_int64(INT64_MIN), None, make_int64(-1)], X[:1]
    )
    check_node("Slice", [X[:0], make_int64(-1), make_int64(INT64_MIN), None, make_int64(-1)], X[:0])


def test_split():
    check_node("Split", [X], np.split(X, 4, -1), output_count=4, axis=-1)
    check_node("Split", [X], np.split(X, [7, 14], 3), output_count=3, axis=3, allow_uneven=1)
    check_node("Split", [X, make_int64(1, 0, 2)], np.split(X, [1, 1], 1), output_count=3, axis=1)
    check_node("Split", [X, make_int64(*[2] * 10)], np.split(X, 10, 3), output_count=10, axis=3)


@pytest.mark.parametrize("dtype", ONE_DTYPE_PER_ITEMSIZE)
@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_concat(dtype, axis):
    shapes = np.tile([2, 19, 3, 7], (4, 1))
    shapes[:, axis] = [1, 0, 33, 2]
    parts = [make_random(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    for inputs in (parts, parts[:2], parts[1:2]):
        check_node("Concat", inputs, np.concatenate(inputs, axis), axis=axis)


@pytest.mark.parametrize("dtype", ONE_DTYPE_PER_ITEMSIZE)
@pytest.mark.parametrize("repeats", [(1, 1, 1, 1), (2, 3, 4, 5), (1, 1, 19, 1), (2, 0, 1, 1)])
def test_tile(dtype, repeats):
    x = make_random(X.shape, dtype)
    check_node("Tile", [x, make_int64(*repeats)], np.tile(x, repeats))


@pytest.mark.parametrize("dtype", ONE_DTYPE_PER_ITEMSIZE)
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(dtype, mode):
    x = make_random(X.shape, dtype)
    for pads_begin, pads_end in [[(0, 0, 1, 2), (0, 0, 2, 1)], [(3, 8, 0, 45), (1, 0, 4, 19)]]:
        expected = np.pad(x, np.transpose([pads_begin, pads_end]), mode)
        check_node("Pad", [x, make_int64(*pads_begin, *pads_end)], expected, mode=mode)
    cropped = np.pad(x[:, :-1, :, 5:], [(0, 0), (2, 0), (0, 0), (0, 3)], mode)
    check_node("Pad", [x, make_int64(-5, 2, 3, -1), None, make_int64(-1, 1)], cropped, mode=mode)


def test_pad_value():
    check_node("Pad", [make_int64(1, 2), make_int64(1, 2), np.int64(7)], make_int64(7, 1, 2, 7, 7))
    check_node("Pad", [make_int64(), make_int64(1, 2), np.int64(7)], make_int64(7, 7, 7))
    check_node("Pad", [make_int64(1, 2), make_int64(-3, 4), np.int64(7)], make_int64(7, 7, 7))
    check_node("Pad", [make_int64(1, 2), make_int64(4, -3), np.int64(7)], make_int64(7, 7, 7))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_to_space_and_space_to_depth(mode):
    depth_tensor = make_random((2, 45, 4, 7))
    space_tensor = np.empty((2, 5, 12, 21), np.float32)
    for k in range(9):
        channels = slice(5 * k, 5 * k + 5) if mode == "DCR" else slice(k, None, 9)
        space_tensor[:, :, k // 3 :: 3, k % 3 :: 3] = depth_tensor[:, channels]
    check_node("DepthToSpace", [depth_tensor], space_tensor, blocksize=3, mode=mode)
    check_node("SpaceToDepth", [space_tensor], depth_tensor, blocksize=3, mode=mode)


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_constant_of_shape(dtype):
    for shape in [(), (0, 2), (3, 35)]:
        check_node(
            "ConstantOfShape", [make_int64(*shape)], np.ones(shape, dtype), value=np.ones(1, dtype)
        )


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_range(dtype):
    for start_limit_delta in [(0, 70, 1), (10, -5, -4), (3, 3, 1), (5, 0, 2), (-7, 8, 5)]:
        check_node(
            "Range", list(map(dtype, start_limit_delta)), np.arange(*start_limit_delta, dtype=dtype)
        )


def test_range_does_not_overflow():
    check_node(
        "Range",
        list(make_int64(INT64_MIN, INT64_MAX, INT64_MAX)),
        make_int64(INT64_MIN, -1, INT64_MAX - 1),
    )
    check_node(
        "Range", list(make_int64(INT64_MAX, INT64_MIN, INT64_MIN)), make_int64(INT64_MAX, -1)
    )


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("Reshape", [X, make_int64(7, -1)], {}, "cannot reshape"),
        ("Reshape", [X, make_int64(-1, -1)], {}, "cannot reshape"),
        ("Reshape", [X, make_int64(5, 5)], {}, "cannot reshape"),
        ("Reshape", [X, make_int64(2**62, 4, -1)], {}, "too large"),
        ("Reshape", [X, make_int64(*[1] * 8, -1)], {}, "at most 8"),
        ("Squeeze", [X, make_int64(0)], {}, "not of extent 1"),
        ("Unsqueeze", [X, make_int64(1, 1)], {}, "twice"),
        ("Unsqueeze", [X, make_int64(0, 1, 2, 3, 4)], {}, "at most 8"),
        ("Transpose", [X], {"perm": [0, 1, 2, 2]}, "repeats"),
        ("Expand", [X, make_int64(3)], {}, "do not broadcast"),
        ("Expand", [X, make_int64(-2, 1)], {}, "negative"),
        ("Slice", [X, make_int64(0), make_int64(1), make_int64(0), make_int64(0)], {}, "step"),
        ("Slice", [X, make_int64(0), make_int64(1, 2)], {}, "one length"),
        ("Split", [X], {"output_count": 3}, "cannot split"),
        ("Split", [X, make_int64(3, -1)], {"output_count": 2}, "add up to 2"),
        ("Concat", [X, X[:1]], {"axis": 1}, "cannot be concatenated"),
        ("Concat", [], {"axis": 0}, r"input 0 \(inputs\) is missing"),
        ("Tile", [X, make_int64(1, 1, 1, INT64_MAX)], {}, "too large"),
        ("Pad", [X, make_int64(1, 1)], {}, "2 pads for 4 axes"),
        ("Pad", [make_int64(1), make_int64(INT64_MIN, 0)], {}, "remove more"),
        ("Pad", [make_int64(1), make_int64(INT64_MAX, 0)], {}, "too large"),
        ("Pad", [make_int64(), make_int64(1, 0)], {"mode": "edge"}, "mode must be constant"),
        ("DepthToSpace", [X], {"blocksize": 2}, "blocks of 2"),
        ("Range", list(make_int64(0, 5, 0)), {}, "delta"),
        ("Range", list(make_int64(INT64_MIN, INT64_MAX, 1)), {}, "too large"),
        ("Range", list(np.float32([0, np.nan, 1])), {}, "too long"),
    ],
)
def test_invalid_arguments(op, inputs, attrs, message):
    with pytest.raises(ValueError, match=message):
        run_node(op, *map(np.asarray, inputs), **attrs)
