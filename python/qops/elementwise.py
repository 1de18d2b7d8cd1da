"""Conversion to and from 8 bits, and elementwise arithmetic.

Results keep the memory order of the input. An operator that takes `out` checks every argument
before it writes there.
"""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from qops import _core
from qops._arguments import (
    convert_to_array,
    convert_to_dtype,
    convert_to_float32,
    convert_to_int,
    is_untyped,
)
from qops.blocks import BlockQTensor
from qops.tensors import (
    QParams,
    QTensor,
    get_native_params,
    get_out_array,
    get_tensor_params,
    wrap_params,
    wrap_result,
)

Rounding: TypeAlias = Literal["half_even", "half_away"]


def choose_qparams(
    x: ArrayLike, dtype: DTypeLike = np.uint8, *, axis: int | None = None, symmetric: bool = False
) -> QParams:
    """Parameters whose range covers zero and every element of `x`, which must be finite.

    With `axis`, each index along that axis gets its own scale and zero point. `symmetric` maps the
    largest magnitude to 127 from the middle of the range of `dtype`, which for int8 is 0.
    """
    axis = None if axis is None else convert_to_int(axis, "axis")
    return wrap_params(
        _core.choose_qparams(
            convert_to_float32(x, "x"), convert_to_dtype(dtype), axis, bool(symmetric)
        )
    )


def quantize(
    x: ArrayLike,
    params: QParams,
    *,
    rounding: Rounding = "half_even",
    out: NDArray[Any] | QTensor | None = None,
) -> QTensor:
    """round(x / scale) + zero_point, saturated to the type. NaN gives the zero point."""
    data = _core.quantize(
        convert_to_float32(x, "x"),
        get_native_params(params, "params"),
        rounding,
        None if out is None else get_out_array(out),
    )
    return wrap_result(data, params, out)


def dequantize(
    q: QTensor | BlockQTensor, *, out: NDArray[np.float32] | None = None
) -> NDArray[np.float32]:
    """(q.data - zero_point) * scale, as float32. A BlockQTensor takes no `out`."""
    if isinstance(q, BlockQTensor):
        if out is not None:
            raise TypeError("out must be None if q is a BlockQTensor")
        return _core.dequantize_blocks(q)
    params = get_tensor_params(q, "q")
    return _core.dequantize(q.data, params, None if out is None else get_out_array(out))


def lround(x: ArrayLike) -> NDArray[np.int64]:
    """The nearest int64, with ties away from zero. It saturates, and NaN gives 0.

    float64 is rounded as it is, not through float32.
    """
    array = convert_to_array(x, "x")
    if array.dtype.itemsize > 4 and array.dtype.kind in ("iuf" if is_untyped(x) else "f"):
        return _core.lround_float64(array.astype(np.float64, copy=False).view(np.int64))
    return _core.lround(convert_to_float32(array, "x"))


def add(
    a: QTensor,
    b: QTensor,
    out_params: QParams,
    *,
    rounding: Rounding = "half_even",
    relu: bool = False,
    out: NDArray[Any] | QTensor | None = None,
) -> QTensor:
    """a + b in real units, rounded once to `out_params`.

    The operands broadcast, and all parameters are per tensor. `out` may be one of the operands.
    """
    return _apply_binary_operator(_core.add, a, b, out_params, rounding, relu, out)


def mul(
    a: QTensor,
    b: QTensor,
    out_params: QParams,
    *,
    rounding: Rounding = "half_even",
    relu: bool = False,
    out: NDArray[Any] | QTensor | None = None,
) -> QTensor:
    """a * b in real units, rounded once to `out_params`.

    The operands broadcast, and all parameters are per tensor. `out` may be one of the operands.
    """
    return _apply_binary_operator(_core.mul, a, b, out_params, rounding, relu, out)


def _apply_binary_operator(
    operator: Callable[..., NDArray[Any]],
    a: QTensor,
    b: QTensor,
    out_params: QParams,
    rounding: Rounding,
    relu: bool,
    out: object,
) -> QTensor:
    a_params, b_params = get_tensor_params(a, "a"), get_tensor_params(b, "b")
    y_params = get_native_params(out_params, "out_params")
    out_array = None if out is None else get_out_array(out)
    data = operator(a.data, a_params, b.data, b_params, y_params, rounding, bool(relu), out_array)
    return wrap_result(data, out_params, out)
