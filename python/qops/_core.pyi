from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qops._arguments import Clamp, Sizes

def available_isas() -> list[str]: ...
def get_isa() -> str: ...
def set_isa(name: str) -> None: ...
def get_num_threads() -> int: ...
def set_num_threads(n: int) -> None: ...
def in_standard_float_mode(function: Callable[[], None]) -> None: ...

# The native half of the operator API. None as QParams marks a plain float32 array.

_Array: TypeAlias = NDArray[Any]

class QParams:
    def __init__(
        self, scales: list[float], zero_points: list[int], dtype: np.dtype[Any], axis: int | None, /
    ) -> None: ...
    def scales(self) -> NDArray[np.float32]: ...
    def zero_points(self) -> NDArray[np.int32]: ...
    def dtype(self) -> np.dtype[Any]: ...
    def axis(self) -> int | None: ...

class Layer: ...

def check_params(params: QParams, data: _Array, /) -> None: ...
def choose_qparams(
    x: _Array, dtype: np.dtype[Any], axis: int | None, symmetric: bool, /
) -> QParams: ...
def quantize(x: _Array, params: QParams, rounding: str, out: _Array | None, /) -> _Array: ...
def dequantize(q: _Array, params: QParams, out: _Array | None, /) -> _Array: ...
def lround(x: _Array, /) -> _Array: ...
def lround_float64(bits: _Array, /) -> _Array: ...
def add(
    a: _Array,
    a_params: QParams,
    b: _Array,
    b_params: QParams,
    out_params: QParams,
    rounding: str,
    relu: bool,
    out: _Array | None,
    /,
) -> _Array: ...

mul = add

def avg_pool2d(
    x: _Array,
    params: QParams | None,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    clamp: Clamp | None,
    out_params: QParams | None,
    /,
) -> _Array: ...
def global_avg_pool2d(
    x: _Array, params: QParams | None, clamp: Clamp | None, out_params: QParams | None, /
) -> _Array: ...
def max_pool2d(
    x: _Array,
    params: QParams | None,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    /,
) -> _Array: ...
def linear(weight: _Array, params: QParams | None, bias: _Array | None, /) -> Layer: ...
def conv2d(
    weight: _Array,
    params: QParams | None,
    bias: _Array | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    /,
) -> Layer: ...
def call_layer(
    layer: Layer,
    x: _Array,
    params: QParams | None,
    out_params: QParams | None,
    relu: bool,
    clamp: Clamp | None,
    out: _Array | None,
    /,
) -> _Array: ...
def matmul_int(a: _Array, a_params: QParams, b: _Array, b_params: QParams, /) -> _Array: ...
def requantize(
    acc: _Array,
    a_params: QParams,
    b_params: QParams,
    out_params: QParams | None,
    row_offsets: _Array | None,
    col_offsets: _Array | None,
    bias: _Array | None,
    groups: int,
    relu: bool,
    out: _Array | None,
    /,
) -> _Array: ...

# The native half of InferenceSession.

def operator_names() -> list[str]: ...

class Program:
    """Prepared operators over values numbered from 0; -1 stands for an omitted one.

    Build it in execution order. It copies what it keeps, and cannot change once it has run.
    """

    def __init__(self, value_count: int) -> None: ...
    def set_constant(self, id: int, array: _Array) -> None: ...
    def add_step(
        self,
        op: str,
        name: str,
        inputs: Sequence[int],
        outputs: Sequence[int],
        attrs: dict[str, Any],
        late: Mapping[str, int],
        release: Sequence[int],
    ) -> None:
        """`late` maps attributes to the values that supply them. `release` is dropped after."""

    def run(
        self,
        input_ids: Sequence[int],
        arrays: Sequence[_Array],
        output_ids: Sequence[int],
        threads: int | None = None,
        max_bytes: int | None = None,
    ) -> list[_Array]:
        """New C-contiguous arrays. Any one allocation over `max_bytes` raises MemoryError."""

    def profile(
        self,
        input_ids: Sequence[int],
        arrays: Sequence[_Array],
        output_ids: Sequence[int],
        threads: int | None = None,
    ) -> list[tuple[str, float, float, int]]:
        """Each step's kernel, start and duration in seconds, and multiply-adds."""

def measure_peak(integer: bool) -> float: ...
