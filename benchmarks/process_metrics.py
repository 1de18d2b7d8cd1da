"""The sections that need a new process per sample: startup, peak memory, new shapes and scaling."""

import compileall
import dataclasses
import json
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np

import qops
from model_cases import MAIN_CASES, ModelCase
from model_engines import ENGINE_TITLES
from report import format_table

ENGINES = ["qops", "onnxruntime"]
STARTUP_CASES = [case for case in MAIN_CASES if case.batch_size == 1 and case.size != (16,)]
SCALING_CASES = [
    ModelCase("resnet18", 4),
    ModelCase("mobilenetv2_100", 4),
    ModelCase("minilm", 4, (128,)),
]
# The first shape of each sequence is a warmup. Each increasing shape also raises the peak memory.
SHAPE_SEQUENCES = {
    "MiniLM, 12 increasing lengths": [ModelCase("minilm", 1, (n,)) for n in range(10, 200, 15)],
    "MiniLM, 12 decreasing lengths": [ModelCase("minilm", 1, (n,)) for n in range(190, 0, -15)],
    "MobileNetV2, batch 2 to 8": [ModelCase("mobilenetv2_100", n) for n in range(1, 9)],
}


def run_probes(config, cases, process_count):
    """Return process_probe.py's metrics by engine, as medians over `process_count` processes.

    Each process loads the model of `cases[0]` and runs every case in order.
    """
    feed_paths = {case: config.scratch_directory / f"{case}.npz" for case in cases}
    for case, path in feed_paths.items():
        np.savez(path, **case.make_feed(config.model_directory))
    model_path = cases[0].prepare_model_file(config, cases[0].formats[0])
    script_path = Path(__file__).with_name("process_probe.py")
    compileall.compile_dir(Path(qops.__file__).parent, quiet=1)  # pip compiles installed packages
    samples = {engine: [] for engine in ENGINES}
    for engine in ENGINES * process_count:
        command = [sys.executable, script_path, engine, model_path, *map(feed_paths.get, cases)]
        samples[engine].append(json.loads(subprocess.check_output(command)))
    return {
        engine: {key: np.median([run[key] for run in runs], axis=0) for key in runs[0]}
        for engine, runs in samples.items()
    }


def measure_startup(config):
    rows = []
    for case in config.select_cases("startup", STARTUP_CASES):
        results = run_probes(config, [case], min(config.round_count, 7)).values()
        stage_ms = [[x["import_ms"], x["load_ms"], x["call_ms"][0]] for x in results]
        time_cells = [" + ".join(f"{ms:.0f}" for ms in stages) for stages in stage_ms]
        memory_cells = [f"{x['peak_mib']:.0f}" for x in results]
        qops_ms, peer_ms = map(sum, stage_ms)
        rows.append([case, *time_cells, f"{qops_ms / peer_ms:.2f}", *memory_cells])
    time_headers, memory_headers = (
        [f"{ENGINE_TITLES[engine]}, {unit}" for engine in ENGINES] for unit in ("ms", "peak MiB")
    )
    headers = ["Import + load + first result", *time_headers, "Time ratio", *memory_headers]
    return format_table(headers, rows)


def measure_new_shapes(config):
    rows = []
    for title in config.select_cases("new shapes", SHAPE_SEQUENCES):
        repeated_cases = [case for case in SHAPE_SEQUENCES[title] for _ in range(2)]
        for engine, result in run_probes(
            config, repeated_cases, min(config.round_count, 3)
        ).items():
            first_ms, second_ms = (statistics.mean(result["call_ms"][i::2]) for i in (2, 3))
            rows.append(
                [title, ENGINE_TITLES[engine], first_ms, second_ms, f"{first_ms / second_ms:.2f}"]
            )
    return format_table(
        ["New shapes", "Engine", "First call, ms", "Second call, ms", "Ratio"], rows
    )


def format_increase(before, after, decimals):
    return f"{before:.{decimals}f} to {after:.{decimals}f} ({after / before:.1f}x)"


def measure_batch_scaling(config):
    rows = []
    for case in config.select_cases("scaling", SCALING_CASES):
        large_case = dataclasses.replace(case, batch_size=10 * case.batch_size)
        results = run_probes(config, [case] * 4, 1), run_probes(config, [large_case] * 4, 1)
        for engine in ENGINES:
            time_cell = format_increase(*(min(x[engine]["call_ms"]) for x in results), decimals=1)
            memory_cell = format_increase(*(x[engine]["peak_mib"] for x in results), decimals=0)
            rows.append([case, ENGINE_TITLES[engine], time_cell, memory_cell])
    return format_table(["At ten times the batch", "Engine", "Time, ms", "Peak memory, MiB"], rows)
