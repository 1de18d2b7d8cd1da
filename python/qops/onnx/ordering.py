"""Check that each name is defined exactly once, and sort the nodes topologically."""

from __future__ import annotations

import heapq

from qops.errors import DamagedModelError
from qops.onnx.model import OnnxNode


def check_unique(kind: str, names: list[str]) -> None:
    seen_names = set()
    for name in names:
        if not name:
            raise DamagedModelError(f"an {kind} has no name")
        if name in seen_names:
            raise DamagedModelError(f"duplicate {kind} {name!r}")
        seen_names.add(name)


def sort_nodes(
    nodes: list[OnnxNode], defined_names: set[str], output_names: list[str]
) -> list[OnnxNode]:
    """Sort `nodes` topologically and stably. `defined_names` are the inputs and initializers."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in producers or name in defined_names:
                raise DamagedModelError(
                    f"{node.describe_node()} defines the duplicate name {name!r}"
                )
            producers[name] = index
    for name in output_names:
        if name not in producers and name not in defined_names:
            raise DamagedModelError(f"output {name!r} is undefined")

    consumers: list[list[int]] = [[] for _ in nodes]
    in_degrees = [0] * len(nodes)
    for index, node in enumerate(nodes):
        for name in node.get_read_names():
            if name in producers:
                consumers[producers[name]].append(index)
                in_degrees[index] += 1
            elif name and name not in defined_names:
                raise DamagedModelError(
                    f"{node.describe_node()} reads {name!r}, which is undefined"
                )

    sorted_nodes = []
    ready_indices = [index for index, count in enumerate(in_degrees) if count == 0]
    while ready_indices:
        index = heapq.heappop(ready_indices)
        sorted_nodes.append(nodes[index])
        for consumer in consumers[index]:
            in_degrees[consumer] -= 1
            if in_degrees[consumer] == 0:
                heapq.heappush(ready_indices, consumer)
    if len(sorted_nodes) < len(nodes):
        blocked_node = next(node for node, count in zip(nodes, in_degrees, strict=True) if count)
        raise DamagedModelError(
            f"the graph has a cycle, which {blocked_node.describe_node()} depends on"
        )
    return sorted_nodes
