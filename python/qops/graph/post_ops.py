"""The steps that a layer applies to its own result, and how a node stores them.

A layer clamps to its attributes `min` and `max`, quantizes if it has `y_zero_point`, and then
applies the (op, attrs) pairs in its attribute `post_ops` in order.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from qops import _core
from qops.graph.ir import Node
from qops.graph.nodes import bind_inputs, has_attribute
from qops.graph.quantization import QuantParams, get_quant_params
from qops.graph.rewriter import Rewriter

PostOp = tuple[str, dict[str, Any]]


def get_post_ops(node: Node) -> list[PostOp]:
    return list(node.attrs.get("post_ops", ()))


def has_affine_output(rewriter: Rewriter, layer: Node) -> bool:
    """Whether the output of `layer` is its float32 product plus its bias, with no further step."""
    is_float = rewriter.dtypes[layer.outputs[0]] == np.float32
    return is_float and not get_post_ops(layer) and not has_attribute(layer, "min", "max")


def get_output_params(node: Node) -> QuantParams | None:
    """Return the constant parameters of the 8-bit output of `node`, unless a Lookup writes it."""
    op, attrs = (get_post_ops(node) or [(node.op, node.attrs)])[-1]
    return get_quant_params(Node(op, [], [], attrs), "y")


def can_append(rewriter: Rewriter, layer: Node, op: str) -> bool:
    """Whether `layer` can apply the operator `op` after its current post-ops."""
    ops = [name for name, _ in get_post_ops(layer)]
    return _core.can_append_post_op(_get_result_dtype(rewriter, layer).name, ops, op)


def append_post_op(rewriter: Rewriter, layer: Node, consumer: Node) -> None:
    """Fuse `consumer` into `layer`. A second operand of `consumer` becomes the layer's residual."""
    assert can_append(rewriter, layer, consumer.op)
    assert not consumer.dynamic_attributes
    inputs = layer.inputs
    attrs = layer.attrs | {"post_ops": [*get_post_ops(layer), (consumer.op, consumer.attrs)]}
    if len(consumer.inputs) == 2:
        residual_index = 1 - consumer.inputs.index(layer.outputs[0])
        inputs = bind_inputs(layer, residual=consumer.inputs[residual_index])
        if consumer.op == "QAdd":
            attrs["residual_first"] = residual_index == 0
    rewriter.fuse_into_producer(layer, consumer, inputs=inputs, attrs=attrs)


def try_fuse_clamp(
    rewriter: Rewriter, node: Node, consumer: Node, bounds: dict[str, float]
) -> bool:
    """Replace `consumer` by real `bounds` on `node`, a layer, QAdd or QMul. Returns success."""
    post_ops = get_post_ops(node)
    if not post_ops and not has_attribute(node, "min", "max"):
        attrs: dict[str, Any] = dict(bounds)
    elif post_ops and post_ops[-1][0] == "QAdd" and not post_ops[-1][1].keys() & {"min", "max"}:
        attrs = {"post_ops": [*post_ops[:-1], ("QAdd", post_ops[-1][1] | bounds)]}
    elif rewriter.dtypes[node.outputs[0]] == np.float32 and can_append(rewriter, node, "Clip"):
        arrays = {name: np.array(bound, np.float32) for name, bound in bounds.items()}
        attrs = {"post_ops": [*post_ops, ("Clip", arrays)]}
    else:
        return False
    rewriter.fuse_into_producer(node, consumer, attrs=node.attrs | attrs)
    return True


def _get_result_dtype(rewriter: Rewriter, layer: Node) -> np.dtype[Any]:
    """Return the dtype of the result of `layer` before its post-ops."""
    if "y_zero_point" in layer.attrs:
        return np.asarray(layer.attrs["y_zero_point"]).dtype
    return rewriter.dtypes[layer.dynamic_attributes.get("y_zero_point", layer.outputs[0])]
