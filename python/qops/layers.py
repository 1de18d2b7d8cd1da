"""Linear and Conv2d: weights packed once, then applied to any number of inputs."""

from dataclasses import replace
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qops import _core
from qops._arguments import Clamp, Sizes, convert_bias, convert_to_int
from qops.blocks import BlockQTensor
from qops.pickling import State, make_state, unpack_state
from qops.tensors import (
    QParams,
    QTensor,
    get_native_out_params,
    get_out_array,
    make_read_only,
    unpack_operand,
    wrap_result,
)

Weight: TypeAlias = QTensor | BlockQTensor | ArrayLike


def _copy_weight(weight: Weight) -> QTensor | BlockQTensor | NDArray[np.float32]:
    """Return a copy of `weight` whose arrays are read-only."""
    if isinstance(weight, BlockQTensor):
        arrays = {name: x for name, x in vars(weight).items() if isinstance(x, np.ndarray)}
        copies: dict[str, Any] = {name: make_read_only(x.copy()) for name, x in arrays.items()}
        return replace(weight, **copies)
    data = make_read_only(unpack_operand(weight, "weight")[0].copy())
    return wrap_result(data, weight.params) if isinstance(weight, QTensor) else data


class Layer:
    """The base class of Linear and Conv2d. A layer is immutable and thread-safe.

    A layer keeps an unpacked copy of `weight` and pickles that, so a pickle loads on any CPU.
    """

    _native: _core.Layer

    def __init__(self, weight: Weight, bias: ArrayLike | None) -> None:
        self._weight = _copy_weight(weight)
        bias_array = convert_bias(bias)
        self._bias = None if bias_array is None else make_read_only(bias_array.copy())
        self._options: dict[str, Any] = {}  # the constructor's keyword arguments

    @property
    def weight(self) -> QTensor | BlockQTensor | NDArray[np.float32]:
        weight = self._weight
        # A QTensor is mutable, so each caller gets its own.
        return wrap_result(weight.data, weight.params) if isinstance(weight, QTensor) else weight

    @property
    def bias(self) -> NDArray[Any] | None:
        return self._bias

    @overload
    def __call__(
        self, x: QTensor | ArrayLike, out_params: None = None, *, relu: bool = False,
        clamp: Clamp | None = None, out: NDArray[np.float32] | None = None,
    ) -> NDArray[np.float32]: ...  # fmt: skip
    @overload
    def __call__(
        self, x: QTensor | ArrayLike, out_params: QParams, *, relu: bool = False,
        clamp: Clamp | None = None, out: NDArray[Any] | QTensor | None = None,
    ) -> QTensor: ...  # fmt: skip
    def __call__(
        self,
        x: QTensor | ArrayLike,
        out_params: QParams | None = None,
        *,
        relu: bool = False,
        clamp: Clamp | None = None,
        out: NDArray[Any] | QTensor | None = None,
    ) -> QTensor | NDArray[np.float32]:
        """Apply the layer. The result is float32, or a QTensor with `out_params`.

        A quantized layer quantizes a float `x` dynamically, per row (per image for a convolution).
        `clamp` is (min, max) in real units.
        """
        data, params = unpack_operand(x, "x")
        y = _core.call_layer(
            self._native,
            data,
            params,
            get_native_out_params(out_params),
            bool(relu),
            clamp,
            None if out is None else get_out_array(out),
        )
        return y if out_params is None else wrap_result(y, out_params, out)

    def __getstate__(self) -> State:
        return make_state(weight=self.weight, bias=self.bias, **self._options)

    def __setstate__(self, state: State) -> None:
        arguments = unpack_state(state, self)
        type(self).__init__(self, arguments.pop("weight"), arguments.pop("bias"), **arguments)

    def __repr__(self) -> str:
        weight = self._weight
        element_type = f"{weight.bits} bits" if isinstance(weight, BlockQTensor) else weight.dtype
        return f"<qops.{type(self).__name__}: {element_type} {list(weight.shape)}>"


class Linear(Layer):
    """x [..., in] -> [..., out], with `weight` [out, in].

    A QTensor weight has one scale, or one for each output (axis=0); a float weight makes a float
    layer. `bias` is float, or an int32 array in units of input scale * weight scale. With a
    BlockQTensor weight, `x` and `bias` are float, and each block of `x` is quantized to int8.
    """

    def __init__(self, weight: Weight, bias: ArrayLike | None = None) -> None:
        super().__init__(weight, bias)
        if isinstance(self._weight, BlockQTensor):
            self._native = _core.block_linear(self._weight, self._bias)
        else:
            self._native = _core.linear(*unpack_operand(self._weight, "weight"), self._bias)


class Conv2d(Layer):
    """x [N, in, H, W] -> [N, out, H', W'], with `weight` [out, in / groups, h, w].

    `weight` and `bias` are as for Linear. Sizes are an int or (height, width), and `padding` may
    also be (top, left, bottom, right). A quantized layer returns channels-last memory, and a float
    layer keeps the memory order of its input.
    """

    def __init__(
        self,
        weight: QTensor | ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> None:
        super().__init__(weight, bias)
        if isinstance(self._weight, BlockQTensor):
            raise TypeError("weight must be a QTensor or a float array, not a BlockQTensor")
        groups = convert_to_int(groups, "groups")
        self._native = _core.conv2d(
            *unpack_operand(self._weight, "weight"), self._bias, stride, padding, dilation, groups
        )
        options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        self._options = {name: np.asarray(value).tolist() for name, value in options.items()}
