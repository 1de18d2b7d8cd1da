"""Show the CPU, its targets, the thread count and the version."""

from __future__ import annotations

import argparse
import platform
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import qops
from qops.cli.terminal import Report


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "QOPS_ISA and QOPS_NUM_THREADS choose another target and thread count."


def build_report(arguments: argparse.Namespace) -> Report:
    return describe_machine()


def describe_machine() -> Report:
    return {
        "version": qops.__version__,
        "cpu": _get_cpu_name(),
        "targets": qops.available_isas(),
        "target": qops.get_isa(),
        "threads": qops.get_num_threads(),
        "python": platform.python_version(),
        "numpy": np.__version__,
    }


def _get_cpu_name() -> str:
    """Include the family and model numbers, since hypervisors often mask the model name."""
    fields = dict(re.findall(r"^(.+?)\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    if not {"model name", "cpu family", "model"} <= fields.keys():
        return platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def render_report(report: Report) -> Iterator[str]:
    yield f"qops     {report['version']} (Python {report['python']}, NumPy {report['numpy']})"
    yield f"CPU      {report['cpu']}"
    yield f"Targets  {', '.join(report['targets'])}"
    yield f"In use   {report['target']}"
    yield f"Threads  {report['threads']}"
