"""ONNX's element types, and the subset that qops computes in."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

DType = np.dtype[Any]

FLOAT32, FLOAT16, FLOAT64 = np.dtype(np.float32), np.dtype(np.float16), np.dtype(np.float64)
UINT8, INT8 = np.dtype(np.uint8), np.dtype(np.int8)
UINT16, INT16 = np.dtype(np.uint16), np.dtype(np.int16)
UINT32, INT32 = np.dtype(np.uint32), np.dtype(np.int32)
UINT64, INT64 = np.dtype(np.uint64), np.dtype(np.int64)
BOOL = np.dtype(np.bool_)
# NumPy has no bfloat16, so this dtype holds the bit patterns.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
BFLOAT16_MAX = float.fromhex("0x1.fep127")

# The type lists that many operators share. float16 and bfloat16 are widened before a node is
# validated. Reductions, searches and sorts have kernels only for the COMMON types.
INDEX_TYPES = (INT32, INT64)
EIGHT_BIT_TYPES = (UINT8, INT8)
FLOAT_TYPES = (FLOAT32, FLOAT64)
INTEGER_TYPES = (UINT8, INT8, UINT16, INT16, UINT32, INT32, UINT64, INT64)
NUMERIC_TYPES = (*FLOAT_TYPES, *INTEGER_TYPES)
ALL_TYPES = (*NUMERIC_TYPES, BOOL)
COMMON_NUMERIC_TYPES = (FLOAT32, UINT8, INT8, INT32, INT64)
COMMON_TYPES = (*COMMON_NUMERIC_TYPES, BOOL)

# Keyed by TensorProto.DataType. A model's inputs and outputs have one of DTYPES, and its constants
# and casts one of INTERNAL_DTYPES.
DTYPES: dict[int, DType] = {
    1: FLOAT32,
    2: UINT8,
    3: INT8,
    4: UINT16,
    5: INT16,
    6: INT32,
    7: INT64,
    9: BOOL,
    10: FLOAT16,
    11: FLOAT64,
    12: UINT32,
    13: UINT64,
}
INTERNAL_DTYPES = DTYPES | {16: BFLOAT16}
TYPE_CODES = {dtype: code for code, dtype in INTERNAL_DTYPES.items()}
_TYPE_NAMES = (
    "undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 "
    "complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 "
    "int4 float4e2m1 float8e8m0 uint2 int2 float6e2m3 float6e3m2"
)


class UnsupportedValue(NamedTuple):
    """A placeholder for a tensor or attribute that qops cannot represent. Using it is an error."""

    description: str


def get_type_name(code: int) -> str:
    names = _TYPE_NAMES.split()
    return names[code] if 0 <= code < len(names) else f"number {code}"


def widen_dtype(dtype: DType) -> DType:
    """Return the type in which values declared as `dtype` are computed."""
    return FLOAT32 if dtype in (FLOAT16, BFLOAT16) else dtype


def widen_array(array: NDArray[Any]) -> NDArray[Any]:
    """Return `array` in the type in which it is computed. The conversion is exact."""
    if array.dtype != BFLOAT16:
        return array.astype(widen_dtype(array.dtype), copy=False)
    bits = array.view(np.uint16).astype(np.uint32)
    bits <<= 16
    return bits.view(FLOAT32)
