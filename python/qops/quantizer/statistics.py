"""Accumulate per-channel statistics of activations in constant memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


def view_channels(array: NDArray[Any], axis: int) -> NDArray[Any]:
    """Return `array` as C-contiguous [outer, channel, inner], which fixes the order of sums."""
    shape = math.prod(array.shape[:axis]), array.shape[axis], math.prod(array.shape[axis:][1:])
    return np.ascontiguousarray(array).reshape(shape)


def compute_channel_means(arrays: list[NDArray[Any]], axis: int) -> NDArray[np.float64]:
    views = [view_channels(array, axis) for array in arrays]
    total = np.sum([view.sum(axis=(0, 2)) for view in views], axis=0, dtype=np.float64)
    return np.asarray(total / max(sum(view[:, 0].size for view in views), 1))


@dataclass
class ChannelStatistics:
    """The range always includes 0. Updates replace arrays, so a shallow copy is a snapshot."""

    name: str
    axis: int
    minimum: Any = 0.0
    maximum: Any = 0.0
    total: Any = 0.0
    sum_of_squares: Any = 0.0
    row_count: int = 0

    @property
    def mean(self) -> Any:
        return self.total / max(self.row_count, 1)

    @property
    def variance(self) -> Any:
        return np.maximum(self.sum_of_squares / max(self.row_count, 1) - np.square(self.mean), 0)

    def add_tensor(self, array: NDArray[Any]) -> None:
        view = view_channels(array, self.axis)
        self.minimum = np.minimum(self.minimum, view.min(axis=(0, 2), initial=0))
        self.maximum = np.maximum(self.maximum, view.max(axis=(0, 2), initial=0))
        self.total = self.total + view.sum(axis=(0, 2)).astype(np.float64)
        self.sum_of_squares = self.sum_of_squares + np.square(view).sum(axis=(0, 2)).astype(
            np.float64
        )
        self.row_count += view[:, 0].size
        if not np.isfinite(self.sum_of_squares).all():
            raise ValueError(
                f"tensor {self.name!r} is NaN, infinite or too large on a calibration feed"
            )
