"""Validate calibration feeds, and retain bounded, evenly spaced subsets of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.feeds import InputValidator
from qops.graph.ir import ValueInfo

Values = dict[str, NDArray[Any]]

MIN_FEED_COUNT = 8
_MAX_RETAINED_COUNT = 32
# A prime period is unlikely to match a cycle of classes or sources in the feeds.
_HELD_OUT_PERIOD, _HELD_OUT_PHASE = 5, 2


class _Reservoir:
    """Retains every `_stride`-th feed, and doubles `_stride` when it is full."""

    def __init__(self) -> None:
        self.feeds: list[Values] = []
        self._stride, self._feed_count = 1, 0

    def add_feed(self, feed: Values) -> list[Values]:
        """Return the feeds that this call discards."""
        self._feed_count += 1
        if (self._feed_count - 1) % self._stride:
            return [feed]
        self.feeds.append(feed)
        if len(self.feeds) <= _MAX_RETAINED_COUNT:
            return []
        self.feeds, discarded = self.feeds[::2], self.feeds[1::2]
        self._stride *= 2
        return discarded


class SampleSet:
    """After `read_feeds`, `calibration.feeds` and `held_out.feeds` are disjoint and not empty."""

    def __init__(self, inputs: Sequence[ValueInfo]) -> None:
        self._validators = {value.name: InputValidator(value) for value in inputs}
        self.calibration, self.held_out = _Reservoir(), _Reservoir()
        self.calibration_count = 0

    def read_feeds(self, feeds: Iterable[Mapping[str, Any]]) -> Iterator[Values]:
        """Iterate over `feeds` once, and yield each calibration feed that is not retained."""
        feed_count = 0
        for index, feed in enumerate(feeds):
            feed_count += 1
            try:
                values = self._copy_feed(feed)
            except (TypeError, ValueError) as error:
                error_type = ValueError if isinstance(error, ValueError) else TypeError
                raise error_type(f"calibration feed {index}: {error}") from error
            if index % _HELD_OUT_PERIOD == _HELD_OUT_PHASE:
                self.held_out.add_feed(values)
            else:
                self.calibration_count += 1
                yield from self.calibration.add_feed(values)
        if feed_count < MIN_FEED_COUNT:
            raise ValueError(
                f"calibration needs at least {MIN_FEED_COUNT} feeds, not {feed_count}: "
                "give more samples, each as its own feed"
            )

    def _copy_feed(self, feed: Mapping[str, Any]) -> Values:
        """Validate `feed` and copy its arrays, because a generator may reuse its buffers."""
        if not isinstance(feed, Mapping):
            raise TypeError(f"a feed must map input names to arrays, not be {type(feed).__name__}")
        if set(feed) != set(self._validators):
            raise ValueError(f"the model takes {[*self._validators]} and got {[*feed]}")
        values = {}
        for name, validator in self._validators.items():
            array = values[name] = np.array(validator.validate_value(feed[name]), order="C")
            if array.dtype.kind == "f" and np.isnan(array).any():
                raise ValueError(f"input {name!r} contains NaN")
        return values
