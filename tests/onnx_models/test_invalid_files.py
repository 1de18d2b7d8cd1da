"""Corrupt, non-ONNX and unsupported files raise ModelError at load, naming the cause."""

import io
import os
import pickle

import numpy as np
import onnx
import pytest
from numpy import float32 as f32
from onnx import TensorProto, helper

import qops
from onnx_models.model_helpers import (
    load_session,
    make_model,
    make_node,
    make_single_node_model,
    make_value_info,
)

FEED = {"x": np.zeros(4, f32)}
IMAGE, CONV_WEIGHT = np.zeros((1, 2, 5, 5), f32), np.ones((3, 2, 3, 3), f32)


def assert_rejected(model, match):
    """Return the message of the ModelError that loading `model` must raise."""
    with pytest.raises(qops.ModelError, match=match) as exception_info:
        load_session(model)
    return str(exception_info.value)


def make_add_model():
    return make_model([make_node("Add", "x w", "y")], FEED, constants={"w": f32([1, 2, 3, 4])})


def save_to_bytes(save_function, *arguments):
    buffer = io.BytesIO()
    save_function(buffer, *arguments)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "match"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML"),
        (b'{"architectures": ["BertModel"]}', "JSON"),
        (b'\x10\0\0\0\0\0\0\0{"a":{"dtype":1}}', "safetensors"),
        (b"\x1c\0\0\0TFL3\0\0", "TensorFlow Lite"),
        (b"GGUF\3\0\0\0", "GGUF"),
        (save_to_bytes(np.save, FEED["x"]), "NumPy"),
        (save_to_bytes(np.savez, FEED["x"]), "ZIP"),
        (pickle.dumps({}), "pickle"),
        (str(make_add_model()).encode(), "text form"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_other_file_formats(tmp_path, data, match):
    (tmp_path / "model.onnx").write_bytes(data)
    for source in (data, tmp_path / "model.onnx"):
        with pytest.raises(qops.DamagedModelError, match=match):
            qops.InferenceSession(source)


def test_every_truncation_is_rejected():
    model = make_add_model()
    del model.opset_import[1:]  # without its last entry, the file would still be valid
    data = model.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(qops.ModelError):
            qops.InferenceSession(data[:length])


def test_large_weights_are_found_in_any_field_order(tmp_path):
    weights = {name: np.arange(9000, dtype=f32) * i for i, name in enumerate("abc")}
    model = make_model(
        [make_node("Sum", "a b c small", "y")], {}, constants=weights | {"small": f32(1)}
    )
    model.graph.initializer[1].ClearField("raw_data")
    model.graph.initializer[1].float_data.extend(weights["b"])
    trailing_message = onnx.ModelProto()
    trailing_message.graph.initializer.append(model.graph.initializer.pop(2))
    # protobuf merges concatenated messages.
    data = model.SerializeToString() + trailing_message.SerializeToString()
    (tmp_path / "model.onnx").write_bytes(data)
    for source in (data, tmp_path / "model.onnx"):
        (y,) = qops.InferenceSession(source).run(None, {})
        np.testing.assert_array_equal(y, weights["b"] * 3 + 1)
    for length in [*range(0, len(data), 997), len(data) - 1]:
        with pytest.raises(qops.ModelError):
            qops.InferenceSession(data[:length])


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        qops.InferenceSession(tmp_path / "absent.onnx")
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(qops.ModelError, match="not a regular file"):
            qops.InferenceSession(path)


@pytest.mark.parametrize(
    ("fields", "match"),
    [
        ({"dims": [5], "raw_data": bytes(16)}, "needs 20 bytes, but raw_data has 16"),
        ({"dims": [3], "float_data": [1, 2]}, "needs 3 values, but float_data has 2"),
        ({"dims": [2**30]}, "but float_data has 0"),
        ({"dims": [-2, -2], "raw_data": bytes(16)}, "negative"),
        ({"dims": [2**62, 4, 2**62]}, "too large"),
        ({"dims": [0, 2**62, 2**62]}, "too large"),
        ({"dims": [1] * 9, "raw_data": bytes(4)}, "rank 9"),
        ({"dims": [1], "data_type": TensorProto.INT8, "int32_data": [128]}, "range of int8"),
        ({"dims": [1], "data_type": TensorProto.COMPLEX64, "float_data": [1, 0]}, "complex64"),
        ({"dims": [1], "data_type": TensorProto.UINT32, "uint64_data": [2**32]}, "range of uint32"),
        ({"dims": [1], "data_type": 99}, "number 99"),
    ],
)
def test_invalid_tensors(fields, match):
    model = make_add_model()
    model.graph.initializer[0].CopyFrom(TensorProto(**{"name": "w", "data_type": 1} | fields))
    assert "'w'" in assert_rejected(model, match)


@pytest.mark.parametrize(
    ("nodes", "match"),
    [
        ([make_node("Add", "x b", "y"), make_node("Relu", "y", "b")], "cycle"),
        ([make_node("Add", "x y", "y")], "cycle"),
        ([make_node("Relu", "missing", "y")], "'missing', which is undefined"),
        ([make_node("Relu", "x", "z")], "output 'y' is undefined"),
        ([make_node("Relu", "x", "y"), make_node("Abs", "x", "y")], "duplicate name 'y'"),
        ([make_node("Relu", "x", "y"), make_node("Abs", "y", "x")], "duplicate name 'x'"),
        ([make_node("Add", "x", "y")], "input 1 is missing"),
        ([make_node("Relu", "x x", "y")], "at most 1"),
        ([make_node("Relu", "x", "y z")], "only 1 of its outputs"),
        ([make_node("Concat", "x x", "y")], "'axis' is missing"),
        ([make_node("Softmax", "x", "y", axis=1.5)], "'axis' must be an integer"),
        ([make_node("Not", "x", "y")], "'x' is float32, not bool"),
    ],
)
def test_invalid_graphs(nodes, match):
    assert_rejected(make_model(nodes, FEED), match)


def test_duplicate_declarations():
    for field in ("input", "initializer"):
        model = make_add_model()
        getattr(model.graph, field).append(getattr(model.graph, field)[0])
        assert_rejected(model, f"duplicate {field}")
    model = make_model([make_node("Softmax", "x", "y", axis=0)], FEED)
    model.graph.node[0].attribute.append(helper.make_attribute("axis", -1))
    assert_rejected(model, "duplicate attribute 'axis'")


def test_mismatched_output_type():
    model = make_add_model()
    model.graph.output[0].CopyFrom(make_value_info("y", np.int64, None))
    assert_rejected(model, "'y' is declared as int64 but is float32")


@pytest.mark.parametrize("opset", [6, 1000])
def test_opsets_out_of_range(opset):
    assert_rejected(make_model([make_node("Relu", "x", "y")], FEED, opset=opset), f"opset {opset}")


@pytest.mark.parametrize(
    ("attributes", "match"),
    [
        ({"strides": [0, 1]}, "strides"),
        ({"dilations": [1, -1]}, "dilations"),
        ({"pads": [2**62] * 4}, "pads"),
        ({"pads": [1, 1]}, "spatial axes"),
        ({"group": 0}, "group"),
        ({"group": 2}, "group"),
        ({"kernel_shape": [2, 2]}, "kernel"),
        ({"auto_pad": "SAME"}, "auto_pad"),
    ],
)
def test_invalid_windows(attributes, match):
    assert_rejected(make_single_node_model("Conv", [IMAGE, CONV_WEIGHT], **attributes)[0], match)


@pytest.mark.parametrize(
    ("scale", "zero_point"),
    [
        (f32([1, 2]), np.int8([0, 0])),
        (f32([1, 2, 3]), np.int8([0, 0])),
        (np.ones((3, 2), f32), None),
    ],
)
def test_mismatched_scales(scale, zero_point):
    arrays = [CONV_WEIGHT.astype(np.int8), scale, zero_point]
    assert_rejected(
        make_single_node_model("DequantizeLinear", arrays, feed_count=0, axis=0)[0], "scale"
    )
    quantized_image, per_tensor_params = IMAGE.astype(np.uint8), [f32(1), np.uint8(0)]
    arrays = [
        quantized_image,
        *per_tensor_params,
        arrays[0],
        scale,
        np.int8(0) if zero_point is None else zero_point,
    ]
    assert_rejected(
        make_single_node_model("QLinearConv", arrays + per_tensor_params)[0], "scale|zero.point"
    )


@pytest.mark.parametrize(
    ("op", "arrays"),
    [
        ("ConstantOfShape", [[2**20, 2**20]]),
        ("Expand", [f32(1), [2**31]]),
        ("Tile", [f32([1, 2]), [2**40]]),
        ("Range", [0, 2**40, 1]),
        ("Pad", [f32([1]), [0, 2**40]]),
        ("Add", [np.ones((2**16, 1), f32), np.ones(2**16, f32)]),
        ("Gather", [np.ones((1, 2**16), f32), np.zeros(2**16, np.int32)]),
    ],
)
def test_a_node_too_large_to_fold_is_deferred_to_run_time(op, arrays):
    session = load_session(make_single_node_model(op, arrays, feed_count=0)[0])
    assert [output.name for output in session.get_outputs()] == ["y"]


def test_weight_reuse_over_the_limit():
    nodes = [make_node("Identity", "x", "v0")]
    constants = {"w": np.zeros((1024, 1024), np.int8)}
    for i in range(2000):
        constants[f"scale{i}"] = np.float32(i + 1)
        nodes.append(make_node("DequantizeLinear", f"w scale{i}", f"w{i}"))
        nodes.append(make_node("MatMul", f"v{i} w{i}", f"v{i + 1}"))
    assert_rejected(make_model(nodes, FEED, "v2000", constants), "bytes of constants")


def test_recursive_and_exponentially_expanding_functions():
    def make_calling_function(name, callee):
        body = [make_node(f"local.{callee}", "a", "b"), make_node(f"local.{callee}", "b", "c")]
        return helper.make_function("local", name, ["a"], ["c"], body, [])

    call = [make_node("local.f0", "x", "y")]
    assert_rejected(
        make_model(call, FEED, functions=[make_calling_function("f0", "f0")]), "recursive"
    )
    exponential_functions = [make_calling_function(f"f{i}", f"f{i + 1}") for i in range(30)]
    assert_rejected(make_model(call, FEED, functions=exponential_functions), "expand to more than")


def test_one_error_lists_every_unsupported_node():
    nodes = [
        make_node("Det", "x", "a", name="first"),
        make_node("Relu", "a", "b", name="second", slope=2),
        make_node("Cast", "x", "c", name="third", to=TensorProto.STRING),
        make_node("Resize", "b x x", "d", name="fourth", mode="sinc"),
        make_node("other.Relu", "d", "y", name="fifth"),
    ]
    message = assert_rejected(
        make_model(nodes, FEED | {"complex_input": np.zeros(1, np.complex64)}), "6 problems"
    )
    for fragment in (
        "'first' (Det)",
        "'second'",
        "'slope'",
        "'third'",
        "type string",
        "'fourth'",
        "sinc",
    ):
        assert fragment in message
    assert "'fifth' (other.Relu)" in message
    assert "'complex_input' has the unsupported type complex64" in message


def test_damaged_and_unsupported_models_raise_distinct_classes():
    models = [make_add_model() for _ in range(4)]
    models[0].graph.initializer[0].dims[0] = 5
    models[1].graph.ClearField("output")
    models[2].graph.node[0].op_type = "NoSuchOperator"
    models[3].opset_import[0].version = 1000
    classes = [qops.DamagedModelError] * 2 + [qops.UnsupportedModelError] * 2
    for model, expected_class in zip(models, classes, strict=True):
        with pytest.raises(qops.ModelError) as exception_info:
            qops.InferenceSession(model.SerializeToString())
        assert exception_info.type is expected_class


def test_scalar_convolution_weight_is_rejected():
    nodes = [
        make_node("DynamicQuantizeLinear", "x", "quantized scale zero_point"),
        make_node("ConvInteger", "quantized w zero_point", "accumulators", strides=[2]),
        make_node("Cast", "accumulators", "y", to=TensorProto.FLOAT),
    ]
    model = make_model(nodes, {"x": np.ones((1, 1, 4), np.float32)}, constants={"w": np.int8(1)})
    with pytest.raises(qops.ModelError, match="weight has -2"):
        load_session(model)
