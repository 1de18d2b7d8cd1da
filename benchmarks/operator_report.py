"""The `operators` section. operators.py runs as a subprocess, which keeps torch out of run.py."""

import json
import subprocess
import sys
from pathlib import Path

from model_engines import ENGINE_TITLES
from report import format_sweep
from run_config import SectionSkippedError

ENGINES = ["qops", "torch", "onnxruntime"]
MAX_ROUND_COUNT = 5


def measure_operators(config):
    json_path = config.scratch_directory / "operators.json"
    command = [sys.executable, Path(__file__).with_name("operators.py"), config.row_pattern]
    options = ["--rounds", str(min(config.round_count, MAX_ROUND_COUNT)), "--json", json_path]
    process = subprocess.run([*command, *options], stdout=sys.stderr)
    if process.returncode == 2:  # argparse's status, here for a pattern that matches no row
        raise SectionSkippedError(f"no row matches --only {config.row_pattern!r}")
    process.check_returncode()
    results = json.loads(json_path.read_text())["rows"]
    rows = [
        [
            result["name"],
            *(result["seconds"][engine] * 1e6 for engine in ENGINES),
            f"{result['speedup']:.2f}x",
            result.get("gigaops"),
            f"{result['bandwidth_share']:.0%}" if "bandwidth_share" in result else None,
        ]
        for result in results
    ]
    headers = [
        "Microseconds",
        *map(ENGINE_TITLES.get, ENGINES),
        "Speedup",
        "GOP/s",
        "Bandwidth share",
    ]
    return format_sweep({result["name"]: result["speedup"] for result in results}, headers, rows)
