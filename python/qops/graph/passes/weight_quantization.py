"""Give float Linear layers symmetric per-channel int8 weights, and per-row activation scales."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.elementwise import choose_qparams, quantize
from qops.graph.node_keys import make_value_key
from qops.graph.quantization import can_overflow_int32
from qops.graph.rewriter import Rewriter


def quantize_weights(rewriter: Rewriter) -> None:
    zero_point = np.zeros((), np.int8)
    for layer in rewriter.iter_nodes("Linear"):
        weight = layer.attrs.get("weight")
        if weight is None or weight.dtype.kind != "f" or weight.ndim != 2 or weight.size == 0:
            continue
        results = rewriter.weight_cache.get_or_compute(
            ("quantize", make_value_key(weight)), [weight], partial(_quantize_weight, weight)
        )
        if results is None:
            rewriter.add_diagnostic(layer, "float", "the weight is not finite")
        elif can_overflow_int32(results[0], zero_point):
            rewriter.add_diagnostic(layer, "float", "the accumulators could overflow int32")
        else:
            data, scale = results
            layer.attrs.update(weight=data, w_scale=scale, w_zero_point=zero_point, dynamic="row")


def _quantize_weight(weight: NDArray[Any]) -> list[NDArray[Any]] | None:
    """Return the int8 data and the scales of `weight`, or None if it is not finite."""
    try:
        params = choose_qparams(weight, np.int8, axis=0, symmetric=True)
    except ValueError:
        return None
    return [quantize(weight, params).data, np.asarray(params.scale)]
