"""Behavior common to all commands: errors, model URIs, and escaping of untrusted names."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest

import qops
from qops.cli.terminal import render_table, track_progress, truncate_name

CONTROL_PREFIX = "\x1b]0;x\x07\x9b2J\u202e\n$\\frac{$<b>漢"


def test_info_follows_the_environment():
    environment = os.environ | {"QOPS_ISA": "portable", "QOPS_NUM_THREADS": "3"}
    command = [sys.executable, "-m", "qops", "info", "--json"]
    report = json.loads(subprocess.check_output(command, env=environment))
    assert (report["target"], report["threads"]) == ("portable", 3)
    assert (report["targets"], report["version"]) == (qops.available_isas(), qops.__version__)


def test_info_as_text(qops_command):
    assert ", ".join(qops.available_isas()) in qops_command.get_text("info")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "COMMAND"),
        (["frobnicate"], "invalid choice"),
        (["inspect"], "MODEL"),
        (["bench", "m.onnx", "--threads", "0"], "not a positive integer"),
        (["inspect", "absent.onnx"], "absent.onnx: No such file"),
        (["inspect", "."], "not a regular file"),
        (["bench", __file__], "test_main.py: "),
        (["run", "hf://owner"], "hf://OWNER/REPOSITORY"),
        (["run", "owner/repository"], "hf://OWNER/REPOSITORY/FILE"),
        (["run", "https://huggingface.co/owner/repository"], "hf://OWNER/REPOSITORY/FILE"),
    ],
)
def test_errors_are_one_line(qops_command, arguments, expected_message):
    assert expected_message in qops_command.get_error(*arguments)


def test_a_closed_pipe_is_silent():
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    command = [sys.executable, "-m", "qops", "info"]
    result = subprocess.run(command, stdout=write_fd, stderr=subprocess.PIPE)
    os.close(write_fd)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("redirect", "expected_message"), [(">&-", "closed"), (">/dev/full", "No space")]
)
def test_unwritable_stdout_is_an_error(redirect, expected_message):
    command = ["sh", "-c", f'"$0" -m qops info {redirect}', sys.executable]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "standard output" in result.stderr
    assert expected_message in result.stderr


def test_progress_shows_on_a_terminal_and_is_erased(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    assert list(track_progress("Working", "abc")) == ["a", "b", "c"]
    assert "Working: 0/3" in terminal.getvalue()
    assert terminal.getvalue().endswith("\r\x1b[K")


def test_a_model_on_the_hub(qops_command):
    report = qops_command.get_json(
        "inspect", "hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
    )
    assert [output["name"] for output in report["outputs"]] == ["last_hidden_state"]


def test_a_missing_extra_is_named(qops_command, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "[hub]" in qops_command.get_error("inspect", "hf://me/net/m.onnx")
    assert "[plot]" in qops_command.get_error("compare", "a", "b", "--plot", "p.png")


def add_control_characters(source_path, output_path):
    model = onnx.load(source_path)
    graph = model.graph
    for item in (*graph.input, *graph.output, *graph.initializer, *graph.node, *graph.value_info):
        item.name = CONTROL_PREFIX + item.name
    for node in graph.node:
        node.input[:] = [name and CONTROL_PREFIX + name for name in node.input]
        node.output[:] = [CONTROL_PREFIX + name for name in node.output]
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = CONTROL_PREFIX
    onnx.save(model, output_path)
    return output_path


def test_names_from_a_model_are_escaped_everywhere(qops_command, network):
    float_path, quantized_path = (
        add_control_characters(network / k, k) for k in ("float.onnx", "qdq.onnx")
    )
    texts = [
        qops_command.get_text("inspect", float_path),
        qops_command.get_text("run", float_path, network / "images.npy"),
        qops_command.get_text(
            "bench", float_path, "--runs", 1, "--trace", "t.json", "--no-onnxruntime"
        ),
        qops_command.get_text("compare", float_path, quantized_path, "--plot", "p.svg"),
        qops_command.get_error("run", float_path),
        qops_command.get_error("run", float_path, network / "images.npy", "-o", "out.npz"),
        *(event["name"] for event in json.loads(Path("t.json").read_text())["traceEvents"]),
    ]
    for text in texts:
        assert "\\x1b]0;x" in text
        assert text.replace("\n", "").isprintable()
    assert ElementTree.parse("p.svg").getroot().tag.endswith("svg")
    assert r"\u6f22" in Path("p.svg").read_text()  # the font has no such glyph


def test_names_that_the_terminal_cannot_encode(network, tmp_path):
    model = add_control_characters(network / "float.onnx", tmp_path / "model.onnx")
    command = [sys.executable, "-m", "qops", "inspect", model]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"\u6f22" in subprocess.check_output(command, env=environment)


def test_long_names_are_truncated_in_the_middle():
    assert truncate_name("head" + "-" * 100 + "tail", 20) == "head--...-------tail"


def test_wide_and_combining_characters_are_aligned():
    lines = list(render_table(["Name", ">N"], [("入力画像", 1), ("e\u0301", 2)]))
    assert lines == ["Name      N", "--------  -", "入力画像  1", "e\u0301         2"]
