"""Feeds, results, the ONNX Runtime API, pickling, threads and the profile."""

import itertools
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy import float32 as f32
from onnx import TensorProto, helper

import qops
from onnx_models.model_helpers import (
    assert_matches,
    load_session,
    make_model,
    make_node,
    make_value_info,
)
from onnx_models.oracle import load_in_onnxruntime

WEIGHT = np.arange(24, dtype=f32).reshape(4, 6) - 9
X = np.arange(12, dtype=f32).reshape(3, 4)


def compute_expected(x):
    return [np.maximum(x @ WEIGHT, 0), np.array(x.shape)]


@pytest.fixture
def model():
    nodes = [
        make_node("MatMul", "x weight", "product", name="dense"),
        make_node("Relu", "product", "y"),
        make_node("Shape", "x", "shape"),
    ]
    model = make_model(nodes, {"x": (f32, ["batch", 4])}, "", {"weight": WEIGHT})
    model.graph.output.extend(
        [make_value_info("y", f32, ["batch", 6]), make_value_info("shape", np.int64, [2])]
    )
    return model


@pytest.fixture
def session(model):
    return load_session(model)


def test_outputs_are_returned_in_the_requested_order(session):
    y, shape = compute_expected(X)
    assert_matches(session.run(None, {"x": X}), [y, shape])
    assert_matches(session.run(["shape", "y", "shape"], {"x": X}), [shape, y, shape])
    with pytest.raises(ValueError, match=r"no output 'z'.*'y', 'shape'"):
        session.run(["z"], {"x": X})
    with pytest.raises(TypeError, match="must be a list"):
        session.run("y", {"x": X})


@pytest.mark.parametrize("fused", [True, False])
def test_results_alias_no_input_weight_or_other_result(fused):
    nodes = [
        make_node("Identity", "x", "alias"),
        make_node("Neg", "x", "a"),
        make_node("Identity", "a", "b"),
    ]
    session = load_session(make_model(nodes, {"x": X}, "x alias a b w", {"w": WEIGHT}), fused=fused)
    x = X.copy()
    for _ in range(2):
        results = session.run(None, {"x": x})
        for result, expected in zip(results, [X, X, -X, -X, WEIGHT], strict=True):
            np.testing.assert_array_equal(result, expected)
            result.fill(77)
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        X[::-1, ::-1],
        X[:0],
        np.broadcast_to(f32(2), (5, 4)),
        np.frombuffer(b"_" + X.tobytes(), f32, offset=1).reshape(3, 4),
        X.astype(">f4"),
        X.astype(int).tolist(),
    ],
    ids=["fortran", "reversed", "empty", "broadcast", "unaligned", "big-endian", "list"],
)
def test_any_array_layout_is_accepted(session, x):
    assert_matches(session.run(None, {"x": x}), compute_expected(np.array(x, f32)))


@pytest.mark.parametrize(
    ("feed", "error", "match"),
    [
        ({}, ValueError, "'x' is missing"),
        ({"z": X}, ValueError, "'x' is missing; 'z' is not an input"),
        ({"x": X, "weight": WEIGHT}, ValueError, "'weight' is a constant"),
        ({"x": X.astype(float)}, TypeError, "'x' must be float32, not float64"),
        ({"x": None}, TypeError, "'x' must be an array of numbers, not NoneType"),
        ({"x": np.ma.masked_array(X, X > 0)}, ValueError, "'x' has masked elements"),
        ({"x": X.T}, ValueError, r"'x' must have shape \[batch, 4\], not \[4, 3\]"),
        ({"x": X[0]}, ValueError, r"'x' must have shape \[batch, 4\], not \[4\]"),
        ({"x": [[1], [1, 2]]}, ValueError, "'x' cannot be read as an array"),
        ([X], TypeError, "must map input names"),
    ],
)
def test_invalid_feeds(session, feed, error, match):
    with pytest.raises(error, match=match) as exception_info:
        session.run(None, feed)
    assert isinstance(exception_info.value, ValueError) == (error is ValueError)
    assert_matches(session.run(None, {"x": X}), compute_expected(X))


def test_a_tensor_that_tracks_gradients_is_read(session):
    x = torch.tensor(X, requires_grad=True)
    assert_matches(session.run(None, {"x": x}), compute_expected(X))


def test_providers_passed_as_sess_options_are_reported(model):
    with pytest.raises(TypeError, match="providers are the third argument"):
        qops.InferenceSession(model.SerializeToString(), ["CPUExecutionProvider"])


