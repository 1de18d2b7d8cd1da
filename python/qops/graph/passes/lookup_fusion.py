"""Fuse an 8-bit Lookup into its producer: as clamp bounds if it only clamps, else as a table."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.graph.op_traits import LAYER_OPS
from qops.graph.post_ops import append_post_op, can_append, get_output_params, try_fuse_clamp
from qops.graph.quantization import QuantParams, is_8_bit, make_all_values
from qops.graph.rewriter import Rewriter


def fuse_lookups(rewriter: Rewriter) -> None:
    for lookup in rewriter.iter_nodes("Lookup"):
        producer = rewriter.get_single_use_producer(lookup.inputs[0], *LAYER_OPS, "QAdd", "QMul")
        table = lookup.attrs["table"]
        if producer is None or not is_8_bit(table.dtype):
            continue
        bounds = _convert_to_bounds(table, get_output_params(producer))
        if bounds and try_fuse_clamp(rewriter, producer, lookup, bounds):
            continue
        if producer.op in LAYER_OPS and can_append(rewriter, producer, "Lookup"):
            append_post_op(rewriter, producer, lookup)


def _convert_to_bounds(table: NDArray[Any], params: QuantParams | None) -> dict[str, float] | None:
    """Return the real `min` and `max` to which `table` clamps values with `params`, if it does."""
    if params is None or params.dtype != table.dtype:
        return None
    bounds = {"min": int(table.min()), "max": int(table.max())}
    if not np.array_equal(table, make_all_values(table.dtype).clip(bounds["min"], bounds["max"])):
        return None
    return {
        name: float(np.float32((bound - params.zero_point) * params.scale))
        for name, bound in bounds.items()
    }
