"""No command overwrites a file that it reads."""

import os
import shutil
from pathlib import Path

import onnx
import pytest


@pytest.mark.parametrize("create_link", [os.symlink, os.link])
@pytest.mark.parametrize("input_file", ["m.onnx", "weights", "images.npy"])
@pytest.mark.parametrize(
    "command",
    [
        "run m.onnx images.npy -o out.npy",
        "bench m.onnx images.npy --trace out.json",
        "compare m.onnx qdq.onnx images.npy --plot out.png",
    ],
)
def test_output_linked_to_an_input_is_rejected(
    qops_command, network, command, input_file, create_link
):
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load(network / "float.onnx"), "m.onnx", **options)
    for name in ("images.npy", "qdq.onnx"):
        shutil.copy(network / name, name)
    expected = Path(input_file).read_bytes()
    create_link(input_file, command.split()[-1])
    assert "also an input" in qops_command.get_error(*command.split())
    assert Path(input_file).read_bytes() == expected
