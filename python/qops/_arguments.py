"""Convert arguments to ndarrays, without a copy where none is needed.

An array keeps its kind: only floats are converted, to float32. Lists and Python numbers have no
dtype of their own, so they take the requested dtype. Error messages call the argument `name`.
"""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Sizes: TypeAlias = int | Sequence[int]
Clamp: TypeAlias = tuple[float | None, float | None]

FLOAT32 = np.dtype(np.float32)
INT32 = np.dtype(np.int32)


def is_untyped(value: object) -> bool:
    return isinstance(value, list | tuple | range | int)


def convert_to_array(value: Any, name: str) -> NDArray[Any]:
    if type(value) is np.ndarray:
        return value
    # NumPy has no bfloat16, and float32 holds each one exactly.
    if hasattr(value, "is_cpu") and str(value.dtype) == "torch.bfloat16":
        value = value.float()
    return view_as_array(value, name)


def view_as_array(value: Any, name: str) -> NDArray[Any]:
    """Return `value` as an ndarray of its own dtype, which shares the memory of any tensor."""
    if isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked elements: pass its .filled(value)")
    # A torch tensor that tracks gradients shares its memory only once detached.
    if getattr(value, "requires_grad", False):
        value = value.detach()
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        error_type = ValueError if isinstance(error, ValueError) else TypeError
        raise error_type(f"{name} cannot be read as an array: {error}") from error
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must be an array of numbers, not {type(value).__name__}")
    return array


def convert_to_float32(value: ArrayLike, name: str) -> NDArray[np.float32]:
    if type(value) is np.ndarray and value.dtype is FLOAT32:
        return value
    array = convert_to_array(value, name)
    if array.dtype.kind not in ("iuf" if is_untyped(value) else "f"):
        raise TypeError(f"{name} must hold floats, not {array.dtype}")
    # Values beyond float32 become infinities, which every operator handles.
    with np.errstate(over="ignore"):
        return array.astype(FLOAT32, copy=False)


def narrow_integers(array: NDArray[Any], dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """Cast the integers in `array` to `dtype`, and raise ValueError if one is out of range."""
    if array.dtype == dtype:
        return array
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    result = array.astype(dtype)
    if (result != array).any():
        raise ValueError(f"{name} has values that do not fit {dtype}")
    return result


def convert_to_integers(value: ArrayLike, dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    array = convert_to_array(value, name)
    if array.dtype is dtype:
        return array
    if not is_untyped(value) and array.dtype.newbyteorder("=") != dtype:
        raise TypeError(f"{name} must be {dtype}, not {array.dtype}")
    return narrow_integers(array, dtype, name)


def convert_bias(value: ArrayLike | None) -> NDArray[Any] | None:
    """Return `value` as float32 in real units, or as int32 in units of the accumulator."""
    if value is None:
        return None
    if is_untyped(value) or convert_to_array(value, "bias").dtype.kind == "f":
        return convert_to_float32(value, "bias")
    return convert_to_integers(value, INT32, "bias")


def convert_to_int(value: SupportsIndex, name: str) -> int:
    try:
        integer = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not -(2**31) <= integer < 2**31:
        raise ValueError(f"{name} {integer} is out of range")
    return integer


def convert_to_dtype(value: DTypeLike) -> np.dtype[Any]:
    try:
        return np.dtype(value)
    except TypeError:
        raise TypeError(f"dtype must be np.uint8 or np.int8, not {value!r}") from None
