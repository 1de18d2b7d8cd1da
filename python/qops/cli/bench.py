"""Time a model, end to end and per step, and ONNX Runtime too if it is installed."""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import itertools
import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import qops
from qops.cli import models
from qops.cli.arguments import parse_positive_integer
from qops.cli.inputs import (
    Feed,
    add_input_argument,
    append_shapes_to_errors,
    get_input_paths,
    render_inputs,
)
from qops.cli.synthetic_inputs import add_shape_argument, build_feed
from qops.cli.terminal import Report, escape_nonprintable, render_table, track_progress
from qops.options import CPU_PROVIDER
from qops.output_files import validate_output_path, write_atomically

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_DEFAULT_DURATION_SECONDS = 2.0
_WARMUP_RUN_COUNT = 2
_MIN_RUN_COUNT, _MAX_RUN_COUNT = 5, 100_000
_SLOWEST_STEP_COUNT = 15
_ORT_LOG_LEVEL_FATAL = 4


def configure_parser(parser: argparse.ArgumentParser) -> None:
    models.add_model_argument(parser)
    models.add_compiler_arguments(parser)
    models.add_threads_argument(parser)
    add_input_argument(parser)
    add_shape_argument(parser)
    parser.add_argument(
        "--runs",
        type=parse_positive_integer,
        metavar="N",
        help="default: as many as take two seconds",
    )
    parser.add_argument("--layers", action="store_true", help="list every step, in order")
    parser.add_argument(
        "--trace", type=Path, metavar="FILE.json", help="write a trace that Perfetto opens"
    )
    parser.add_argument("--no-onnxruntime", action="store_true", help="time only qops")


def build_report(arguments: argparse.Namespace) -> Report:
    model_path = models.resolve_model_path(arguments.model)
    start_time = time.perf_counter()
    session = models.load_session(model_path, arguments)
    load_ms, thread_count = (time.perf_counter() - start_time) * 1e3, qops.get_num_threads()
    input_paths = itertools.chain(
        get_input_paths(session.get_inputs(), arguments.inputs),
        models.iterate_model_files(model_path),
    )
    validate_output_path(arguments.trace, (".json",), input_paths)
    feed, feed_report = build_feed(session.get_inputs(), arguments)
    with append_shapes_to_errors(feed_report):
        latency = measure_latency("qops", lambda: session.run(None, feed), arguments.runs)
    report: Report = {
        "model": arguments.model,
        "target": qops.get_isa(),
        "threads": thread_count,
        "inputs": feed_report,
        "engines": {"qops": latency | {"load_ms": load_ms}},
        "layers": [step._asdict() for step in session.profile(feed)],
        "all_layers": arguments.layers,
        "trace": arguments.trace and str(arguments.trace),
    }
    if not arguments.no_onnxruntime and importlib.util.find_spec("onnxruntime"):
        try:
            report["engines"]["onnxruntime"] = _benchmark_onnxruntime(
                model_path, feed, thread_count, arguments.runs
            )
        except Exception as error:  # ONNX Runtime's exceptions have no common base class
            report["onnxruntime_error"] = " ".join(str(error).split())
    if arguments.trace:
        with write_atomically(arguments.trace) as file:
            file.write(json.dumps(_build_trace(report["layers"])).encode())
    return report


def render_report(report: Report) -> Iterator[str]:
    engines = report["engines"]
    yield f"{report['model']} on {report['target']}, {report['threads']} thread(s)"
    yield from (*render_inputs(report["inputs"]), "")
    columns = ["load", *_PERCENTILES]
    rows = [
        (name, latency["runs"], *(f"{latency[f'{column}_ms']:.3f}" for column in columns))
        for name, latency in engines.items()
    ]
    yield from render_table(["Milliseconds", ">Runs", *(f">{column}" for column in columns)], rows)
    if "onnxruntime" in engines:
        speedup = engines["onnxruntime"]["p50_ms"] / engines["qops"]["p50_ms"]
        yield f"At the median, qops runs at {speedup:.2f}x the speed of ONNX Runtime."
    if "onnxruntime_error" in report:
        yield f"ONNX Runtime failed: {report['onnxruntime_error']}"
    yield from _render_profile(report["layers"], list_all_steps=report["all_layers"])
    if report["trace"]:
        yield from ("", f"Wrote {report['trace']}; open it at https://ui.perfetto.dev")


