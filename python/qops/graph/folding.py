"""Compute nodes whose inputs are all constant at load time, within a memory budget."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.graph.array_cache import DerivedArrayCache
from qops.graph.evaluate import evaluate_node
from qops.graph.ir import Node
from qops.graph.node_keys import make_node_key
from qops.graph.schemas import Trait, find_ops_with_trait

# Folding may allocate BASE_BUDGET_BYTES in total, plus a multiple of the model's stored constants.
BASE_BUDGET_BYTES = 2**26
BUDGET_BYTES_PER_STORED_BYTE = 16
# Bounds the load time of nodes, such as reductions, that read much more than they write.
_READ_BYTES_PER_WRITTEN_BYTE = 4
# Shape arithmetic up to this size is folded even after the budget is exhausted.
_ALWAYS_FOLDED_BYTES = 1024

_UNFOLDED_OPS = find_ops_with_trait(Trait.COMPUTE_BOUND, Trait.STATEFUL)


class ConstantFolder:
    """Folds the nodes of one model. Identical nodes share their result arrays."""

    def __init__(self, stored_bytes: int) -> None:
        self._writable_bytes = BASE_BUDGET_BYTES + BUDGET_BYTES_PER_STORED_BYTE * stored_bytes
        self._readable_bytes = self._writable_bytes * _READ_BYTES_PER_WRITTEN_BYTE
        self._cache = DerivedArrayCache()

    def fold_node(
        self, node: Node, constants: Mapping[str, NDArray[Any]]
    ) -> list[NDArray[Any]] | None:
        """Return an array for each output that `node` names, or None if it must run at run time.

        Raises ModelError if the constant operands are invalid. Callers must not modify the arrays.
        """
        if node.dynamic_attributes or node.op in _UNFOLDED_OPS or node.get_subgraphs():
            return None
        if any(value and value not in constants for value in node.inputs):
            return None
        return self._cache.get_or_compute(
            make_node_key(node, constants),
            [*map(constants.get, node.inputs), *node.attrs.values()],
            lambda: self._compute_results(node, constants),
        )

    def _compute_results(
        self, node: Node, constants: Mapping[str, NDArray[Any]]
    ) -> list[NDArray[Any]] | None:
        inputs = [constants[value] for value in node.inputs if value]
        read_bytes = 0 if node.has_trait(Trait.READS_SHAPE_ONLY) else sum(x.nbytes for x in inputs)
        if read_bytes > max(self._readable_bytes, _ALWAYS_FOLDED_BYTES):
            return None
        max_bytes = max(self._writable_bytes, _ALWAYS_FOLDED_BYTES)
        try:
            results = evaluate_node(node, constants, max_bytes, allows_views=True)
        except MemoryError:
            return None
        # A view counts as 0 bytes, and keeps a tied weight in one array. A broadcast view counts
        # in full, because the passes and the layers read every element of a constant.
        written_bytes = sum(
            result.nbytes
            for result in results
            if not any(result.size <= x.size and np.may_share_memory(result, x) for x in inputs)
        )
        if written_bytes > max_bytes:
            return None
        self._readable_bytes -= read_bytes if written_bytes else 0
        self._writable_bytes -= written_bytes
        # A small view would keep its whole base array alive.
        return [x.copy() if x.nbytes <= _ALWAYS_FOLDED_BYTES else x for x in results]
