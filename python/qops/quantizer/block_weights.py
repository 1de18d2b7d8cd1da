"""Store the weights of matrix products in 4 bits, as ONNX Runtime's MatMulNBits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from qops.quantizer.editor import ModelEditor
from qops.quantizer.layers import Floats, Layer

_DOMAIN = "com.microsoft"
_BITS, _BLOCK_SIZE, _ZERO_POINT = 4, 32, 8
_INT8_ACCURACY_LEVEL = 4
# The negated quantized values to which the trials map a block's element of largest magnitude.
_EXTREME_LEVELS = (8.0, 7.0, 7.5, 8.5, 9.0, -7.0)
# The trials' temporaries for this many blocks stay in cache.
_CHUNK_BLOCK_COUNT = 2048


def write_block_model(editor: ModelEditor, layers: Sequence[Layer]) -> ModelEditor:
    """Return a copy of `editor` in which the products `layers` have 4-bit weights."""
    editor = editor.copy()
    editor.import_domain(_DOMAIN)
    for layer in layers:
        data, scales = quantize_weight_blocks(layer.weight)
        inputs = [
            layer.input,
            editor.add_constant(f"{layer.name}_weight", data),
            editor.add_constant(f"{layer.name}_scales", scales),
        ]
        if layer.bias.any():
            inputs += ["", "", editor.add_constant(f"{layer.name}_bias", layer.bias)]
        node = editor.producers[layer.product]
        if layer.output != layer.product:
            editor.replace_node(editor.producers[layer.output])
        product = helper.make_node(
            "MatMulNBits",
            inputs,
            [layer.output],
            node.name,
            domain=_DOMAIN,
            N=layer.weight.shape[0],
            K=layer.weight.shape[1],
            bits=_BITS,
            block_size=_BLOCK_SIZE,
            accuracy_level=_INT8_ACCURACY_LEVEL,
        )
        editor.replace_node(node, product)
    return editor


def quantize_weight_blocks(weight: Floats) -> tuple[NDArray[np.uint8], Floats]:
    """Return the packed [output, block, byte] data and the [output, block] scales of `weight`."""
    blocks = np.pad(weight, ((0, 0), (0, -weight.shape[1] % _BLOCK_SIZE))).reshape(-1, _BLOCK_SIZE)
    chunks = np.split(blocks, range(_CHUNK_BLOCK_COUNT, len(blocks), _CHUNK_BLOCK_COUNT))
    scales = np.concatenate([_choose_scales(chunk) for chunk in chunks])
    nibbles = (_round_blocks(blocks, scales) + _ZERO_POINT).astype(np.uint8)
    data = (nibbles[:, ::2] | nibbles[:, 1::2] << _BITS).astype(np.uint8)
    return data.reshape(len(weight), -1, _BLOCK_SIZE // 2), scales.reshape(len(weight), -1)


def _choose_scales(blocks: Floats) -> Any:
    """Round at each of _EXTREME_LEVELS, fit the scale by least squares, and keep the best fit."""
    extremes = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1)[:, None], axis=1)[:, 0]
    scales, errors = [], []
    for level in _EXTREME_LEVELS:
        rounded = _round_blocks(blocks, extremes / np.float32(-level))
        scales.append((rounded * blocks).sum(axis=1) / np.square(rounded).sum(axis=1).clip(min=1))
        errors.append(np.square(blocks - rounded * scales[-1][:, None]).sum(axis=1))
    return np.choose(np.argmin(errors, axis=0), scales)


def _round_blocks(blocks: Floats, scales: Any) -> Any:
    divisors = np.where(scales == 0, np.float32(1), scales)
    return np.rint(blocks / divisors[:, None]).clip(-_ZERO_POINT, _ZERO_POINT - 1)
