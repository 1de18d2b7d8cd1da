"""`qops quantize`: the forms of calibration data, the report and the errors."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

IMAGE_MODEL = """network (float[N, 3, 8, 8] x) => (float[N, 4, 6, 6] y) { y = Conv (x, w) }"""
TEXT_MODEL = """network (int64[N, L] input_ids) => (float[N, L, 8] y) {
    rows = Gather (table, input_ids)
    y = MatMul (rows, w)
}"""


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def image_model(save_model, rng):
    return save_model(IMAGE_MODEL, w=rng.standard_normal((4, 3, 3, 3), np.float32))


def test_images_equal_their_normalized_array(qops_command, image_model, rng):
    pixels = rng.integers(0, 256, (10, 8, 8, 3), np.uint8)
    Path("images").mkdir()
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(f"images/{index}.PNG")
    Path("images/._0.png").write_bytes(b"metadata")
    normalized = (pixels / np.float32(255) - np.float32([0.1, 0.2, 0.3])) / np.float32(0.5)
    np.save("x.npy", normalized.transpose(0, 3, 1, 2))
    options = "--mean", "0.1,0.2,0.3", "--std", "0.5", "--plot", "plot.svg"
    text = qops_command.get_text("quantize", image_model, "images", "-o", "a.onnx", *options)
    report = qops_command.get_json("quantize", image_model, "x.npy", "-o", "b.onnx")
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()
    assert "1 of 1 layers in int8" in text
    assert f"{report['outputs']['y']['snr_db']:.1f}" in text
    assert report["quantized_bytes"] == Path("b.onnx").stat().st_size
    assert min(report["float_ms"], report["quantized_ms"]) > 0
    assert "<svg" in Path("plot.svg").read_text()


def test_text_is_independent_of_line_ends_and_blank_lines(qops_command, save_model, rng):
    table, weight = rng.standard_normal((2, 8, 8), np.float32)
    model = save_model(TEXT_MODEL, table=table, w=weight)
    vocabulary = {word: index for index, word in enumerate("?abcdefg")}
    config = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}}
    config["model"] = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"}
    Path("tokenizer.json").write_text(json.dumps(config))
    lines = [" ".join(rng.choice(list("abcdefg"), length)) for length in range(3, 13)]
    Path("clean.txt").write_text("\n".join(lines))
    Path("windows.txt").write_bytes(("\ufeff" + "\r\n \r\n".join(lines) + "\r\n").encode())
    for name in ("clean", "windows"):
        arguments = f"{name}.txt", "--tokenizer", "tokenizer.json", "-o", f"{name}.onnx"
        assert qops_command.get_json("quantize", model, *arguments)["calibration_feed_count"] == 8
    assert Path("clean.onnx").read_bytes() == Path("windows.onnx").read_bytes()
    assert "dynamic scales" in qops_command.get_text("quantize", model, "-o", "dynamic.onnx")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["few.npy"], "at least 8 feeds, not 3"),
        (["nan.npy"], "contains NaN"),
        (["wide.npy"], "must have shape [N, 3, 8, 8], not [1, 3, 8, 9]"),
        (["few.npy", "--mean", "0.5"], "--mean needs a directory"),
        (["lines.txt"], "needs --tokenizer"),
        (["broken"], "cannot read the image broken/0.jpg"),
        ([], "need calibration data"),
    ],
)
def test_invalid_data_writes_nothing(qops_command, image_model, arguments, message):
    np.save("few.npy", np.ones((3, 3, 8, 8)))
    np.save("nan.npy", np.full((9, 3, 8, 8), np.nan))
    np.save("wide.npy", np.ones((9, 3, 8, 9)))
    Path("broken").mkdir()
    Path("broken/0.jpg").write_text("not an image")
    assert message in qops_command.get_error("quantize", image_model, *arguments, "-o", "q.onnx")
    assert not Path("q.onnx").exists()
