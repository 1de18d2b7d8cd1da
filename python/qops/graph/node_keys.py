"""Hashable keys that are equal only for equal arrays, attributes or computations."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.graph.ir import Graph, Node

# Larger arrays are compared by address, so that no weight is read or hashed.
_MAX_COMPARED_ELEMENTS = 16


def is_keyed_by_address(array: NDArray[Any]) -> bool:
    return array.size > _MAX_COMPARED_ELEMENTS


def make_value_key(value: Any) -> Hashable:
    """The key of a large array holds its address, and is valid only while the array is alive."""
    if isinstance(value, np.ndarray):
        if is_keyed_by_address(value):
            return value.dtype, value.shape, value.strides, value.__array_interface__["data"][0]
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, Graph):
        return id(value)
    if isinstance(value, dict):
        return make_attributes_key(value)
    if isinstance(value, list | tuple):
        return tuple(map(make_value_key, value))
    return repr(value)


def make_attributes_key(attrs: Mapping[str, Any]) -> Hashable:
    return frozenset((name, make_value_key(value)) for name, value in attrs.items())


def make_node_key(node: Node, constants: Mapping[str, NDArray[Any]]) -> Hashable:
    """Nodes with equal keys compute equal outputs, unless they are stateful."""
    return (
        node.op,
        tuple([make_value_key(constants[v]) if v in constants else v for v in node.inputs]),
        tuple(map(bool, node.outputs)),
        make_attributes_key(node.attrs),
        frozenset(node.dynamic_attributes.items()),
    )
