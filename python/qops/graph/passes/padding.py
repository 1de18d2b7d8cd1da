"""Fuse a zero Pad into the padding of the convolution that consumes it."""

from __future__ import annotations

import numpy as np

from qops.graph.nodes import get_input
from qops.graph.operands import get_pad_value
from qops.graph.rewriter import Rewriter

# The native limit on a convolution's padding.
_MAX_PADDING = 2**24


def fuse_padding(rewriter: Rewriter) -> None:
    for conv in rewriter.iter_nodes("Conv"):
        pad = rewriter.get_producer(conv.inputs[0], "Pad")
        if not pad or conv.dynamic_attributes or get_input(pad, "axes"):
            continue
        pad_value = get_pad_value(rewriter, pad)
        if pad_value is None or not np.array_equal(pad_value, conv.attrs.get("x_zero_point", 0)):
            continue
        weight = conv.attrs["weight"]
        pads = rewriter.constants.get(pad.inputs[1])
        conv_pads = np.ravel(conv.attrs.get("pads", [0] * (2 * weight.ndim - 4)))
        if pads is None or pads.size != 2 * weight.ndim or conv_pads.size != pads.size - 4:
            continue
        pads = pads.reshape(2, weight.ndim)
        total_pads = conv_pads + pads[:, 2:].ravel()
        if pads[:, :2].any() or pads.min() < 0 or total_pads.max() > _MAX_PADDING:
            continue
        # A convolution may skip its own padding, which would omit the NaN of 0 * infinity.
        if conv.attrs.get("auto_pad", "none") == "none" and np.isfinite(weight).all():
            attrs = {name: value for name, value in conv.attrs.items() if name != "auto_pad"}
            attrs["pads"] = total_pads.tolist()
            rewriter.update_node(conv, inputs=[pad.inputs[0], *conv.inputs[1:]], attrs=attrs)
