"""Turn a Graph into a native executable."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

from numpy.typing import NDArray

from qops import _core
from qops.errors import raise_if_unsupported
from qops.graph.ir import Graph, Node

_OMITTED_ID = -1


class Step(NamedTuple):
    """`is_integer` is true if the step's multiply-adds, if it has any, have 8-bit operands."""

    name: str
    op: str
    is_integer: bool


class Executable(NamedTuple):
    """`native` takes and returns arrays in the order of the graph's inputs and outputs."""

    native: _core.Executable
    steps: list[Step]


def compile_graph(graph: Graph) -> Executable:
    """Prepare every node. This empties `graph`, to free each weight as soon as it is packed."""
    steps = [_describe_step(node) for node in _iter_step_nodes(graph)]
    error_messages: list[str] = []
    definition = _define_program(graph, error_messages)
    raise_if_unsupported(error_messages)
    try:
        native = _core.Executable(definition)
    except (ValueError, TypeError) as error:
        raise_if_unsupported(str(error).split("\n"))
    return Executable(native, steps)


def run_node(
    node: Node,
    values: Mapping[str, NDArray[Any]],
    max_allocation_bytes: int | None = None,
    allows_views: bool = False,
) -> list[NDArray[Any]]:
    """Run `node` on one thread, and return an array for each output that it names.

    With `allows_views`, a result may be a strided view of an array in `values`.
    """
    input_names = list(dict.fromkeys(node.get_read_values()))
    builder = _DefinitionBuilder(input_names, filter(None, node.outputs))
    builder.add_step(node, node.attrs)
    return _core.Executable(builder.definition).run(
        [values[name] for name in input_names],
        thread_count=1,
        max_allocation_bytes=max_allocation_bytes,
        allows_views=allows_views,
    )


def _iter_step_nodes(graph: Graph) -> Iterator[Node]:
    """Yield the nodes at every depth, in the order of the native profile's entries."""
    for node in graph.nodes:
        yield node
        for _, subgraph in sorted(node.get_subgraphs().items()):
            yield from _iter_step_nodes(subgraph)


def _describe_step(node: Node) -> Step:
    is_integer = node.op == "QMatMul" or "w_zero_point" in (*node.attrs, *node.dynamic_attributes)
    is_integer |= node.op == "FlexAttention" and node.attrs["ops"][0][0] == "QMatMul"
    return Step(node.name, node.op, is_integer or bool(node.attrs.get("quantizes_input")))


def _define_program(graph: Graph, error_messages: list[str]) -> _core.ProgramDefinition:
    """Move the nodes and constants out of `graph`. Append attribute errors to `error_messages`."""
    builder = _DefinitionBuilder(
        (value.name for value in graph.inputs), (value.name for value in graph.outputs)
    )
    for name, array in graph.constants.items():
        builder.add_constant(name, array)
    for node in graph.nodes:
        attributes = {
            name: _define_program(value, error_messages) if isinstance(value, Graph) else value
            for name, value in node.attrs.items()
        }
        try:
            builder.add_step(node, attributes)
        except (ValueError, TypeError) as error:
            error_messages.append(str(error))
    graph.constants.clear()
    graph.nodes.clear()
    return builder.definition


class _DefinitionBuilder:
    """Fills a ProgramDefinition, and assigns an id to each value name."""

    def __init__(self, input_names: Iterable[str], output_names: Iterable[str]) -> None:
        self._ids = defaultdict(count().__next__, {"": _OMITTED_ID})
        self.definition = _core.ProgramDefinition(
            self._get_ids(input_names), self._get_ids(output_names)
        )

    def add_constant(self, name: str, array: NDArray[Any]) -> None:
        self.definition.add_constant(self._ids[name], array)

    def add_step(self, node: Node, attributes: dict[str, Any]) -> None:
        self.definition.add_step(
            node.op,
            node.name,
            self._get_ids(node.inputs),
            self._get_ids(node.outputs),
            attributes,
            {attribute: self._ids[name] for attribute, name in node.dynamic_attributes.items()},
        )

    def _get_ids(self, names: Iterable[str]) -> list[int]:
        return [self._ids[name] for name in names]
