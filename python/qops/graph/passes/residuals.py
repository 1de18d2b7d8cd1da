"""Fuse an Add or QAdd of a run-time residual into the layer that computes the other operand."""

from __future__ import annotations

from qops.graph.ir import Node
from qops.graph.op_traits import LAYER_OPS
from qops.graph.post_ops import append_post_op, can_append, get_output_params
from qops.graph.quantization import get_quant_params
from qops.graph.rewriter import Rewriter


def fuse_residuals(rewriter: Rewriter) -> None:
    layer_indices = {layer: index for index, layer in enumerate(rewriter.iter_nodes(*LAYER_OPS))}
    for add in rewriter.iter_nodes("Add", "QAdd"):
        if add.dynamic_attributes or add.inputs[0] == add.inputs[1]:
            continue
        layers = [layer for index in (0, 1) if (layer := _find_fusible_layer(rewriter, add, index))]
        if layers:
            # Fusing into the later layer keeps the execution order.
            layer = max(layers, key=layer_indices.__getitem__)
            append_post_op(rewriter, layer, add)


def _find_fusible_layer(rewriter: Rewriter, add: Node, input_index: int) -> Node | None:
    layer = rewriter.get_single_use_producer(add.inputs[input_index], *LAYER_OPS)
    if not layer or add.inputs[1 - input_index] in rewriter.constants:
        return None
    if not can_append(rewriter, layer, add.op):
        return None
    if add.op == "Add":
        return layer
    # The post-op interprets the layer's 8-bit result with the layer's own parameters.
    params = get_output_params(layer)
    return layer if params and params == get_quant_params(add, "ab"[input_index]) else None
