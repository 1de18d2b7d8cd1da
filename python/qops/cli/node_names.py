"""Map a layer's output tensor to the ONNX node names that a quantizer's exclusion list takes."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from qops.onnx.model import OnnxNode


def find_layer_nodes(
    nodes: Sequence[OnnxNode],
    tensor_name: str,
    boundary_names: Collection[str],
    *,
    include_consumers: bool,
) -> list[OnnxNode]:
    """Return, in order, the `nodes` that compute `tensor_name` from the `boundary_names`.

    Nodes that compute only constants are omitted. `include_consumers` adds the nodes that read
    `tensor_name`, since a static quantizer quantizes the inputs of every node that it keeps.
    """
    required_names, ancestors = {tensor_name}, []
    for node in reversed(nodes):
        if not required_names.isdisjoint(node.outputs):
            required_names.update(name for name in node.inputs if name not in boundary_names)
            required_names.discard("")
            ancestors.append(node)
    activation_names, layer_nodes = set(boundary_names), []
    for node in reversed(ancestors):
        if tensor_name in node.outputs or not activation_names.isdisjoint(node.inputs):
            activation_names.update(filter(None, node.outputs))
            layer_nodes.append(node)
    if include_consumers:
        layer_nodes += [node for node in nodes if tensor_name in node.inputs]
    return layer_nodes
