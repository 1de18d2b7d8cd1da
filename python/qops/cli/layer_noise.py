"""Measure the noise that each layer of a quantized model adds, against the float model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qops.cli.inputs import Feed
from qops.cli.output_noise import NoiseMeter
from qops.cli.terminal import track_progress
from qops.compiler import CompilerOptions, optimize_graph
from qops.graph.evaluate import evaluate_node, evaluate_subgraph
from qops.graph.ir import Graph, Node
from qops.graph.op_traits import CLAMP_OPS
from qops.graph.subgraph import find_dependent_values, find_required_nodes
from qops.onnx.dtypes import FLOAT32, INT8, UINT8, widen_dtype

# The suffixes that ONNX Runtime's quantizer appends to the float model's tensor names.
_QUANTIZER_SUFFIX = re.compile(r"(_quantized|_QuantizeLinear_(Input|Output))$")
_OUTPUT_QUANT_PARAMS = ("y_scale", "y_zero_point")


class LayerNoise(NamedTuple):
    """Signal-to-noise ratios in decibels, for the layer that writes the float model's `tensor`.

    The field names are the report's JSON keys. `so_far` measures `tensor` in the quantized model.
    `alone` measures `tensor` when its layer reads the float model's values. `at_output` measures
    the worst output when only this layer is quantized. `is_8_bit` is False if the layer has 8-bit
    operands but writes float32.
    """

    tensor: str
    op: str
    so_far: float
    alone: float
    at_output: float
    is_8_bit: bool


class _PairedTensor(NamedTuple):
    """The value `name` of the quantized graph that corresponds to a tensor of the float graph.

    `quant_params` holds QuantizeLinear's attributes, and is empty if the value is float32.
    """

    name: str
    quant_params: dict[str, Any]

    def quantize(self, array: NDArray[Any]) -> NDArray[Any]:
        return self._run_conversion("QuantizeLinear", "y", array)

    def dequantize(self, array: NDArray[Any]) -> NDArray[Any]:
        return self._run_conversion("DequantizeLinear", "x", array)

    def is_nonnegative(self) -> bool:
        zero_point = np.asarray(self.quant_params["y_zero_point"])
        return bool((zero_point == np.iinfo(zero_point.dtype).min).all())

    def _run_conversion(self, op: str, prefix: str, array: NDArray[Any]) -> NDArray[Any]:
        if not self.quant_params:
            return array
        attrs = {key.replace("y_", f"{prefix}_"): x for key, x in self.quant_params.items()}
        return evaluate_node(Node(op, ["in"], ["out"], attrs), {"in": array})[0]


def measure_layers(
    float_graph: Graph, quantized_graph: Graph, feed: Feed, meter: NoiseMeter, *, is_optimized: bool
) -> tuple[list[LayerNoise], set[str]]:
    """Measure each layer that has 8-bit operands and writes a tensor that both graphs name.

    Also return the names of all paired tensors, which delimit the layers. Unless `is_optimized`
    is set because the passes have run on `quantized_graph`, they run on each of its subgraphs.
    """

    options = CompilerOptions(optimize=not is_optimized)

    def run_quantized(known_values: Feed, output_names: list[str]) -> Feed:
        return evaluate_subgraph(
            quantized_graph,
            known_values,
            output_names,
            lambda graph: optimize_graph(graph, options),
        )

    feed = {name: x.astype(widen_dtype(x.dtype), copy=False) for name, x in feed.items()}
    producer_ops = {name: node.op for node in float_graph.nodes for name in node.outputs if name}
    expected = feed | evaluate_subgraph(float_graph, feed, list(producer_ops))
    float_names = [name for name, array in expected.items() if array.dtype == FLOAT32]
    pairs = _pair_tensors(float_graph, quantized_graph, float_names)
    actual = run_quantized(feed, [pair.name for pair in pairs.values()])
    pairs = {
        name: pair
        for name, pair in pairs.items()
        if actual[pair.name].shape == expected[name].shape
    }
    reference_values = feed | {
        pair.name: pair.quantize(expected[name]) for name, pair in pairs.items()
    }

    layers = []
    computed_pairs = [(name, pair) for name, pair in pairs.items() if pair.name not in feed]
    for name, pair in track_progress("Measuring layers", computed_pairs):
        layer_inputs = {key: x for key, x in reference_values.items() if key != pair.name}
        layer_nodes = find_required_nodes(quantized_graph.nodes, [pair.name], layer_inputs)
        if not any(_has_8_bit_operand(quantized_graph, node) for node in layer_nodes):
            continue
        layer_output = pair.dequantize(run_quantized(layer_inputs, [pair.name])[pair.name])
        stale_names = find_dependent_values(float_graph.nodes, name)
        known_values = {key: x for key, x in expected.items() if key not in stale_names}
        outputs = evaluate_subgraph(
            float_graph, known_values | {name: layer_output}, meter.output_names
        )
        layers.append(
            LayerNoise(
                tensor=name,
                op=producer_ops.get(name, "input"),
                so_far=meter.measure_tensor(expected[name], pair.dequantize(actual[pair.name])),
                alone=meter.measure_tensor(expected[name], layer_output),
                at_output=meter.measure_worst_output(outputs),
                is_8_bit=bool(pair.quant_params),
            )
        )
    return layers, {*pairs, *feed}


def find_quantizing_nodes(graph: Graph) -> list[Node]:
    """Return the nodes that quantize their output with a constant scale and zero point."""
    return [node for node in graph.nodes if all(key in node.attrs for key in _OUTPUT_QUANT_PARAMS)]


def _has_8_bit_operand(graph: Graph, node: Node) -> bool:
    dtypes = {graph.dtypes[name] for name in (*node.inputs, *node.outputs) if name}
    return "w_zero_point" in node.attrs or bool(dtypes & {UINT8, INT8})


def _pair_tensors(
    float_graph: Graph, quantized_graph: Graph, float_names: Sequence[str]
) -> dict[str, _PairedTensor]:
    """Map each of `float_names` to its value in `quantized_graph`, if it has one.

    An 8-bit value takes precedence over a float value of the same name, which may lack a ReLU that
    the quantizer folded into the 8-bit range.
    """
    pairs = {
        name: _PairedTensor(name, {})
        for node in quantized_graph.nodes
        for name in node.outputs
        if quantized_graph.dtypes.get(name) == FLOAT32
    }
    for node in find_quantizing_nodes(quantized_graph):
        quant_params = {key: node.attrs[key] for key in _OUTPUT_QUANT_PARAMS}
        source_name = node.outputs[0]
        if node.op == "QuantizeLinear":
            quant_params["axis"], source_name = node.attrs.get("axis", 1), node.inputs[0]
        pairs[_QUANTIZER_SUFFIX.sub("", source_name)] = _PairedTensor(node.outputs[0], quant_params)
    for node in float_graph.nodes:
        pair = pairs.get(node.inputs[0]) if node.op in CLAMP_OPS else None
        # The QOperator format gives a clamp's range to the clamp's input, and may drop the clamp.
        if pair and pair.quant_params and (node.outputs[0] not in pairs or pair.is_nonnegative()):
            pairs.setdefault(node.outputs[0], pairs.pop(node.inputs[0]))
    return {name: pairs[name] for name in float_names if name in pairs}
