"""Time every qops operator against torch (FBGEMM) and ONNX Runtime, in one run.

python benchmarks/operators.py                      # every row
python benchmarks/operators.py '^add' 'pool.*uint8' # rows that match any pattern
"""

import argparse
import importlib.metadata
import json
import re
import statistics
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

import qops
from operator_cases import generate_cases
from operator_report import ENGINES
from qops.profiling import get_peak_rate
from report import compute_speedup
from timing import time_calls

# A case that reads and writes this many bytes does not fit in cache.
MEMORY_BOUND_BYTES = 96 << 20


def measure_bandwidth(thread_count):
    """Return NumPy's read, write and copy rates in bytes per second, on 512 MiB arrays."""
    source, destination = np.ones((2, thread_count, (512 << 20) // thread_count), np.uint8)
    kernels = {
        "read": lambda i: source[i].max(),
        "write": lambda i: destination[i].fill(1),
        "copy": lambda i: np.copyto(destination[i], source[i]),
    }
    with ThreadPoolExecutor(thread_count) as pool:
        calls = {
            k: lambda kernel=kernel: list(pool.map(kernel, range(thread_count)))
            for k, kernel in kernels.items()
        }
        seconds = time_calls(calls, 3, thread_count)
    return {k: source.nbytes * (2 if k == "copy" else 1) / seconds[k] for k in kernels}


def estimate_memory_seconds(read_bytes, written_bytes, bandwidth):
    """Model the traffic as a copy of min(read_bytes, written_bytes), plus the remainder."""
    copied_bytes = min(read_bytes, written_bytes)
    return (
        2 * copied_bytes / bandwidth["copy"]
        + (read_bytes - copied_bytes) / bandwidth["read"]
        + (written_bytes - copied_bytes) / bandwidth["write"]
    )


def measure_case(name, case, round_count, bandwidth, peak_rates):
    seconds = time_calls(case.calls, round_count, qops.get_num_threads())
    row = {"name": name, "seconds": seconds}
    row["speedup"] = compute_speedup(seconds)
    result = case.calls["qops"]()
    read_bytes = sum(x.nbytes for x in case.inputs)
    written_bytes = 0 if isinstance(result, qops.QParams) else result.data.nbytes
    if case.multiply_adds:
        rate = case.multiply_adds / seconds["qops"]
        row["gigaops"] = 2e-9 * rate
        row["peak_share"] = rate / peak_rates["float32" if " float " in name else "int8"]
    elif read_bytes + written_bytes >= MEMORY_BOUND_BYTES:
        row["bandwidth_share"] = (
            estimate_memory_seconds(read_bytes, written_bytes, bandwidth) / seconds["qops"]
        )
    return row


def format_result(row):
    times = " | ".join(f"{row['seconds'][engine] * 1e6:9.2f}" for engine in ENGINES)
    utilization = f"{row['peak_share']:.0%} of peak" if "gigaops" in row else ""
    if "bandwidth_share" in row:
        utilization = f"{row['bandwidth_share']:.0%} of bandwidth"
    return f"| {row['name']:56} | {times} | {row['speedup']:6.2f}x | {utilization} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=[""], help="regular expressions for rows")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()
    selected_cases = [
        row for row in generate_cases() if re.search("|".join(arguments.patterns), row[0])
    ]
    if not selected_cases:
        parser.error(f"no row matches the patterns {arguments.patterns}")

    warnings.simplefilter("ignore")  # torch's quantized operators are deprecated
    torch.backends.quantized.engine = "fbgemm"
    torch.set_num_threads(arguments.threads)
    qops.set_num_threads(arguments.threads)
    bandwidth = measure_bandwidth(arguments.threads)
    peak_rates = {
        kind: arguments.threads * get_peak_rate(integer=kind == "int8")
        for kind in ("int8", "float32")
    }
    versions = {"qops": qops.__version__} | {
        name: importlib.metadata.version(name) for name in ENGINES[1:]
    }
    print(f"{qops.get_isa()}, {arguments.threads} thread(s), {versions}")
    print("Memory, GB/s:", ", ".join(f"{k} {rate / 1e9:.1f}" for k, rate in bandwidth.items()))
    print(
        "Peak, GOP/s:", ", ".join(f"{kind} {2e-9 * rate:.0f}" for kind, rate in peak_rates.items())
    )
    print(f"\n| {'Operator':56} |  qops, us | torch, us |   ORT, us | Speedup | Utilization |")
    print("|---|--:|--:|--:|--:|---|")
    rows = []
    for name, make_case in selected_cases:
        rows.append(measure_case(name, make_case(), arguments.rounds, bandwidth, peak_rates))
        print(format_result(rows[-1]), flush=True)

    mean = statistics.geometric_mean(row["speedup"] for row in rows)
    slower_count = sum(row["speedup"] < 1 for row in rows)
    print(
        f"\nGeometric mean {mean:.2f}x the faster peer; "
        f"slower on {slower_count} of {len(rows)} rows."
    )
    if arguments.json:
        environment = {"isa": qops.get_isa(), "threads": arguments.threads, "versions": versions}
        results = environment | {
            "bandwidth": bandwidth,
            "peaks": peak_rates,
            "geometric_mean": mean,
            "rows": rows,
        }
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
