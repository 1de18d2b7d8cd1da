"""Read the attributes of a Linear or GatherBlocks node whose `weight` is block-quantized."""

from __future__ import annotations

import numpy as np

from qops.graph.ir import Node


def is_block_quantized(node: Node) -> bool:
    return "block_scales" in node.attrs


def has_float_zero_points(node: Node) -> bool:
    """Whether the zero points of `node` are float32, which prevents an int8 product."""
    zero_points = node.attrs.get("block_zero_points")
    return zero_points is not None and zero_points.dtype == np.float32


def count_weights(node: Node) -> int:
    """Return the number of elements that the attribute `weight` of any node represents."""
    if is_block_quantized(node):
        return len(node.attrs["weight"]) * int(node.attrs["depth"])
    return int(np.size(node.attrs.get("weight", ())))
