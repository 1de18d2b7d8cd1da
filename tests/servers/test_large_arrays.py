"""Offsets and element counts past 2^31."""

import numpy as np
import pytest

import qops
from onnx_models.model_helpers import load_session
from onnx_models.samples import ModelBuilder
from operators.calls import CALL_NAMES, make_calls
from qops import QParams, QTensor
from servers.support import make_int8_weights

PARAMS = QParams(0.5)
# Rows of 2^16 elements. The last two lie past element 2^31.
SHAPE = (2**15 + 2, 2**16)
NONZERO_ROWS = [0, 2**15 - 1, 2**15, 2**15 + 1]


def get_data(result):
    return result.data if isinstance(result, QTensor) else result


def copy_with_large_stride(x):
    """Copy `x` so that axis 0 spans 2^31 elements. Unwritten pages use no physical memory."""
    stride = 2**31 // (len(x) - 1) + 1
    buffer = np.empty(2**31 + len(x) + x.size, x.dtype)
    view = np.lib.stride_tricks.as_strided(buffer, x.shape, (stride * x.itemsize, *x.strides[1:]))
    view[...] = x
    return view


@pytest.mark.parametrize("name", CALL_NAMES)
def test_strides_past_2_31(name):
    call = make_calls((2, 5, 3, 4))[name]
    first, *rest = call.arrays
    expected = get_data(call.run(first, *rest))
    np.testing.assert_array_equal(
        get_data(call.run(copy_with_large_stride(first), *rest)), expected
    )


def make_sparse_rows(dtype):
    """Return an array of SHAPE that is zero except in NONZERO_ROWS."""
    x = np.zeros(SHAPE, dtype)
    x[NONZERO_ROWS] = np.random.default_rng(0).integers(1, 100, (len(NONZERO_ROWS), SHAPE[1]))
    return x


def view_channels_last(x):
    """View each row of `x` as one channels-last image."""
    return x.reshape(len(x), 64, 64, 16).transpose(0, 3, 1, 2)


def view_planar(x):
    return x.reshape(len(x), 16, 64, 64)


def run_in_session(x):
    builder = ModelBuilder(x=(np.uint8, ["rows", SHAPE[1]]))
    transposed = builder.Transpose(
        builder.Reshape(builder.Max("x", np.uint8(0)), [0, 256, 256]), perm=[0, 2, 1]
    )
    return load_session(
        builder.build_model(
            builder.Concat(transposed, builder.Gather(transposed, [5], axis=1), axis=1)
        )[0]
    ).run(None, {"x": x})[0]


def run_conv2d(x, groups):
    layer = qops.Conv2d(make_int8_weights(16, 16 // groups, 3, 3), padding=1, groups=groups)
    return layer(QTensor(view_channels_last(x), PARAMS), PARAMS)


def run_linear(x):
    return qops.Linear(make_int8_weights(64, 64))(
        QTensor(x.reshape(len(x), -1, 64), PARAMS), PARAMS
    )


def run_requantize(acc):
    return qops.requantize(acc, PARAMS, PARAMS, PARAMS)


# Each operator computes rows independently, and maps zeros to zeros.
ROW_OPERATORS = {
    "quantize": (np.float32, lambda x: qops.quantize(x, PARAMS)),
    "dequantize": (np.uint8, lambda x: qops.dequantize(QTensor(x, PARAMS))),
    "requantize": (np.int32, run_requantize),
    "add": (np.uint8, lambda x: qops.add(QTensor(x, PARAMS), QTensor(x, PARAMS), PARAMS)),
    "mul": (np.uint8, lambda x: qops.mul(QTensor(x, PARAMS), QTensor(x, PARAMS), QParams(20))),
    "avg_pool2d": (np.uint8, lambda x: qops.avg_pool2d(QTensor(view_planar(x), PARAMS), 2)),
    "max_pool2d": (
        np.uint8,
        lambda x: qops.max_pool2d(QTensor(view_channels_last(x), PARAMS), 2, stride=1),
    ),
    "global_avg_pool2d": (np.float32, lambda x: qops.global_avg_pool2d(view_channels_last(x))),
    "matmul_int": (np.uint8, lambda x: qops.matmul_int(x, np.ones((SHAPE[1], 3), np.int8))),
    "Linear": (np.uint8, run_linear),
    "Conv2d": (np.uint8, lambda x: run_conv2d(x, 1)),
    "depthwise": (np.uint8, lambda x: run_conv2d(x, 16)),
    "session": (np.uint8, run_in_session),
}


@pytest.mark.large
@pytest.mark.parametrize("name", ROW_OPERATORS)
def test_rows_past_2_31(name):
    dtype, operator = ROW_OPERATORS[name]
    x = make_sparse_rows(dtype)
    y, expected = get_data(operator(x)), get_data(operator(x[NONZERO_ROWS]))
    assert expected.any()
    np.testing.assert_array_equal(y[NONZERO_ROWS], expected)
    assert not y[1 : 2**15 - 1].any()


@pytest.mark.large
def test_reductions_over_more_than_2_31_elements():
    x = np.zeros(2**31 + 9, np.float32)
    x[-1] = 510
    assert qops.choose_qparams(x).scale == 2
    builder = ModelBuilder(x=(np.float32, ["length"]))
    session = load_session(builder.build_model(builder.ReduceSum("x"), builder.ArgMax("x"))[0])
    assert [y.item() for y in session.run(None, {"x": x})] == [510, 2**31 + 8]
