"""Time models on one and two threads, on two cores, while another process occupies one core.

python benchmarks/contention.py MODEL.onnx ...
"""

import argparse
import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import qops
from report import format_row

BUSY_LOOP_SOURCE = "print(flush=True)\nwhile True: pass"


@contextlib.contextmanager
def run_busy_process(cores):
    """Run a busy loop in a child process with affinity `cores`, unless `cores` is empty."""
    if not cores:
        yield
        return
    with subprocess.Popen(
        [sys.executable, "-c", BUSY_LOOP_SOURCE], stdout=subprocess.PIPE
    ) as process:
        try:
            os.sched_setaffinity(process.pid, cores)
            process.stdout.readline()
            yield
        finally:
            process.kill()


def make_feed(session, sequence_length):
    """Return a batch of one, with `sequence_length` in every other dynamic dimension."""
    feed = {}
    for info in session.get_inputs():
        dynamic_extents = [1] + [sequence_length] * len(info.shape)
        shape = [n if isinstance(n, int) else dynamic_extents[i] for i, n in enumerate(info.shape)]
        is_float = info.type == "tensor(float)"
        random_values = np.random.default_rng(0).standard_normal(shape, np.float32)
        feed[info.name] = random_values if is_float else np.ones(shape, np.int64)
    return feed


def measure_latencies_ms(session, feed, seconds, round_count=4):
    """Return the latencies on one thread and on two, interleaved so that drift affects both."""
    times = {1: [], 2: []}
    for thread_count in [1, 2] * round_count:
        qops.set_num_threads(thread_count)
        deadline = time.perf_counter() + seconds / (2 * round_count)
        while (start := time.perf_counter()) < deadline:
            session.run(None, feed)
            times[thread_count].append(1000 * (time.perf_counter() - start))
    return times[1], times[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--seconds", type=float, default=2, help="duration of each row")
    parser.add_argument("--length", type=int, default=128, help="sequence length")
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, cores)
    print("| model | other process | 1 thread, mean ms | 2 threads | ratio | ratio at p99 |")
    print("|---|---|---|---|---|---|")
    for path in arguments.models:
        session = qops.InferenceSession(path)
        feed = make_feed(session, arguments.length)
        session.run(None, feed)
        for name, busy_cores in [("none", []), ("pinned", cores[1:]), ("unpinned", cores)]:
            with run_busy_process(busy_cores):
                one_thread_ms, two_thread_ms = measure_latencies_ms(
                    session, feed, arguments.seconds
                )
            mean_ratio = np.mean(two_thread_ms) / np.mean(one_thread_ms)
            p99_ratio = np.quantile(two_thread_ms, 0.99) / np.quantile(one_thread_ms, 0.99)
            cells = [
                f"{x:.2f}"
                for x in (np.mean(one_thread_ms), np.mean(two_thread_ms), mean_ratio, p99_ratio)
            ]
            print(format_row([path.stem, name, *cells]), flush=True)


if __name__ == "__main__":
    main()
