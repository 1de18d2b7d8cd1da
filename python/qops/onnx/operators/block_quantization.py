"""The operators that read block-quantized weights."""

from __future__ import annotations

import numpy as np

from qops.errors import ModelError
from qops.onnx.block_weights import (
    MIN_BLOCK_SIZE,
    Array,
    BlockFormat,
    convert_unpacked_weight,
    derive_array,
    make_block_attributes,
    unpack_bits,
)
from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import FLOAT32, INDEX_TYPES, UINT8
from qops.onnx.four_bit import FOUR_BIT_TYPES, view_four_bit_values
from qops.onnx.limits import MAX_TENSOR_ELEMENTS
from qops.onnx.registry import Attribute, lowers, make_enum, make_required

_INT8_ACCURACY_LEVEL = 4
_BITS = make_enum(4, 2, 8)
_BLOCK_SIZE = Attribute(int, 128, tuple(MIN_BLOCK_SIZE << shift for shift in range(13)))
_DIMENSION = Attribute(int, None, range(MAX_TENSOR_ELEMENTS + 1), is_required=True)


def _find_weight_array(ctx: LoweringContext, value: str) -> Array | None:
    """Return the constant `value` as the file stores it, with one element for each 4-bit value."""
    array = None if ctx.get_producer(value, "DequantizeLinear") else ctx.get_stored_array(value)
    return None if array is None else view_four_bit_values(array)


def _require_weight_array(ctx: LoweringContext, value: str) -> Array:
    if (array := _find_weight_array(ctx, value)) is None:
        raise ModelError(f"input {value!r} must be constant")
    return array


def _require_matrix(ctx: LoweringContext, value: str, row_count: int, column_count: int) -> Array:
    """Return the constant `value` as a matrix. Exporters flatten or split its axes."""
    array = _require_weight_array(ctx, value)
    ctx.require(
        array.size == row_count * column_count and (array.ndim < 2 or len(array) == row_count),
        f"input {value!r} has shape {list(array.shape)}, not [{row_count}, {column_count}]",
    )
    return array.reshape(row_count, column_count)


def _read_zero_points(ctx: LoweringContext, value: str, block_format: BlockFormat) -> Array | None:
    """Return one zero point per element. uint8 ones are stored packed, as the weight is."""
    if not value:
        return None
    if ctx.get_dtype(value) != UINT8:
        return _require_matrix(ctx, value, block_format.row_count, block_format.block_count)
    packed = _require_matrix(
        ctx, value, block_format.row_count, -(-block_format.block_count * block_format.bits // 8)
    )
    return derive_array(ctx, unpack_bits, packed, block_format.bits, block_format.block_count)


@lowers(
    "com.microsoft.MatMulNBits",
    "float32 uint8 float32 T? int32? float32?",
    T=(UINT8, FLOAT32),
    K=_DIMENSION,
    N=_DIMENSION,
    accuracy_level=make_enum(0, 1, 2, 3, _INT8_ACCURACY_LEVEL),
    bits=_BITS,
    block_size=make_required(_BLOCK_SIZE),
    weight_prepacked=make_enum(0),
)
def lower_matmul_nbits(ctx: LoweringContext) -> str:
    """Constant weights. `g_idx` must not reorder the blocks."""
    x, data, scales, zero_points, block_indices, bias = ctx.inputs
    block_format = BlockFormat(*(ctx.attrs[name] for name in ("N", "K", "bits", "block_size")))
    attrs = make_block_attributes(
        ctx,
        block_format,
        _require_matrix(ctx, data, block_format.row_count, block_format.row_size_bytes),
        _require_matrix(ctx, scales, block_format.row_count, block_format.block_count),
        _read_zero_points(ctx, zero_points, block_format),
    )
    if block_indices:
        indices = _require_weight_array(ctx, block_indices).ravel()[: block_format.depth]
        ctx.require(
            indices.size == block_format.depth
            and (indices == np.arange(indices.size) // block_format.block_size).all(),
            f"g_idx {block_indices!r} reorders the blocks, which is not supported",
        )
    has_float_zero_points = zero_points and ctx.get_dtype(zero_points) == FLOAT32
    if ctx.attrs["accuracy_level"] == _INT8_ACCURACY_LEVEL and not has_float_zero_points:
        attrs["quantizes_input"] = 1
    if ctx.get_constant(bias) is None:
        return ctx.emit_sum(ctx.emit("Linear", x, **attrs), bias)
    return ctx.emit("Linear", x, params={"bias": bias}, **attrs)


@lowers(
    "com.microsoft.GatherBlockQuantized",
    "T I float32 T?",
    T=(UINT8, *FOUR_BIT_TYPES),
    I=INDEX_TYPES,
    bits=_BITS,
    block_size=_BLOCK_SIZE,
    gather_axis=make_enum(0, -2),
    quantize_axis=make_enum(1, -1),
)
def lower_gather_block_quantized(ctx: LoweringContext) -> str:
    """A constant table of rank 2."""
    data, indices, scales, zero_points = ctx.inputs
    table = _require_weight_array(ctx, data)
    ctx.require(table.ndim == 2, f"input {data!r} has rank {table.ndim}, not 2")
    is_packed = ctx.get_dtype(data) == UINT8
    bits = ctx.attrs["bits"] if is_packed else 4
    depth = table.shape[1] * 8 // bits if is_packed else table.shape[1]
    block_format = BlockFormat(len(table), depth, bits, ctx.attrs["block_size"])
    attrs = (make_block_attributes if is_packed else convert_unpacked_weight)(
        ctx,
        block_format,
        table,
        _require_matrix(ctx, scales, block_format.row_count, block_format.block_count),
        _read_zero_points(ctx, zero_points, block_format),
    )
    return ctx.emit("GatherBlocks", indices, dtype=FLOAT32, **attrs)


def try_lower_block_weight(ctx: LoweringContext) -> str | None:
    """Lower a blocked DequantizeLinear of a constant matrix so that a product can keep it packed.

    Returns None if the node has another form.
    """
    x, _, zero_point = ctx.inputs
    values, scales, zero_points = (_find_weight_array(ctx, value) for value in ctx.inputs)
    axis, block_size = ctx.attrs["axis"], ctx.attrs["block_size"]
    if values is None or scales is None or (zero_point and zero_points is None):
        return None
    is_byte_matrix = values.ndim == 2 and values.itemsize == 1 and values.size
    if not (is_byte_matrix and -2 <= axis < 2 and block_size and block_size % MIN_BLOCK_SIZE == 0):
        return None
    is_transposed = axis % 2 == 0
    if is_transposed:
        values, scales = values.T, scales.T
        zero_points = None if zero_points is None else zero_points.T
    bits = 4 if ctx.get_dtype(x) in FOUR_BIT_TYPES else 8
    block_format = BlockFormat(len(values), values.shape[1], bits, block_size)
    shape = block_format.row_count, block_format.block_count
    if scales.shape != shape or (zero_points is not None and zero_points.shape != shape):
        return None
    attrs = convert_unpacked_weight(ctx, block_format, values, scales, zero_points)
    all_rows = ctx.add_constant(derive_array(ctx, _list_row_indices, values))
    weight = ctx.emit("GatherBlocks", all_rows, dtype=FLOAT32, **attrs)
    return ctx.emit("Transpose", weight, perm=[1, 0]) if is_transposed else weight


def _list_row_indices(matrix: Array) -> Array:
    return np.arange(len(matrix), dtype=np.int64)
