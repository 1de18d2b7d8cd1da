"""Workloads, and /proc status readers. Imports are few, so that subprocesses start quickly."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qops

CHANNELS, WIDTH = 64, 64
MIB = 1 << 20

needs_real_allocator = pytest.mark.skipif(
    hasattr(ctypes.CDLL(None), "__asan_init"), reason="AddressSanitizer replaces the allocator"
)


def run_in_new_process(function, *arguments, **environment):
    """Call the module-level `function` in a new interpreter, which must exit with status 0."""
    module, name = function.__code__.co_filename, function.__name__
    script = (
        f"import runpy, sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r});"
        f"runpy.run_path({module!r})[{name!r}](*{arguments!r})"
    )
    inherited_environment = {
        key: value for key, value in os.environ.items() if not key.startswith("QOPS_")
    }
    result = subprocess.run(
        [sys.executable, "-c", script],
        env=inherited_environment | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr


def make_random_floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def make_image(size):
    return make_random_floats(1 + size % 2, CHANNELS, 9 + size, 30 - size)


def make_tokens(size):
    return make_random_floats(1 + size % 3, 20 + 9 * size, WIDTH)


def make_int8_weights(*shape):
    values = make_random_floats(*shape)
    return qops.quantize(values, qops.choose_qparams(values, np.int8, axis=0, symmetric=True))


# Maps each workload kind to a function that creates its input from a size in [0, 15].
INPUT_FACTORIES = {
    "vision": make_image,
    "encoder": make_tokens,
    "Conv2d": make_image,
    "Linear": make_tokens,
}


def build_workload(kind, models):
    if kind == "Conv2d":
        return qops.Conv2d(
            make_int8_weights(CHANNELS, CHANNELS, 3, 3), make_random_floats(CHANNELS), padding=1
        )
    if kind == "Linear":
        return qops.Linear(make_int8_weights(700, WIDTH), make_random_floats(700))
    return qops.InferenceSession(models[kind])


def run_workload(workload, x):
    """Run a session or a layer on `x`, and return the bytes of its result."""
    is_session = isinstance(workload, qops.InferenceSession)
    return (workload.run(None, {"x": x})[0] if is_session else workload(x)).tobytes()


def read_status(directory="/proc/self"):
    lines = Path(directory, "status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def read_memory_bytes(field="VmRSS"):
    return int(read_status()[field].split()[0]) * 1024


def read_worker_statuses():
    """Return the status of each of the pool's threads."""
    statuses = []
    for directory in sorted(Path("/proc/self/task").iterdir()):
        try:
            statuses.append(read_status(directory))
        except (FileNotFoundError, ProcessLookupError):
            continue  # a thread that has just exited
    return [status for status in statuses if status["Name"] == "qops"]
