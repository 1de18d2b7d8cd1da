"""Run one native node on every target, thread count and memory order."""

import numpy as np

import qops
from qops import _core

NUMERIC_DTYPES = [np.float32, np.uint8, np.int8, np.int32, np.int64]
ALL_DTYPES = [*NUMERIC_DTYPES, np.bool_]
# Nodes that only move data have one code path per element size: 1, 4 and 8 bytes.
ONE_DTYPE_PER_ITEMSIZE = [np.uint8, np.float32, np.int64]
# The last shape is large enough to be partitioned among three threads, even with 1-byte elements.
TEST_SHAPES = [(), (1,), (0, 3), (67,), (5, 33), (2, 19, 3, 7), (3, 37, 71, 73)]


def make_random(shape, dtype=np.float32, seed=0):
    """Return standard normal floats, or uniform values over the full range of `dtype`."""
    rng = np.random.default_rng(seed)
    if dtype == np.float32:
        return np.asarray(rng.standard_normal(shape, np.float32))
    if dtype == np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def make_int64(*values):
    return np.array(values, np.int64)


def to_channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if x.ndim > 2 else x.copy("F")


def to_strided(x):
    """Return `x` in column-major order, with a stride of -2 elements on axis 0."""
    if x.ndim == 0:
        return x
    strided = np.zeros((2 * len(x), *x.shape[1:]), x.dtype, order="F")[::-2]
    strided[...] = x
    return strided


def compile_node(op, inputs, output_count=1, **attrs):
    """Return a function (arrays, threads) that runs `op`. None in `inputs` omits that input."""
    input_ids = [-1 if x is None else i for i, x in enumerate(inputs)]
    output_ids = list(range(len(inputs), len(inputs) + output_count))
    present_ids = [i for i in input_ids if i >= 0]
    definition = _core.ProgramDefinition(present_ids, output_ids)
    definition.add_step(op, "under test", input_ids, output_ids, attrs, {})
    executable = _core.Executable(definition)
    return lambda arrays, threads: executable.run([arrays[i] for i in present_ids], None, threads)


def run_node(op, *inputs, output_count=1, **attrs):
    """Return the result of `op`, asserting equal bytes on every target at 1, 2 and 3 threads."""
    execute_node = compile_node(op, inputs, output_count, **attrs)
    expected = execute_node(inputs, 1)
    for index, isa in enumerate(qops.available_isas()):
        qops.set_isa(isa)
        # A VNNI target uses its base target's kernels here, so the two divide the thread counts.
        for threads in ((1, 2, 3), (1,), (2, 3), (1, 3), (2,))[index]:
            for result, reference in zip(execute_node(inputs, threads), expected, strict=True):
                assert_bytes_equal(result, reference)
    return expected[0] if output_count == 1 else expected


def run_node_per_layout(op, *inputs, **attrs):
    """Yield the result of `op` for unchanged, channels-last, strided and mixed-layout inputs."""
    layout_pairs = [(convert, convert) for convert in (np.asarray, to_channels_last, to_strided)]
    if len(inputs) > 1:
        layout_pairs.append((to_channels_last, np.asarray))
    for convert_first, convert_others in layout_pairs:
        arrays = [
            x if x is None else (convert_others if i else convert_first)(x)
            for i, x in enumerate(inputs)
        ]
        yield run_node(op, *arrays, **attrs)


def check_node(op, inputs, expected, *, rtol=0.0, atol=0.0, **attrs):
    """Compare `op` with `expected` in every layout: bytewise, unless `rtol` or `atol` is set."""
    for result in run_node_per_layout(op, *map(_to_optional_array, inputs), **attrs):
        pairs = (
            zip(result, expected, strict=True) if "output_count" in attrs else [(result, expected)]
        )
        for actual, expected_output in pairs:
            if rtol or atol:
                assert (actual.dtype, actual.shape) == (np.float32, np.shape(expected_output))
                np.testing.assert_allclose(actual, expected_output, rtol, atol)
            else:
                assert_bytes_equal(actual, np.asarray(expected_output))


def assert_bytes_equal(actual, expected):
    """Assert equal dtype, shape and bytes, ignoring the sign and payload of NaNs."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(actual, expected)
        is_not_nan = actual == actual
        assert actual[is_not_nan].tobytes() == expected[is_not_nan].tobytes(), (
            "actual and expected differ in the sign of a zero"
        )


def _to_optional_array(x):
    return None if x is None else np.asarray(x)
