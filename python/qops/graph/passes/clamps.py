"""Fuse Relu and Clip into the preceding layer, and remove a Relu that quantization implies."""

from __future__ import annotations

import numpy as np

from qops.graph.op_traits import CLAMP_OPS, LAYER_OPS
from qops.graph.operands import get_clamp_bounds
from qops.graph.post_ops import try_fuse_clamp
from qops.graph.quantization import get_quant_params
from qops.graph.rewriter import Rewriter


def fuse_clamps(rewriter: Rewriter) -> None:
    for clamp in rewriter.iter_nodes(*CLAMP_OPS):
        layer = rewriter.get_single_use_producer(clamp.inputs[0], *LAYER_OPS)
        # The bounds of a Clip on an 8-bit result are quantized values, and a post-op's are real.
        if not layer or rewriter.dtypes[layer.outputs[0]] != np.float32:
            continue
        if (bounds := get_clamp_bounds(clamp)) is not None:
            try_fuse_clamp(rewriter, layer, clamp, bounds)


def remove_redundant_relus(rewriter: Rewriter) -> None:
    """A QuantizeLinear whose zero point is its dtype's minimum saturates negative inputs to 0."""
    for quantize in rewriter.iter_nodes("QuantizeLinear"):
        relu = rewriter.get_single_use_producer(quantize.inputs[0], "Relu")
        params = get_quant_params(quantize, "y")
        if relu and params and params.zero_point == np.iinfo(params.dtype).min:
            rewriter.update_node(quantize, inputs=relu.inputs)
