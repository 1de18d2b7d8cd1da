import json

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from qops.cli import main

MODEL_HEADER = '<ir_version: 8, opset_import: ["": 17]>'
NETWORK_TEXT = """net (float[batch, 3, 16, 16] image) => (float[batch, 5] scores) {
    c1 = Conv <pads = [1, 1, 1, 1]> (image, w1)
    r1 = Relu(c1)
    c2 = Conv(r1, w2)
    c3 = Conv(c2, w3)
    r3 = Relu(c3)
    pooled = GlobalAveragePool(r3)
    flat = Flatten(pooled)
    scores = MatMul(flat, w4)
}"""


class CommandRunner:
    """Runs `qops` in this process, in a temporary working directory."""

    def __init__(self, capsys):
        self._capsys = capsys

    def run(self, *arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as error:
            status = error.code
        return status, *self._capsys.readouterr()

    def get_text(self, *arguments):
        status, stdout, stderr = self.run(*arguments)
        assert (status, stderr) == (0, "")
        return stdout

    def get_json(self, *arguments):
        return json.loads(self.get_text(*arguments, "--json"))

    def get_error(self, *arguments):
        status, stdout, stderr = self.run(*arguments)
        assert status != 0
        assert stdout == ""
        assert stderr.startswith("qops: error: ")
        assert stderr.count("\n") == 1
        return stderr


@pytest.fixture
def qops_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return CommandRunner(capsys)


def parse_model(text, **weights):
    model = onnx.parser.parse_model(MODEL_HEADER + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, k) for k, w in weights.items())
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    return model


@pytest.fixture
def save_model(tmp_path):
    def save_model_text(text, **weights):
        onnx.save(parse_model(text, **weights), tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save_model_text


class CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, images):
        self._feeds = iter([{"image": images}])

    def get_next(self):
        return next(self._feeds, None)


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    """A directory with images.npy and a small network as float, qdq, qop and dynamic .onnx files.

    Channel 0 of `c2` is 1000 times larger than the others and has zero weights in `w3`, so a
    per-tensor scale for `c2` rounds the other channels to zero.
    """
    directory, rng = tmp_path_factory.mktemp("network"), np.random.default_rng(0)
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 8, 1, 1), "w3": (8, 8, 1, 1), "w4": (8, 5)}
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    weights["w2"][0] *= 1000
    weights["w3"][:, 0] = 0
    images = rng.standard_normal((4, 3, 16, 16), np.float32)
    np.save(directory / "images.npy", images)
    onnx.save(parse_model(NETWORK_TEXT, **weights), float_path := directory / "float.onnx")
    for name, quant_format, activation_type in (
        ("qdq", "QDQ", "QInt8"),
        ("qop", "QOperator", "QUInt8"),
    ):
        quantization.quantize_static(
            float_path,
            directory / f"{name}.onnx",
            CalibrationReader(images),
            quant_format=quantization.QuantFormat[quant_format],
            activation_type=quantization.QuantType[activation_type],
            per_channel=True,
        )
    quantization.quantize_dynamic(
        float_path, directory / "dynamic.onnx", op_types_to_quantize=["MatMul"]
    )
    return directory
