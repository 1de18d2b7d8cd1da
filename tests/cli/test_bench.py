import itertools
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

TOKEN_MODEL_TEXT = "g (int64[b, n] ids, int64[b, n] mask) => (int64[b, n] y) { y = Add(ids, mask) }"


def test_percentiles_profile_and_trace(qops_command, network):
    arguments = ["bench", network / "qdq.onnx", "--runs", 7, "--threads", 1, "--trace", "t.json"]
    report = qops_command.get_json(*arguments)
    assert (list(report["engines"]), report["threads"]) == (["qops", "onnxruntime"], 1)
    for engine in report["engines"].values():
        percentiles = [engine[f"{key}_ms"] for key in ("min", "p50", "p90", "p99", "max")]
        assert (engine["runs"], percentiles) == (7, sorted(percentiles))
    multiply_add_counts = [
        layer["multiply_adds"] for layer in report["layers"] if layer["op"] == "Conv"
    ]
    assert multiply_add_counts == [256 * 216, 256 * 64, 256 * 64]
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert [(e["ph"], e["cat"]) for e in events] == [("X", x["op"]) for x in report["layers"]]
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-3 for a, b in itertools.pairwise(events))
    assert "the speed of ONNX Runtime" in qops_command.get_text(*arguments, "--layers")


def test_without_onnx_runtime(qops_command, network, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    report = qops_command.get_json("bench", network / "qop.onnx", "--runs", 1)
    assert list(report["engines"]) == ["qops"]


def test_an_onnxruntime_error_is_reported(qops_command, network, monkeypatch):
    def raise_error(*arguments, **keywords):
        raise RuntimeError("no such\nkernel")

    monkeypatch.setattr(onnxruntime, "InferenceSession", raise_error)
    text = qops_command.get_text("bench", network / "qop.onnx", "--runs", 1)
    assert "ONNX Runtime failed: no such kernel" in text


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [
        ("", [1, 128]),
        ("--shape b=8", [8, 128]),
        ("--shape n=5 --shape b=2", [2, 5]),
        ("--shape mask=3x7", [3, 7]),
        ("ids=ids.npy", [4, 9]),
    ],
)
def test_synthetic_inputs_share_symbolic_dimensions(qops_command, save_model, arguments, shape):
    np.save("ids.npy", np.ones((4, 9), np.int64))
    inputs = qops_command.get_json(
        "bench", save_model(TOKEN_MODEL_TEXT), "--runs", 1, *arguments.split()
    )["inputs"]
    assert inputs["ids"]["shape"] == inputs["mask"]["shape"] == shape
    assert inputs["ids"]["made_up"] == ("npy" not in arguments)


def test_synthetic_image_has_the_default_shape(qops_command, save_model):
    model = save_model("g (uint8[?, c, h, w] x) => (uint8[?, c, h, w] y) { y = Identity(x) }")
    report = qops_command.get_json("bench", model, "--runs", 1)
    expected = {"type": "uint8", "shape": [1, 3, 224, 224], "not_finite": 0, "made_up": True}
    assert report["inputs"]["x"] == expected


def test_error_on_a_synthetic_shape_names_the_option(qops_command, save_model):
    model = save_model("g (float[] x) => (float[] y) { y = GlobalAveragePool(x) }")
    assert "the input shapes are x []; --shape" in qops_command.get_error("bench", model)
    qops_command.get_text("bench", model, "--shape", "x=1x2x3x3", "--runs", 1)


@pytest.mark.parametrize(
    ("shape", "expected_message"),
    [
        ("z=3", "must be one of"),
        ("b=2x3", "one size"),
        ("3x4", "is not NAME=SIZE"),
        ("ids=2", "shape"),
    ],
)
def test_invalid_shape_options(qops_command, save_model, shape, expected_message):
    assert expected_message in qops_command.get_error(
        "bench", save_model(TOKEN_MODEL_TEXT), "--shape", shape
    )


def test_thread_count_over_the_limit_is_rejected(qops_command, save_model):
    assert "from 1 to 256" in qops_command.get_error(
        "bench", save_model(TOKEN_MODEL_TEXT), "--threads", 999
    )