def test_lists_are_converted_only_without_loss():
    session = load_session(make_model([make_node("Identity", "x", "y")], {"x": (np.uint8, None)}))
    assert_matches(session.run(None, {"x": [1, 255]}), [np.uint8([1, 255])])
    for lossy_values in ([256], [1.5], [float("nan")]):
        with pytest.raises(TypeError, match="must be uint8"):
            session.run(None, {"x": lossy_values})


def test_a_failure_while_running_names_the_node():
    nodes = [make_node("Gather", "table ids", "y", name="embed")]
    session = load_session(
        make_model(nodes, {"ids": (np.int64, [None])}, constants={"table": WEIGHT})
    )
    with pytest.raises(ValueError, match=r"'embed'.* 4"):
        session.run(None, {"ids": np.array([0, 4])})


def test_descriptions_match_onnxruntime(model):
    helper.set_model_props(model, {"character": "a\nb\né"})
    model.producer_name, model.doc_string, model.model_version = "producer", "description", 3
    for dtype in (np.float16, np.uint8, np.int8, np.int32, np.int64, np.bool_):
        model.graph.input.append(make_value_info(np.dtype(dtype).name, dtype, [None, "n", 2]))
    model.graph.input.append(make_value_info("weight", f32, WEIGHT.shape))
    session, reference_session = load_session(model), load_in_onnxruntime(model)
    for getter in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        descriptions = [(x.name, x.type, x.shape) for x in getattr(session, getter)()]
        assert descriptions == [
            (x.name, x.type, x.shape) for x in getattr(reference_session, getter)()
        ]
    for name in session.get_modelmeta()._fields:
        assert getattr(session.get_modelmeta(), name) == getattr(
            reference_session.get_modelmeta(), name
        )


def test_options_and_providers_that_wrappers_pass(model):
    options = qops.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 2
    options.log_severity_level, options.enable_cpu_mem_arena = 4, False
    options.graph_optimization_level = qops.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = qops.ExecutionMode.ORT_SEQUENTIAL
    cpu, data = "CPUExecutionProvider", model.SerializeToString()
    for providers in ([], [cpu], [(cpu, {"arena_extend_strategy": "1"})], ["CUDA", cpu]):
        session = qops.InferenceSession(data, sess_options=options, providers=providers)
        assert session.get_providers() == qops.get_available_providers() == [cpu]
        assert_matches(session.run(output_names=None, input_feed={"x": X}), compute_expected(X))
    assert qops.get_device() == "CPU"
    with pytest.raises(ValueError, match="CUDAExecutionProvider"):
        qops.InferenceSession(data, providers=[("CUDAExecutionProvider", {"device_id": 0})])
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


@pytest.mark.parametrize(
    ("keywords", "error", "match"),
    [
        ({"threads": 0}, ValueError, "threads must be at least 1"),
        ({"threads": 1.5}, TypeError, "threads must be an integer"),
        ({"per_token": True, "fused": False}, ValueError, "ORT_DISABLE_ALL"),
    ],
)
def test_invalid_options(model, keywords, error, match):
    with pytest.raises(error, match=match):
        load_session(model, **keywords)


def test_a_pickle_holds_the_original_model_and_loads_on_any_target(model, isa):
    session = load_session(model, quantize=True)
    pickled, results = pickle.dumps(session), session.run(None, {"x": X})
    assert model.SerializeToString() in pickled
    assert not np.array_equal(results[0], compute_expected(X)[0])
    qops.set_isa("portable")
    assert_matches(pickle.loads(pickled).run(None, {"x": X}), results, rtol=0, atol=0)


def test_pickling_succeeds_after_file_deletion_and_fails_after_modification(model, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    session = qops.InferenceSession(str(path))
    path.unlink()
    assert_matches(pickle.loads(pickle.dumps(session)).run(None, {"x": X}), compute_expected(X))

    path.write_bytes(model.SerializeToString())
    session = qops.InferenceSession(path)
    path.write_bytes(b"something else")
    with pytest.raises(qops.ModelError, match="has changed"):
        pickle.dumps(session)
    assert_matches(session.run(None, {"x": X}), compute_expected(X))


def test_more_threads_than_the_pool_limit(model):
    assert_matches(load_session(model, threads=1000).run(None, {"x": X}), compute_expected(X))


def test_threads_share_a_session(session):
    inputs = [np.resize(X + i, (1 + 97 * i, 4)) for i in range(64)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: session.run(None, {"x": x}), inputs))
    for x, result in zip(inputs, results, strict=True):
        assert_matches(result, compute_expected(x), rtol=0, atol=0)


