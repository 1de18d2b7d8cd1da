"""Fuse decomposed layer normalization and RMS normalization over the last axis."""

from __future__ import annotations

import numpy as np

from qops.graph.ir import Node
from qops.graph.nodes import get_other_input
from qops.graph.operands import get_axes
from qops.graph.pattern import AnyValue, Op, Pattern, Scalar, match_pattern
from qops.graph.rewriter import Rewriter

_X = AnyValue()
_EPSILON = Scalar()


def _is_over_last_axis(rewriter: Rewriter, mean: Node) -> bool:
    axes = get_axes(rewriter, mean) or []
    keeps_axis = bool(mean.get_attribute("keepdims"))
    return keeps_axis and len(axes) == 1 and rewriter.is_last_axis(axes[0], mean.inputs[0])


def _make_mean_pattern(value: Pattern) -> Pattern:
    return Op("ReduceMean", value, AnyValue(), where=_is_over_last_axis)


def _make_rms_norm_pattern(value: Pattern) -> Pattern:
    mean_square = _make_mean_pattern(Op("Pow", value, 2) | value * value) + _EPSILON
    rms = Op("Sqrt", mean_square)
    inverse_rms = Op("Reciprocal", rms) | Op("Div", 1, rms) | Op("Pow", mean_square, -0.5)
    return value / rms | value * inverse_rms


_PATTERNS = {
    "LayerNormalization": _make_rms_norm_pattern(_X - _make_mean_pattern(_X)),
    "RMSNormalization": _make_rms_norm_pattern(_X),
}


def fuse_normalization_patterns(rewriter: Rewriter) -> None:
    for op, pattern in _PATTERNS.items():
        if not rewriter.contains_op("ReduceMean"):
            return
        for root in rewriter.iter_nodes("Div", "Mul"):
            if bindings := match_pattern(rewriter, pattern, root):
                epsilon = rewriter.constants[bindings[_EPSILON]].item()
                _replace_match(rewriter, root, op, bindings[_X], epsilon)


def _replace_match(rewriter: Rewriter, root: Node, op: str, x: str, epsilon: float) -> None:
    last_node, scale = _match_affine_consumer(rewriter, root, "Mul", x)
    inputs = [x, scale or rewriter.create_constant("unit_scale", np.ones(1, np.float32))]
    if op == "LayerNormalization":
        last_node, bias = _match_affine_consumer(rewriter, last_node, "Add", x)
        inputs += [bias] if bias else []
    attrs = {"axis": -1, "epsilon": epsilon}
    rewriter.replace_node(last_node, Node(op, inputs, last_node.outputs, attrs, name=root.name))


def _match_affine_consumer(rewriter: Rewriter, node: Node, op: str, x: str) -> tuple[Node, str]:
    """Return the sole consumer of `node` and its operand, if it is `op` with a last-axis constant.

    Otherwise returns `node` and "".
    """
    if consumer := rewriter.get_sole_consumer(node.outputs[0], op):
        operand = get_other_input(consumer, node.outputs[0])
        array = rewriter.constants.get(operand)
        if (
            array is not None
            and array.shape[-1:] in ((), (array.size,))
            and (array.ndim == 1 or rewriter.preserves_rank(array, x))
        ):
            return consumer, rewriter.create_constant(operand, array.reshape(-1))
    return node, ""
