"""Override a Model's initializers: with other constants at load, or with inputs at run time."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.errors import InvalidArgumentTypeError, InvalidArgumentValueError
from qops.graph.ir import ValueInfo
from qops.onnx.dtypes import DTYPES
from qops.onnx.model import Model


def replace_initializers(model: Model, replacements: Mapping[str, NDArray[Any]]) -> None:
    """Store `replacements` in `model`. Each needs the dtype and shape of the one in the file."""
    for name, replacement in replacements.items():
        original = model.initializers.get(name)
        if not isinstance(original, np.ndarray):
            raise InvalidArgumentValueError(
                f"add_initializer was given {name!r}, but the model has no initializer of that "
                "name and a supported type"
            )
        if replacement.dtype != original.dtype:
            raise InvalidArgumentTypeError(
                f"initializer {name!r} must be {original.dtype}, not {replacement.dtype}"
            )
        if replacement.shape != original.shape:
            raise InvalidArgumentValueError(
                f"initializer {name!r} must have shape {list(original.shape)}, "
                f"not {list(replacement.shape)}"
            )
        model.initializers[name] = replacement


def find_overridable_initializers(model: Model) -> dict[str, ValueInfo]:
    """Return, by name, the initializers that a feed may override."""
    return {
        value.name: ValueInfo(value.name, DTYPES[value.element_type], value.shape)
        for value in model.overridable_inputs
        if value.element_type in DTYPES
    }


def convert_initializers_to_inputs(model: Model, names: Collection[str]) -> None:
    """Drop the default values of the overridable initializers `names`, so they must be fed."""
    for value in model.overridable_inputs:
        if value.name in names:
            del model.initializers[value.name]
            model.inputs.append(value)
