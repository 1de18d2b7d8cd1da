"""Print, as JSON, the times of an engine's import, model load and calls, and the peak memory.

python benchmarks/process_probe.py ENGINE MODEL.onnx FEED.npz ...
"""

import importlib
import itertools
import json
import re
import sys
import time
from pathlib import Path

import numpy as np

import model_engines


def main(engine, model_path, *feed_paths):
    feeds = {feed_path: dict(np.load(feed_path)) for feed_path in set(feed_paths)}
    timestamps = [time.perf_counter()]
    _ = importlib.import_module(engine).InferenceSession
    timestamps.append(time.perf_counter())
    run_model = model_engines.LOADERS[engine](model_path, None, thread_count=1)
    timestamps.append(time.perf_counter())
    for feed_path in feed_paths:
        run_model(feeds[feed_path])
        timestamps.append(time.perf_counter())
    durations_ms = [(end - start) * 1e3 for start, end in itertools.pairwise(timestamps)]
    # getrusage's ru_maxrss would include the parent process's peak.
    peak_mib = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    import_ms, load_ms, *call_ms = durations_ms
    metrics = {"import_ms": import_ms, "load_ms": load_ms, "call_ms": call_ms, "peak_mib": peak_mib}
    print(json.dumps(metrics))


if __name__ == "__main__":
    main(*sys.argv[1:])
