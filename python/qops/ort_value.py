"""OrtValue: ONNX Runtime's tensor handle, which in qops wraps a NumPy array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from qops.feeds import format_tensor_type
from qops.onnx.dtypes import DTYPES, TYPE_CODES
from qops.ort_api import OrtApiObject


class OrtValue(OrtApiObject):
    """A tensor in CPU memory. It shares the memory of the array that it was created from."""

    __slots__ = ("_array",)

    def __init__(self, array: NDArray[Any]) -> None:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"an OrtValue wraps a NumPy array, not {type(array).__name__}")
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        validate_device_type(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> OrtValue:
        validate_device_type(device_type)
        return cls(np.zeros(shape, convert_element_type(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        return cls(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        return self._array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        source = np.asarray(data)
        if (source.dtype, source.shape) != (self._array.dtype, self._array.shape):
            raise ValueError(
                f"data must be {self._array.dtype} with shape {self.shape()}, "
                f"not {source.dtype} with shape {list(source.shape)}"
            )
        self._array[...] = source

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return format_tensor_type(self._array.dtype)

    def element_type(self) -> int:
        return TYPE_CODES[self._array.dtype]

    def data_ptr(self) -> int:
        if not self._array.flags.c_contiguous:
            raise ValueError(f"data_ptr needs a row-major array, not strides {self._array.strides}")
        return int(self._array.ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True


def validate_device_type(device_type: str) -> None:
    if device_type != "cpu":
        raise ValueError(f"qops runs only on the CPU, but device_type is {device_type!r}")


def convert_element_type(element_type: DTypeLike | int) -> np.dtype[Any]:
    """Return the dtype for a NumPy type or an ONNX TensorProto.DataType."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in DTYPES:
        raise TypeError(f"qops does not support the ONNX element_type {element_type}")
    return DTYPES[element_type]
