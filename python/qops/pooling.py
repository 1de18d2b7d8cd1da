"""Average and max pooling of [N, C, H, W] images.

Planar and channels-last memory give the same values, and the result keeps the input's order.
"""

from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qops import _core
from qops._arguments import Clamp, Sizes
from qops.elementwise import quantize
from qops.tensors import QParams, QTensor, get_native_out_params, unpack_operand, wrap_result


@overload
def avg_pool2d(
    x: QTensor, kernel: Sizes, *, stride: Sizes | None = None, padding: Sizes = 0,
    ceil_mode: bool = False, count_include_pad: bool = True, clamp: Clamp | None = None,
    out_params: QParams | None = None,
) -> QTensor: ...  # fmt: skip
@overload
def avg_pool2d(
    x: ArrayLike, kernel: Sizes, *, stride: Sizes | None = None, padding: Sizes = 0,
    ceil_mode: bool = False, count_include_pad: bool = True, clamp: Clamp | None = None,
    out_params: None = None,
) -> NDArray[np.float32]: ...  # fmt: skip
@overload
def avg_pool2d(
    x: ArrayLike, kernel: Sizes, *, stride: Sizes | None = None, padding: Sizes = 0,
    ceil_mode: bool = False, count_include_pad: bool = True, clamp: Clamp | None = None,
    out_params: QParams,
) -> QTensor: ...  # fmt: skip
def avg_pool2d(
    x: QTensor | ArrayLike,
    kernel: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    clamp: Clamp | None = None,
    out_params: QParams | None = None,
) -> QTensor | NDArray[np.float32]:
    """The mean of each window, limited to `clamp`, which is (min, max) in real units.

    Sizes are an int or (height, width), and `padding` may also be (top, left, bottom, right).
    `stride` defaults to `kernel`. `ceil_mode` keeps a last window that extends past the padding. A
    QTensor keeps its parameters unless given `out_params`.
    """
    data, params = unpack_operand(x, "x")
    y = _core.avg_pool2d(
        data,
        params,
        kernel,
        stride,
        padding,
        bool(ceil_mode),
        bool(count_include_pad),
        clamp,
        get_native_out_params(out_params),
    )
    return _wrap_pooling_result(y, x, out_params)


@overload
def global_avg_pool2d(
    x: QTensor, *, clamp: Clamp | None = None, out_params: QParams | None = None
) -> QTensor: ...
@overload
def global_avg_pool2d(
    x: ArrayLike, *, clamp: Clamp | None = None, out_params: None = None
) -> NDArray[np.float32]: ...
@overload
def global_avg_pool2d(
    x: ArrayLike, *, clamp: Clamp | None = None, out_params: QParams
) -> QTensor: ...
def global_avg_pool2d(
    x: QTensor | ArrayLike, *, clamp: Clamp | None = None, out_params: QParams | None = None
) -> QTensor | NDArray[np.float32]:
    """The mean of each channel, as [N, C, 1, 1]. The options are those of `avg_pool2d`."""
    data, params = unpack_operand(x, "x")
    y = _core.global_avg_pool2d(data, params, clamp, get_native_out_params(out_params))
    return _wrap_pooling_result(y, x, out_params)


@overload
def max_pool2d(
    x: QTensor, kernel: Sizes, *, stride: Sizes | None = None, padding: Sizes = 0,
    dilation: Sizes = 1, ceil_mode: bool = False,
) -> QTensor: ...  # fmt: skip
@overload
def max_pool2d(
    x: ArrayLike, kernel: Sizes, *, stride: Sizes | None = None, padding: Sizes = 0,
    dilation: Sizes = 1, ceil_mode: bool = False,
) -> NDArray[np.float32]: ...  # fmt: skip
def max_pool2d(
    x: QTensor | ArrayLike,
    kernel: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> QTensor | NDArray[np.float32]:
    """The largest element of each window, with `kernel`, `stride` and `padding` as in avg_pool2d.

    Padding is ignored, and NaN propagates. A QTensor keeps its parameters.
    """
    data, params = unpack_operand(x, "x")
    y = _core.max_pool2d(data, params, kernel, stride, padding, dilation, bool(ceil_mode))
    return _wrap_pooling_result(y, x, None)


def _wrap_pooling_result(
    y: NDArray[Any], x: object, out_params: QParams | None
) -> QTensor | NDArray[Any]:
    if isinstance(x, QTensor):
        return wrap_result(y, out_params or x.params)
    if out_params is None:
        return y
    if out_params.axis is not None:
        raise ValueError(f"out_params must be per tensor, but has axis={out_params.axis}")
    return quantize(y, out_params)
