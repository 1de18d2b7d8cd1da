"""QParams and QTensor, and the helpers that pass them to and from the native operators."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from qops import _core
from qops._arguments import (
    convert_to_array,
    convert_to_dtype,
    convert_to_float32,
    convert_to_int,
    convert_to_integers,
    narrow_integers,
    view_as_array,
)
from qops.pickling import State, make_state, unpack_state


class QParams:
    """Affine quantization parameters: real = (quantized - zero_point) * scale.

    Scales are positive and finite, and are kept as float32. `dtype` is np.uint8 or np.int8, and
    must hold the zero points. With `axis`, either may be a 1-D array that has an entry for each
    index of that axis. QParams are immutable.
    """

    __slots__ = ("_native",)

    def __init__(
        self,
        scale: ArrayLike,
        zero_point: ArrayLike = 0,
        dtype: DTypeLike = np.uint8,
        axis: int | None = None,
    ) -> None:
        scales = convert_to_float32(scale, "scale")
        zero_points = narrow_integers(
            convert_to_array(zero_point, "zero_point"), np.dtype(np.int64), "zero_point"
        )
        for name, values in ("scale", scales), ("zero_point", zero_points):
            if values.ndim > 1:
                raise ValueError(f"{name} must be a number or 1-D, not of shape {values.shape}")
            if values.ndim == 1 and axis is None:
                raise ValueError(f"{name} is an array, so it needs an axis")
        if scales.ndim == zero_points.ndim == 1 and scales.size != zero_points.size:
            raise ValueError(
                f"scale has {scales.size} entries but zero_point has {zero_points.size}"
            )
        self._native = _core.QParams(
            scales.ravel().tolist(),
            zero_points.ravel().tolist(),
            convert_to_dtype(dtype),
            None if axis is None else convert_to_int(axis, "axis"),
        )

    @property
    def scale(self) -> Any:
        """An np.float32, or with an axis a read-only float32 array."""
        scales = self._native.scales()
        return scales[0] if self.axis is None else make_read_only(scales)

    @property
    def zero_point(self) -> Any:
        """An int, or with an axis a read-only int32 array."""
        zero_points = self._native.zero_points()
        return int(zero_points[0]) if self.axis is None else make_read_only(zero_points)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._native.dtype()

    @property
    def axis(self) -> int | None:
        return self._native.axis()

    def _make_comparison_key(self) -> tuple[object, ...]:
        native = self._native
        return native.scales().tobytes(), native.zero_points().tobytes(), self.dtype, self.axis

    def __eq__(self, other: object) -> bool:
        return (
            self._make_comparison_key() == other._make_comparison_key()
            if isinstance(other, QParams)
            else NotImplemented
        )

    def __hash__(self) -> int:
        return hash(self._make_comparison_key())

    def __getstate__(self) -> State:
        return make_state(
            scale=np.asarray(self.scale),
            zero_point=self.zero_point,
            dtype=self.dtype.name,
            axis=self.axis,
        )

    def __setstate__(self, state: State) -> None:
        QParams.__init__(self, **unpack_state(state, self))

    def __repr__(self) -> str:
        axis = "" if self.axis is None else f", axis={self.axis}"
        return f"QParams({self.scale!s}, {self.zero_point}, {self.dtype}{axis})"


class QTensor:
    """An 8-bit ndarray, `data`, and its quantization parameters, `params`. `data` is not copied."""

    __slots__ = ("data", "params")

    data: NDArray[Any]
    params: QParams

    def __init__(self, data: ArrayLike, params: QParams) -> None:
        native = get_native_params(params, "params")
        self.data = convert_to_integers(data, native.dtype(), "data")
        self.params = params
        _core.check_params(native, self.data)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Reject an implicit conversion, which could mean the integers or the real values."""
        if dtype is None or np.dtype(dtype) != object:
            raise TypeError(
                "a QTensor has no implicit array value: use its .data for the integers, "
                "or qops.dequantize for the real values"
            )
        container = np.empty((), object)
        container[()] = self
        return container

    def __getstate__(self) -> State:
        return make_state(data=self.data, params=self.params)

    def __setstate__(self, state: State) -> None:
        QTensor.__init__(self, **unpack_state(state, self))

    def __repr__(self) -> str:
        return f"QTensor({self.data!r}, {self.params!r})"


def make_read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


def wrap_params(native: _core.QParams) -> QParams:
    params = object.__new__(QParams)
    params._native = native
    return params


def wrap_result(data: NDArray[Any], params: QParams, out: object = None) -> QTensor:
    """Wrap an operator's result, `data`, in a QTensor without validating it.

    If `out` is a QTensor, update and return `out`, since its old `params` do not describe `data`.
    """
    tensor = out if isinstance(out, QTensor) else object.__new__(QTensor)
    tensor.data = data
    tensor.params = params
    return tensor


def get_native_params(params: QParams, name: str) -> _core.QParams:
    if not isinstance(params, QParams):
        raise TypeError(f"{name} must be a QParams, not {type(params).__name__}")
    return params._native


def get_native_out_params(out_params: QParams | None) -> _core.QParams | None:
    return None if out_params is None else get_native_params(out_params, "out_params")


def get_tensor_params(tensor: QTensor, name: str) -> _core.QParams:
    if not isinstance(tensor, QTensor):
        raise TypeError(f"{name} must be a QTensor, not {type(tensor).__name__}")
    return tensor.params._native


def unpack_operand(x: QTensor | ArrayLike, name: str) -> tuple[NDArray[Any], _core.QParams | None]:
    """Return (data, native parameters) for a QTensor `x`, and otherwise (float32 array, None)."""
    if isinstance(x, QTensor):
        return x.data, x.params._native
    return convert_to_float32(x, name), None


def get_out_array(out: object) -> NDArray[Any]:
    """Return an ndarray view of `out`, which is an ndarray, a QTensor or a CPU torch tensor."""
    if isinstance(out, np.ndarray):
        return out
    if isinstance(out, QTensor):
        return out.data
    if not hasattr(out, "__dlpack__"):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    return view_as_array(out, "out")
