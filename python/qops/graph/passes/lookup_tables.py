"""Replace elementwise nodes that depend on a single 8-bit value by a table of 256 entries.

The table is computed by running those nodes on all 256 inputs, so it keeps their roundings.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.graph.evaluate import evaluate_node
from qops.graph.ir import Node
from qops.graph.op_traits import ELEMENTWISE_OPS
from qops.graph.quantization import is_8_bit, make_all_values
from qops.graph.rewriter import Rewriter
from qops.graph.schemas import Trait, find_ops_with_trait

# These operators fail for an integer operand of 0, which the model's inputs may never produce.
_PARTIAL_INTEGER_OPS = find_ops_with_trait(Trait.UNDEFINED_AT_ZERO)


def build_lookup_tables(rewriter: Rewriter) -> None:
    roots = _find_roots(rewriter)
    outputs = _find_table_outputs(rewriter, roots)
    if not outputs:
        return
    values = rewriter.constants | {v: make_all_values(rewriter.dtypes[v]) for v in roots.values()}
    for producer in filter(None, map(rewriter.get_producer, roots)):
        values[producer.outputs[0]] = evaluate_node(producer, values)[0]

    # A Lookup is fused into its producer only if it is the sole consumer, so later tables read the
    # output of a root's first 8-bit table where they can.
    first_outputs: dict[str, str] = {}
    for output in outputs:
        node = rewriter.get_producer(output)
        if node is None:
            continue
        source, table = roots[output], values[output].reshape(256)
        if source in first_outputs:
            derived_table = _derive_table(values[first_outputs[source]].reshape(256), table)
            if derived_table is not None:
                source, table = first_outputs[source], derived_table
        dtype = rewriter.dtypes[source]
        if table.dtype == dtype and np.array_equal(table, make_all_values(dtype)):
            rewriter.bypass_node(node, source)
            continue
        lookup = Node("Lookup", [source], [output], {"table": table}, name=node.name)
        rewriter.replace_node(node, lookup)
        if is_8_bit(table.dtype):
            first_outputs.setdefault(roots[output], output)


def _find_roots(rewriter: Rewriter) -> dict[str, str]:
    """Map each value that is an elementwise function of a single 8-bit value to that value."""
    roots: dict[str, str] = {}
    for node in rewriter.iter_nodes(*ELEMENTWISE_OPS):
        sources = {roots.get(v, v) for v in node.get_read_values() if v not in rewriter.constants}
        if len(sources) != 1 or not is_8_bit(rewriter.dtypes[root := sources.pop()]):
            continue
        constants = [rewriter.constants[v] for v in node.inputs if v in rewriter.constants]
        constants += [np.asarray(x) for name, x in node.attrs.items() if name != "table"]
        if node.dynamic_attributes or not all(
            array.size == 1 and rewriter.preserves_rank(array, root) for array in constants
        ):
            continue
        if node.op not in _PARTIAL_INTEGER_OPS or rewriter.dtypes[node.outputs[0]] == np.float32:
            roots[node.outputs[0]] = root
    return roots


def _find_table_outputs(rewriter: Rewriter, roots: dict[str, str]) -> list[str]:
    """Return, in execution order, the values in `roots` that a node outside the tables reads."""
    required_values = {
        value
        for value in roots
        if value in rewriter.outputs
        or any(consumer.outputs[0] not in roots for consumer in rewriter.get_consumers(value))
    }
    outputs = []
    for value in reversed(roots):
        node = rewriter.get_producer(value)
        if node is None or value not in required_values:
            continue
        dtype = rewriter.dtypes[value]
        # DequantizeLinear is faster than a float32 lookup.
        if is_8_bit(dtype) or (dtype == np.float32 and node.op != "DequantizeLinear"):
            outputs.append(value)
        else:
            required_values.update(node.inputs)
    return outputs[::-1]


def _derive_table(source: NDArray[Any], target: NDArray[Any]) -> NDArray[Any] | None:
    """Return the table that maps each `source[i]` to `target[i]`, if one exists."""
    table = np.zeros(256, target.dtype)
    table[source.view(np.uint8)] = target
    return table if table[source.view(np.uint8)].tobytes() == target.tobytes() else None
