"""Fuse QuantizeLinear into the layer that consumes it, which quantizes while it packs its input."""

from __future__ import annotations

from qops.graph.op_traits import LAYER_OPS
from qops.graph.quantization import get_quant_params
from qops.graph.rewriter import Rewriter


def fuse_input_quantization(rewriter: Rewriter) -> None:
    for layer in rewriter.iter_nodes(*LAYER_OPS):
        quantize = rewriter.get_single_use_producer(layer.inputs[0], "QuantizeLinear")
        params = get_quant_params(layer, "x")
        if not quantize or not params or params != get_quant_params(quantize, "y"):
            continue
        if layer.get_read_values().count(layer.inputs[0]) == 1:
            rewriter.update_node(layer, inputs=[quantize.inputs[0], *layer.inputs[1:]])
