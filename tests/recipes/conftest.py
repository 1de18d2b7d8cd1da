import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_python():
    """A function that runs a new interpreter, and returns stdout, or stderr if `expect_failure`."""

    def run_interpreter(*arguments, expect_failure=False):
        command = [sys.executable, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert bool(result.returncode) == expect_failure, result.stderr
        return result.stderr if expect_failure else result.stdout

    return run_interpreter


@pytest.fixture
def run_example(run_python):
    return lambda name, *arguments, **options: run_python(
        EXAMPLES_DIRECTORY / name, *arguments, **options
    )
