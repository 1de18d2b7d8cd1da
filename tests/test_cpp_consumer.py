"""examples/cpp builds and runs with add_subdirectory and find_package, static and shared."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Cached between runs and used for both the static and the shared library, to compile qops once.
BUILD_DIRECTORY = ROOT / "build" / "cpp-consumer"
EXPECTED_OUTPUT = """\
vertical stripes score 4
horizontal stripes score -4
error: x must have shape [..., 2], not [1]
"""


def run_command(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_example(build_directory, *definitions):
    run_command(
        "cmake", "-G", "Ninja", "-S", ROOT / "examples" / "cpp", "-B", build_directory, *definitions
    )
    run_command("cmake", "--build", build_directory, "--parallel", str(os.cpu_count()))
    return run_command(build_directory / "edges")


def install_library(prefix, shared):
    output = build_example(
        BUILD_DIRECTORY,
        f"-DQOPS_CHECKOUT={ROOT}",
        f"-DBUILD_SHARED_LIBS={shared}",
        "-DCMAKE_CXX_FLAGS=-march=native",
        "-DQOPS_QUICK_BUILD=ON",
        "-DCMAKE_INSTALL_LIBDIR=lib",
    )
    assert output == EXPECTED_OUTPUT
    run_command("cmake", "--install", BUILD_DIRECTORY, "--prefix", prefix)


@pytest.mark.parametrize(
    ("shared", "library_filename"), [("OFF", "libqops.a"), ("ON", "libqops.so")]
)
def test_the_example_builds_and_runs(tmp_path, shared, library_filename):
    install_library(tmp_path / "prefix", shared)
    assert (tmp_path / "prefix" / "lib" / library_filename).exists()
    assert (
        build_example(tmp_path / "build", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix")
        == EXPECTED_OUTPUT
    )


def test_the_documented_snippet_runs(tmp_path):
    install_library(tmp_path, "OFF")
    (snippet,) = re.findall(r"```cpp\n(.*?)```", (ROOT / "docs" / "cpp.md").read_text(), re.DOTALL)
    (tmp_path / "main.cpp").write_text(snippet)
    sources = tmp_path / "main.cpp", tmp_path / "lib" / "libqops.a"
    run_command(
        "c++", "-std=c++17", "-pthread", f"-I{tmp_path}/include", *sources, "-o", tmp_path / "main"
    )
    assert run_command(tmp_path / "main") == re.search(r"// prints (.*\n)", snippet)[1]
