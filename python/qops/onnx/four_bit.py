"""ONNX's int4 and uint4, which only initializers may have, and only dequantizing operators read.

NumPy has neither, so each is a structured dtype that holds one value per byte.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

UINT4, INT4 = np.dtype([("uint4", np.uint8)]), np.dtype([("int4", np.int8)])
FOUR_BIT_TYPES = (UINT4, INT4)
# Keyed by TensorProto.DataType.
FOUR_BIT_DTYPES: dict[int, np.dtype[Any]] = {21: UINT4, 22: INT4}


def unpack_four_bit_values(packed: NDArray[Any], dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    """Return the first `count` values of the uint8 vector `packed`, low nibble first."""
    values = np.stack([packed << 4, packed], axis=-1).reshape(-1)[:count].view(dtype[0])
    values >>= 4  # extends the sign of int8
    return values.view(dtype)


def view_four_bit_values(array: NDArray[Any]) -> NDArray[Any]:
    """View a 4-bit `array` as int8 or uint8. Any other `array` is returned unchanged."""
    return array.view(array.dtype[0]) if array.dtype in FOUR_BIT_TYPES else array
