"""Operators that the importer composes from several native nodes, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto

import qops
from onnx_models.model_helpers import (
    assert_matches,
    load_session,
    make_model,
    make_node,
    make_random_array,
    make_single_node_model,
)
from onnx_models.oracle import run_onnxruntime

RNG = np.random.default_rng(0)
X = make_random_array(RNG, np.float32, 2, 5, 4, 6)
LABELS, CLASS_WEIGHTS = RNG.integers(0, 5, (2, 4, 6)), np.float32([1, 2, 0.5, 3, 1])
UINT8_VALUES = make_random_array(RNG, np.uint8, 3, 7)
UNPOOL_INDICES = RNG.permutation(2 * 5 * 7 * 12)[: X.size].reshape(X.shape)

CASES = [
    (11, "Hardmax", [np.round(X)], {"axis": 2}),
    (13, "Hardmax", [np.round(X)], {"axis": 1}),
    (
        11,
        "OneHot",
        [np.int64([[0, -1, 4], [-4, -5, 2]]), np.int64([4]), np.float32([2, 7])],
        {"axis": 1},
    ),
    (11, "OneHot", [np.float32([1.5, 0]), np.float32(3), np.float32([-1, 1])], {}),
    (11, "Compress", [X, np.array([True, False, True])], {"axis": -1}),
    (11, "Compress", [X, np.array([False, True, True])], {}),
    (11, "Unique", [LABELS], {"outputs": "y first groups counts", "sorted": 0}),
    (9, "Scatter", [X, LABELS[:, None] % 5, X[:, :1]], {"axis": 1}),
    (10, "ReverseSequence", [X, np.int64([3, 0])], {"batch_axis": 0, "time_axis": 1}),
    (10, "ReverseSequence", [X, np.int64([2, 1, 2, 1, 2])], {}),
    (18, "CenterCropPad", [X, np.int64([7, 3])], {"axes": [2, -1]}),
    (9, "EyeLike", [X[0, 0]], {"k": -1, "dtype": TensorProto.INT64}),
    (13, "LRN", [X], {"size": 3, "alpha": 0.5, "beta": 0.6, "bias": 2.0}),
    (13, "LpNormalization", [X * (LABELS[:, None] > 0)], {"axis": 1, "p": 1}),
    (13, "LpNormalization", [X], {}),
    (18, "LpPool", [X], {"kernel_shape": [2, 3], "p": 3, "pads": [1, 0, 1, 2], "strides": [1, 2]}),
    (13, "GlobalLpPool", [X], {"p": 1}),
    (13, "MeanVarianceNormalization", [X], {"axes": [1, 3]}),
    (13, "ReduceLogSum", [np.abs(X)], {"axes": [1], "keepdims": 0}),
    (13, "ReduceLogSumExp", [X * 100], {"axes": [0, -1], "keepdims": 0}),
    (18, "ReduceLogSumExp", [X], {}),
    (18, "BitwiseNot", [UINT8_VALUES], {}),
    (11, "BitShift", [UINT8_VALUES, UINT8_VALUES[0] % 8], {"direction": "RIGHT"}),
    (
        11,
        "MaxUnpool",
        [X, UNPOOL_INDICES],
        {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1, 0, 0, 0]},
    ),
    (12, "MaxPool", [X], {"kernel_shape": [2, 2], "auto_pad": "SAME_LOWER", "outputs": "y z"}),
    (12, "MaxPool", [X[None]], {"kernel_shape": [2, 2, 3]}),
    (16, "GridSample", [X, X[..., :2]], {"mode": "bicubic"}),
    (10, "RoiAlign", [X, np.float32([[0, 1, 3, 1.2]]), np.int64([1])], {"output_width": 2}),
    (17, "DFT", [X[..., :2]], {}),
    (17, "HannWindow", [np.int32(9)], {"periodic": 0}),
    (17, "HammingWindow", [np.int64(16)], {}),
    (17, "BlackmanWindow", [np.int64(400)], {}),
    (13, "NegativeLogLikelihoodLoss", [X, LABELS, CLASS_WEIGHTS], {"ignore_index": 1}),
    (13, "SoftmaxCrossEntropyLoss", [X, LABELS], {"reduction": "none", "outputs": "y z"}),
]


@pytest.mark.parametrize(("version", "op", "inputs", "attributes"), CASES)
def test_matches_onnxruntime(version, op, inputs, attributes):
    expected = run_onnxruntime(
        *make_single_node_model(op, inputs, opset_version=version, **attributes)
    )
    for feed_count in {0, 1, len(inputs)}:
        model, feed = make_single_node_model(
            op, inputs, opset_version=version, feed_count=feed_count, **attributes
        )
        assert_matches(load_session(model).run(None, feed), expected)
    for value in model.graph.input:
        value.type.tensor_type.ClearField("shape")
    assert_matches(load_session(model).run(None, feed), expected)


def test_log_sum_exp_of_infinities():
    x = np.float32([[-np.inf, -np.inf], [np.inf, 1], [-np.inf, 2], [np.nan, np.inf]])
    model, feed = make_single_node_model("ReduceLogSumExp", [x, [1]], keepdims=0)
    assert_matches(load_session(model).run(None, feed), [np.float32([-np.inf, np.inf, 2, np.nan])])


def test_random_nodes_differ_unless_they_share_a_seed_and_runs_repeat():
    nodes = [
        make_node("RandomNormalLike", "x", "a"),
        make_node("RandomNormalLike", "x", "b"),
        make_node("RandomNormalLike", "x", "c", seed=1.5),
        make_node("RandomNormal", "", "d", seed=1.5, shape=X.shape),
    ]
    model = make_model(nodes, {"x": X}, "a b c d")
    session = load_session(model)
    a, b, c, d = expected = session.run(None, {"x": X})
    assert not np.intersect1d(a, b).size
    np.testing.assert_array_equal(c, d)
    for other_session in session, load_session(model, fused=False):
        assert_matches(other_session.run(None, {"x": X}), expected, rtol=0, atol=0)


def test_loop_iterations_draw_different_samples():
    nodes = [
        make_node("Identity", "condition", "next_condition"),
        make_node("RandomUniform", "", "noise", shape=[4]),
    ]
    inputs = {"index": np.int64(0), "condition": np.True_}
    body = make_model(nodes, inputs, "next_condition noise").graph
    loop = make_node("Loop", ["count", ""], "y", body=body)
    (samples,) = load_session(make_model([loop], {}, constants={"count": 5})).run(None, {})
    assert np.unique(samples).size == 20


def test_bernoulli_is_one_with_the_given_probability():
    probabilities = np.tile(np.float32([0, 0.2, 1]), (20_000, 1))
    model, feed = make_single_node_model("Bernoulli", [probabilities], dtype=TensorProto.BOOL)
    (samples,) = load_session(model).run(None, feed)
    assert samples.dtype == np.bool_
    np.testing.assert_allclose(samples.mean(0), [0, 0.2, 1], rtol=0.05)


def test_float16_uniform_samples_exclude_the_upper_bound():
    model, feed = make_single_node_model("RandomUniformLike", [np.zeros(50_000, np.float16)])
    (samples,) = load_session(model).run(None, feed)
    assert samples.dtype == np.float16
    assert 0.99 < samples.max() < 1


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("RandomNormalLike", [LABELS], {}, "must be a float type, not int64"),
        ("Multinomial", [X[0, 0]], {"dtype": TensorProto.FLOAT}, "int32 or int64, not float32"),
        ("EyeLike", [X], {}, "has rank 4, not 2"),
        ("EyeLike", [X[0, 0]], {"dtype": TensorProto.STRING}, "unsupported type string"),
        ("TensorScatter", [X, X], {"axis": 0, "opset_version": 24}, "must not be 0"),
        ("ReverseSequence", [X, [1, 1]], {"batch_axis": 0}, "both 0"),
        ("ScatterElements", [LABELS] * 3, {"reduction": "mean"}, "requires float data"),
    ],
)
def test_invalid_nodes(op, inputs, attributes, message):
    with pytest.raises(qops.ModelError, match=message):
        load_session(make_single_node_model(op, inputs, **attributes)[0])
