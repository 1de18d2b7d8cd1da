"""Block quantization and its products in NumPy. `levels` have one quantized value per element."""

import numpy as np

from operators.reference import fma

f32 = np.float32


def split_blocks(matrix, block_size):
    """Return [rows, blocks, block_size], with zeros after the end of each row."""
    padded = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % block_size)))
    return padded.reshape(len(matrix), padded.shape[1] // block_size, block_size)


def pack_levels(levels, bits):
    """Pack the last axis of unsigned `levels` into bytes, low bits first."""
    bit_planes = levels.astype(np.uint8)[..., None] >> np.arange(bits, dtype=np.uint8) & 1
    row_bits = bit_planes.reshape(*levels.shape[:-1], levels.shape[-1] * bits)
    return np.packbits(row_bits, axis=-1, bitorder="little")


def quantize_weight(weight, bits, block_size, symmetric):
    """Return the padded levels, the scales and the zero points."""
    blocks = split_blocks(weight, block_size)
    low, high = np.minimum(blocks.min(-1), 0), np.maximum(blocks.max(-1), 0)
    if symmetric:
        scales = np.where(high > -low, -high, np.abs(low)) / f32(2 ** (bits - 1))
    else:
        scales = f32((np.float64(high) - low) / (2**bits - 1))
    divisors = np.where(scales == 0, f32(np.inf), scales)
    zero_points = np.full(scales.shape, 2 ** (bits - 1)) if symmetric else np.rint(-low / divisors)
    zero_points = zero_points.clip(0, 2**bits - 1)
    levels = (np.rint(blocks / divisors[..., None]) + zero_points[..., None]).clip(0, 2**bits - 1)
    return np.uint8(levels).reshape(len(weight), -1), scales, np.uint8(zero_points)


def dequantize_weight(levels, scales, zero_points, block_size):
    block_indices = np.arange(levels.shape[1]) // block_size
    return (f32(levels) - f32(zero_points)[:, block_indices]) * scales[:, block_indices]


def multiply_in_int8(x, levels, scales, zero_points, block_size, bias=None):
    blocks = split_blocks(x, block_size)
    magnitudes = np.abs(blocks).max(-1)
    with np.errstate(divide="ignore", over="ignore"):
        multipliers = np.where(magnitudes >= 2.0**-120, f32(127) / magnitudes, f32(0))
    activations = np.int64(np.rint(blocks * multipliers[..., None]))
    weights = np.int64(split_blocks(levels, block_size)) - zero_points[..., None]
    y = np.full((len(x), len(levels)), 0 if bias is None else bias, f32)
    for block in range(blocks.shape[1]):
        accumulators = activations[:, block] @ weights[:, block].T
        y = fma(f32(accumulators), magnitudes[:, block, None] / f32(127) * scales[:, block], y)
    return y


def multiply_in_float32(x, weight, bias=None):
    y = np.full((len(x), len(weight)), 0 if bias is None else bias, f32)
    for k in range(x.shape[1]):
        y = fma(x[:, k, None], weight[:, k], y)
    return y


def make_random_blocks(rng, shape, bits, block_size, symmetric):
    """Return levels, scales of both signs and zero points. The levels' padding is random too."""
    row_count, block_count = shape[0], -(-shape[1] // block_size)
    levels = rng.integers(0, 2**bits, (row_count, block_count * block_size), np.uint8)
    scales = rng.standard_normal((row_count, block_count), f32) / f32(2**bits)
    low, high = (2 ** (bits - 1),) * 2 if symmetric else (0, 2**bits - 1)
    return levels, scales, rng.integers(low, high, scales.shape, np.uint8, endpoint=True)