def measure_latency(
    engine_name: str, run_model: Callable[[], object], run_count: int | None
) -> Report:
    """Return latency percentiles. A `run_count` of None fills _DEFAULT_DURATION_SECONDS."""

    def time_run() -> float:
        start_time = time.perf_counter()
        run_model()
        return time.perf_counter() - start_time

    warmup_seconds = min(time_run() for _ in range(_WARMUP_RUN_COUNT))
    if run_count is None:
        run_count = math.ceil(_DEFAULT_DURATION_SECONDS / warmup_seconds)
        run_count = min(max(run_count, _MIN_RUN_COUNT), _MAX_RUN_COUNT)
    times_ms = [time_run() * 1e3 for _ in track_progress(f"Timing {engine_name}", range(run_count))]
    return {"runs": run_count} | {
        f"{label}_ms": float(np.percentile(times_ms, percent))
        for label, percent in _PERCENTILES.items()
    }


def _benchmark_onnxruntime(
    model_path: str, feed: Feed, thread_count: int, run_count: int | None
) -> Report:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count, _ORT_LOG_LEVEL_FATAL
    start_time = time.perf_counter()
    session = onnxruntime.InferenceSession(model_path, options, providers=[CPU_PROVIDER])
    load_ms = (time.perf_counter() - start_time) * 1e3
    latency = measure_latency("ONNX Runtime", lambda: session.run(None, feed), run_count)
    return latency | {"load_ms": load_ms}


def _render_profile(steps: list[Report], *, list_all_steps: bool) -> Iterator[str]:
    total_seconds = _sum_seconds(steps) or 1.0

    def format_costs(group: list[Report]) -> tuple[str, str, str]:
        seconds = _sum_seconds(group)
        seconds_at_peak = sum(step["seconds"] * (step["peak_share"] or 0) for step in group)
        peak_share = f"{seconds_at_peak / seconds:.0%}" if seconds_at_peak else ""
        return f"{seconds * 1e6:.1f}", f"{seconds / total_seconds:.1%}", peak_share

    steps_by_kernel = defaultdict(list)
    for step in steps:
        steps_by_kernel[step["kernel"]].append(step)
    groups = sorted(steps_by_kernel.items(), key=lambda item: -_sum_seconds(item[1]))
    cost_titles = [">Microseconds", ">Of total", ">Of peak"]
    kernel_rows = [(kernel, len(group), *format_costs(group)) for kernel, group in groups]
    yield from ("", *render_table(["Kernel", ">Steps", *cost_titles], kernel_rows))
    if not list_all_steps:
        steps = sorted(steps, key=lambda step: -step["seconds"])[:_SLOWEST_STEP_COUNT]
    step_rows = [(step["name"], step["kernel"], *format_costs([step])) for step in steps]
    title = "Step" if list_all_steps else "Slowest steps"
    yield from ("", *render_table([title, "Kernel", *cost_titles], step_rows))


def _sum_seconds(steps: list[Report]) -> float:
    return float(sum(step["seconds"] for step in steps))


def _build_trace(steps: list[Report]) -> Report:
    """Convert `steps` to complete events of the Trace Event Format, in microseconds."""
    events = [
        {
            "name": escape_nonprintable(step["name"] or step["op"]),
            "cat": step["op"],
            "ph": "X",
            "ts": step["start"] * 1e6,
            "dur": step["seconds"] * 1e6,
            "pid": 1,
            "tid": 1,
            "args": {key: step[key] for key in ("kernel", "multiply_adds", "peak_share")},
        }
        for step in steps
    ]
    return {"traceEvents": events}
