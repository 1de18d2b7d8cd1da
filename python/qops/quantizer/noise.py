"""Measure the noise in a model's outputs, as ratios of noise power to signal power."""

from __future__ import annotations

import math
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from qops.quantizer.samples import Values

# The worst channel may be this far below `min_snr_db`.
CHANNEL_MARGIN_DB = 15
# A smaller channel can have a large ratio merely because its values are near 0.
_MIN_CHANNEL_SIZE = 32
_MIN_RATIO = 1e-15


class OutputNoise(NamedTuple):
    """The channel ratios are those of the worst axis, and at least `ratio`."""

    ratio: float
    mean_channel_ratio: float
    worst_channel_ratio: float

    def meets_budget(self, min_snr_db: float) -> bool:
        return self.ratio <= _convert_to_ratio(min_snr_db) and (
            self.worst_channel_ratio <= _convert_to_ratio(min_snr_db - CHANNEL_MARGIN_DB)
        )


def measure_noise(pairs: Iterable[tuple[Values, Values]]) -> dict[str, OutputNoise]:
    """Compare each pair of expected and actual outputs, and return the noise by output name."""
    meters: dict[str, NoiseMeter] = {}
    for expected, actual in pairs:
        for name in expected:
            meters.setdefault(name, NoiseMeter()).add_pair(expected[name], actual[name])
    return {name: meter.get_noise() for name, meter in meters.items()}


def measure_total_noise(pairs: Iterable[tuple[Values, Values]]) -> float:
    """Return the objective of the search, in which every output and channel has equal weight."""
    return math.fsum(noise.mean_channel_ratio for noise in measure_noise(pairs).values())


def convert_to_db(ratio: float) -> float:
    return float(-10 * Decimal(min(max(ratio, _MIN_RATIO), 1 / _MIN_RATIO)).log10())


def _convert_to_ratio(snr_db: float) -> float:
    return float(10 ** (Decimal(-snr_db) / 10))


class NoiseMeter:
    """Accumulates the [signal, noise] power of one output, in total and along each axis."""

    def __init__(self) -> None:
        self._total_powers = np.zeros(2)
        self._element_count = 0
        # None before the first pair. An axis whose extent varies is dropped.
        self._axis_powers: dict[int, Any] | None = None

    def add_pair(self, expected: Any, actual: Any) -> None:
        """Ignore elements where `expected` is not finite. A wrong shape counts as all zeros."""
        if actual.shape != expected.shape:
            actual = np.zeros_like(expected)
        is_finite = np.isfinite(expected)
        signal = np.where(is_finite, expected, 0).astype(np.float64)
        error = np.where(is_finite, actual, 0) - signal
        powers = np.square(np.stack([signal, np.where(np.isfinite(error), error, signal)]))
        self._total_powers += powers.reshape(2, signal.size).sum(axis=1)
        self._element_count += signal.size
        axes = range(1, powers.ndim)
        sums = {axis: powers.sum(tuple(other for other in axes if other != axis)) for axis in axes}
        if self._axis_powers is not None:
            sums = {
                axis: sums[axis] + previous
                for axis, previous in self._axis_powers.items()
                if axis in sums and sums[axis].shape == previous.shape
            }
        self._axis_powers = sums

    def get_noise(self) -> OutputNoise:
        signal_power, noise_power = self._total_powers.tolist()
        ratio = noise_power / signal_power if signal_power else float(noise_power > 0)
        mean_ratio = worst_ratio = ratio
        for signal, noise in (self._axis_powers or {}).values():
            if self._element_count >= _MIN_CHANNEL_SIZE * signal.size and signal.any():
                ratios = noise[signal > 0] / signal[signal > 0]
                mean_ratio = max(mean_ratio, math.fsum(np.minimum(ratios, 1)) / ratios.size)
                worst_ratio = max(worst_ratio, float(ratios.max()))
        return OutputNoise(ratio, mean_ratio, worst_ratio)
