"""Read the inputs and attributes of one node."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from qops.graph.ir import Node
from qops.graph.schemas import SCHEMAS

_INPUT_INDICES = {
    op: {declared.name: index for index, declared in enumerate(schema.inputs)}
    for op, schema in SCHEMAS.items()
}


def has_attribute(node: Node, *names: str) -> bool:
    """Whether `node` sets any of the attributes `names`, as a constant or dynamically."""
    return any(name in node.attrs or name in node.dynamic_attributes for name in names)


def get_input(node: Node, name: str) -> str:
    """Return the value bound to the input `name`, or "" if it is omitted or not declared."""
    index = _INPUT_INDICES[node.op].get(name, len(node.inputs))
    return node.inputs[index] if index < len(node.inputs) else ""


def bind_inputs(node: Node, **values: str) -> list[str]:
    """Return a copy of `node.inputs` in which the named inputs are bound to `values`."""
    inputs = list(node.inputs)
    for name, value in values.items():
        index = _INPUT_INDICES[node.op][name]
        inputs += [""] * (index + 1 - len(inputs))
        inputs[index] = value
    return inputs


def get_other_input(node: Node, value: str) -> str:
    """Return the operand of a binary `node` that is not `value`, or `value` if both are."""
    return node.inputs[1] if node.inputs[0] == value else node.inputs[0]


def get_display_name(node: Node) -> str:
    return node.name or node.outputs[0]


def copy_node(node: Node, **fields: Any) -> Node:
    """Return a copy of `node` that has its own `attrs` dictionary, with `fields` replaced."""
    fields.setdefault("attrs", dict(node.attrs))
    return replace(node, **fields)
