"""BlockQTensor: a weight of 2, 4 or 8 bits with one scale for each block of a row."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from qops import _core
from qops._arguments import convert_to_float32, convert_to_int, convert_to_integers
from qops.pickling import State, make_state, unpack_state

_UINT8 = np.dtype(np.uint8)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class BlockQTensor:
    """A matrix of `shape` [out, in], with real = (quantized - zero_point) * scale in each block.

    A row has ceil(in / block_size) blocks. `data` is uint8 [out, blocks * block_size * bits / 8]
    with the low bits of a byte first, as in ONNX Runtime's MatMulNBits. `scales` is float32
    [out, blocks]. `zero_points` is uint8 [out, blocks], or None if all are 2 ** (bits - 1). The
    arrays are not copied.
    """

    data: NDArray[np.uint8]
    scales: NDArray[np.float32]
    zero_points: NDArray[np.uint8] | None
    shape: tuple[int, int]
    bits: int
    block_size: int

    def __init__(
        self,
        data: ArrayLike,
        scales: ArrayLike,
        zero_points: ArrayLike | None = None,
        *,
        shape: tuple[int, int],
        bits: int = 4,
        block_size: int = 32,
    ) -> None:
        if np.ndim(shape) != 1 or len(shape) != 2:
            raise ValueError(f"shape must be (out, in), not {shape!r}")
        if zero_points is not None:
            zero_points = convert_to_integers(zero_points, _UINT8, "zero_points")
        vars(self).update(
            data=convert_to_integers(data, _UINT8, "data"),
            scales=convert_to_float32(scales, "scales"),
            zero_points=zero_points,
            shape=tuple(convert_to_int(extent, "shape") for extent in shape),
            bits=convert_to_int(bits, "bits"),
            block_size=convert_to_int(block_size, "block_size"),
        )
        _core.check_blocks(self)
        if len(self.data) != self.shape[0]:
            raise ValueError(f"data has {len(self.data)} rows, but shape is {self.shape}")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        raise TypeError(
            "a BlockQTensor has no implicit array value: use qops.dequantize for the real values"
        )

    def __getstate__(self) -> State:
        return make_state(**{field.name: getattr(self, field.name) for field in fields(self)})

    def __setstate__(self, state: State) -> None:
        BlockQTensor.__init__(self, **unpack_state(state, self))

    def __repr__(self) -> str:
        return (
            f"<qops.BlockQTensor: {self.bits} bits {list(self.shape)}, blocks of {self.block_size}>"
        )


def quantize_blocks(
    weight: ArrayLike, *, bits: int = 4, block_size: int = 32, symmetric: bool = True
) -> BlockQTensor:
    """Quantize a finite float `weight` [out, in] for Linear, with one scale per block of a row.

    `bits` is 2, 4 or 8, and `block_size` is 16, 32, 64, 128 or 256. A row's last block may be
    short. Unless `symmetric`, each block also gets a zero point.
    """
    array = convert_to_float32(weight, "weight")
    bits, block_size = convert_to_int(bits, "bits"), convert_to_int(block_size, "block_size")
    data, scales, zero_points = _core.quantize_blocks(array, bits, block_size, bool(symmetric))
    shape = len(array), array.shape[1]
    return BlockQTensor(data, scales, zero_points, shape=shape, bits=bits, block_size=block_size)
