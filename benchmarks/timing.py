"""Time engines in interleaved rounds, so that drift in the machine's speed affects all equally.

`time_calls` times functions in this process. `time_variants` loads each model `Variant` in its own
worker process, and suspends the workers that are not being timed.
"""

import multiprocessing
import os
import signal
import statistics
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import model_engines

CALL_SAMPLE_SECONDS = 0.004
CALL_BUDGET_SECONDS = 0.25  # a function gets no more rounds than this divided by its time
SPIN_WAIT_SECONDS = 0.05  # for an engine's idle worker threads to stop spinning
MODEL_ROUND_SECONDS = 0.02
MAX_WARMUP_SECONDS = 0.03  # in a longer call, the cost of a cold cache is negligible

_worker_state = None  # (run_model, feed), in a worker process


class Variant(NamedTuple):
    """One engine on one model file. `options` are keyword arguments of the engine's loader."""

    engine: str
    path: Path
    options: dict = {}  # noqa: RUF012


class Timing(NamedTuple):
    milliseconds: float
    output: object


def time_calls(calls, round_count, thread_count=1):
    """Return the minimum seconds per call of each function in the dictionary `calls`."""
    timers = {name: timeit.Timer(call) for name, call in calls.items()}
    min_seconds = {name: min(timer.repeat(2, 1)) for name, timer in timers.items()}
    for round_index in range(round_count):
        for name, timer in timers.items():
            if min_seconds[name] * round_index > CALL_BUDGET_SECONDS:
                continue
            if thread_count > 1:
                time.sleep(SPIN_WAIT_SECONDS)
            call_count = max(1, int(CALL_SAMPLE_SECONDS / min_seconds[name]))
            seconds = min(timer.repeat(2, call_count)) / call_count
            min_seconds[name] = min(min_seconds[name], seconds)
    return min_seconds


def _initialize_worker(variant, feed, thread_count, isa_cap):
    global _worker_state
    if isa_cap:
        model_engines.cap_isa(isa_cap)
    load_model = model_engines.LOADERS[variant.engine]
    run_model = load_model(variant.path, feed, thread_count, **variant.options)
    _worker_state = run_model, feed
    return os.getpid(), run_model(feed).copy()


def _time_call():
    run_model, feed = _worker_state
    start_time = time.perf_counter()
    run_model(feed)
    return time.perf_counter() - start_time


def _run_round():
    warmup_seconds = _time_call()
    samples = [warmup_seconds] if warmup_seconds > MAX_WARMUP_SECONDS else []
    while sum(samples) < MODEL_ROUND_SECONDS:
        samples.append(_time_call())
    return statistics.median(samples)


def time_variants(config, variants, feed, thread_count):
    """Return a Timing for each variant: its median over `config.round_count` rounds."""
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in variants]
        futures = [
            worker.submit(_initialize_worker, variant, feed, thread_count, config.isa_cap)
            for worker, variant in zip(workers, variants, strict=True)
        ]
        pids, outputs = zip(*(future.result() for future in futures), strict=True)
        for pid in pids:
            stack.callback(os.kill, pid, signal.SIGCONT)
            os.kill(pid, signal.SIGSTOP)  # idle thread pools spin
        round_seconds = [[] for _ in variants]
        for _ in range(config.round_count):
            for worker, pid, seconds in zip(workers, pids, round_seconds, strict=True):
                os.kill(pid, signal.SIGCONT)
                seconds.append(worker.submit(_run_round).result())
                os.kill(pid, signal.SIGSTOP)
    return [
        Timing(statistics.median(seconds) * 1e3, output)
        for seconds, output in zip(round_seconds, outputs, strict=True)
    ]
