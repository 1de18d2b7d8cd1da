"""Common subexpression elimination, and removal of Identity nodes."""

from __future__ import annotations

from collections.abc import Hashable

from qops.graph.ir import Node
from qops.graph.node_keys import is_keyed_by_address, make_node_key, make_value_key
from qops.graph.rewriter import Rewriter
from qops.graph.schemas import Trait


def remove_identities(rewriter: Rewriter) -> None:
    for node in rewriter.iter_nodes("Identity"):
        source, output = node.inputs[0], node.outputs[0]
        if output not in rewriter.outputs:
            rewriter.bypass_node(node, source)
        elif (producer := rewriter.get_single_use_producer(source)) and len(producer.outputs) == 1:
            rewriter.fuse_into_producer(producer, node)


def merge_shared_constants(rewriter: Rewriter) -> None:
    """Give one name to all constants that view the same elements."""
    first_names: dict[Hashable, str] = {}
    for name, array in rewriter.constants.items():
        if is_keyed_by_address(array):
            first_name = first_names.setdefault(make_value_key(array), name)
            if first_name != name:
                rewriter.replace_uses(name, first_name)


def merge_duplicate_nodes(rewriter: Rewriter) -> None:
    first_nodes: dict[Hashable, Node] = {}
    for node in rewriter.iter_nodes():
        if node.has_trait(Trait.STATEFUL):
            continue
        first_node = first_nodes.setdefault(make_node_key(node, rewriter.constants), node)
        if first_node is not node and rewriter.outputs.isdisjoint(node.outputs):
            rewriter.bypass_node(node, *first_node.outputs)
