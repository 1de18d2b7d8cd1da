"""SessionConfig: everything besides the model's bytes that determines a session's results."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

from numpy.typing import NDArray

from qops.compiler import CompilerOptions
from qops.cpu import MAX_THREAD_COUNT
from qops.options import GraphOptimizationLevel, SessionOptions

_DISABLE_QDQ_KEY = "session.disable_quant_qdq"


class SessionConfig(NamedTuple):
    thread_count: int  # 0 follows qops.set_num_threads
    compiler_options: CompilerOptions
    initializers: dict[str, NDArray[Any]]  # from SessionOptions.add_initializer


def make_session_config(
    options: SessionOptions, *, threads: int | None, per_token: bool, quantize: bool
) -> SessionConfig:
    """Validate and combine the arguments of InferenceSession."""
    optimize = (
        int(options.graph_optimization_level) != GraphOptimizationLevel.ORT_DISABLE_ALL
        and options._entries.get(_DISABLE_QDQ_KEY) != "1"
    )
    if (per_token or quantize) and not optimize:
        raise ValueError(
            "per_token and quantize rewrite the graph, which ORT_DISABLE_ALL and "
            f"{_DISABLE_QDQ_KEY} forbid"
        )
    if threads is None:
        thread_count = _clamp_thread_count("intra_op_num_threads", options.intra_op_num_threads, 0)
    else:
        thread_count = _clamp_thread_count("threads", threads, 1)
    compiler_options = CompilerOptions(optimize, bool(per_token), bool(quantize))
    return SessionConfig(thread_count, compiler_options, dict(options._initializers))


def _clamp_thread_count(name: str, count: object, minimum: int) -> int:
    """Limit `count` to MAX_THREAD_COUNT. Wrappers pass the CPU count, which can be higher."""
    if not isinstance(count, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {type(count).__name__}")
    if int(count) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {count}")
    return min(int(count), MAX_THREAD_COUNT)
