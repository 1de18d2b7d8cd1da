"""IOBinding and OrtValue behave as ONNX Runtime's do."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import qops

X = np.float32([[1, -2, 3], [-4, 5, -6]])


@pytest.fixture(params=[qops, onnxruntime], ids=lambda module: module.__name__)
def runtime(request):
    return request.param


def create_session(runtime=qops, element_type=TensorProto.FLOAT):
    x, negated, transposed = (
        helper.make_tensor_value_info(name, element_type, [None, None])
        for name in ("x", "negated", "transposed")
    )
    nodes = [
        helper.make_node("Neg", ["x"], ["negated"]),
        helper.make_node("Transpose", ["x"], ["transposed"]),
    ]
    graph = helper.make_graph(nodes, "test", [x], [negated, transposed])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    return runtime.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64])
def test_buffers_are_read_and_written_on_every_run(runtime, dtype):
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    session, x, y = create_session(runtime, element_type), X.astype(dtype), np.zeros((3, 2), dtype)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, dtype, x.shape, x.ctypes.data)
    binding.bind_output("transposed", "cpu", 0, element_type, y.shape, y.ctypes.data)
    for _ in range(2):
        x *= 2
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(y, x.T)


def test_outputs_are_returned_in_binding_order(runtime):
    session = create_session(runtime)
    binding = runtime.IOBinding(session)
    binding.bind_cpu_input("x", X)
    destination = runtime.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32)
    binding.bind_ortvalue_output("transposed", destination)
    binding.bind_output("negated")
    session.run_with_iobinding(binding)
    expected = [X.T.tolist(), (-X).tolist()]
    assert [output.tolist() for output in binding.copy_outputs_to_cpu()] == expected
    assert [output.numpy().tolist() for output in binding.get_outputs()] == expected
    assert destination.numpy().tolist() == expected[0]


def test_ort_value_shares_memory_and_can_be_fed(runtime):
    x = X.copy()
    value = runtime.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type()) == ([2, 3], "tensor(float)")
    assert (value.element_type(), value.device_name()) == (TensorProto.FLOAT, "cpu")
    assert value.data_ptr() == x.ctypes.data
    value.update_inplace(X * 3)
    session = create_session(runtime)
    np.testing.assert_array_equal(session.run(["negated"], {"x": value})[0], X * -3)
    (output,) = session.run_with_ort_values(["negated"], {"x": value})
    np.testing.assert_array_equal(output.numpy(), X * -3)


def test_ort_value_of_another_dtype_is_not_converted():
    with pytest.raises(TypeError, match="must be float32, not float64"):
        create_session().run(None, {"x": qops.OrtValue.ortvalue_from_numpy(np.float64(X))})


@pytest.mark.parametrize(
    "invalid_buffer",
    [np.zeros((2, 3), np.float32), np.zeros((3, 2), np.int32)],
    ids=["shape", "dtype"],
)
def test_mismatched_buffer_leaves_every_buffer_unwritten(invalid_buffer):
    session, valid_buffer = create_session(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("negated", qops.OrtValue(valid_buffer))
    binding.bind_ortvalue_output("transposed", qops.OrtValue(invalid_buffer))
    with pytest.raises(
        (ValueError, TypeError), match=r"shape \[3, 2\], not \[2, 3\]|float32, not int32"
    ):
        session.run_with_iobinding(binding)
    assert not valid_buffer.any()
    assert not invalid_buffer.any()


def test_invalid_bindings_are_rejected():
    session = create_session()
    binding = session.io_binding()
    with pytest.raises(ValueError, match="no bound output"):
        session.run_with_iobinding(binding)
    with pytest.raises(ValueError, match="there is no output 'y'"):
        binding.bind_output("y")
    with pytest.raises(ValueError, match="device_type is 'cuda'"):
        binding.bind_output("negated", "cuda")
    with pytest.raises(ValueError, match=r"buffer_ptr 0 with shape \[2, 3\]"):
        binding.bind_input("x", "cpu", 0, np.float32, [2, 3], 0)
    binding.bind_output("negated")
    with pytest.raises(ValueError, match="input 'x' is missing"):
        session.run_with_iobinding(binding)