def test_profile_lists_each_step_and_its_multiply_adds(model):
    layers = load_session(model, fused=False).profile({"x": X})
    assert [(layer.name, layer.op, layer.multiply_adds) for layer in layers] == [
        ("dense", "Linear", 3 * 4 * 6),
        ("y", "Relu", 0),
        ("shape", "Shape", 0),
    ]
    assert [layer.peak_share is None for layer in layers] == [False, True, True]
    assert [layer.op for layer in load_session(model).profile({"x": X})] == ["Linear", "Shape"]


def test_running_a_model_imports_no_other_engine(model, tmp_path):
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    script = (
        "import sys, qops; qops.InferenceSession(sys.argv[1]).run(None, {'x': [[1, 2, 3, 4]]});"
        "assert not {'onnx', 'onnxruntime', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.onnx"], check=True)


def test_profile_reports_the_minimum_time_of_each_step(model):
    session = load_session(model, fused=False)
    seconds_by_run = iter([[9.0, 2.0, 3.0], [1.0, 9.0, 3.5], [1.5, 2.5, 9.0]])

    class FakeExecutable:
        def profile(self, *arguments):
            return [("kernel", 0.0, seconds, 0) for seconds in next(seconds_by_run)]

    session._runner._executable = FakeExecutable()
    layers = session.profile({"x": X}, runs=3)
    assert [(layer.start, layer.seconds) for layer in layers] == [(0, 1), (1, 2), (3, 3)]


def test_strings_that_are_not_utf8():
    nodes = [
        make_node("Neg", "x?1", "t?1", name="node?1"),
        make_node("Abs", "t?1", "t?2", doc_string="?1"),
    ]
    nodes.append(make_node("Sum", "t?1 t?2 t?2 w?1", "y?1"))
    model = make_model(nodes, {"x?1": (f32, ["n?1"])}, "y?1", {"w?1": f32(10)})
    model.producer_name = model.doc_string = model.domain = model.graph.name = "text?1"
    helper.set_model_props(model, {"key?1": "value?1", "key?2": "é"})
    data = model.SerializeToString().replace(b"?1", b"_\xe9").replace(b"?2", b"_\xe8")
    session = qops.InferenceSession(data)
    assert session.get_inputs() == [(r"x_\xe9", "tensor(float)", [r"n_\xe9"])]
    assert session.run([r"y_\xe9"], {r"x_\xe9": [2]})[0].tolist() == [12]
    metadata = session.get_modelmeta()
    assert metadata.producer_name == metadata.description == metadata.graph_name == "text_\ufffd"
    assert metadata.custom_metadata_map == {r"key_\xe9": "value_\ufffd", r"key_\xe8": "é"}


def test_a_listed_initializer_is_a_constant_until_it_is_fed(model, tmp_path):
    model.graph.input.append(make_value_info("weight", f32, WEIGHT.shape))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    session = qops.InferenceSession(tmp_path / "model.onnx")
    (tmp_path / "model.onnx").unlink()
    for factor in -1, 2:
        (y,) = session.run(["y"], {"x": X, "weight": factor * WEIGHT})
        np.testing.assert_array_equal(y, np.maximum(X @ (factor * WEIGHT), 0))
        assert_matches(session.run(None, {"x": X}), compute_expected(X))
    assert [layer.op for layer in session.profile({"x": X})] == ["Linear", "Shape"]
    with pytest.raises(ValueError, match=r"'weight' must have shape \[4, 6\]"):
        session.run(None, {"x": X, "weight": WEIGHT.T})
    with pytest.raises(ValueError, match="'x' is missing:"):
        session.run(None, {"weight": WEIGHT})


def test_threads_feed_every_subset_of_the_listed_initializers():
    defaults = {"a": f32(1), "b": f32(2), "c": f32(4)}
    session = load_session(
        make_model([make_node("Sum", "a b c", "y")], defaults, constants=defaults)
    )
    subsets = [names for count in range(4) for names in itertools.combinations(defaults, count)]
    feeds = [{name: -defaults[name] for name in names} for names in subsets * 3]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed)[0], feeds))
    assert results == [sum((defaults | feed).values()) for feed in feeds]


def test_float16_outputs_keep_their_type_in_any_order():
    nodes = [
        make_node("Neg", "x", "y_float16"),
        make_node("Cast", "x", "y_float32", to=TensorProto.FLOAT),
    ]
    feed = {"x": np.float16([1.5])}
    session = load_session(make_model(nodes, feed, "y_float32 y_float16"))
    y_float32, y_float16 = f32([1.5]), np.float16([-1.5])
    assert_matches(session.run(None, feed), [y_float32, y_float16])
    assert_matches(
        session.run(["y_float16", "y_float32", "y_float16"], feed),
        [y_float16, y_float32, y_float16],
    )
