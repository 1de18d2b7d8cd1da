"""Run one node, or part of a graph, on the native runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.errors import ModelError
from qops.graph.compile import compile_graph, run_node
from qops.graph.ir import Graph, Node
from qops.graph.subgraph import extract_subgraph

Values = dict[str, NDArray[Any]]


def evaluate_node(
    node: Node,
    values: Mapping[str, NDArray[Any]],
    max_bytes: int | None = None,
    allows_views: bool = False,
) -> list[NDArray[Any]]:
    """Return an array for each output that `node` names. `values` holds its operands.

    Raises ModelError for invalid operands, and MemoryError for an allocation over `max_bytes`.
    With `allows_views`, a result may be a strided view of an array in `values`.
    """
    if node.get_subgraphs():
        feeds = {name: values[name] for name in node.get_read_values()}
        outputs = list(filter(None, node.outputs))
        # extract_subgraph only copies the outputs' dtypes, which compiling does not read.
        graph = Graph([node], [], [], dtypes=dict.fromkeys(outputs, np.dtype(np.void)))
        return list(evaluate_subgraph(graph, feeds, outputs).values())
    try:
        return run_node(node, values, max_bytes, allows_views)
    except (ValueError, TypeError, IndexError) as error:
        raise ModelError(str(error)) from error


def evaluate_subgraph(
    graph: Graph,
    feeds: Mapping[str, NDArray[Any]],
    outputs: Sequence[str],
    transform: Callable[[Graph], object] | None = None,
) -> Values:
    """Compute `outputs` from `feeds`. `transform`, such as `optimize`, rewrites the subgraph."""
    subgraph = extract_subgraph(graph, feeds, outputs)
    if transform:
        transform(subgraph)
    input_names = [value.name for value in subgraph.inputs]
    output_names = [value.name for value in subgraph.outputs]
    executable = compile_graph(subgraph)
    try:
        arrays = executable.native.run([feeds[name] for name in input_names])
    except (ValueError, TypeError, IndexError) as error:
        raise ModelError(str(error)) from error
    results = dict(zip(output_names, arrays, strict=True))
    return {name: feeds[name] if name in feeds else results[name] for name in outputs}
