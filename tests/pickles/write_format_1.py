"""Write the fixtures in format_1/. Only a release that pickles in format 1 can run this.

python tests/pickles/write_format_1.py
"""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import qops

OUTPUT_DIRECTORY = Path(__file__).with_name("format_1")
MATRIX = np.float32(np.arange(32 * 4).reshape(32, 4) % 13 - 6) / 7
FILTERS = np.int8(np.arange(4 * 2 * 2).reshape(4, 1, 2, 2) - 8)


def make_matmul_model():
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "matmul",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 4])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 32])],
        [numpy_helper.from_array(MATRIX.T, "w")],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def make_objects(directory):
    """Return one object of each picklable kind, by name. External data goes in `directory`."""
    from qops.drop_in import _Session

    params = qops.QParams([0.5, 0.25, 1, 2], [0, 1, -2, 3], np.int8, axis=0)
    weight, model_bytes = qops.QTensor(FILTERS, params), make_matmul_model().SerializeToString()
    path = Path(directory, "model.onnx")
    onnx.save(make_matmul_model(), path, save_as_external_data=True, size_threshold=0, location="w")
    options = qops.SessionOptions(intra_op_num_threads=2, logid="session")
    options.graph_optimization_level = qops.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("key", "value")
    return {
        "qparams": qops.QParams(0.1, 3),
        "qtensor": weight,
        "linear": qops.Linear(MATRIX, MATRIX[:, 0]),
        "conv2d": qops.Conv2d(weight, [1, 2, 3, 4], stride=2, padding=(0, 1, 2, 1), groups=2),
        "session_quantized": qops.InferenceSession(model_bytes, threads=1, quantize=True),
        "session_external_data": qops.InferenceSession(path, options),
        "session_drop_in": _Session(model_bytes),
        "session_options": options,
        "run_options": qops.RunOptions(logid="run"),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name, value in make_objects(temporary_directory).items():
            (OUTPUT_DIRECTORY / f"{name}.pickle").write_bytes(pickle.dumps(value))
