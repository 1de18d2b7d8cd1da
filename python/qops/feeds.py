"""Describe a model's inputs and outputs, and validate the values in a feed."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qops._arguments import view_as_array
from qops.errors import InvalidArgumentTypeError, InvalidArgumentValueError
from qops.graph.ir import ValueInfo
from qops.onnx.dtypes import TYPE_CODES, get_type_name


class NodeArg(NamedTuple):
    """As in ONNX Runtime: a dimension is a size, a symbol or None, and an unknown rank is []."""

    name: str
    type: str
    shape: list[int | str | None]


def make_node_arg(value_info: ValueInfo) -> NodeArg:
    shape = list(value_info.shape or ())
    return NodeArg(value_info.name, format_tensor_type(value_info.dtype), shape)


def format_tensor_type(dtype: np.dtype[Any]) -> str:
    return f"tensor({get_type_name(TYPE_CODES[dtype])})"


class InputValidator:
    """Validates the feed's value for one input."""

    def __init__(self, value_info: ValueInfo) -> None:
        self.name = value_info.name
        self._dtype = value_info.dtype
        self._shape = value_info.shape
        self._static_dimensions = [
            (axis, size)
            for axis, size in enumerate(value_info.shape or ())
            if isinstance(size, int)
        ]

    def validate_value(self, value: Any) -> NDArray[Any]:
        array = value if type(value) is np.ndarray else self._convert_to_array(value)
        if array.dtype != self._dtype:
            if array.dtype.newbyteorder() != self._dtype:
                raise InvalidArgumentTypeError(
                    f"input {self.name!r} must be {self._dtype}, not {array.dtype}"
                )
            array = array.astype(self._dtype)
        if self._shape is not None:
            shape = array.shape
            if len(shape) != len(self._shape):
                raise self._make_shape_error(shape)
            for axis, size in self._static_dimensions:
                if shape[axis] != size:
                    raise self._make_shape_error(shape)
        return array

    def _convert_to_array(self, value: Any) -> NDArray[Any]:
        """Convert `value`. Lists and Python numbers take the input's dtype if they fit it."""
        try:
            array = view_as_array(value, f"input {self.name!r}")
        except TypeError as error:
            raise InvalidArgumentTypeError(str(error)) from error
        except ValueError as error:
            raise InvalidArgumentValueError(str(error)) from error
        if hasattr(value, "dtype") or hasattr(value, "is_tensor") or array.dtype.kind not in "biuf":
            return array
        with np.errstate(invalid="ignore"):
            converted = array.astype(self._dtype)
        return converted if self._dtype.kind == "f" or np.array_equal(converted, array) else array

    def _make_shape_error(self, shape: tuple[int, ...]) -> InvalidArgumentValueError:
        expected = ", ".join("?" if size is None else str(size) for size in self._shape or ())
        return InvalidArgumentValueError(
            f"input {self.name!r} must have shape [{expected}], not {list(shape)}"
        )
