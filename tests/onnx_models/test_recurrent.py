"""RNN, GRU, LSTM and DynamicQuantizeLSTM."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import qops
from onnx_models.model_helpers import assert_matches, load_session
from onnx_models.oracle import run_onnxruntime
from onnx_models.recurrent_models import build_recurrent_model

CELLS = [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})]
DIRECTIONS = ["forward", "reverse", "bidirectional"]


def assert_matches_onnxruntime(model, feed, atol=1e-5):
    assert_matches(load_session(model).run(None, feed), run_onnxruntime(model, feed), atol=atol)


def remove_input_shapes(model):
    for value in model.graph.input:
        value.type.tensor_type.ClearField("shape")


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("op", "attributes"), CELLS)
@pytest.mark.parametrize(
    "options",
    [
        {"omit": "b h c p", "hidden_size": 1, "batch_size": 1},
        {"lengths": [5, 0, 2], "hidden_size": 37},
        {"clip": 0.4, "batch_size": 53, "hidden_size": 16},
    ],
)
def test_cells_match_onnxruntime(op, attributes, direction, options, isa):
    model, feed = build_recurrent_model(op, direction=direction, **attributes, **options)
    assert_matches_onnxruntime(model, feed)


def test_coupled_input_and_forget_gates(isa):
    assert_matches_onnxruntime(*build_recurrent_model("LSTM", input_forget=1))


@pytest.mark.parametrize(
    ("activations", "alphas", "betas"),
    [
        (["HardSigmoid", "Elu", "Softsign"], [0.3, 0.7], [0.4]),
        (["Sigmoid", "LeakyRelu", "ScaledTanh"], [0.1, 1.5], [0.6]),
        (["Softsign", "Softplus", "Affine"], [0.2], [0.1]),
        (["HardSigmoid", "ThresholdedRelu", "Relu"], [0.2, 0.3], [0.5]),
        (["HardSigmoid", "LeakyRelu", "Elu"], None, None),
    ],
)
def test_activations(activations, alphas, betas, isa):
    model, feed = build_recurrent_model(
        "LSTM", activations=activations, activation_alpha=alphas, activation_beta=betas
    )
    assert_matches_onnxruntime(model, feed)


@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
def test_batch_first_layout(op):
    """ONNX Runtime lacks layout=1, so the expected values are its transposed layout=0 results."""
    model, feed = build_recurrent_model(op, direction="bidirectional", lengths=[4, 5, 1])
    y, *states = run_onnxruntime(model, feed)
    model.graph.node[0].attribute.append(helper.make_attribute("layout", 1))
    remove_input_shapes(model)
    feed = {name: x if name == "lengths" else x.swapaxes(0, 1) for name, x in feed.items()}
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_matches(load_session(model).run(None, feed), expected)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("weight_dtype", [np.int8, np.uint8])
def test_quantized_lstm(weight_dtype, per_column, direction, isa):
    """At batch size 1 the scales equal ONNX Runtime's; otherwise they are per sequence."""
    options = {"weight_dtype": weight_dtype, "per_column": per_column, "direction": direction}
    assert_matches_onnxruntime(*build_recurrent_model("LSTM", batch_size=1, **options), atol=1e-4)
    model, feed = build_recurrent_model("LSTM", lengths=[5, 2, 4], **options)
    assert_matches_onnxruntime(model, feed, atol=0.02)


@pytest.mark.parametrize("weight_dtype", [None, np.int8])
def test_bytes_do_not_depend_on_threads_or_target(weight_dtype, isa):
    model, feed = build_recurrent_model(
        "LSTM",
        step_count=20,
        batch_size=13,
        hidden_size=70,
        direction="bidirectional",
        weight_dtype=weight_dtype,
    )
    actual = load_session(model, threads=4).run(None, feed)
    qops.set_isa("portable")
    assert_matches(actual, load_session(model, threads=1).run(None, feed), rtol=0, atol=0)


def test_threads_partition_the_product_of_one_large_sequence(isa):
    model, feed = build_recurrent_model("LSTM", batch_size=1, hidden_size=403)
    actual = load_session(model, threads=3).run(None, feed)
    assert_matches(actual, load_session(model, threads=1).run(None, feed), rtol=0, atol=0)
    assert_matches(actual, run_onnxruntime(model, feed))


def test_empty_batch():
    model, feed = build_recurrent_model("GRU", batch_size=0)
    assert [x.shape for x in load_session(model).run(None, feed)] == [(5, 1, 0, 11), (1, 0, 11)]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("lengths", np.int32([1, 6, 1]), r"sequence_lens\[1\] is 6, but must be from 0 to 5"),
        ("lengths", np.int32([1]), r"sequence_lens must have shape \[3\]"),
        ("c", np.zeros((1, 2, 11), np.float32), r"initial_c must have shape \[1, 3, 11\]"),
        ("x", np.zeros((5, 7), np.float32), "X must have rank 3, not 2"),
    ],
)
def test_invalid_inputs(name, value, message):
    model, feed = build_recurrent_model("LSTM", lengths=[1, 1, 1])
    remove_input_shapes(model)
    with pytest.raises(ValueError, match=message):
        load_session(model).run(None, feed | {name: value})


def test_invalid_attributes():
    with pytest.raises(qops.ModelError, match="activation 'gelu' is not one of"):
        load_session(build_recurrent_model("RNN", activations=["Gelu"])[0])
    with pytest.raises(qops.ModelError, match="activations has 1 entries, not 2"):
        load_session(build_recurrent_model("GRU", activations=["Tanh"])[0])
    model, _ = build_recurrent_model("GRU")
    model.graph.initializer[1].CopyFrom(numpy_helper.from_array(np.zeros((1, 30, 11), "f"), "r"))
    with pytest.raises(qops.ModelError, match=r"R must have shape \[1 or 2, 3 \* hidden_size"):
        load_session(model)
