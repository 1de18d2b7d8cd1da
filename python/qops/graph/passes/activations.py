"""Fuse activations that an exporter decomposed, and fuse activations into float32 layers."""

from __future__ import annotations

import math

from qops.graph.ir import Node
from qops.graph.op_traits import ACTIVATION_OPS, LAYER_OPS
from qops.graph.operands import get_clamp_bounds
from qops.graph.pattern import AnyValue, Op, Pattern, match_pattern, matches_number
from qops.graph.post_ops import append_post_op, can_append
from qops.graph.rewriter import Rewriter

_X = AnyValue()


def _make_scaled_pattern(value: Pattern, factor: float) -> Pattern:
    return value * factor | value / (1 / factor)


def _make_gated_pattern(gate: Pattern, factor: float) -> Pattern:
    """Match `x * gate * factor` in every association."""
    return (
        _make_scaled_pattern(_X * gate, factor)
        | _make_scaled_pattern(_X, factor) * gate
        | _X * _make_scaled_pattern(gate, factor)
    )


def _is_relu6(_: Rewriter, clip: Node) -> bool:
    return get_clamp_bounds(clip) == {"min": 0, "max": 6}


def _is_hard_swish_gate(_: Rewriter, hard_sigmoid: Node) -> bool:
    alpha, beta = (hard_sigmoid.get_attribute(name) for name in ("alpha", "beta"))
    return matches_number(alpha, 1 / 6) and matches_number(beta, 0.5)


_CUBIC_FACTOR = 0.044715
_TANH_FACTOR = math.sqrt(2 / math.pi)
_CUBIC_TERM = (Op("Pow", _X, 3) | _X * _X * _X) * _CUBIC_FACTOR | _X * _CUBIC_FACTOR * _X * _X
_TANH_INPUT = (_X + _CUBIC_TERM) * _TANH_FACTOR | _X * _TANH_FACTOR * (_X * _CUBIC_FACTOR * _X + 1)
_ERF_INPUT = _make_scaled_pattern(_X, math.sqrt(0.5))

# Each entry is (required_op, pattern, fused_op, fused_attributes).
_PATTERNS: list[tuple[str, Pattern, str, dict[str, str]]] = [
    ("Erf", _make_gated_pattern(Op("Erf", _ERF_INPUT) + 1, 0.5), "Gelu", {}),
    (
        "Tanh",
        _make_gated_pattern(Op("Tanh", _TANH_INPUT) + 1, 0.5),
        "Gelu",
        {"approximate": "tanh"},
    ),
    ("Sigmoid", _X * Op("Sigmoid", _X), "Silu", {}),
    ("HardSigmoid", _X * Op("HardSigmoid", _X, where=_is_hard_swish_gate), "HardSwish", {}),
    ("Clip", _make_gated_pattern(Op("Clip", _X + 3, where=_is_relu6), 1 / 6), "HardSwish", {}),
]


def fuse_activation_patterns(rewriter: Rewriter) -> None:
    for required_op, pattern, fused_op, attrs in _PATTERNS:
        if not rewriter.contains_op(required_op):
            continue
        for root in rewriter.iter_nodes("Mul", "Div"):
            if bindings := match_pattern(rewriter, pattern, root):
                fused = Node(fused_op, [bindings[_X]], root.outputs, dict(attrs), name=root.name)
                rewriter.replace_node(root, fused)


def fuse_layer_activations(rewriter: Rewriter) -> None:
    for activation in rewriter.iter_nodes(*ACTIVATION_OPS):
        layer = rewriter.get_single_use_producer(activation.inputs[0], *LAYER_OPS)
        if (
            layer
            and not activation.dynamic_attributes
            and can_append(rewriter, layer, activation.op)
        ):
            append_post_op(rewriter, layer, activation)
