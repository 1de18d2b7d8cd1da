"""Group connected float32 elementwise nodes into Expression nodes, which keep results in cache."""

from __future__ import annotations

import numpy as np

from qops import _core
from qops.graph.ir import Node
from qops.graph.op_traits import ELEMENTWISE_OPS
from qops.graph.rewriter import Rewriter

# The native limit on an Expression's steps.
_MAX_STEP_COUNT = 15
_STEP_OPS = frozenset(op for op in ELEMENTWISE_OPS if _core.is_expression_step(op))


def fuse_expressions(rewriter: Rewriter) -> None:
    for power in rewriter.iter_nodes("Pow"):
        _convert_square_to_mul(rewriter, power)
    candidates = (node for node in rewriter.iter_nodes(*_STEP_OPS) if _is_step(rewriter, node))
    node_indices = {node: index for index, node in enumerate(candidates)}
    while node_indices:
        root, _ = node_indices.popitem()
        if steps := _collect_producers(rewriter, root, node_indices):
            rewriter.replace_node(root, _make_expression([*steps, root]))


def _convert_square_to_mul(rewriter: Rewriter, power: Node) -> None:
    base, exponent = power.inputs[0], rewriter.constants.get(power.inputs[1])
    if (
        exponent is not None
        and exponent.size == 1
        and exponent.item() == 2
        and rewriter.dtypes[base] == exponent.dtype == np.float32
        and rewriter.preserves_rank(exponent, base)
    ):
        rewriter.update_node(power, op="Mul", inputs=[base, base])


def _is_step(rewriter: Rewriter, node: Node) -> bool:
    return not node.dynamic_attributes and all(
        rewriter.dtypes[value] == np.float32 for value in (*node.inputs, *node.outputs)
    )


def _collect_producers(rewriter: Rewriter, root: Node, node_indices: dict[Node, int]) -> list[Node]:
    """Pop the nodes that only `root` uses from `node_indices`; return them in execution order."""
    group, frontier = [root], set[Node]()
    while len(group) < _MAX_STEP_COUNT:
        producers = (rewriter.get_producer(value) for value in group[-1].inputs)
        frontier.update(node for node in producers if node and node in node_indices)
        # Visiting the latest node first decides each node after all of its consumers.
        for node in sorted(frontier, key=node_indices.__getitem__, reverse=True):
            frontier.remove(node)
            output = node.outputs[0]
            if output not in rewriter.outputs and set(rewriter.get_consumers(output)) <= set(group):
                del node_indices[node]
                group.append(node)
                break
        else:
            break
    return group[:0:-1]


def _make_expression(steps: list[Node]) -> Node:
    results = [step.outputs[0] for step in steps]
    inputs = list(dict.fromkeys(v for step in steps for v in step.inputs if v not in results))
    values = [*inputs, *results]
    attrs = {
        "steps": [(step.op, step.attrs) for step in steps],
        "operands": [values.index(step.inputs[i]) for step in steps for i in (0, -1)],
        "input_count": len(inputs),
    }
    return Node("Expression", inputs, steps[-1].outputs, attrs, name=steps[-1].name)
