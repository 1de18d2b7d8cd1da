"""Select the products that read block-quantized weights without dequantizing them first."""

from __future__ import annotations

import numpy as np

from qops.graph.block_weights import has_float_zero_points, is_block_quantized
from qops.graph.ir import Node
from qops.graph.rewriter import Rewriter


def select_block_layers(rewriter: Rewriter) -> None:
    """Replace a MatMul by a dequantized block weight with a Linear, and fold the other uses."""
    for matmul in rewriter.iter_nodes("MatMul"):
        if gather := _find_transposed_weight(rewriter, matmul.inputs[1]):
            attrs = dict(gather.attrs)
            rewriter.update_node(matmul, op="Linear", inputs=matmul.inputs[:1], attrs=attrs)
    for gather in rewriter.iter_nodes("GatherBlocks"):
        rewriter.fold_node(gather)


def enable_int8_block_products(rewriter: Rewriter) -> None:
    for layer in rewriter.iter_nodes("Linear"):
        if is_block_quantized(layer) and not has_float_zero_points(layer):
            layer.attrs["quantizes_input"] = 1


def _find_transposed_weight(rewriter: Rewriter, value: str) -> Node | None:
    """Return the GatherBlocks of all rows of a weight, if `value` is its transposed result."""
    is_transposed = False
    while transpose := rewriter.get_producer(value, "Transpose"):
        if list(transpose.attrs.get("perm", [1, 0])) != [1, 0]:
            return None
        is_transposed, value = not is_transposed, transpose.inputs[0]
    gather = rewriter.get_producer(value, "GatherBlocks")
    if not gather or not is_transposed or gather.inputs[0] not in rewriter.constants:
        return None
    all_rows = np.arange(len(gather.attrs["weight"]))
    return gather if np.array_equal(rewriter.constants[gather.inputs[0]], all_rows) else None
