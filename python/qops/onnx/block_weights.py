"""Convert ONNX's block-quantized weights to the attributes of Linear and GatherBlocks.

A weight that is already in the native layout is viewed, not copied. Nodes that share a weight get
the same arrays, so the runtime packs it once.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qops.graph.node_keys import make_value_key
from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import FLOAT32, UINT8

MIN_BLOCK_SIZE, MAX_BLOCK_SIZE = 16, 256

Array = NDArray[Any]


class BlockFormat(NamedTuple):
    """A matrix of `row_count` x `depth` elements. `block_size` is a multiple of MIN_BLOCK_SIZE."""

    row_count: int
    depth: int
    bits: int
    block_size: int

    @property
    def block_count(self) -> int:
        return -(-self.depth // self.block_size)

    @property
    def row_size_bytes(self) -> int:
        return self.block_count * self.block_size * self.bits // 8

    def make_native(self) -> BlockFormat:
        """Return the format with the largest native block size that divides `block_size`."""
        return self._replace(block_size=math.gcd(self.block_size, MAX_BLOCK_SIZE))


def derive_array(
    ctx: LoweringContext, convert: Callable[..., Array], source: Array, *arguments: Any
) -> Array:
    """Return `convert(source, *arguments)`, computed once for all nodes of the model."""
    key = convert, make_value_key(source), arguments
    results = ctx.array_cache.get_or_compute(key, [source], lambda: [convert(source, *arguments)])
    assert results
    return results[0]


def make_block_attributes(
    ctx: LoweringContext,
    block_format: BlockFormat,
    data: Array,
    scales: Array,
    zero_points: Array | None,
) -> dict[str, Any]:
    """Return the native attributes.

    `data` is uint8 [row_count, bytes], with the low bits of a byte first. `scales` and
    `zero_points` are [row_count, block_count], with one zero point per element.
    """
    native_format = block_format.make_native()
    attrs = {
        "weight": derive_array(ctx, _resize_rows, data, native_format.row_size_bytes),
        "block_scales": derive_array(ctx, _convert_parameter, scales, block_format),
        "depth": native_format.depth,
        "bits": native_format.bits,
        "block_size": native_format.block_size,
    }
    if zero_points is not None:
        attrs["block_zero_points"] = derive_array(
            ctx, _convert_parameter, zero_points, block_format
        )
    return attrs


def _resize_rows(data: Array, row_size_bytes: int) -> Array:
    padding = row_size_bytes - data.shape[1]
    return np.pad(data, ((0, 0), (0, padding))) if padding > 0 else data[:, :row_size_bytes]


def _convert_parameter(parameter: Array, block_format: BlockFormat) -> Array:
    """Return a float32 or uint8 `parameter` for each native block."""
    native_format = block_format.make_native()
    if native_format != block_format:
        first_elements = np.arange(native_format.block_count) * native_format.block_size
        parameter = parameter[:, first_elements // block_format.block_size]
    return parameter if parameter.dtype == UINT8 else parameter.astype(FLOAT32, copy=False)


def unpack_bits(packed: Array, bits: int, count: int) -> Array:
    """Return the first `count` fields of `bits` bits in each row of `packed`, one per byte."""
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=UINT8) & (2**bits - 1)
    unpacked: Array = fields.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)
    return unpacked[..., :count]


def convert_to_unsigned(values: Array, bits: int) -> Array:
    """Add 2 ** (bits - 1) to int8 `values`. uint8 `values` are unchanged."""
    return values if values.dtype == UINT8 else values.view(UINT8) + np.uint8(2 ** (bits - 1))


def pack_bits(values: Array, bits: int) -> Array:
    """Pack each row of int8 or uint8 `values`, made unsigned, in fields of 4 or 8 `bits`."""
    values = convert_to_unsigned(values, bits)
    if bits == 8:
        return values
    packed = values[:, ::2].copy()
    packed[:, : values.shape[1] // 2] |= values[:, 1::2] << 4
    return packed


def convert_unpacked_weight(
    ctx: LoweringContext,
    block_format: BlockFormat,
    values: Array,
    scales: Array,
    zero_points: Array | None,
) -> dict[str, Any]:
    """Pack int8 or uint8 `values`, whose default zero point is 0, into native attributes."""
    if zero_points is not None:
        zero_points = derive_array(ctx, convert_to_unsigned, zero_points, block_format.bits)
    elif values.dtype == UINT8:
        zero_points = derive_array(ctx, np.zeros_like, scales, UINT8)
    data = derive_array(ctx, pack_bits, values, block_format.bits)
    return make_block_attributes(ctx, block_format, data, scales, zero_points)
