"""Random operands, memory layouts, and running a check on every target."""

import ctypes
import mmap

import numpy as np

import qops
from qops import QParams, QTensor

QUANTIZED_DTYPES = [np.uint8, np.int8]
# Lengths that cover the loop tails of every vector width, including loops unrolled four times.
LENGTHS = [*range(1, 20), 31, 32, 33, 47, 63, 64, 65, 100, 127, 128, 129, 257]


def get_data(result):
    return result.data if isinstance(result, QTensor) else result


def assert_arrays_equal(actual, expected, context=""):
    actual, expected = get_data(actual), np.asarray(get_data(expected))
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    if actual.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(actual, expected, err_msg=context)


def check_on_all_targets(compute, expected=None):
    """Assert that `compute` gives equal bytes on each target at 1 to 3 threads; return them."""
    first_result = None
    for isa in qops.available_isas():
        qops.set_isa(isa)
        for thread_count in 1, 2, 3:
            qops.set_num_threads(thread_count)
            result, context = get_data(compute()), f"{isa} at {thread_count} threads"
            if first_result is None:
                first_result = result.copy("K")
                if expected is not None:
                    assert_arrays_equal(first_result, expected, context)
            elif result.tobytes() != first_result.tobytes():
                assert_arrays_equal(result, first_result, context)
                assert np.isnan(first_result).any(), f"{context} differs in the sign of a zero"
    return first_result


def make_random_floats(rng, shape):
    return rng.standard_normal(shape, np.float32)


def make_random_bytes(rng, shape, dtype):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def make_random_params(rng, dtype=np.uint8, *, scale=0.02, axis=None, count=(), symmetric=False):
    zero_points = 0 if symmetric else make_random_bytes(rng, count, dtype)
    return QParams(scale * rng.uniform(0.5, 2, count), zero_points, dtype, axis)


def make_random_qtensor(rng, shape, dtype=np.uint8, *, axis=None, symmetric=False):
    count = () if axis is None else shape[axis]
    params = make_random_params(rng, dtype, axis=axis, count=count, symmetric=symmetric)
    return QTensor(make_random_bytes(rng, shape, dtype), params)


def choose_saturating_params(float_values, dtype=np.uint8):
    """Return parameters that cover 80% of the range of `float_values`, so its extremes saturate."""
    return qops.choose_qparams(np.float32(float_values) * np.float32(0.8), dtype)


def copy_with_layout(x, layout):
    """Copy the array or QTensor `x` into the memory layout that the function `layout` creates."""
    return QTensor(layout(x.data), x.params) if isinstance(x, QTensor) else layout(x)


def copy_planar(x):
    return x.copy("C")


def copy_channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if x.ndim > 1 else x.copy()


def copy_fortran_order(x):
    return x.copy("F")


def copy_with_negative_strides(x):
    return np.flip(np.flip(x).copy())


def copy_strided(x, stride=2):
    view = np.zeros([stride * n for n in x.shape], x.dtype)[(slice(None, None, stride),) * x.ndim]
    view[...] = x
    return view


def copy_cropped(x):
    view = np.ones([n + 3 for n in x.shape], x.dtype)[(slice(1, -2),) * x.ndim]
    view[...] = x
    return view


def copy_cropped_channels_last(x):
    return (
        np.moveaxis(copy_cropped(np.moveaxis(x, 1, -1)), -1, 1) if x.ndim > 1 else copy_cropped(x)
    )


def copy_unaligned(x):
    view = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    view[...] = x
    return view


def copy_read_only(x):
    view = x.copy()
    view.flags.writeable = False
    return view


MEMORY_ORDERS = [copy_planar, copy_channels_last]
LAYOUTS = [
    *MEMORY_ORDERS,
    copy_fortran_order,
    copy_with_negative_strides,
    copy_strided,
    copy_cropped,
    copy_cropped_channels_last,
    copy_unaligned,
]


def copy_next_to_guard_page(x, at_end=True):
    """Copy the dense array `x`, keeping its strides, so that it ends or starts at a guard page."""
    page_size = mmap.PAGESIZE
    capacity = -(-x.nbytes // page_size) * page_size
    memory = np.frombuffer(mmap.mmap(-1, capacity + 2 * page_size), np.uint8)
    mprotect = ctypes.CDLL(None).mprotect
    for offset in 0, page_size + capacity:
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert mprotect(address, ctypes.c_size_t(page_size), 0) == 0
    start = page_size + (capacity - x.nbytes if at_end else 0)
    view = np.ndarray(x.shape, x.dtype, memory, start, x.strides)
    view[...] = x
    return view
