"""Libraries that were written for ONNX Runtime give its results on qops."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

LIBRARIES_PAGE = Path(__file__).parents[2] / "docs" / "libraries.md"


@pytest.mark.parametrize(
    ("file", "min_cosine"), [("onnx/model.onnx", 0.999999), ("onnx/model_quantized.onnx", 0.99)]
)
def test_fastembed_matches_onnxruntime(run_example, tmp_path, file, min_cosine):
    actual_path, expected_path = tmp_path / "actual.npy", tmp_path / "expected.npy"
    ranking = run_example("embed_with_fastembed.py", "--file", file, "--save", actual_path)
    run_example("embed_with_fastembed.py", "--file", file, "--save", expected_path, "--onnxruntime")
    assert "Eight-bit" in ranking.splitlines()[1]
    assert np.load(actual_path).shape == (4, 384)
    assert np.sum(np.load(actual_path) * np.load(expected_path), axis=1).min() > min_cosine


def test_rapidocr_matches_onnxruntime(run_example, tmp_path):
    texts = ["Invoice 20418", "Three crates of lemons", "Total due: 57.90"]
    image, font = Image.new("RGB", (480, 420), "white"), ImageFont.load_default(34)
    for row, text in enumerate(texts):
        ImageDraw.Draw(image).text((30, 50 + 120 * row), text, fill="black", font=font)
    image.save(image_path := tmp_path / "page.png")
    actual_lines = json.loads(run_example("read_with_rapidocr.py", image_path, "--json"))
    expected_lines = json.loads(
        run_example("read_with_rapidocr.py", image_path, "--json", "--onnxruntime")
    )
    assert (
        [line["text"] for line in actual_lines]
        == [line["text"] for line in expected_lines]
        == texts
    )
    for actual, expected in zip(actual_lines, expected_lines, strict=True):
        assert actual["box"] == expected["box"]
        assert actual["score"] == pytest.approx(expected["score"], abs=1e-4)


def test_a_non_image_file_is_an_error_without_a_traceback(run_example):
    error = run_example("read_with_rapidocr.py", LIBRARIES_PAGE, expect_failure=True)
    assert "libraries.md" in error
    assert "Traceback" not in error


def test_the_documented_snippet_loads_no_onnx_runtime(run_python):
    snippet, *_ = re.findall(
        r"^```py\n(.*?)^```", LIBRARIES_PAGE.read_text(), re.DOTALL | re.MULTILINE
    )
    assertion_code = """
import importlib.util, onnxruntime, fastembed
assert issubclass(onnxruntime.InferenceSession, qops.InferenceSession)
assert importlib.util.find_spec("onnxruntime").origin is None
print(open("/proc/self/maps").read())
"""
    assert "onnxruntime" not in run_python("-c", snippet + assertion_code)


def test_options_apply_to_sessions_created_through_onnxruntime(run_python):
    code = """
import pickle, numpy as np, qops
from onnx import numpy_helper, parser
model = parser.parse_model('''<ir_version: 8, opset_import: ["": 17]>
    g (float[2, 64] x) => (float[2, 64] y) { y = MatMul(x, w) }''')
rng = np.random.default_rng(0)
model.graph.initializer.append(numpy_helper.from_array(rng.random((64, 64), "f"), "w"))
model, feed, results = model.SerializeToString(), {"x": rng.random((2, 64), "f")}, []
for quantize in (True, False):
    qops.replace_onnxruntime(quantize=quantize)
    import onnxruntime
    session = pickle.loads(pickle.dumps(onnxruntime.InferenceSession(model)))
    results.append(session.run(None, feed, onnxruntime.RunOptions())[0])
    assert (results[-1] == qops.InferenceSession(model, quantize=quantize).run(None, feed)[0]).all()
print(np.array_equal(*results))
"""
    assert run_python("-c", code) == "False\n"


def test_replacing_after_onnxruntime_is_imported_is_an_error(run_python):
    error = run_python(
        "-c", "import onnxruntime, qops; qops.replace_onnxruntime()", expect_failure=True
    )
    assert "RuntimeError: onnxruntime is already imported" in error


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("onnxruntime.SparseTensor", "onnxruntime.SparseTensor"),
        ("from onnxruntime import SparseTensor", "onnxruntime.SparseTensor"),
        ("import onnxruntime.quantization", "onnxruntime.quantization"),
        ("from onnxruntime.transformers.optimizer import x", "onnxruntime.transformers.optimizer"),
        ("onnxruntime.SessionOptions().enable_profiling = True", "SessionOptions.enable_profiling"),
        ("onnxruntime.RunOptions().add_active_adapter", "RunOptions.add_active_adapter"),
    ],
)
def test_missing_name_raises_an_error_that_mentions_qops(run_python, statement, name):
    code = f"import qops; qops.replace_onnxruntime(); import onnxruntime; {statement}"
    error = run_python("-c", code, expect_failure=True)
    assert error.endswith(f"qops does not provide ONNX Runtime's {name}\n")


def test_names_that_libraries_use_exist(run_python):
    code = """
import importlib.metadata, numpy as np, qops
qops.replace_onnxruntime()
import onnxruntime
from onnxruntime import IOBinding, NodeArg, OrtValue
from onnxruntime.transformers.io_binding_helper import TypeHelper
onnxruntime.set_default_logger_severity(3)
assert TypeHelper.ort_type_to_numpy_type("tensor(int64)") is np.int64
assert not hasattr(onnxruntime, "preload_dlls")
print(importlib.metadata.version("onnxruntime") == onnxruntime.__version__)
"""
    assert run_python("-c", code) == "True\n"
