"""A parsed ONNX model as plain Python objects, before lowering.

- Model: the main graph, with its initializers and ModelMetadata.
- OnnxNode: one NodeProto.
- OnnxGraph: a branch or loop body, which is the value of a node's attribute.
- OnnxValueInfo: the name, type and shape of a graph input or output.
- Function: a model-local function, whose body may use an AttributeReference as an attribute.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from qops.graph.ir import ValueInfo
from qops.onnx.dtypes import UnsupportedValue


class AttributeReference(NamedTuple):
    """In a function's body, an attribute whose value the caller supplies under `name`."""

    name: str


class OnnxNode(NamedTuple):
    """`opset` is the version of `domain` that the node is read under, or 0 if none is imported."""

    domain: str
    op: str
    overload: str
    opset: int
    name: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]

    def get_label(self) -> str:
        """Return `name` or, if that is empty, the name of the first output."""
        return self.name or next(filter(None, self.outputs), "")

    def describe_node(self) -> str:
        return f"node {self.get_label()!r} ({self.domain}{'.' if self.domain else ''}{self.op})"

    def get_subgraphs(self) -> list[OnnxGraph]:
        return [value for value in self.attrs.values() if isinstance(value, OnnxGraph)]

    def map_subgraphs(self, transform: Callable[[OnnxGraph], OnnxGraph]) -> OnnxNode:
        """Return this node with each subgraph replaced by its `transform`."""
        subgraphs = {key: transform(x) for key, x in self.attrs.items() if isinstance(x, OnnxGraph)}
        return self._replace(attrs=self.attrs | subgraphs) if subgraphs else self

    def get_read_names(self) -> list[str]:
        """Return the inputs, and the names that the subgraphs capture."""
        return self.inputs + [x for graph in self.get_subgraphs() for x in graph.captured_names]


@dataclass(frozen=True, eq=False)
class OnnxGraph:
    """`captured_names` are the outer names that the graph reads. `resolve_scopes` sets them."""

    nodes: list[OnnxNode] = field(repr=False)
    inputs: list[OnnxValueInfo]
    outputs: list[OnnxValueInfo]
    initializers: dict[str, NDArray[Any] | UnsupportedValue] = field(repr=False)
    captured_names: tuple[str, ...] = ()

    def get_defined_names(self) -> list[str]:
        names = [*(value.name for value in self.inputs), *self.initializers]
        return names + [name for node in self.nodes for name in node.outputs if name]


def iter_nested_nodes(nodes: Iterable[OnnxNode]) -> Iterator[OnnxNode]:
    """Yield `nodes`, each followed by the nodes of its subgraphs at every depth."""
    for node in nodes:
        yield node
        for subgraph in node.get_subgraphs():
            yield from iter_nested_nodes(subgraph.nodes)


class Function(NamedTuple):
    """A model-local function. `defaults` has the values of its optional attributes."""

    inputs: list[str]
    outputs: list[str]
    attribute_names: set[str]
    defaults: dict[str, Any]
    nodes: list[OnnxNode]


class OnnxValueInfo(NamedTuple):
    """A graph input or output. `element_type` is a TensorProto.DataType, 0 if none is given."""

    name: str
    element_type: int
    shape: tuple[int | str | None, ...] | None

    def to_value_info(self, dtype: Any) -> ValueInfo:
        return ValueInfo(self.name, dtype, self.shape)


class ModelMetadata(NamedTuple):
    """The result of `InferenceSession.get_modelmeta`, with ONNX Runtime's field names."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Model(NamedTuple):
    """A model whose functions are inlined, and whose `nodes` are sorted topologically.

    Each name is defined once in the whole model, subgraphs included.
    `overridable_inputs` are the graph inputs that have an initializer as their default value.
    `inputs` are the others.
    """

    nodes: list[OnnxNode]
    inputs: list[OnnxValueInfo]
    outputs: list[OnnxValueInfo]
    initializers: dict[str, NDArray[Any] | UnsupportedValue]
    metadata: ModelMetadata
    overridable_inputs: list[OnnxValueInfo]
