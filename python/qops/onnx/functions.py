"""Replace each call of a model-local function by the function's body."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from qops.errors import DamagedModelError, UnsupportedModelError
from qops.onnx.limits import MAX_FUNCTION_DEPTH, MAX_NODES, MAX_SUBGRAPH_DEPTH
from qops.onnx.model import AttributeReference, Function, OnnxGraph, OnnxNode
from qops.onnx.scopes import rename_graph, rename_node

FunctionKey = tuple[str, str, str]  # domain, name and overload
FunctionTable = dict[FunctionKey, Function]


class _ExpandedSize(NamedTuple):
    """A list of nodes after inlining. `node_count` includes calls and the nodes of subgraphs."""

    node_count: int
    subgraph_depth: int


def inline_functions(nodes: list[OnnxNode], functions: FunctionTable) -> list[OnnxNode]:
    """Raises UnsupportedModelError, before any inlining, if the result would exceed a limit."""
    if _compute_expanded_size(nodes, functions, {}, 0, 0).node_count > MAX_NODES:
        subject = "the model's functions expand to" if functions else "the model has"
        raise UnsupportedModelError(f"{subject} more than {MAX_NODES} nodes")
    return _inline_calls(nodes, functions, count(1)) if functions else nodes


def _inline_calls(
    nodes: list[OnnxNode], functions: FunctionTable, call_numbers: Iterator[int]
) -> list[OnnxNode]:
    def inline_subgraph(graph: OnnxGraph) -> OnnxGraph:
        return replace(graph, nodes=_inline_calls(graph.nodes, functions, call_numbers))

    inlined_nodes = []
    pending_nodes = nodes[::-1]
    while pending_nodes:
        node = pending_nodes.pop()
        function = functions.get((node.domain, node.op, node.overload))
        if function is None:
            inlined_nodes.append(node.map_subgraphs(inline_subgraph))
        else:
            prefix = f"{node.op}#{next(call_numbers)}/"
            pending_nodes += reversed(list(_instantiate_function(function, node, prefix)))
    return inlined_nodes


def _compute_expanded_size(
    nodes: list[OnnxNode],
    functions: FunctionTable,
    cached_sizes: dict[FunctionKey, _ExpandedSize],
    call_depth: int,
    outer_depth: int,
) -> _ExpandedSize:
    """`outer_depth` counts the subgraphs around `nodes`. `cached_sizes` memoizes the functions."""
    _check_subgraph_depth(outer_depth)
    node_count, subgraph_depth = len(nodes), 0
    for node in nodes:
        key = (node.domain, node.op, node.overload)
        if key in functions and key not in cached_sizes:
            if call_depth == MAX_FUNCTION_DEPTH:
                raise UnsupportedModelError(
                    f"function {node.op!r} is recursive, or nested over {call_depth} deep"
                )
            cached_sizes[key] = _compute_expanded_size(
                functions[key].nodes, functions, cached_sizes, call_depth + 1, outer_depth
            )
        if size := cached_sizes.get(key):
            node_count += size.node_count
            subgraph_depth = max(subgraph_depth, size.subgraph_depth)
        for graph in node.get_subgraphs():
            size = _compute_expanded_size(
                graph.nodes, functions, cached_sizes, call_depth, outer_depth + 1
            )
            # Inputs, outputs and initializers are copied for each call, as nodes are.
            value_count = len(graph.inputs) + len(graph.outputs) + len(graph.initializers)
            node_count += size.node_count + (value_count if call_depth else 0)
            subgraph_depth = max(subgraph_depth, size.subgraph_depth + 1)
    _check_subgraph_depth(outer_depth + subgraph_depth)
    return _ExpandedSize(node_count, subgraph_depth)


def _check_subgraph_depth(depth: int) -> None:
    if depth > MAX_SUBGRAPH_DEPTH:
        raise UnsupportedModelError(f"subgraphs are nested over {MAX_SUBGRAPH_DEPTH} deep")


def _instantiate_function(function: Function, call: OnnxNode, prefix: str) -> Iterator[OnnxNode]:
    if len(call.inputs) > len(function.inputs) or len(call.outputs) > len(function.outputs):
        raise DamagedModelError(
            f"{call.describe_node()} has {len(call.inputs)} inputs and {len(call.outputs)} "
            f"outputs, but the function declares {len(function.inputs)} and {len(function.outputs)}"
        )
    if unknown_names := sorted(call.attrs.keys() - function.attribute_names):
        raise DamagedModelError(
            f"{call.describe_node()}: the function has no attribute {unknown_names[0]!r}"
        )
    arguments = function.defaults | call.attrs
    if any(isinstance(value, OnnxGraph) for value in arguments.values()):
        raise UnsupportedModelError(
            f"{call.describe_node()}: a function cannot take a graph as an attribute"
        )
    names = dict.fromkeys(["", *function.inputs], "")
    names.update(zip(function.inputs, call.inputs, strict=False))
    for formal, actual in zip(function.outputs, call.outputs, strict=False):
        if actual and formal in names:  # the function returns an input or an earlier output
            yield OnnxNode("", "Identity", "", 1, call.name, [names[formal]], [actual], {})
        elif actual:
            names[formal] = actual

    yield from _instantiate_nodes(function.nodes, ChainMap(names), arguments, prefix)


def _instantiate_nodes(
    nodes: list[OnnxNode], names: ChainMap[str, str], arguments: dict[str, Any], prefix: str
) -> Iterator[OnnxNode]:
    """Rename values by `names` or else with `prefix`, and resolve references in `arguments`."""

    def instantiate_subgraph(graph: OnnxGraph) -> OnnxGraph:
        scope = names.new_child({name: prefix + name for name in graph.get_defined_names()})
        inner_nodes = list(_instantiate_nodes(graph.nodes, scope, arguments, prefix))
        return rename_graph(graph, lambda name: scope.get(name, prefix + name), inner_nodes)

    for node in nodes:
        attrs = {}
        for key, value in node.map_subgraphs(instantiate_subgraph).attrs.items():
            if not isinstance(value, AttributeReference):
                attrs[key] = value
            elif value.name in arguments:
                attrs[key] = arguments[value.name]
        renamed = rename_node(node, lambda name: names.get(name, prefix + name))
        yield renamed._replace(name=prefix + node.get_label(), attrs=attrs)
