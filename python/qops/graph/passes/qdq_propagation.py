"""Move DequantizeLinear after, and QuantizeLinear before, the nodes that only select elements.

Those nodes then copy 8-bit data instead of float32, with unchanged results.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from qops.graph.ir import Node
from qops.graph.nodes import bind_inputs, copy_node
from qops.graph.op_traits import CLAMP_OPS, LAYER_OPS, REARRANGEMENT_OPS, selects_elements
from qops.graph.operands import get_clamp_bounds, get_pad_value, may_pool_only_padding
from qops.graph.quantization import (
    QuantizedConstant,
    QuantParams,
    find_quantized_constant,
    find_quantized_source,
    get_quant_params,
    is_8_bit,
    make_dequantize_node,
    make_quantize_node,
)
from qops.graph.rewriter import Rewriter
from qops.graph.schemas import Trait

# Unless they overflow, these operators compute finite results from finite operands.
_FINITE_PRESERVING_OPS = ("Add", "Concat", *LAYER_OPS)
_MAX_SEARCH_DEPTH = 4


def sink_dequantize(rewriter: Rewriter) -> None:
    """This also removes each QuantizeLinear that only inverts a DequantizeLinear."""
    if not rewriter.contains_op("DequantizeLinear"):
        return
    for node in rewriter.iter_nodes():
        dequantize = node.inputs and rewriter.get_producer(node.inputs[0], "DequantizeLinear")
        if not dequantize:
            continue
        if node.op == "QuantizeLinear":
            _cancel_qdq_pair(rewriter, node)
        elif node.has_trait(Trait.READS_SHAPE_ONLY):
            rewriter.update_node(node, inputs=dequantize.inputs)
        elif params := get_quant_params(dequantize, "x"):
            _sink_per_tensor_dequantize(rewriter, node, params)
        elif constant := find_quantized_constant(rewriter, node.inputs[0]):
            _sink_per_axis_dequantize(rewriter, node, dequantize, constant)


def hoist_quantize(rewriter: Rewriter) -> None:
    worklist = list(rewriter.iter_nodes("QuantizeLinear"))
    while worklist:
        quantize = worklist.pop()
        params = get_quant_params(quantize, "y")
        if params is None or _cancel_qdq_pair(rewriter, quantize):
            continue
        node = rewriter.get_single_use_producer(quantize.inputs[0])
        if node is None or not _should_hoist_above(rewriter, node):
            continue
        data_inputs = _get_data_inputs(node)
        quantized = {value: rewriter.create_value(value, params.dtype) for value in data_inputs}
        hoisted_nodes = [
            make_quantize_node(x, q, params, quantize.name) for x, q in quantized.items()
        ]
        inputs = [quantized[value] for value in data_inputs]
        integer_node = _make_integer_node(rewriter, node, inputs, quantize.outputs, params)
        rewriter.replace_node(quantize, *hoisted_nodes, integer_node)
        worklist += hoisted_nodes


def _cancel_qdq_pair(rewriter: Rewriter, quantize: Node) -> bool:
    source = find_quantized_source(rewriter, quantize.inputs[0])
    if source is None or source.params != get_quant_params(quantize, "y"):
        return False
    rewriter.bypass_node(quantize, source.name)
    return True


def _commutes_with_qdq(rewriter: Rewriter, node: Node) -> bool:
    if node.op == "Pad" and get_pad_value(rewriter, node) == 0:
        return True
    return node.op == "Concat" or selects_elements(node)


def _get_data_inputs(node: Node) -> list[str]:
    return node.inputs if node.op == "Concat" else node.inputs[:1]


def _should_hoist_above(rewriter: Rewriter, node: Node) -> bool:
    """Nodes such as Slice are excluded: the elements that they discard would be quantized too."""
    if node.op in REARRANGEMENT_OPS:
        # A view of a graph input needs no copy, and the first layer can quantize its own input.
        return rewriter.get_producer(node.inputs[0]) is not None
    # NaN propagates through a float maximum, but its quantized value, the zero point, may not.
    if node.op == "MaxPool" and not _is_finite(rewriter, node.inputs[0], _MAX_SEARCH_DEPTH):
        return False
    return node.op in ("Concat", "MaxPool", "Pad", "Resize") and _commutes_with_qdq(rewriter, node)


def _is_finite(rewriter: Rewriter, value: str, max_depth: int) -> bool:
    """Whether `value` is computed only from finite constants and dequantized values."""
    if value in rewriter.constants:
        return bool(np.isfinite(rewriter.constants[value]).all())
    node = rewriter.get_producer(value)
    if node is None or max_depth == 0:
        return False
    if node.op == "DequantizeLinear":
        return "x_scale" in node.attrs and bool(np.isfinite(node.attrs["x_scale"]).all())
    is_clamp = node.op in CLAMP_OPS and get_clamp_bounds(node) is not None
    if not (is_clamp or node.op in _FINITE_PRESERVING_OPS or node.op in REARRANGEMENT_OPS):
        return False
    arrays = [
        node.attrs[name]
        for name in ("weight", "bias", "block_scales", "block_zero_points")
        if name in node.attrs
    ]
    float_inputs = [v for v in node.get_read_values() if rewriter.dtypes[v] == np.float32]
    return all(np.isfinite(array).all() for array in arrays) and all(
        _is_finite(rewriter, operand, max_depth - 1) for operand in dict.fromkeys(float_inputs)
    )


def _make_integer_node(
    rewriter: Rewriter, node: Node, data_inputs: list[str], outputs: list[str], params: QuantParams
) -> Node:
    """Return a copy of `node` that reads the 8-bit `data_inputs` and writes `outputs`."""
    result = copy_node(node, inputs=data_inputs + node.inputs[len(data_inputs) :], outputs=outputs)
    if node.op == "Pad":
        zero_point = rewriter.create_constant(
            "pad_value", np.array(params.zero_point, params.dtype)
        )
        result.inputs = bind_inputs(result, constant_value=zero_point)
    return result


def _sink_per_tensor_dequantize(rewriter: Rewriter, node: Node, params: QuantParams) -> None:
    if not _commutes_with_qdq(rewriter, node):
        return
    if node.op == "MaxPool" and may_pool_only_padding(node):
        return
    sources = [find_quantized_source(rewriter, value) for value in _get_data_inputs(node)]
    inputs = [source.name for source in sources if source and source.params == params]
    if len(inputs) != len(sources):
        return
    outputs = [value and rewriter.create_value(value, params.dtype) for value in node.outputs]
    integer_node = _make_integer_node(rewriter, node, inputs, outputs, params)
    sunk_nodes = [
        make_dequantize_node(quantized, value, params, node.name)
        for quantized, value in zip(outputs, node.outputs, strict=True)
        if value
    ]
    rewriter.replace_node(node, integer_node, *sunk_nodes)
    if node.op in REARRANGEMENT_OPS:
        rewriter.fold_node(integer_node)


def _sink_per_axis_dequantize(
    rewriter: Rewriter, node: Node, dequantize: Node, constant: QuantizedConstant
) -> None:
    """Keep a transposed weight, or an embedding table with per-axis parameters, in 8 bits."""
    data = constant.data
    if constant.axis is None or not is_8_bit(data.dtype):
        return
    if node.op == "Transpose":
        permutation = list(node.get_attribute("perm") or range(data.ndim)[::-1])
        if sorted(permutation) == list(range(data.ndim)):
            transposed = rewriter.create_constant(node.outputs[0], data.transpose(permutation))
            sunk_node = copy_node(dequantize, inputs=[transposed], outputs=node.outputs)
            sunk_node.attrs["axis"] = permutation.index(constant.axis)
            rewriter.replace_node(node, sunk_node)
    elif node.op == "Gather" and node.get_attribute("axis") == 0 and data.ndim == 2:
        _gather_quantized_rows(rewriter, node, dequantize.inputs[0], constant)


def _gather_quantized_rows(
    rewriter: Rewriter, gather: Node, table: str, constant: QuantizedConstant
) -> None:
    """Replace `gather` by a Gather from the 8-bit `table`, and dequantize only those rows."""
    nodes = []

    def emit_node(op: str, inputs: list[str], dtype: Any = np.float32, **attrs: Any) -> str:
        output = rewriter.create_value(gather.outputs[0], dtype)
        nodes.append(Node(op, inputs, [output], attrs, name=gather.name))
        return output

    def emit_parameter(name: str) -> str:
        vector = np.full(constant.scale.shape, getattr(constant, name), np.float32)
        if constant.axis == 1:
            return rewriter.create_constant(name, vector)
        column = rewriter.create_constant(name, vector.reshape(-1, 1))
        return emit_node("Gather", [column, gather.inputs[1]], axis=0)

    dtype = constant.data.dtype
    rows = emit_node("Gather", [table, gather.inputs[1]], dtype, axis=0)
    float_rows = emit_node(
        "DequantizeLinear", [rows], **QuantParams(1, 0, dtype).to_attributes("x")
    )
    centered = emit_node("Sub", [float_rows, emit_parameter("zero_point")])
    scaled = Node("Mul", [centered, emit_parameter("scale")], gather.outputs, name=gather.name)
    rewriter.replace_node(gather, *nodes, scaled)
