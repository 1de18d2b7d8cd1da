"""The two stages of a quantized matrix product, with the int32 accumulators exposed."""

from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qops import _core
from qops._arguments import (
    INT32,
    convert_bias,
    convert_to_array,
    convert_to_int,
    convert_to_integers,
    is_untyped,
    narrow_integers,
)
from qops.tensors import (
    QParams,
    QTensor,
    get_native_out_params,
    get_native_params,
    get_out_array,
    wrap_result,
)

_IDENTITY_PARAMS = {np.dtype(dtype): QParams(1.0, 0, dtype) for dtype in (np.uint8, np.int8)}


def matmul_int(a: QTensor | ArrayLike, b: QTensor | ArrayLike) -> NDArray[np.int32]:
    """The exact int32 product of uint8 or int8 arrays, with the shapes of np.matmul.

    A QTensor has its zero points subtracted first: one, or one per row of `a` or column of `b`.
    Pass its `.data` to get the raw accumulator that `requantize` takes.
    """
    a, b = _convert_operand(a, "a"), _convert_operand(b, "b")
    return _core.matmul_int(a.data, a.params._native, b.data, b.params._native)


@overload
def requantize(
    acc: ArrayLike, a_params: QParams, b_params: QParams, out_params: None = None, *,
    row_offsets: ArrayLike | None = None, col_offsets: ArrayLike | None = None,
    bias: ArrayLike | None = None, groups: int = 1, relu: bool = False,
    out: NDArray[np.float32] | None = None,
) -> NDArray[np.float32]: ...  # fmt: skip
@overload
def requantize(
    acc: ArrayLike, a_params: QParams, b_params: QParams, out_params: QParams, *,
    row_offsets: ArrayLike | None = None, col_offsets: ArrayLike | None = None,
    bias: ArrayLike | None = None, groups: int = 1, relu: bool = False,
    out: NDArray[Any] | QTensor | None = None,
) -> QTensor: ...  # fmt: skip
def requantize(
    acc: ArrayLike,
    a_params: QParams,
    b_params: QParams,
    out_params: QParams | None = None,
    *,
    row_offsets: ArrayLike | None = None,
    col_offsets: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    groups: int = 1,
    relu: bool = False,
    out: NDArray[Any] | QTensor | None = None,
) -> QTensor | NDArray[np.float32]:
    """Convert `acc`, an int32 [rows, columns] block of A @ B, to float32 or to `out_params`.

    `b_params` has one entry, or with axis=1 one for each column or for each of `groups` equal
    blocks of columns. `row_offsets`, [rows] or [rows, groups], holds the sums of A over K, and is
    needed unless B's zero points are all 0. `col_offsets`, [columns], holds the sums of B over K,
    minus K times its zero point, and is needed unless A's zero point is 0. `bias` is float, or an
    int32 array in units of A's scale * B's scale.
    """
    y = _core.requantize(
        convert_to_integers(acc, INT32, "acc"),
        get_native_params(a_params, "a_params"),
        get_native_params(b_params, "b_params"),
        get_native_out_params(out_params),
        _convert_offsets(row_offsets, "row_offsets"),
        _convert_offsets(col_offsets, "col_offsets"),
        convert_bias(bias),
        convert_to_int(groups, "groups"),
        bool(relu),
        None if out is None else get_out_array(out),
    )
    return y if out_params is None else wrap_result(y, out_params, out)


def _convert_operand(value: QTensor | ArrayLike, name: str) -> QTensor:
    if isinstance(value, QTensor):
        return value
    array = convert_to_array(value, name)
    if is_untyped(value):
        array = narrow_integers(array, np.dtype(np.int8 if (array < 0).any() else np.uint8), name)
    if array.dtype not in _IDENTITY_PARAMS:
        raise TypeError(f"{name} must be uint8 or int8, not {array.dtype}")
    return wrap_result(array, _IDENTITY_PARAMS[array.dtype])


def _convert_offsets(value: ArrayLike | None, name: str) -> NDArray[np.int32] | None:
    # NumPy sums small integers as int64 or uint64, so every integer dtype is accepted.
    return None if value is None else narrow_integers(convert_to_array(value, name), INT32, name)
