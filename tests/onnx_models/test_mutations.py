"""A short, seeded run of the mutation driver."""

import subprocess
import sys
from pathlib import Path

import pytest

from onnx_models.model_helpers import assert_matches, load_session
from onnx_models.oracle import run_onnxruntime
from onnx_models.samples import build_sample_models


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("model", "feed"), build_sample_models())
def test_unmutated_samples_match_onnxruntime(model, feed, fused):
    expected = run_onnxruntime(model, feed)
    assert_matches(
        load_session(model, fused=fused).run(None, feed), expected, atol=1e-3, integer_atol=1
    )


def test_damaged_models_never_crash():
    command = [sys.executable, "-m", "onnx_models.mutation", "0", "1000", "--verbose"]
    process = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    failures = [line for line in process.stdout.splitlines() if not line.startswith("seed ")]
    assert process.returncode == 0, "\n".join([*failures, process.stdout[-40:], process.stderr])
