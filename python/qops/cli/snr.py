"""Signal-to-noise ratios (SNR) of whole tensors and of their channels, in decibels."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

EXACT_DB = 150.0  # above the resolution of float32; every SNR is clamped to +-EXACT_DB
DEGRADED_DB = 6.0  # a channel below this SNR retains less than one bit
_MIN_CHANNEL_SIZE = 8  # a smaller channel can be degraded merely because its values are near 0


class ChannelNoise(NamedTuple):
    """`snr_db[i]` is the SNR of the `channel_size` elements at index i of `axis`."""

    axis: int
    channel_size: int
    snr_db: NDArray[np.float64]

    def find_degraded_channels(self) -> NDArray[np.intp]:
        """Return the indices below DEGRADED_DB. Small channels count only if most are below it."""
        indices = np.flatnonzero(self.snr_db < DEGRADED_DB)
        is_significant = (
            self.channel_size >= _MIN_CHANNEL_SIZE or 2 * indices.size >= self.snr_db.size
        )
        return indices if is_significant else indices[:0]


def compute_snr_db(expected: NDArray[Any], actual: NDArray[Any]) -> float:
    """Ignore elements where `expected` is not finite. Unequal shapes give -EXACT_DB."""
    if expected.shape != actual.shape:
        return -EXACT_DB
    signal_power, noise_power = _compute_powers(expected, actual)
    return float(_convert_to_db(signal_power.sum(), noise_power.sum()))


def measure_channels(expected: NDArray[Any], actual: NDArray[Any]) -> ChannelNoise | None:
    """Measure each channel. Return None for unequal shapes, or for fewer than two elements.

    A model does not declare its channel axis. This selects the axis with the largest fraction of
    degraded channels or, if no axis has any, the axis with the lowest channel SNR.
    """
    if expected.shape != actual.shape or expected.size <= 1:
        return None
    signal_power, noise_power = _compute_powers(expected, actual)
    candidates = []
    for axis, extent in enumerate(expected.shape):
        if extent > 1:
            other_axes = tuple(other for other in range(expected.ndim) if other != axis)
            snr_db = _convert_to_db(signal_power.sum(other_axes), noise_power.sum(other_axes))
            candidates.append(ChannelNoise(axis, expected.size // extent, snr_db))
    return min(
        candidates,
        key=lambda noise: (
            -noise.find_degraded_channels().size / noise.snr_db.size,
            noise.snr_db.min(),
        ),
    )


def _compute_powers(
    expected: NDArray[Any], actual: NDArray[Any]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the squared signal and the squared error of each element."""
    is_finite = np.isfinite(expected)
    if not is_finite.all():
        expected, actual = np.where(is_finite, expected, 0), np.where(is_finite, actual, 0)
    error = np.subtract(expected, actual, dtype=np.float64)
    return np.square(expected, dtype=np.float64), np.square(error)


def _convert_to_db(signal_power: Any, noise_power: Any) -> NDArray[np.float64]:
    with np.errstate(divide="ignore", invalid="ignore"):
        snr_db = np.nan_to_num(10 * np.log10(signal_power / noise_power), nan=-EXACT_DB)
    return np.where(noise_power == 0, EXACT_DB, np.clip(snr_db, -EXACT_DB, EXACT_DB))
