"""Measure the noise in a quantized model's outputs, per output and per channel."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.cli.inputs import Feed
from qops.cli.snr import DEGRADED_DB, compute_snr_db, measure_channels
from qops.cli.terminal import Report

_WORST_CHANNEL_COUNT = 5
_MIN_MASKING_DB = 2 * DEGRADED_DB  # an output at or above this SNR masks its degraded channels


def find_token_mask(feed: Feed) -> NDArray[np.bool_] | None:
    """Return the [batch, length] mask of a feed that has padding: True for each real token."""
    for name, array in feed.items():
        if "mask" in name and array.ndim == 2 and not array.all():
            return array.astype(bool)
    return None


class NoiseMeter:
    """Compares tensors with the float model's, excluding the padding that `token_mask` marks.

    `snr_db` and `channel_noise` hold the results for `actual_outputs`, by output name.
    """

    def __init__(
        self, expected_outputs: Feed, actual_outputs: Feed, token_mask: NDArray[np.bool_] | None
    ) -> None:
        self._token_mask = token_mask
        self._expected = {name: self._zero_padding(x) for name, x in expected_outputs.items()}
        self.output_names = list(expected_outputs)
        self.snr_db = {
            name: self.measure_tensor(expected, actual_outputs[name])
            for name, expected in expected_outputs.items()
        }
        self.channel_noise = {
            name: noise
            for name, expected in self._expected.items()
            if (noise := measure_channels(expected, self._zero_padding(actual_outputs[name])))
        }

    def measure_tensor(self, expected: NDArray[Any], actual: NDArray[Any]) -> float:
        return compute_snr_db(self._zero_padding(expected), self._zero_padding(actual))

    def measure_worst_output(self, outputs: Feed) -> float:
        """Return the lowest SNR of `outputs`, each measured separately from the others.

        Degraded channels that their output's SNR masks count as one more output, so that the
        layer which degrades them ranks first.
        """
        snrs_db = []
        for name, expected in self._expected.items():
            actual, noise = self._zero_padding(outputs[name]), self.channel_noise.get(name)
            snrs_db.append(compute_snr_db(expected, actual))
            if noise and self.snr_db[name] >= _MIN_MASKING_DB and expected.shape == actual.shape:
                indices = noise.find_degraded_channels()
                channels = (array.take(indices, noise.axis) for array in (expected, actual))
                snrs_db.append(compute_snr_db(*channels))
        return min(snrs_db)

    def describe_channels(self) -> Report:
        return {
            name: {
                "axis": noise.axis,
                "channel_count": noise.snr_db.size,
                "channel_size": noise.channel_size,
                "degraded_count": noise.find_degraded_channels().size,
                "worst": [
                    {"channel": int(index), "snr_db": float(noise.snr_db[index])}
                    for index in np.argsort(noise.snr_db, kind="stable")[:_WORST_CHANNEL_COUNT]
                ],
            }
            for name, noise in self.channel_noise.items()
        }

    def _zero_padding(self, array: NDArray[Any]) -> NDArray[Any]:
        """Zero the padded positions of a [batch, length, ...] `array`. Return others unchanged."""
        if self._token_mask is None or array.shape[:2] != self._token_mask.shape:
            return array
        masked_array = array.copy()
        masked_array[~self._token_mask] = 0
        return masked_array
