"""Fuse the attention that the Attention node cannot express into FlexAttention.

That is attention with an 8-bit product or Q/DQ on its scores, with any number of masks, or with
operands of unknown rank.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from qops.graph.ir import Node
from qops.graph.operands import find_nan_to_zero
from qops.graph.quantization import get_quant_params, is_8_bit
from qops.graph.rewriter import Rewriter

_PRODUCT_OPS = ("MatMul", "QMatMul")
_CONVERSION_OPS = ("DequantizeLinear", "Lookup", "QuantizeLinear")
_SCORE_OPS = (*_CONVERSION_OPS, "Add", "Div", "Mul", "QAdd", "Where")
# The longest chain of nodes from the first product to the Softmax that is searched.
_MAX_CHAIN_LENGTH = 16


def fuse_flex_attention(rewriter: Rewriter) -> None:
    for softmax in rewriter.iter_nodes("Softmax"):
        if not rewriter.is_last_axis(softmax.get_attribute("axis"), softmax.inputs[0]):
            continue
        nan_to_zero = find_nan_to_zero(rewriter, softmax.outputs[0])
        score_chain = _find_score_chain(rewriter, softmax.inputs[0], _MAX_CHAIN_LENGTH)
        weight_chain = _find_weight_chain(rewriter, (nan_to_zero or softmax).outputs[0])
        if score_chain and weight_chain:
            fused = _make_fused_node(score_chain, softmax, weight_chain)
            fused.attrs["nan_to_zero"] = int(nan_to_zero is not None)
            rewriter.replace_node(weight_chain[-1], fused)
            rewriter.remove_diagnostic(softmax, "unfused")


def _make_fused_node(score_chain: list[Node], softmax: Node, weight_chain: list[Node]) -> Node:
    score_indices, terms = [], []
    for producer, node in pairwise(score_chain):
        score_indices.append(node.inputs.index(producer.outputs[0]))
        terms += [value for value in node.inputs if value != producer.outputs[0]]
    ops = [(node.op, node.attrs) for node in score_chain]
    ops += [("Softmax", {"axis": -1}), *((node.op, node.attrs) for node in weight_chain)]
    inputs = [*score_chain[0].inputs, weight_chain[-1].inputs[1], "", *terms]
    attrs = {"ops": ops, "score_indices": score_indices + [0] * len(weight_chain)}
    return Node("FlexAttention", inputs, weight_chain[-1].outputs, attrs, name=softmax.name)


def _find_score_chain(rewriter: Rewriter, value: str, max_length: int) -> list[Node] | None:
    """Return the nodes from a product to `value`, if each is fusible and has a single use."""
    node = rewriter.get_single_use_producer(value, *_PRODUCT_OPS, *_SCORE_OPS)
    if node is None or max_length == 0 or not _is_fusible(rewriter, node):
        return None
    if node.op in _PRODUCT_OPS:
        return [node]
    for operand in node.inputs[1:] if node.op == "Where" else node.inputs:
        factors = [v for v in node.inputs if v != operand and node.op in ("Div", "Mul")]
        if node.inputs.count(operand) > 1 or any(
            rewriter.get_element_count(factor) != 1 for factor in factors
        ):
            continue
        if chain := _find_score_chain(rewriter, operand, max_length - 1):
            return [*chain, node]
    return None


def _find_weight_chain(rewriter: Rewriter, value: str) -> list[Node] | None:
    """Return the conversions of `value`, and the product that has the result as first operand."""
    chain = []
    while node := rewriter.get_sole_consumer(value, *_CONVERSION_OPS, *_PRODUCT_OPS):
        if not _is_fusible(rewriter, node):
            break
        chain.append(node)
        if node.op in _PRODUCT_OPS:
            return chain if node.inputs[1] != value else None
        value = node.outputs[0]
    return None


def _is_fusible(rewriter: Rewriter, node: Node) -> bool:
    """Whether `node` gives float32 or 8 bits, and has only constant per-tensor parameters."""
    dtype = rewriter.dtypes[node.outputs[0]]
    if node.dynamic_attributes or not (dtype == np.float32 or is_8_bit(dtype)):
        return False
    if node.op == "QMatMul":
        return all(get_quant_params(node, prefix) for prefix in "ab")
    if node.op in ("DequantizeLinear", "QuantizeLinear"):
        # A mask of the lowest float32 gives a scale beyond the limit of `get_quant_params`.
        prefix = "x" if node.op == "DequantizeLinear" else "y"
        scale, zero_point = node.attrs[f"{prefix}_scale"], node.attrs[f"{prefix}_zero_point"]
        is_per_tensor = scale.size == zero_point.size == 1 and is_8_bit(zero_point.dtype)
        return bool(is_per_tensor and 0 < scale.item() < np.inf)
    return node.op in ("Lookup", "QAdd", "Where") or bool(dtype == np.float32)
