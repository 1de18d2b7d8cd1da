"""Fold an Add or Mul by a per-channel constant into the bias and weight of the preceding layer.

The importer lowers a batch normalization to one Mul and one Add.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from qops.graph.ir import Node
from qops.graph.node_keys import make_value_key
from qops.graph.nodes import get_other_input
from qops.graph.op_traits import LAYER_OPS
from qops.graph.operands import get_channel_vector
from qops.graph.post_ops import has_affine_output
from qops.graph.rewriter import Rewriter

# Adding a bias rounds the layer's result to the bias's precision. If a second bias cancels more of
# the first than this, that rounding exceeds 1e-4, and summing the two biases would omit it.
_MAX_CANCELED_BIAS = 1024
# Folding a Mul copies the weight, so a weight with more uses than this is not scaled.
_MAX_WEIGHT_COPIES = 8


def fuse_channel_affine(rewriter: Rewriter) -> None:
    use_counts = Counter(map(_make_weight_key, rewriter.iter_nodes("Conv")))
    for layer in rewriter.iter_nodes(*LAYER_OPS):
        if layer.dynamic_attributes or not has_affine_output(rewriter, layer):
            continue
        ops = (
            ("Add",) if use_counts[_make_weight_key(layer)] > _MAX_WEIGHT_COPIES else ("Add", "Mul")
        )
        while consumer := rewriter.get_sole_consumer(layer.outputs[0], *ops):
            with np.errstate(all="ignore"):
                attrs = _fold_parameters(rewriter, layer, consumer)
            if attrs is None or not all(np.isfinite(array).all() for array in attrs.values()):
                break
            layer = rewriter.fuse_into_producer(layer, consumer, attrs=layer.attrs | attrs)


def _make_weight_key(layer: Node) -> Hashable:
    return make_value_key(layer.attrs.get("weight"))


def _fold_parameters(rewriter: Rewriter, layer: Node, consumer: Node) -> dict[str, Any] | None:
    """Return the changed attributes of `layer`. Only a float Conv folds more than one bias."""
    weight, bias = layer.attrs["weight"], layer.attrs.get("bias")
    vector = get_channel_vector(rewriter, layer, get_other_input(consumer, layer.outputs[0]))
    if vector is None or (bias is not None and bias.shape != weight.shape[:1]):
        return None
    vector = np.full(len(weight), vector)
    if consumer.op == "Add" and bias is None:
        return {"bias": vector}
    if layer.op != "Conv" or weight.dtype.kind != "f":
        return None
    if consumer.op == "Mul":
        attrs = {"weight": weight * vector.reshape(-1, *[1] * (weight.ndim - 1))}
        return attrs if bias is None else attrs | {"bias": bias * vector}
    total = layer.attrs["bias"] + vector
    canceled = np.abs(layer.attrs["bias"]) - np.abs(total)
    return None if (canceled > _MAX_CANCELED_BIAS).any() else {"bias": total}
