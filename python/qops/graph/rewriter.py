"""Graph edits that take constant time each, and remove nodes as soon as they become dead."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.graph.array_cache import DerivedArrayCache
from qops.graph.diagnostic import Diagnostic, DiagnosticKind
from qops.graph.folding import ConstantFolder
from qops.graph.ir import Graph, Node
from qops.graph.node_keys import make_value_key
from qops.graph.nodes import copy_node, get_display_name
from qops.graph.shape_inference import ShapeInference


class Rewriter:
    """An index of each value's producer and consumers. `commit_edits` updates the graph.

    A pass may modify a node's `attrs` directly, but its inputs and outputs only through this class.
    """

    def __init__(self, graph: Graph, parent: Rewriter | None = None) -> None:
        """A nested `graph` shares the folding budget and the derived weights of `parent`."""
        self.graph = graph
        self.constants = graph.constants
        self.dtypes = graph.dtypes
        self.outputs = frozenset(output.name for output in graph.outputs)
        self.diagnostics: dict[tuple[str, DiagnosticKind], Diagnostic] = {}
        self._shapes = ShapeInference(graph)
        self.get_rank = self._shapes.get_rank
        self.get_min_rank = self._shapes.get_min_rank
        self.get_element_count = self._shapes.get_element_count
        self.is_nested = parent is not None
        self.weight_cache: DerivedArrayCache = (
            parent.weight_cache if parent else DerivedArrayCache()
        )
        self._constant_folder: ConstantFolder = (
            parent._constant_folder if parent else ConstantFolder(_count_constant_bytes(graph))
        )
        self._producers: dict[str, Node] = {}
        self._consumers: defaultdict[str, dict[Node, None]] = defaultdict(dict)
        self._op_counts: defaultdict[str, int] = defaultdict(int)
        # The execution order is a circular doubly linked list through `_sentinel`.
        self._sentinel = Node("", [], [])
        self._next = {self._sentinel: self._sentinel}
        self._previous = {self._sentinel: self._sentinel}
        for node in graph.nodes:
            self._link_node(node, self._sentinel)
        self._remove_dead_nodes(list(graph.nodes))

    def iter_nodes(self, *ops: str) -> Iterator[Node]:
        """Iterate in execution order over the nodes with an operator in `ops`, or over all nodes.

        Nodes that are added or removed during the iteration are skipped.
        """
        matches: deque[Node] = deque()
        node = self._next[self._sentinel] if not ops or self.contains_op(*ops) else self._sentinel
        while node is not self._sentinel:
            if not ops or node.op in ops:
                matches.append(node)
            node = self._next[node]
        # Dropping each visited node frees the weights of those that a pass replaces.
        visited = (matches.popleft() for _ in range(len(matches)))
        return (node for node in visited if node in self._next)

    def contains_op(self, *ops: str) -> bool:
        return any(self._op_counts[op] for op in ops)

    def get_producer(self, value: str, *ops: str) -> Node | None:
        """Return the node that writes `value`, if `ops` is empty or contains its operator."""
        node = self._producers.get(value)
        return node if node and (not ops or node.op in ops) else None

    def get_consumers(self, value: str) -> list[Node]:
        return list(self._consumers[value])

    def has_single_use(self, value: str) -> bool:
        """Whether exactly one node reads `value`, and `value` is not a graph output."""
        return len(self._consumers[value]) == 1 and value not in self.outputs

    def get_single_use_producer(self, value: str, *ops: str) -> Node | None:
        """Return `get_producer(value, *ops)` if `value` has a single use."""
        return self.get_producer(value, *ops) if self.has_single_use(value) else None

    def get_sole_consumer(self, value: str, *ops: str) -> Node | None:
        """Return the single use of `value`, if `ops` is empty or contains its operator."""
        if not self.has_single_use(value):
            return None
        (node,) = self._consumers[value]
        return node if not ops or node.op in ops else None

    def preserves_rank(self, constant: NDArray[Any], value: str) -> bool:
        """Whether broadcasting `value` with `constant` is known to add no dimensions."""
        return constant.ndim <= self.get_min_rank(value)

    def is_last_axis(self, axis: int, value: str) -> bool:
        return axis == -1 or axis + 1 == self.get_rank(value)

    def create_value(self, prefix: str, dtype: Any = np.float32) -> str:
        return self.graph.create_value(prefix, dtype)

    def create_constant(self, prefix: str, array: NDArray[Any]) -> str:
        return self.graph.create_constant(prefix, array)

    def add_diagnostic(self, node: Node, kind: DiagnosticKind, reason: str) -> None:
        """Record a missed optimization, unless `node` already has a diagnostic of this `kind`."""
        name = get_display_name(node)
        self.diagnostics.setdefault((name, kind), Diagnostic(name, kind, reason))

    def remove_diagnostic(self, node: Node, kind: DiagnosticKind) -> None:
        self.diagnostics.pop((get_display_name(node), kind), None)

    def replace_node(self, old_node: Node, *new_nodes: Node) -> None:
        """Replace `old_node`. `new_nodes` or constants must define the outputs still in use."""
        # Until `commit_edits`, the stale list would only keep replaced weights alive.
        self.graph.nodes = []
        for node in new_nodes:
            self._link_node(node, old_node)
        self._unlink_node(old_node)
        self._remove_dead_nodes([*new_nodes, *self._get_input_producers(old_node)])

    def update_node(self, node: Node, **fields: Any) -> Node:
        """Replace `node` by a copy with other `fields`, and return the copy."""
        updated = copy_node(node, **fields)
        self.replace_node(node, updated)
        return updated

    def fuse_into_producer(self, producer: Node, consumer: Node, **fields: Any) -> Node:
        """Replace `producer` and its sole `consumer` by a copy of `producer` with `fields`."""
        assert self.get_sole_consumer(producer.outputs[0]) is consumer
        fused = copy_node(producer, outputs=consumer.outputs, **fields)
        self.replace_node(consumer, fused)
        return fused

    def fold_node(self, node: Node) -> None:
        """Replace `node` by constants, if its inputs are constant and the budget allows."""
        results = self._constant_folder.fold_node(node, self.constants)
        if results is not None:
            self.constants.update(zip(filter(None, node.outputs), results, strict=True))
            self.replace_node(node)
            self._remove_unused_constants(node.inputs)

    def bypass_node(self, node: Node, *values: str) -> None:
        """Remove `node`, whose outputs equal the earlier `values`."""
        identities = []
        for output, value in zip(node.outputs, values, strict=True):
            self.replace_uses(output, value)
            if output in self.outputs:
                identities.append(Node("Identity", [value], [output], name=node.name))
        self.replace_node(node, *identities)

    def replace_uses(self, old_value: str, new_value: str) -> None:
        """Make every consumer of `old_value` read `new_value`."""
        for consumer in self._consumers.pop(old_value, {}):
            consumer.inputs = [new_value if v == old_value else v for v in consumer.inputs]
            consumer.dynamic_attributes = {
                name: new_value if value == old_value else value
                for name, value in consumer.dynamic_attributes.items()
            }
            self._consumers[new_value][consumer] = None

    def commit_edits(self) -> None:
        """Store the nodes in the graph, and delete the unused constants."""
        self.graph.nodes = list(self.iter_nodes())
        self._remove_unused_constants(list(self.constants))

    def _remove_unused_constants(self, names: list[str]) -> None:
        for name in names:
            if not self._is_used(name):
                self.constants.pop(name, None)

    def _get_input_producers(self, node: Node) -> list[Node]:
        return [self._producers[v] for v in node.get_read_values() if v in self._producers]

    def _link_node(self, node: Node, successor: Node) -> None:
        predecessor = self._previous[successor]
        self._next[predecessor] = self._previous[successor] = node
        self._previous[node], self._next[node] = predecessor, successor
        self._op_counts[node.op] += 1
        for value in node.get_read_values():
            self._consumers[value][node] = None
        for value in filter(None, node.outputs):
            self._producers[value] = node
        self._shapes.infer_node(node)

    def _unlink_node(self, node: Node) -> None:
        predecessor, successor = self._previous.pop(node), self._next.pop(node)
        self._next[predecessor], self._previous[successor] = successor, predecessor
        self._op_counts[node.op] -= 1
        for value in node.get_read_values():
            self._consumers[value].pop(node, None)
        for value in node.outputs:
            if self._producers.get(value) is node:
                del self._producers[value]

    def _is_used(self, value: str) -> bool:
        return bool(self._consumers[value]) or value in self.outputs

    def _is_live(self, node: Node) -> bool:
        return any(self._is_used(v) and self._producers.get(v) is node for v in node.outputs)

    def _remove_dead_nodes(self, worklist: list[Node]) -> None:
        while worklist:
            node = worklist.pop()
            if node in self._next and not self._is_live(node):
                self._unlink_node(node)
                worklist += self._get_input_producers(node)


def _count_constant_bytes(graph: Graph) -> int:
    arrays = (array for nested in graph.iter_graphs() for array in nested.constants.values())
    return sum({make_value_key(array): array.nbytes for array in arrays}.values())
