"""The versioned state that sessions, layers, QTensor, QParams and options are pickled as.

A state is a dict with the key "format". Its values are built-in types, ndarrays and public qops
classes, so internal classes can change without invalidating stored pickles.

Format 1, which release 0.1.0 wrote, has no "format" key. It calls the constructor of a layer,
QTensor or QParams, and gives sessions and options a tuple that their `__setstate__` migrates.
"""

from __future__ import annotations

import pickle
from typing import Any, TypeAlias

PICKLE_FORMAT = 2

State: TypeAlias = dict[str, Any]


def make_state(**values: object) -> State:
    return {"format": PICKLE_FORMAT, **values}


def unpack_state(state: State, instance: object) -> State:
    """Return the values of `state`, or raise if this release cannot restore `instance` from it."""
    values = dict(state)
    pickle_format = values.pop("format", None)
    if pickle_format != PICKLE_FORMAT:
        raise pickle.UnpicklingError(
            f"this {type(instance).__name__} was pickled in format {pickle_format!r}, but this "
            f"release of qops reads formats 1 to {PICKLE_FORMAT}: upgrade qops"
        )
    return values
