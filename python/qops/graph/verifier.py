"""Check the invariants of a graph that is being rewritten. Tests run this after every pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from qops.graph.ir import Node
from qops.graph.nodes import get_display_name, get_input
from qops.graph.rewriter import Rewriter
from qops.graph.schemas import SCHEMAS


def verify_graph(rewriter: Rewriter) -> None:
    """Raise an AssertionError that lists every violated invariant."""
    if violations := list(_find_violations(rewriter)):
        raise AssertionError("invalid graph:\n  " + "\n  ".join(violations))


def _find_violations(rewriter: Rewriter) -> Iterator[str]:
    defined_values = {*rewriter.constants, *(value.name for value in rewriter.graph.inputs)}
    consumers: defaultdict[str, set[Node]] = defaultdict(set)
    for node in rewriter.iter_nodes():
        for violation in _find_node_violations(rewriter, node, defined_values):
            yield f"node {get_display_name(node)!r} ({node.op}) {violation}"
        defined_values.update(filter(None, node.outputs))
        for value in node.get_read_values():
            consumers[value].add(node)
    for value in sorted(rewriter.outputs - defined_values):
        yield f"graph output {value!r} is not defined"
    for value in sorted(defined_values):
        if value not in rewriter.dtypes:
            yield f"value {value!r} has no dtype"
        elif (
            value in rewriter.constants
            and rewriter.constants[value].dtype != rewriter.dtypes[value]
        ):
            yield f"constant {value!r} does not have its declared dtype {rewriter.dtypes[value]}"
        if consumers[value] != set(rewriter.get_consumers(value)):
            yield f"the consumer index of value {value!r} is stale"


def _find_node_violations(
    rewriter: Rewriter, node: Node, defined_values: set[str]
) -> Iterator[str]:
    for value in node.get_read_values():
        if value not in defined_values:
            yield f"reads {value!r} before its definition"
    for value in filter(None, node.outputs):
        if value in defined_values:
            yield f"redefines {value!r}"
        if rewriter.get_producer(value) is not node:
            yield f"is not the indexed producer of {value!r}"
    if not any(v in rewriter.outputs or rewriter.get_consumers(v) for v in node.outputs):
        yield "is dead"
    yield from _find_schema_violations(node)


def _find_schema_violations(node: Node) -> Iterator[str]:
    schema, names = SCHEMAS[node.op], {*node.attrs, *node.dynamic_attributes}
    if len(node.inputs) > len(schema.inputs) and not any(x.is_variadic for x in schema.inputs):
        yield f"has {len(node.inputs)} inputs, but its schema declares {len(schema.inputs)}"
    for declared in schema.inputs:
        if not (declared.is_optional or declared.is_variadic or get_input(node, declared.name)):
            yield f"lacks the required input {declared.name!r}"
    for name in sorted(names - schema.attributes.keys()):
        yield f"has the undeclared attribute {name!r}"
    for name, attribute in schema.attributes.items():
        if attribute.is_required and name not in names:
            yield f"lacks the required attribute {name!r}"
    for name in sorted(node.attrs.keys() & node.dynamic_attributes.keys()):
        yield f"has both a constant and a dynamic attribute {name!r}"
