import json

import numpy as np
import pytest


@pytest.mark.parametrize("quant_format", ["qdq", "qop"])
def test_an_int8_model(qops_command, network, quant_format):
    report = qops_command.get_json("inspect", network / f"{quant_format}.onnx")
    assert report["inputs"] == [{"name": "image", "type": "float", "shape": ["batch", 3, 16, 16]}]
    layers = [(s["op"], s["arithmetic"], s["weights"]) for s in report["steps"] if s["weights"]]
    assert layers == [("Conv", "int8", n) for n in (216, 64, 64)] + [("Linear", "int8", 40)]
    assert report["unsupported"] == report["not_fused"] == []
    assert "Stays float: nothing" in qops_command.get_text(
        "inspect", network / f"{quant_format}.onnx"
    )


def test_float_layers_have_a_reason(qops_command, network):
    steps = qops_command.get_json("inspect", network / "dynamic.onnx")["steps"]
    reasons = [step["reason"] for step in steps if step["op"] == "Conv"]
    assert ["weight is not quantized" in reason for reason in reasons] == [True] * 3
    assert [s["arithmetic"] for s in steps if s["op"] == "Linear"] == ["int8, scaled on the fly"]
    text = qops_command.get_text("inspect", network / "dynamic.onnx")
    assert "weight is not quantized\n      make_c1" in text


def test_quantize_option_changes_the_arithmetic(qops_command, save_model):
    text = "g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }"
    model = save_model(text, w=np.eye(64, dtype=np.float32))
    assert qops_command.get_json("inspect", model)["steps"][0]["arithmetic"] == "float32"
    assert "int8" in qops_command.get_json("inspect", model, "--quantize")["steps"][0]["arithmetic"]


def test_missed_fusion_is_listed(qops_command, save_model):
    model = save_model("g (float[4] x) => (float[4] y) { y = Erf(x) }")
    (missed_fusion,) = qops_command.get_json("inspect", model)["not_fused"]
    assert missed_fusion["node"] == "make_y"
    assert "GELU" in missed_fusion["reason"]


def test_every_unsupported_node_is_listed(qops_command, save_model):
    model = save_model("g (float[2, 2] x) => (float y, float z) { y = Det(x)\n z = Unknown(x) }")
    status, stdout, stderr = qops_command.run("inspect", model, "--json")
    report = json.loads(stdout)
    assert (status, stderr) == (1, "qops: error: qops cannot run this model\n")
    assert [output["name"] for output in report["outputs"]] == ["y", "z"]
    assert ["Det" in report["unsupported"][0], "Unknown" in report["unsupported"][1]] == [True] * 2
    assert "Unknown" in qops_command.run("inspect", model)[1]
    assert "`qops inspect` lists them all" in qops_command.get_error("run", model)
