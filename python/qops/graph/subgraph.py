"""Slice a graph: backward from the values requested, or forward from one value."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from qops.graph.ir import Graph, Node, ValueInfo


def find_required_nodes(
    nodes: Sequence[Node], outputs: Iterable[str], known_values: Collection[str] = ()
) -> list[Node]:
    """Return, in execution order, the `nodes` that compute `outputs` from `known_values`."""
    required_values = {value for value in outputs if value not in known_values}
    required_nodes = []
    for node in reversed(nodes):
        if not required_values.isdisjoint(node.outputs):
            required_values.update(v for v in node.get_read_values() if v not in known_values)
            required_nodes.append(node)
    return required_nodes[::-1]


def find_dependent_values(nodes: Iterable[Node], source: str) -> set[str]:
    """Return `source` and every value that `nodes` compute from it."""
    dependent_values = {source}
    for node in nodes:
        if not dependent_values.isdisjoint(node.get_read_values()):
            dependent_values.update(filter(None, node.outputs))
    return dependent_values


def extract_subgraph(
    graph: Graph, feeds: Mapping[str, NDArray[Any]], outputs: Sequence[str]
) -> Graph:
    """Return the part of `graph` that computes `outputs` from `feeds`, which may name any value.

    The subgraph's inputs are the `feeds` that it reads, and its outputs are the `outputs` that are
    not in `feeds`. It shares arrays with `graph`, but can be optimized and compiled independently.
    """
    nodes = [_deep_copy_node(node) for node in find_required_nodes(graph.nodes, outputs, feeds)]
    for node in nodes:
        node.outputs = ["" if value in feeds else value for value in node.outputs]
    computed_values = [value for value in dict.fromkeys(outputs) if value not in feeds]
    used_values = dict.fromkeys(
        [*(v for node in nodes for v in node.get_read_values()), *computed_values]
    )
    return Graph(
        nodes,
        [ValueInfo(v, feeds[v].dtype, feeds[v].shape) for v in used_values if v in feeds],
        [ValueInfo(value, graph.dtypes[value], None) for value in computed_values],
        {v: graph.constants[v] for v in used_values if v in graph.constants and v not in feeds},
        dict(graph.dtypes),
    )


def _deep_copy_node(node: Node) -> Node:
    """Return a copy of `node` and of its nested graphs, which shares only arrays with `node`."""
    subgraphs = {
        name: replace(
            graph,
            nodes=list(map(_deep_copy_node, graph.nodes)),
            constants=dict(graph.constants),
            dtypes=dict(graph.dtypes),
        )
        for name, graph in node.get_subgraphs().items()
    }
    return replace(node, inputs=list(node.inputs), attrs=node.attrs | subgraphs)
