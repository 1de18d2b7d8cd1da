"""The target and the thread count that calls use. Neither changes a result."""

from qops import _core
from qops._arguments import convert_to_int
from qops._core import available_isas, get_isa, get_num_threads

__all__ = ["available_isas", "get_isa", "get_num_threads", "set_isa", "set_num_threads"]

MAX_THREAD_COUNT = 256  # the thread pool's limit


def set_isa(name: str) -> None:
    """Select the target `name`. Existing layers and sessions keep their packed weights' target."""
    if not isinstance(name, str):
        raise TypeError(f"name must be one of {available_isas()}, not {name!r}")
    _core.set_isa(name)


def set_num_threads(n: int) -> None:
    """Let each call use up to `n` threads."""
    _core.set_num_threads(convert_to_int(n, "n"))
