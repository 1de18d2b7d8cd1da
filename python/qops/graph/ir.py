"""The graph that the importer builds, the passes rewrite and the runtime executes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.graph.schemas import SCHEMAS, Trait


@dataclass(eq=False)
class Node:
    """One call of a native operator.

    `attrs` holds the constant attributes that the operator's schema declares: numbers, strings,
    arrays (weights and scales included), lists of (op, attrs) pairs, and subgraphs.
    `dynamic_attributes` maps each attribute that is known only at run time to the value that
    supplies it; such a node is prepared on every call. An empty input or output name marks an
    omitted optional one.
    """

    op: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any] = field(default_factory=dict)
    dynamic_attributes: dict[str, str] = field(default_factory=dict)
    name: str = ""

    def get_attribute(self, name: str) -> Any:
        """Return `attrs[name]`, or else the schema's default, which is None if there is none."""
        if name in self.attrs:
            return self.attrs[name]
        return SCHEMAS[self.op].attributes[name].default

    def has_trait(self, trait: Trait) -> bool:
        return trait in SCHEMAS[self.op].traits

    def get_subgraphs(self) -> dict[str, Graph]:
        """Return the attributes that are nested graphs."""
        return {name: value for name, value in self.attrs.items() if isinstance(value, Graph)}

    def get_read_values(self) -> list[str]:
        """Return every value that must exist before this node runs."""
        return [name for name in (*self.inputs, *self.dynamic_attributes.values()) if name]


@dataclass(frozen=True)
class ValueInfo:
    """A model input or output as the file declares it. An unknown rank has no shape."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None


@dataclass
class Graph:
    """Nodes in execution order. Each value is written once, and `dtypes` covers them all."""

    nodes: list[Node]
    inputs: list[ValueInfo]
    outputs: list[ValueInfo]
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)
    dtypes: dict[str, np.dtype[Any]] = field(default_factory=dict)

    def iter_graphs(self) -> Iterator[Graph]:
        """Iterate over this graph and the graphs nested in it, at any depth."""
        yield self
        for node in self.nodes:
            for subgraph in node.get_subgraphs().values():
                yield from subgraph.iter_graphs()

    def create_value(self, prefix: str, dtype: Any) -> str:
        """Declare a value, and return its unique name, which starts with `prefix`."""
        name, suffix = prefix, len(self.dtypes)
        while name in self.dtypes:
            name, suffix = f"{prefix}#{suffix}", suffix + 1
        self.dtypes[name] = np.dtype(dtype)
        return name

    def create_constant(self, prefix: str, array: NDArray[Any]) -> str:
        name = self.create_value(prefix, array.dtype)
        self.constants[name] = array
        return name
