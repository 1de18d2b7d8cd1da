"""Convert intermediate int8 activations to uint8, which the kernels read without a copy.

Adding 128 to both a quantized value and its zero point leaves the real value unchanged.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.graph.ir import Node
from qops.graph.nodes import get_input
from qops.graph.op_traits import selects_elements
from qops.graph.rewriter import Rewriter
from qops.graph.schemas import SCHEMAS, Trait

# The inputs and the output of these operators must have one dtype.
_SINGLE_DTYPE_OPS = ("AveragePool", "GlobalAveragePool", "QAdd", "QMul")
# These operators have small constant operands. Copying an embedding table would be too expensive.
_SMALL_CONSTANT_OPS = ("Concat", "Pad", "QAdd", "QMul")


def convert_activations_to_uint8(rewriter: Rewriter) -> None:
    visited: set[str] = set()
    for node in rewriter.iter_nodes():
        for value in node.outputs:
            if value and value not in visited and rewriter.dtypes[value] == np.int8:
                values, nodes = _find_dtype_component(rewriter, value, visited)
                if all(_can_convert(rewriter, member) for member in values):
                    _convert_values(rewriter, values, nodes)


def _copies_elements(node: Node) -> bool:
    return node.op in ("Concat", "Identity", "Pad") or selects_elements(node)


def _get_adjacent_nodes(rewriter: Rewriter, value: str) -> list[Node]:
    producer, consumers = rewriter.get_producer(value), rewriter.get_consumers(value)
    return [producer, *consumers] if producer else consumers


def _find_dtype_component(
    rewriter: Rewriter, start: str, visited: set[str]
) -> tuple[list[str], list[Node]]:
    """Return the values that must have the dtype of `start`, and their producers and consumers."""
    values, nodes = [start], dict[Node, None]()
    visited.add(start)
    for value in values:
        for node in _get_adjacent_nodes(rewriter, value):
            if node not in nodes and (node.op in _SINGLE_DTYPE_OPS or _copies_elements(node)):
                for neighbor in filter(None, (*node.inputs, *node.outputs)):
                    if neighbor not in visited and rewriter.dtypes[neighbor] == np.int8:
                        visited.add(neighbor)
                        values.append(neighbor)
            nodes[node] = None
    return values, list(nodes)


def _can_convert(rewriter: Rewriter, value: str) -> bool:
    nodes = _get_adjacent_nodes(rewriter, value)
    if value in rewriter.outputs or not all(
        _accepts_uint8(rewriter, node, value) for node in nodes
    ):
        return False
    if value in rewriter.constants:
        return all(node.op in _SMALL_CONSTANT_OPS for node in nodes)
    return rewriter.get_producer(value) is not None


def _accepts_uint8(rewriter: Rewriter, node: Node, value: str) -> bool:
    if value in node.dynamic_attributes.values():
        return False
    if node.op == "Pad":
        # An omitted or empty constant_value means 0 in either dtype.
        return rewriter.get_element_count(get_input(node, "constant_value")) == 1
    if _copies_elements(node) or node.has_trait(Trait.READS_SHAPE_ONLY):
        return True
    prefixes = _get_prefixes(node, {value})
    return bool(prefixes) and all(f"{prefix}_zero_point" in node.attrs for prefix in prefixes)


def _get_prefixes(node: Node, values: set[str]) -> list[str]:
    """Return the attribute prefixes for `values`: an input's schema name, or "y" for the output."""
    input_names = [declared.name for declared in SCHEMAS[node.op].inputs]
    pairs = [*zip(input_names, node.inputs, strict=False), ("y", node.outputs[0])]
    return [prefix for prefix, value in pairs if value in values]


def _shift_to_uint8(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.asarray(np.asarray(array, np.int8).view(np.uint8) ^ np.uint8(0x80))


def _convert_values(rewriter: Rewriter, values: list[str], nodes: list[Node]) -> None:
    for value in values:
        rewriter.dtypes[value] = np.dtype(np.uint8)
        if value in rewriter.constants:
            rewriter.constants[value] = _shift_to_uint8(rewriter.constants[value])
    converted = set(values)
    for node in nodes:
        for prefix in _get_prefixes(node, converted):
            if (name := f"{prefix}_zero_point") in node.attrs:
                node.attrs[name] = _shift_to_uint8(node.attrs[name])
