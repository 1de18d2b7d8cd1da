"""Convert TensorProto messages to arrays."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.errors import DamagedModelError, ModelError, UnsupportedModelError
from qops.onnx.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    INTERNAL_DTYPES,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    DType,
    UnsupportedValue,
    get_type_name,
)
from qops.onnx.four_bit import FOUR_BIT_DTYPES, FOUR_BIT_TYPES, unpack_four_bit_values
from qops.onnx.limits import MAX_RANK, MAX_TENSOR_ELEMENTS
from qops.onnx.schema import decode_name
from qops.onnx.source import ByteArray, Extent, Source

_EXTERNAL = 1  # TensorProto.DataLocation
_MAX_INT64_DIGITS = 19
# Every other type uses int32_data, which holds the bit patterns of 16-bit floats.
_REPEATED_FIELDS: dict[DType, tuple[str, DType]] = {
    FLOAT32: ("float_data", FLOAT32),
    FLOAT64: ("double_data", FLOAT64),
    INT64: ("int64_data", INT64),
    UINT32: ("uint64_data", UINT64),
    UINT64: ("uint64_data", UINT64),
}


class TensorReader:
    """Reads one model's tensors. Tensors with the same extent share one buffer."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._external_data: dict[Extent, ByteArray] = {}

    def read_tensor(
        self, tensor: Any, raw_data_range: range | None = None
    ) -> NDArray[Any] | UnsupportedValue:
        """`raw_data_range` locates `raw_data` in the source, if the parser omitted that field."""
        dtype = INTERNAL_DTYPES.get(tensor.data_type, FOUR_BIT_DTYPES.get(tensor.data_type))
        if dtype is None:
            return UnsupportedValue(f"type {get_type_name(tensor.data_type)}")
        try:
            shape = tensor.dims[:]
            _validate_shape(shape)
            values = self._read_values(tensor, raw_data_range, dtype, math.prod(shape))
        except ModelError as error:
            raise type(error)(f"tensor {decode_name(tensor.name)!r}: {error}") from None
        if dtype == BOOL:  # kernels rely on true being exactly 1
            values = values.view(np.uint8) != 0
        return values.reshape(shape)

    def _read_values(
        self, tensor: Any, raw_data_range: range | None, dtype: DType, element_count: int
    ) -> NDArray[Any]:
        if tensor.HasField("segment"):
            raise UnsupportedModelError("segmented tensors are not supported")
        if dtype in FOUR_BIT_TYPES:
            packed = self._read_values(tensor, raw_data_range, UINT8, (element_count + 1) // 2)
            return unpack_four_bit_values(packed, dtype, element_count)
        byte_count = element_count * dtype.itemsize
        if tensor.data_location == _EXTERNAL:
            extent = _parse_extent(tensor.external_data, byte_count)
            if extent not in self._external_data:
                self._external_data[extent] = self._source.read_external_data(extent)
            return self._external_data[extent].view(dtype)
        raw_data = self._source.read_range(raw_data_range) if raw_data_range else tensor.raw_data
        if len(raw_data) == 0:
            return _read_repeated_field(tensor, dtype, element_count)
        if len(raw_data) != byte_count:
            raise DamagedModelError(
                f"the shape needs {byte_count} bytes, but raw_data has {len(raw_data)}"
            )
        return np.frombuffer(raw_data, dtype)


def _validate_shape(shape: list[int]) -> None:
    if len(shape) > MAX_RANK:
        raise UnsupportedModelError(f"rank {len(shape)} is over the limit of {MAX_RANK}")
    if shape and min(shape) < 0:
        raise DamagedModelError(f"shape {shape} has a negative dimension")
    if math.prod(filter(None, shape)) > MAX_TENSOR_ELEMENTS:
        raise UnsupportedModelError(
            f"shape {shape} is too large: the limit is {MAX_TENSOR_ELEMENTS} elements"
        )


def _parse_extent(entry_protos: Any, byte_count: int) -> Extent:
    # os.fsdecode keeps the bytes of a file name that is not UTF-8.
    entries = {decode_name(entry.key): os.fsdecode(entry.value) for entry in entry_protos}

    def parse_integer(key: str, default: int) -> int:
        text = entries.get(key, str(default))
        if not (text.isascii() and text.isdigit() and len(text) <= _MAX_INT64_DIGITS):
            raise DamagedModelError(f"external_data has the invalid {key} {text[:40]!r}")
        return int(text)

    length = parse_integer("length", byte_count)
    if length != byte_count:
        raise DamagedModelError(
            f"the shape needs {byte_count} bytes, but external_data has length {length}"
        )
    return Extent(entries.get("location", ""), parse_integer("offset", 0), length)


def _read_repeated_field(tensor: Any, dtype: DType, element_count: int) -> NDArray[Any]:
    field_name, field_dtype = _REPEATED_FIELDS.get(dtype, ("int32_data", INT32))
    elements = getattr(tensor, field_name)
    if len(elements) != element_count:
        raise DamagedModelError(
            f"the shape needs {element_count} values, but {field_name} has {len(elements)}"
        )
    field_values = np.array(elements, field_dtype)
    if field_dtype == dtype:
        return field_values
    values = field_values.astype(UINT16 if dtype in (FLOAT16, BFLOAT16) else dtype)
    if not np.array_equal(values, field_values):
        raise DamagedModelError(
            f"{field_name} has values outside the range of {get_type_name(tensor.data_type)}"
        )
    return values.view(dtype)
