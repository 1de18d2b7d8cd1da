"""A cache through which all users of an array share the arrays that are derived from it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qops.graph.node_keys import is_keyed_by_address

Arrays = list[NDArray[Any]]


class _Entry(NamedTuple):
    results: list[weakref.ref[NDArray[Any]]]
    source_owners: list[weakref.ref[NDArray[Any]]]


class DerivedArrayCache:
    """Holds only weak references, so it keeps neither a source nor a result in memory."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}

    def get_or_compute(
        self, key: Hashable, sources: Iterable[Any], compute_results: Callable[[], Arrays | None]
    ) -> Arrays | None:
        """Return the arrays for `key`. `sources` includes every array whose address is in `key`."""
        entry = self._entries.get(key)
        if entry and all(reference() is not None for reference in entry.source_owners):
            cached = [array for reference in entry.results if (array := reference()) is not None]
            if len(cached) == len(entry.results):
                return cached
        results = compute_results()
        if results is not None:
            arrays = [x for x in sources if isinstance(x, np.ndarray) and is_keyed_by_address(x)]
            owners = [weakref.ref(_get_owner(array)) for array in arrays]
            self._entries[key] = _Entry([weakref.ref(array) for array in results], owners)
        return results


def _get_owner(array: NDArray[Any]) -> NDArray[Any]:
    """Return the array that keeps the memory of `array` alive, which outlives a temporary view."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
