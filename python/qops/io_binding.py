"""IOBinding: a session's inputs and outputs, bound to the caller's buffers ahead of a run."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from qops.errors import InvalidArgumentValueError
from qops.ort_api import OrtApiObject
from qops.ort_value import OrtValue, convert_element_type, validate_device_type

if TYPE_CHECKING:
    from qops.session import InferenceSession


class IOBinding(OrtApiObject):
    """The argument of `InferenceSession.run_with_iobinding`. One thread at a time may use it.

    A run reads the bound inputs in place, and computes only the bound outputs. The memory at a
    `buffer_ptr` must stay valid until the binding is cleared or replaced.
    """

    def __init__(self, session: InferenceSession) -> None:
        self._output_names = [value.name for value in session.get_outputs()]
        self._input_feed: dict[str, Any] = {}
        # By output name, in the order of binding. None lets the run allocate the output.
        self._destinations: dict[str, NDArray[Any] | None] = {}
        self._results: list[NDArray[Any]] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._input_feed[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._input_feed[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        validate_device_type(device_type)
        self._input_feed[name] = _view_buffer(buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run allocates the output."""
        validate_device_type(device_type)
        if buffer_ptr is None:
            self._bind_destination(name, None)
        elif element_type is None or shape is None:
            raise ValueError(
                f"output {name!r} has a buffer_ptr, so it needs element_type and shape"
            )
        else:
            self._bind_destination(name, _view_buffer(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_destination(name, ortvalue.numpy())

    def get_outputs(self) -> list[OrtValue]:
        """Return the last run's outputs, in the order in which they were bound."""
        return [OrtValue(result) for result in self._results]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [result.copy() for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._input_feed.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """CPU memory needs no synchronization."""

    def synchronize_outputs(self) -> None:
        """CPU memory needs no synchronization."""

    def _bind_destination(self, name: str, destination: NDArray[Any] | None) -> None:
        if name not in self._output_names:
            raise InvalidArgumentValueError(
                f"there is no output {name!r}; the model has {self._output_names}"
            )
        self._destinations[name] = destination


def _view_buffer(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> NDArray[Any]:
    dtype = convert_element_type(element_type)
    byte_count = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or (byte_count and not address):
        raise ValueError(f"buffer_ptr {address} with shape {list(shape)} is not a valid buffer")
    if not byte_count:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * byte_count).from_address(address)))
