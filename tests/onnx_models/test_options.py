"""An option that changes a result is honored or rejected."""

import copy
import pickle
import subprocess
import sys
import threading
import time

import numpy as np
import onnxruntime
import pytest
from numpy import float32 as f32

import qops
from onnx_models.model_helpers import make_model, make_node

FEED = {"x": f32([1, 2])}


def make_scaling_model(input_names=("x",)):
    inputs = dict.fromkeys(input_names, FEED["x"])
    nodes = [make_node("Mul", "x w", "product"), make_node("Add", "product b", "y")]
    constants = {"w": f32([1, 1]), "b": f32([0, 0])}
    return make_model(nodes, inputs, constants=constants).SerializeToString()


def test_onnxruntime_options_are_rejected_with_their_replacement():
    with pytest.raises(TypeError, match=r"onnxruntime.SessionOptions\(\) with qops.SessionOptions"):
        qops.InferenceSession(make_scaling_model(), onnxruntime.SessionOptions())
    session = qops.InferenceSession(make_scaling_model())
    with pytest.raises(TypeError, match=r"onnxruntime.RunOptions\(\) with qops.RunOptions"):
        session.run(None, FEED, onnxruntime.RunOptions())
    with pytest.raises(TypeError, match=r"run_options must be a qops.RunOptions, not dict"):
        session.run(None, FEED, {"terminate": True})


@pytest.mark.parametrize(
    "convert", [np.asarray, onnxruntime.OrtValue.ortvalue_from_numpy, lambda x: x.astype(">f4")]
)
def test_add_initializer_replaces_a_weight(convert):
    options, weight = qops.SessionOptions(), f32([9, 5])
    options.add_initializer("w", convert(weight))
    weight[:] = 0
    session = qops.InferenceSession(make_scaling_model(["x", "b"]), copy.deepcopy(options))
    for instance in session, pickle.loads(pickle.dumps(session)):
        assert instance.run(None, FEED)[0].tolist() == [9, 10]
        assert instance.run(None, FEED | {"b": f32([1, 1])})[0].tolist() == [10, 11]
    with pytest.raises(ValueError, match="already called with the name 'w'"):
        options.add_initializer("w", weight)


@pytest.mark.parametrize(
    ("name", "value", "error", "match"),
    [
        ("x", f32([1, 2]), ValueError, "'x', but the model has no initializer"),
        ("w", np.float64([1, 2]), TypeError, "'w' must be float32, not float64"),
        ("w", f32([1]), ValueError, r"'w' must have shape \[2\], not \[1\]"),
    ],
)
def test_a_mismatched_initializer_is_rejected(name, value, error, match):
    options = qops.SessionOptions()
    options.add_initializer(name, value)
    with pytest.raises(error, match=match):
        qops.InferenceSession(make_scaling_model(), options)


def test_terminate_stops_runs_until_it_is_cleared():
    session, options = qops.InferenceSession(make_scaling_model()), qops.RunOptions()
    options.terminate = True
    for instance in options, copy.deepcopy(options):
        with pytest.raises(qops.RunTerminatedError, match="terminate"):
            session.run(None, FEED, instance)
    options.terminate = False
    assert session.run(None, FEED, options)[0].tolist() == [1, 2]


def test_terminate_stops_a_run_without_nodes():
    session = qops.InferenceSession(make_model([], FEED, "x").SerializeToString())
    with pytest.raises(qops.RunTerminatedError):
        session.run(None, FEED, qops.RunOptions(terminate=True))


def test_terminate_stops_a_run_in_progress():
    nodes = [make_node("Identity", "x", "v0")]
    nodes += [make_node("MatMul", f"v{index} x", f"v{index + 1}") for index in range(500)]
    feed = {"x": np.eye(1000, dtype=f32)}
    session = qops.InferenceSession(make_model(nodes, feed, "v500").SerializeToString())
    options, cpu_time_deadline = qops.RunOptions(), time.process_time() + 0.05

    def terminate_at_deadline():
        while time.process_time() < cpu_time_deadline:
            time.sleep(0.005)
        options.terminate = True

    threading.Thread(target=terminate_at_deadline, daemon=True).start()
    with pytest.raises(qops.RunTerminatedError):
        session.run(None, feed, options)


def test_disable_quant_qdq_runs_a_qdq_model_in_float():
    nodes = [
        make_node("DequantizeLinear", "q scale", "x"),
        make_node("DequantizeLinear", "quantized_weight scale", "w"),
        make_node("MatMul", "x w", "y"),
    ]
    feed = {"q": np.ones((1, 2), np.uint8)}
    constants = {"scale": f32(0.5), "quantized_weight": np.ones((2, 2), np.int8)}
    model = make_model(nodes, feed, constants=constants).SerializeToString()
    options = qops.SessionOptions()
    for value in "0", "1":
        options.add_session_config_entry("session.disable_quant_qdq", value)
        ops = [step.op for step in qops.InferenceSession(model, options).profile(feed, runs=1)]
        assert ("DequantizeLinear" in ops) == (value == "1")


EXCEPTION_CLASS_SCRIPT = """
import sys, numpy as np, qops
qops.replace_onnxruntime()
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state

def print_matching_classes(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        names = "InvalidProtobuf InvalidGraph NotImplemented InvalidArgument NoSuchFile Fail"
        print(*(name for name in names.split() if isinstance(error, getattr(state, name))))

model = sys.stdin.buffer.read()
for source in model[:-9], model.replace(b"Mul", b"Foo"), "absent.onnx":
    print_matching_classes(onnxruntime.InferenceSession, source)
run, options = onnxruntime.InferenceSession(model).run, onnxruntime.RunOptions()
options.terminate = True
print_matching_classes(run, None, {"x": np.zeros(2)})
print_matching_classes(run, None, {})
print_matching_classes(run, None, {"x": [1, 2]}, options)
"""


def test_onnxruntime_exception_classes_under_replace_onnxruntime():
    command = [sys.executable, "-c", EXCEPTION_CLASS_SCRIPT]
    output = subprocess.check_output(command, input=make_scaling_model())
    assert output.decode().splitlines() == [
        "InvalidProtobuf InvalidGraph Fail",
        "NotImplemented Fail",
        "NoSuchFile",
        "InvalidArgument Fail",
        "InvalidArgument Fail",
        "Fail",
    ]
