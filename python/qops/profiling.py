"""Per-layer timings, and the peak rate that they are compared with."""

from __future__ import annotations

import functools
from typing import NamedTuple

from qops import _core


class LayerProfile(NamedTuple):
    """One step of a model. `seconds` is its shortest time over the profiled runs.

    `start` is the sum of `seconds` over the earlier steps.
    `peak_share` is the step's rate of multiply-adds over the measured peak for its arithmetic and
    thread count, or None if it does no multiply-adds.
    """

    name: str
    op: str
    kernel: str
    start: float
    seconds: float
    multiply_adds: int
    peak_share: float | None


def get_peak_rate(*, integer: bool) -> float:
    """Return one thread's multiply-adds per second on the current target, measured once."""
    return _measure_peak_rate(integer, _core.get_isa())


@functools.cache
def _measure_peak_rate(integer: bool, isa: str) -> float:
    return _core.measure_peak(integer)
