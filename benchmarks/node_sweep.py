"""The `nodes` section: single-node models in qops and ONNX Runtime, on one thread."""

from functools import partial

from accuracy import check_agreement
from model_engines import ENGINE_TITLES, LOADERS
from node_cases import list_node_cases
from report import compute_speedup, format_sweep
from timing import time_calls

ENGINES = ["qops", "onnxruntime"]
MAX_ROUND_COUNT = 7
MIN_AGREEMENT_DB = 40  # allows quantized outputs that differ by one in a few elements
SPEEDUP_THRESHOLDS = [0.9, 0.7]


def time_node(case, round_count):
    """Return the seconds per call by engine, after checking that the engines' outputs agree."""
    model, feed = case.build_model()
    calls = {engine: partial(LOADERS[engine](model, feed, 1), feed) for engine in ENGINES}
    check_agreement(case, calls["onnxruntime"](), calls["qops"](), MIN_AGREEMENT_DB)
    return time_calls(calls, round_count)


def format_node_results(results):
    """`results` maps each case's name to its seconds per call by engine."""
    speedups = {name: compute_speedup(seconds) for name, seconds in results.items()}
    rows = [
        [name, *(seconds[engine] * 1e6 for engine in ENGINES), f"{speedups[name]:.2f}x"]
        for name, seconds in results.items()
    ]
    counts = " and ".join(
        f"{sum(speedup < threshold for speedup in speedups.values())} under {threshold}x"
        for threshold in SPEEDUP_THRESHOLDS
    )
    headers = ["Microseconds", *map(ENGINE_TITLES.get, ENGINES), "Speedup"]
    return (
        f"Of {len(results)} nodes, qops runs {counts}.\n\n{format_sweep(speedups, headers, rows)}"
    )


def measure_nodes(config):
    round_count = min(config.round_count, MAX_ROUND_COUNT)
    cases = config.select_cases("nodes", list_node_cases())
    return format_node_results({str(case): time_node(case, round_count) for case in cases})
