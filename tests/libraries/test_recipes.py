"""Each recipe of docs/libraries.md gives ONNX Runtime's result, with ONNX Runtime absent.

`make test-libraries` runs this in an environment that lacks ONNX Runtime. The reference runs find
it in the directory that QOPS_REFERENCE_PATH names.
"""

import importlib.util
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from scipy.signal import resample_poly

PAGE_TEXT = (Path(__file__).parents[2] / "docs" / "libraries.md").read_text()
SECTION_PATTERN = re.compile(r"^#+ ([^\n]*)\n.*?^```py\n(.*?)^```", re.DOTALL | re.MULTILINE)
RECIPES = dict(SECTION_PATTERN.findall(PAGE_TEXT))
REPLACEMENT = RECIPES["Libraries built on ONNX Runtime"]
MINILM = "Xenova/all-MiniLM-L6-v2"
TEXTS = [
    "The train to the coast leaves at nine in the morning.",
    "Eight-bit weights reduce the latency and the memory of a model, if the kernels are fast.",
    "Yes.",
]


@pytest.fixture(scope="module")
def run_script(tmp_path_factory):
    """Run source code in a new process with `variables` set, and return one of its variables."""
    assert importlib.util.find_spec("onnxruntime") is None
    directory = tmp_path_factory.mktemp("scripts")

    def run_in_subprocess(source, result_name, *, uses_onnxruntime, **variables):
        (directory / "input").write_bytes(pickle.dumps({"texts": TEXTS, **variables}))
        script = "import pickle; globals().update(pickle.load(open('input', 'rb')))\n"
        script += f"{source}\nopen('output', 'wb').write(pickle.dumps({result_name}))"
        environment = os.environ | {"ANONYMIZED_TELEMETRY": "False", "ORT_DISABLE_TELEMETRY": "1"}
        if uses_onnxruntime:
            environment["PYTHONPATH"] = os.environ["QOPS_REFERENCE_PATH"]
        subprocess.run([sys.executable, "-c", script], cwd=directory, env=environment, check=True)
        return pickle.loads((directory / "output").read_bytes())

    return run_in_subprocess


@pytest.fixture(scope="module")
def run_recipe(run_script):
    """Return a recipe's result on qops, and on ONNX Runtime."""

    def run_on_both_runtimes(name, result_name, setup="", replacement=REPLACEMENT, **variables):
        source = f"{setup}\n{RECIPES[name]}"
        return (
            run_script(replacement + source, result_name, uses_onnxruntime=False, **variables),
            run_script(source, result_name, uses_onnxruntime=True, **variables),
        )

    return run_on_both_runtimes


@pytest.fixture(scope="module")
def piper_waveforms(run_recipe):
    filename = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    hf_hub_download("rhasspy/piper-voices", f"{filename}.json")
    voice_path = hf_hub_download("rhasspy/piper-voices", filename)
    return run_recipe("piper", "waveform", voice_path=voice_path)


@pytest.fixture(scope="module")
def audio(piper_waveforms):
    """TEXTS[0] spoken, with one second of silence on each side."""
    return np.pad(resample_poly(piper_waveforms[1], 16000, 22050), 16000).astype(np.float32)


def copy_tokenizer_files(directory):
    directory.mkdir(parents=True, exist_ok=True)
    for name in ("config", "tokenizer", "tokenizer_config", "special_tokens_map"):
        shutil.copyfile(hf_hub_download(MINILM, f"{name}.json"), directory / f"{name}.json")


def assert_embeddings_close(actual, expected, tolerance=1e-5):
    assert np.shape(expected) == (len(TEXTS), 384)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", ["sentence-transformers", "optimum"])
def test_text_encoders(run_recipe, name):
    assert_embeddings_close(*run_recipe(name, "embeddings"))


def test_fastembed_on_a_fused_float16_file(run_script, run_recipe, tmp_path):
    copy_tokenizer_files(tmp_path)
    source = """
from onnxruntime.transformers.optimizer import optimize_model
model = optimize_model(source_path, "bert", 12, 384, opt_level=0)
model.model.opset_import.add(domain="com.microsoft", version=1)
model.convert_float_to_float16(keep_io_types=True, use_symbolic_shape_infer=False)
model.save_model_to_file(output_path)
"""
    fused_counts = run_script(
        source,
        "model.get_fused_operator_statistics()",
        uses_onnxruntime=True,
        source_path=hf_hub_download(MINILM, "onnx/model.onnx"),
        output_path=str(tmp_path / "model_optimized.onnx"),
    )
    assert fused_counts["Attention"] == 6
    embeddings = run_recipe("fastembed", "embeddings", fastembed_directory=str(tmp_path))
    # ONNX Runtime rounds intermediate values to float16, and qops does not.
    assert_embeddings_close(*embeddings, tolerance=1e-3)


@pytest.mark.parametrize("per_token", [False, True])
def test_chromadb(run_recipe, tmp_path, per_token):
    copy_tokenizer_files(tmp_path / "onnx")
    (tmp_path / "onnx" / "vocab.txt").touch()
    (tmp_path / "onnx" / "model.onnx").symlink_to(hf_hub_download(MINILM, "onnx/model.onnx"))
    setup = """
from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2
ONNXMiniLM_L6_V2.DOWNLOAD_PATH = cache_directory
"""
    replacement = REPLACEMENT.replace("()", f"(per_token={per_token})")
    assert_embeddings_close(
        *run_recipe("chromadb", "embeddings", setup, replacement, cache_directory=tmp_path)
    )


def test_piper(piper_waveforms):
    actual, expected = piper_waveforms
    assert len(expected) > 22050
    assert np.linalg.norm(actual - expected) < 1e-2 * np.linalg.norm(expected)


def test_silero_vad(run_recipe, audio):
    actual, expected = run_recipe("silero-vad", "timestamps", audio=audio)
    assert actual == expected
    assert 14000 < actual[0]["start"] < 20000


def test_whisper_with_a_merged_decoder(run_script, run_recipe, audio, tmp_path):
    source = """
from optimum.exporters.onnx import main_export
main_export("openai/whisper-tiny", whisper_directory, do_validation=False)
"""
    run_script(source, "None", uses_onnxruntime=True, whisper_directory=tmp_path)
    actual, expected = run_recipe(
        "Whisper through optimum",
        "(transcript, model.decoder.path.name)",
        audio=audio,
        whisper_directory=tmp_path,
    )
    assert actual == expected
    assert "train to the coast" in actual[0]
    assert actual[1] == "decoder_model_merged.onnx"
