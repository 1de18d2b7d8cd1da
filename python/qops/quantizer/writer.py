"""Rewrite a float graph with standard quantization operators."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, TensorProto, helper

from qops.quantizer.biases import choose_parameters
from qops.quantizer.calibration import Calibration
from qops.quantizer.editor import ModelEditor, is_op
from qops.quantizer.layers import (
    Floats,
    Layer,
    add_weight,
    get_channel_vector,
    quantize_weight,
    write_layer,
)
from qops.quantizer.search import Plan

# For m > 0, each of these satisfies op(x * m) == op(x) * m.
_HOMOGENEOUS_OPS = ("Relu", "LeakyRelu")
_POOLING_OPS = ("MaxPool", "AveragePool", "GlobalAveragePool")
# A Mul takes the multipliers on an operand that is this many times smaller than its result.
_MIN_BROADCAST_RATIO = 4


def write_float_layers(editor: ModelEditor, layers: Sequence[Layer]) -> ModelEditor:
    """Return a copy of `editor` in which the affine nodes after `layers` are folded.

    This updates the `product` of each layer to its name in the copy.
    """
    editor = editor.copy()
    for layer in layers:
        write_layer(editor, layer, layer.input, add_weight(editor, layer, layer.weight), layer.bias)
    for layer in layers:
        layer.product = next(
            name
            for node in editor.nodes
            if layer.output in node.output
            for name in (node.input if node.op_type == "Add" else node.output)
        )
    return editor.copy()


def write_dynamic_model(editor: ModelEditor, layers: Sequence[Layer]) -> ModelEditor:
    """Return a copy of `editor` in which the products `layers` have dynamic input scales."""
    editor = editor.copy()
    quantized_inputs: dict[str, list[str]] = {}
    for layer in layers:
        node = editor.producers[layer.product]
        if layer.input not in quantized_inputs:
            suffixes = ("quantized", "scale", "zero_point", "DynamicQuantizeLinear")
            *outputs, name = (editor.create_name(f"{layer.input}_{suffix}") for suffix in suffixes)
            quantize = helper.make_node("DynamicQuantizeLinear", [layer.input], outputs, name)
            editor.replace_node(node, quantize, node)
            quantized_inputs[layer.input] = outputs
        x, x_scale, x_zero_point = quantized_inputs[layer.input]
        data, scale = quantize_weight(layer.weight)
        stem = layer.name
        weight = editor.add_constant(f"{stem}_weight", data.T)
        w_zero_point = editor.add_constant(f"{stem}_zero_point", np.zeros(len(data), np.int8))
        w_scale = editor.add_constant(f"{stem}_scale", scale)
        inputs = [x, weight, x_zero_point, w_zero_point]
        accumulators = editor.insert_node(node, "MatMulInteger", inputs, f"{stem}_sums")
        floats = editor.insert_node(
            node, "Cast", [accumulators], f"{stem}_floats", to=TensorProto.FLOAT
        )
        scales = editor.insert_node(node, "Mul", [x_scale, w_scale], f"{stem}_scales")
        product = editor.insert_node(node, "Mul", [floats, scales], f"{stem}_product")
        bias = editor.add_constant(f"{stem}_bias", layer.bias)
        if layer.output != layer.product:
            editor.replace_node(editor.producers[layer.output])
        editor.replace_node(
            node, helper.make_node("Add", [product, bias], [layer.output], node.name)
        )
    return editor


class QdqWriter:
    """Builds `editor`, a copy of the float model with the Q/DQ nodes of `plan`."""

    def __init__(self, float_editor: ModelEditor, calibration: Calibration, plan: Plan) -> None:
        editor = self.editor = float_editor.copy()
        self._calibration, self._plan = calibration, plan
        self._parameters = choose_parameters(calibration, plan)
        self._layers_by_output = {layer.output: layer for layer in calibration.layers}
        self._output_multipliers: dict[Layer, Floats] = {}
        self._scaled_names: list[str] = []
        self._dequantized_names: dict[str, str] = {}
        self._folded_names = {
            name
            for name, quant_params in plan.tensor_params.items()
            if quant_params.multipliers is not None
            and self._try_smooth(name, quant_params.multipliers)
        }
        layers = {layer.product: layer for layer in calibration.layers}
        adds = {add.output: add for add in plan.adds}
        for node in list(editor.nodes):
            if layer := layers.get(node.output[0]):
                self._write_layer(layer, node)
            elif add := adds.get(node.output[0]):
                for index, name in enumerate(node.input):
                    if name in add.quantized_operands:
                        node.input[index] = self._emit_qdq(name, node)
        # A tensor whose values change gets a new name, because `qops compare` pairs by name.
        renames = {name: editor.create_name(f"{name}_smoothed") for name in self._scaled_names}
        for node in editor.nodes:
            for names in (node.input, node.output):
                names[:] = [renames.get(name, name) for name in names]

    def _write_layer(self, layer: Layer, node: NodeProto) -> None:
        editor = self.editor
        multipliers = self._output_multipliers.get(layer, np.ones_like(layer.bias))
        if layer not in self._parameters:
            weight = layer.weight * multipliers.reshape(-1, *[1] * (layer.weight.ndim - 1))
            weight_name = add_weight(editor, layer, weight)
            write_layer(editor, layer, layer.input, weight_name, layer.bias * multipliers)
            return
        (data, scale), bias = self._parameters[layer]
        inputs = [
            add_weight(editor, layer, data),
            editor.add_constant(f"{layer.name}_weight_scale", scale * multipliers),
            editor.add_constant(f"{layer.name}_weight_zero_point", np.zeros(len(data), np.int8)),
        ]
        stem, axis = f"{layer.name}_weight_dequantized", int(layer.op == "MatMul")
        weight_name = editor.insert_node(node, "DequantizeLinear", inputs, stem, axis=axis)
        write_layer(
            editor, layer, self._emit_qdq(layer.input, node), weight_name, bias * multipliers
        )

    def _emit_qdq(self, name: str, successor: NodeProto) -> str:
        """Return the dequantized form of `name`. Calls must be in the order of `successor`."""
        if name not in self._dequantized_names:
            editor, x = self.editor, name
            multipliers, scale, zero_point = self._plan.tensor_params[name]
            if multipliers is not None and name not in self._folded_names:
                x = self._emit_mul(
                    name, multipliers, self._calibration.consumer_layers[name][0], successor
                )
            params = [
                editor.add_constant(f"{name}_scale", scale),
                editor.add_constant(f"{name}_zero_point", zero_point),
            ]
            x = editor.insert_node(successor, "QuantizeLinear", [x, *params], f"{name}_quantized")
            x = editor.insert_node(
                successor, "DequantizeLinear", [x, *params], f"{name}_dequantized"
            )
            self._dequantized_names[name] = x
        return self._dequantized_names[name]

    def _emit_mul(
        self, name: str, multipliers: Floats, consumer: Layer, successor: NodeProto
    ) -> str:
        constant = self.editor.add_constant(
            f"{name}_smoothing", consumer.broadcast_channels(multipliers)
        )
        return self.editor.insert_node(successor, "Mul", [name, constant], f"{name}_smoothed")

    def _try_smooth(self, name: str, multipliers: Floats) -> bool:
        """Make the nodes that compute the layer input `name` apply `multipliers`, if they can."""
        consumer_layers = self._calibration.consumer_layers[name]
        if (
            len(self.editor.consumers[name]) != len(consumer_layers)
            or name in self.editor.output_names
        ):
            return False
        return self._try_fold_multipliers(name, multipliers, consumer_layers[0])

    def _try_fold_multipliers(self, name: str, multipliers: Floats, consumer: Layer) -> bool:
        editor, axis = self.editor, consumer.channel_axis
        node = editor.producers.get(name)
        if node is None or len(node.output) != 1:
            return False

        def try_fold_operand(operand: str) -> bool:
            has_single_use = editor.get_sole_consumer(operand) is not None
            return has_single_use and self._try_fold_multipliers(operand, multipliers, consumer)

        variables = [operand for operand in node.input if operand not in editor.constants]
        constants = {
            index: get_channel_vector(editor.constants[operand], len(multipliers), axis)
            for index, operand in enumerate(node.input)
            if operand in editor.constants
        }
        if layer := self._layers_by_output.get(name):
            is_folded = layer.channel_axis == axis
            if is_folded:
                self._output_multipliers[layer] = multipliers
        elif is_op(node, *_HOMOGENEOUS_OPS) or (is_op(node, *_POOLING_OPS) and axis < -1):
            is_folded = try_fold_operand(node.input[0])
        elif is_op(node, "Mul") and len(variables) == 2:
            is_folded = self._try_scale_gate(node, multipliers, consumer)
        elif len(variables) == 1 and all(vector is not None for vector in constants.values()):
            # A scalar Mul may be part of a pattern, such as Gelu, that runtimes fuse.
            is_folded = (
                (
                    is_op(node, "Mul")
                    and all(editor.constants[node.input[i]].size > 1 for i in constants)
                )
                or (is_op(node, "Add") and try_fold_operand(variables[0]))
                or (is_op(node, "LayerNormalization") and axis == -1 and 0 not in constants)
            )
            for index, vector in constants.items() if is_folded else ():
                assert vector is not None
                scaled = consumer.broadcast_channels(vector * multipliers)
                node.input[index] = editor.add_constant(f"{node.input[index]}_smoothed", scaled)
        else:
            is_folded = False
        if is_folded:
            self._scaled_names.append(name)
        return is_folded

    def _try_scale_gate(self, mul: NodeProto, multipliers: Floats, consumer: Layer) -> bool:
        """Scale the broadcast operand of `mul`, such as a squeeze-and-excitation gate."""
        sizes = self._calibration.sizes
        for index, name in enumerate(mul.input):
            if name in sizes and sizes[name] * _MIN_BROADCAST_RATIO <= sizes.get(mul.output[0], 0):
                mul.input[index] = self._emit_mul(name, multipliers, consumer, mul)
                return True
        return False
