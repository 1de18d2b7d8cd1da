"""Fuse decomposed Softmax and LogSoftmax."""

from __future__ import annotations

from typing import Any

import numpy as np

from qops.graph.ir import Node
from qops.graph.nodes import copy_node
from qops.graph.operands import get_axes
from qops.graph.pattern import AnyValue, Bindings, Op, match_pattern
from qops.graph.rewriter import Rewriter


def _keeps_single_axis(rewriter: Rewriter, reduction: Node) -> bool:
    axes = get_axes(rewriter, reduction) or ()
    return bool(reduction.get_attribute("keepdims")) and len(axes) == 1


_X, _MAX_AXES, _SUM_AXES = AnyValue(), AnyValue(), AnyValue()
_SHIFTED = _X - Op("ReduceMax", _X, _MAX_AXES, where=_keeps_single_axis)
_EXPONENTIALS = Op("Exp", _SHIFTED)
_SUM = Op("ReduceSum", _EXPONENTIALS, _SUM_AXES, where=_keeps_single_axis)
_PATTERNS = {"Softmax": _EXPONENTIALS / _SUM, "LogSoftmax": _SHIFTED - Op("Log", _SUM)}


def fuse_softmax_patterns(rewriter: Rewriter) -> None:
    if not rewriter.contains_op("Exp"):
        return
    for op, pattern in _PATTERNS.items():
        for root in rewriter.iter_nodes("Div", "Sub"):
            if not (bindings := match_pattern(rewriter, pattern, root)):
                continue
            max_axis, sum_axis = (
                rewriter.constants[bindings[x]].item() for x in (_MAX_AXES, _SUM_AXES)
            )
            if max_axis != sum_axis:
                continue
            if rewriter.dtypes[root.outputs[0]] == np.float32:
                fused = Node(op, [bindings[_X]], root.outputs, {"axis": max_axis}, name=root.name)
                rewriter.replace_node(root, fused)
            elif op == "LogSoftmax":
                _correct_float64_logarithm(rewriter, root, bindings)


def _correct_float64_logarithm(rewriter: Rewriter, root: Node, bindings: Bindings) -> None:
    """Give a float64 LogSoftmax, which has no kernel, the fused node's accuracy near 0.

    The sum is 1 + tail, and loses a small tail. log(sum) + (tail - (sum - 1)) / sum restores it.
    """
    nodes = []

    def emit_node(op: str, *inputs: str, **attrs: Any) -> str:
        output = rewriter.create_value(root.outputs[0], np.float64)
        nodes.append(Node(op, list(inputs), [output], attrs, name=root.name))
        return output

    exponentials, total, axes = (bindings[x] for x in (_EXPONENTIALS, _SUM, _SUM_AXES))
    one = rewriter.create_constant("one", np.ones((), np.float64))
    ones = emit_node("Floor", exponentials)  # 1 at each maximum, and 0 elsewhere
    fraction_sum = emit_node("ReduceSum", emit_node("Sub", exponentials, ones), axes, keepdims=1)
    tie_count = emit_node("Sub", emit_node("ReduceSum", ones, axes, keepdims=1), one)
    rounding_error = emit_node(
        "Sub", emit_node("Add", fraction_sum, tie_count), emit_node("Sub", total, one)
    )
    logarithm = emit_node("Add", root.inputs[1], emit_node("Div", rounding_error, total))
    rewriter.replace_node(root, *nodes, copy_node(root, inputs=[root.inputs[0], logarithm]))
