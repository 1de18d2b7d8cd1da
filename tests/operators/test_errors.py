"""An invalid argument raises TypeError or ValueError, and the message names it."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qops
from qops import QParams, QTensor

PARAMS = QParams(0.5, 3)
PER_ROW, PER_COLUMN = QParams([1.0, 2.0], axis=0), QParams([1.0, 2.0, 3.0], axis=1)
X, IMAGE = np.ones((2, 3), np.float32), np.ones((1, 2, 4, 4), np.float32)
Q, QIMAGE = qops.quantize(X, PARAMS), qops.quantize(IMAGE, PARAMS)
ACC, CONV_WEIGHT = np.ones((2, 3), np.int32), qops.quantize(np.ones((4, 2, 3, 3)), PARAMS)
POOL_ARGUMENTS = {"x": QIMAGE, "kernel": 2, "stride": 1, "padding": 0, "ceil_mode": False}
LAYER_ARGUMENTS = {"out_params": PARAMS, "relu": False, "clamp": None, "out": None}
BINARY_ARGUMENTS = {
    "a": Q,
    "b": Q,
    "out_params": PARAMS,
    "rounding": "half_even",
    "relu": False,
    "out": None,
}

# Each value is (callable, valid keyword arguments).
VALID_CALLS = {
    "QParams": (QParams, {"scale": 1.0, "zero_point": 0, "dtype": np.uint8, "axis": None}),
    "QTensor": (QTensor, {"data": Q.data, "params": PARAMS}),
    "choose_qparams": (qops.choose_qparams, {"x": X, "dtype": np.int8, "axis": 0}),
    "quantize": (qops.quantize, {"x": X, "params": PARAMS, "rounding": "half_even", "out": None}),
    "dequantize": (qops.dequantize, {"q": Q, "out": None}),
    "lround": (qops.lround, {"x": X}),
    "add": (qops.add, BINARY_ARGUMENTS),
    "mul": (qops.mul, BINARY_ARGUMENTS),
    "matmul_int": (qops.matmul_int, {"a": Q.data, "b": Q.data.T}),
    "requantize": (
        qops.requantize,
        {
            "acc": ACC,
            "a_params": PARAMS,
            "b_params": PARAMS,
            "out_params": PARAMS,
            "row_offsets": [1, 2],
        }
        | {"col_offsets": [1, 2, 3], "bias": None, "groups": 1, "out": None},
    ),
    "avg_pool2d": (qops.avg_pool2d, POOL_ARGUMENTS | {"clamp": None, "out_params": None}),
    "max_pool2d": (qops.max_pool2d, POOL_ARGUMENTS | {"dilation": 1}),
    "global_avg_pool2d": (
        qops.global_avg_pool2d,
        {"x": QIMAGE, "clamp": None, "out_params": PARAMS},
    ),
    "Linear": (qops.Linear, {"weight": Q, "bias": None}),
    "Conv2d": (
        qops.Conv2d,
        {
            "weight": CONV_WEIGHT,
            "bias": None,
            "stride": 1,
            "padding": 0,
            "dilation": 1,
            "groups": 1,
        },
    ),
    "linear": (qops.Linear(Q), {"x": Q} | LAYER_ARGUMENTS),
    "float linear": (qops.Linear(X), {"x": X} | LAYER_ARGUMENTS),
    "conv": (qops.Conv2d(CONV_WEIGHT), {"x": QIMAGE} | LAYER_ARGUMENTS),
}

# Each entry is (callable, argument, values that raise TypeError, values that raise ValueError).
INVALID_ARGUMENTS = [
    ("QParams", "scale", ["1", None, 1j], [0, -1, np.nan, np.inf, 1e39, 1e-50, [1.0], X]),
    ("QParams", "zero_point", [1.5, None, "0"], [-1, 256, 2**40, [0, 1]]),
    ("QParams", "dtype", [np.int32, np.float64, np.int16, "bytes8"], []),
    ("QParams", "axis", [1.0, "0"], [2**40]),
    ("QTensor", "data", [X, ACC, Q.data.view(np.int8), [1.5], None], [[256], [-1], [[1], [1, 2]]]),
    ("QTensor", "params", [0.5, None], [QParams([1.0] * 3, axis=0), QParams([1.0], axis=2)]),
    ("choose_qparams", "x", [Q, Q.data, None], [[np.nan]]),
    ("choose_qparams", "dtype", [np.float32, np.uint16], []),
    ("choose_qparams", "axis", [0.5], [2, -3]),
    ("quantize", "x", [Q, ACC, X > 0, X * 1j, "text", None], [np.ones((1,) * 9), [[1], [1, 2]]]),
    ("quantize", "params", [None, (0.5, 3)], [QParams([1.0] * 4, axis=1)]),
    ("quantize", "rounding", [], ["nearest", None, 1]),
    ("dequantize", "q", [Q.data, None], []),
    ("lround", "x", [ACC, np.int64(ACC), Q, "2.5"], []),
    ("add", "a", [Q.data, 1], [QTensor(Q.data, PER_ROW), QTensor(Q.data.T, PARAMS)]),
    ("mul", "b", [X], [QTensor(Q.data, PER_COLUMN), QTensor(Q.data.T, PARAMS)]),
    ("add", "out_params", [None], [PER_ROW]),
    ("mul", "out_params", [None], [PER_ROW]),
    (
        "matmul_int",
        "a",
        [X, ACC],
        [Q.data.T, np.uint8(1), QTensor(Q.data, PER_COLUMN), [[-1, 200, 0]]],
    ),
    ("matmul_int", "b", [X.T], [Q.data]),
    ("requantize", "acc", [X, Q.data, np.int64(ACC)], [ACC[0], ACC[None], [[2**31] * 3] * 2]),
    ("requantize", "a_params", [None], [PER_ROW]),
    ("requantize", "b_params", [None], [PER_ROW, QParams([1.0, 2.0], axis=1)]),
    ("requantize", "out_params", [1.0], [PER_COLUMN]),
    ("requantize", "row_offsets", [X[:, 0]], [[1], ACC, [2**31, 0]]),
    ("requantize", "col_offsets", [X[0]], [[1], ACC]),
    ("requantize", "bias", [Q.data[0], "1"], [[1.0], X]),
    ("requantize", "groups", [1.0], [0, -1, 2]),
    ("avg_pool2d", "x", [QIMAGE.data], [X, IMAGE[:, :, :0], qops.quantize(IMAGE[[0, 0]], PER_ROW)]),
    ("avg_pool2d", "kernel", [2.0, None, (2, "2")], [0, -1, 5, (2,), (2, 2, 2), 2**70]),
    ("avg_pool2d", "stride", [1.5], [0, (1, -1)]),
    ("avg_pool2d", "padding", ["same"], [-1, 2, (1, 1, 1)]),
    ("avg_pool2d", "clamp", [6, ("0", 6)], [(1, 0), (np.nan, 1), (0,)]),
    ("avg_pool2d", "out_params", [1.0], [PER_ROW]),
    ("max_pool2d", "x", [ACC], [Q, QTensor(QIMAGE.data, QParams([1.0] * 4, axis=3))]),
    ("max_pool2d", "dilation", [None], [0]),
    ("global_avg_pool2d", "x", [QIMAGE.data], [X, IMAGE[..., :0]]),
    ("Linear", "weight", [Q.data, None], [X[0], IMAGE, QTensor(Q.data, PER_COLUMN)]),
    ("Linear", "bias", [Q.data[:, 0], np.int64([1, 2])], [[1.0], X]),
    ("Conv2d", "weight", [CONV_WEIGHT.data], [Q, IMAGE[:, :, :0]]),
    ("Conv2d", "stride", [None], [0, (1, 1, 1)]),
    ("Conv2d", "padding", ["same"], [-1, (1, 1, 1)]),
    ("Conv2d", "dilation", [1.0], [0]),
    ("Conv2d", "groups", [None], [0, 3, 8]),
    ("linear", "x", [Q.data, ACC], [X.T, 1.0, QTensor(Q.data, PER_COLUMN)]),
    ("linear", "out_params", [True], [PER_COLUMN]),
    ("linear", "clamp", [0], [(6, 0)]),
    ("float linear", "x", [Q], [X.T]),
    ("conv", "x", [QIMAGE.data], [IMAGE[0], IMAGE[:, :1], IMAGE[:, :, :2]]),
]


@pytest.mark.parametrize(
    ("name", "argument", "invalid_types", "invalid_values"),
    INVALID_ARGUMENTS,
    ids=[f"{case[0]}-{case[1]}" for case in INVALID_ARGUMENTS],
)
def test_the_message_names_the_argument(name, argument, invalid_types, invalid_values):
    function, valid_arguments = VALID_CALLS[name]
    function(**valid_arguments)
    for error, values in (TypeError, invalid_types), (ValueError, invalid_values):
        for value in values:
            with pytest.raises(error, match=rf"\b{argument}\b"):
                function(**valid_arguments | {argument: value})


def test_settings_of_the_wrong_type():
    with pytest.raises(TypeError, match="n must be an integer"):
        qops.set_num_threads(4 / 2)
    with pytest.raises(TypeError, match="name must be one of"):
        qops.set_isa(None)


def test_scales_and_zero_points_must_agree_in_length():
    with pytest.raises(ValueError, match="scale has 1 entries but zero_point has 2"):
        QParams([1.0], [0, 1], axis=0)


def test_a_qtensor_is_checked_again_after_it_changes():
    q = QTensor(Q.data, PER_COLUMN)
    q.data = np.zeros((2, 9), np.uint8)
    with pytest.raises(ValueError, match="3 scales"):
        qops.dequantize(q)


ALL_VALUES = [
    *(value for _, valid_arguments in VALID_CALLS.values() for value in valid_arguments.values()),
    *(value for _, _, types, values in INVALID_ARGUMENTS for value in types + values),
]


@settings(max_examples=3000)
@given(st.randoms(use_true_random=True))
def test_random_arguments_succeed_or_raise_an_error_that_names_one(random):
    function, valid_arguments = VALID_CALLS[random.choice(list(VALID_CALLS))]
    changed_names = random.sample(
        [name for name in valid_arguments if name != "out"], 1 + (len(valid_arguments) > 3)
    )
    try:
        result = function(
            **valid_arguments | {name: random.choice(ALL_VALUES) for name in changed_names}
        )
    except (TypeError, ValueError) as error:
        message = str(error)
    else:
        assert isinstance(result, np.ndarray | QTensor | QParams | qops.Linear | qops.Conv2d)
        return
    assert re.search(rf"\b({'|'.join(valid_arguments)}|truth value)\b", message)
    assert "incompatible function arguments" not in message
