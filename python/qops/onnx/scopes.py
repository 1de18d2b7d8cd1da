"""Resolve the names in nested graphs, so that each one is unique in the whole model."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from dataclasses import replace

from qops.onnx.model import OnnxGraph, OnnxNode
from qops.onnx.ordering import sort_nodes

RenameFunction = Callable[[str], str]


def resolve_scopes(graph: OnnxGraph) -> OnnxGraph:
    """Return the main `graph` with unique names, sorted nodes and each subgraph's captured names.

    A name in a subgraph gets a suffix only if the main graph or an earlier subgraph also has it.
    """
    if any(node.get_subgraphs() for node in graph.nodes):
        names = graph.get_defined_names()
        nodes = _NameResolver(names).resolve_nodes(graph.nodes, ChainMap({x: x for x in names}))
        graph = replace(graph, nodes=nodes)
    return _sort_graph(graph, set())


def rename_node(node: OnnxNode, rename: RenameFunction) -> OnnxNode:
    """Apply `rename` to the inputs and outputs of `node`, but not to those of its subgraphs."""
    return node._replace(inputs=[*map(rename, node.inputs)], outputs=[*map(rename, node.outputs)])


def rename_graph(graph: OnnxGraph, rename: RenameFunction, nodes: list[OnnxNode]) -> OnnxGraph:
    """Apply `rename` to the inputs, outputs and initializers of `graph`, and give it `nodes`."""
    return OnnxGraph(
        nodes,
        [value._replace(name=rename(value.name)) for value in graph.inputs],
        [value._replace(name=rename(value.name)) for value in graph.outputs],
        {rename(name): tensor for name, tensor in graph.initializers.items()},
    )


class _NameResolver:
    """A scope maps each name that is visible in a graph to its unique name."""

    def __init__(self, main_graph_names: list[str]) -> None:
        self._used_names = set(main_graph_names)

    def resolve_nodes(self, nodes: list[OnnxNode], scope: ChainMap[str, str]) -> list[OnnxNode]:
        return [
            rename_node(node, lambda name: self._find_name(name, scope)).map_subgraphs(
                lambda subgraph: self._resolve_subgraph(subgraph, scope)
            )
            for node in nodes
        ]

    def _resolve_subgraph(self, graph: OnnxGraph, outer_scope: ChainMap[str, str]) -> OnnxGraph:
        scope = outer_scope.new_child({x: self._create_name(x) for x in graph.get_defined_names()})
        nodes = self.resolve_nodes(graph.nodes, scope)
        return _sort_subgraph(rename_graph(graph, lambda x: self._find_name(x, scope), nodes))

    def _find_name(self, name: str, scope: ChainMap[str, str]) -> str:
        """An undefined `name` becomes one that nothing defines, which `sort_nodes` reports."""
        return name and (scope.get(name) or self._create_name(name))

    def _create_name(self, name: str) -> str:
        while name in self._used_names:
            name = f"{name}#{len(self._used_names)}"
        self._used_names.add(name)
        return name


def _sort_subgraph(graph: OnnxGraph) -> OnnxGraph:
    """Each name that `graph` reads but does not define is captured, and checked by its parent."""
    read_names = [name for node in graph.nodes for name in node.get_read_names()]
    read_names += [value.name for value in graph.outputs]
    local_names = {"", *graph.get_defined_names()}
    captured_names = [name for name in dict.fromkeys(read_names) if name not in local_names]
    return replace(_sort_graph(graph, set(captured_names)), captured_names=tuple(captured_names))


def _sort_graph(graph: OnnxGraph, captured_names: set[str]) -> OnnxGraph:
    defined_names = {*captured_names, *graph.initializers, *(value.name for value in graph.inputs)}
    output_names = [value.name for value in graph.outputs]
    return replace(graph, nodes=sort_nodes(graph.nodes, defined_names, output_names))
