"""Find the layers of an ONNX graph, and fold the per-channel affine nodes that follow them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, helper

from qops.graph.quantization import can_overflow_int32
from qops.quantizer.editor import ModelEditor, get_attribute, is_op

Floats = NDArray[np.float32]

MAX_WEIGHT = 127


@dataclass(eq=False)
class Layer:
    """`weight` is [output channels, input channels of a group, *kernel].

    `output` is the tensor after the bias and any folded nodes, and `product` that of the node.
    `channel_axis` is negative, and applies to both the input and the output.
    """

    name: str
    op: str
    input: str
    product: str
    output: str
    weight: Floats
    bias: Floats
    group_count: int

    @property
    def channel_axis(self) -> int:
        return 1 - self.weight.ndim

    def get_grouped_weight(self) -> Floats:
        """Return `weight` as [group, output channel, input channel, tap]."""
        output_count, input_count = self.weight.shape[:2]
        shape = (self.group_count, output_count // self.group_count, input_count, -1)
        return self.weight.reshape(shape)

    def broadcast_channels(self, vector: Floats) -> Floats:
        """Reshape a per-channel `vector` to broadcast with the input or the output."""
        return vector.reshape(-1, *[1] * (self.weight.ndim - 2))


def find_layers(editor: ModelEditor) -> list[Layer]:
    """Return the quantizable layers, in execution order. `editor` is not modified."""
    layers = []
    channel_axes: dict[str, int] = {}
    for node in editor.nodes:
        layer = _read_layer(editor, node)
        if layer and channel_axes.setdefault(layer.input, layer.channel_axis) == layer.channel_axis:
            while _try_fold_consumer(editor, layer):
                pass
            layers.append(layer)
    return layers


def write_layer(
    editor: ModelEditor, layer: Layer, input_name: str, weight_name: str, bias: Floats
) -> None:
    """Make the node of `layer` compute `layer.output`, in place of the nodes that were folded.

    `weight_name` is [input, output] for a MatMul, and otherwise laid out as `layer.weight`.
    """
    node = editor.producers[layer.product]
    if layer.output != layer.product:
        editor.replace_node(editor.producers[layer.output])
    bias_name = editor.add_constant(f"{layer.name}_bias", bias)
    del node.input[:]
    node.input.extend([input_name, weight_name])
    if layer.op == "MatMul" and bias.any():
        node.output[0] = editor.create_name(f"{layer.name}_product")
        name = editor.create_name(f"{layer.name}_Add")
        add = helper.make_node("Add", [node.output[0], bias_name], [layer.output], name)
        editor.replace_node(node, node, add)
        return
    node.output[0] = layer.output
    if layer.op != "MatMul":
        node.input.append(bias_name)
    if layer.op == "Gemm":
        del node.attribute[:]
        node.attribute.append(helper.make_attribute("transB", 1))


def add_weight(editor: ModelEditor, layer: Layer, weight: NDArray[Any]) -> str:
    """Store `weight` in the layout that `write_layer` expects."""
    return editor.add_constant(f"{layer.name}_weight", weight.T if layer.op == "MatMul" else weight)


def quantize_weight(
    weight: Floats, min_scale: Any = 0, max_weight: int = MAX_WEIGHT
) -> tuple[NDArray[np.int8], Floats]:
    """Return symmetric int8 data, and one scale of at least `min_scale` per output channel."""
    rows = weight.reshape(len(weight), -1)
    scale = np.maximum(np.abs(rows).max(axis=1) / np.float32(max_weight), min_scale)
    scale = np.maximum(scale, 1e-20).astype(np.float32)
    return np.rint(rows / scale[:, None]).astype(np.int8).reshape(weight.shape), scale


def get_channel_vector(array: Floats | None, channel_count: int, axis: int) -> Floats | None:
    """Return `array` as a vector if it varies only along the negative `axis` of its operand."""
    if array is None or array.ndim > (1 if axis == -1 else 1 - axis):
        return None
    is_per_channel = array.ndim >= -axis and array.shape[axis] == array.size == channel_count
    return np.resize(array, channel_count) if is_per_channel or array.size == 1 else None


def _read_layer(editor: ModelEditor, node: NodeProto) -> Layer | None:
    if not is_op(node, "Conv", "Gemm", "MatMul") or node.input[0] in editor.constants:
        return None
    weight, op = editor.constants.get(node.input[1]), node.op_type
    if weight is None or not weight.size or weight.ndim not in ((3, 4) if op == "Conv" else (2,)):
        return None
    if get_attribute(node, "transA", 0):
        return None
    if op != "Conv" and not get_attribute(node, "transB", 0):
        weight = weight.T
    if (alpha := get_attribute(node, "alpha", 1)) != 1:
        weight = weight * np.float32(alpha)
    bias = np.zeros(len(weight), np.float32)
    if len(node.input) > 2 and node.input[2]:
        stored_bias = editor.constants.get(node.input[2])
        if stored_bias is None or stored_bias.shape not in ((), (1,), bias.shape, (1, len(bias))):
            return None
        bias = bias + stored_bias.reshape(-1) * np.float32(get_attribute(node, "beta", 1))
    if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
        return None
    # Smoothing can raise any weight of an output channel to MAX_WEIGHT.
    if can_overflow_int32(np.full((1, weight[0].size), MAX_WEIGHT, np.int8), np.zeros((), np.int8)):
        return None
    output, group_count = node.output[0], get_attribute(node, "group", 1)
    weight = np.ascontiguousarray(weight)
    return Layer(node.name or output, op, node.input[0], output, output, weight, bias, group_count)


def _try_fold_consumer(editor: ModelEditor, layer: Layer) -> bool:
    node = editor.get_sole_consumer(layer.output)
    affine = node and _read_affine(editor, node, layer)
    if not node or not affine:
        return False
    factor, addend = affine
    weight = layer.weight
    if (factor != 1).any():
        weight = weight * factor.reshape(-1, *[1] * (weight.ndim - 1))
    bias = layer.bias * factor + addend
    if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
        return False
    layer.weight, layer.bias, layer.output = weight, bias, node.output[0]
    return True


def _read_affine(
    editor: ModelEditor, node: NodeProto, layer: Layer
) -> tuple[Floats, Floats] | None:
    """Return the factor and the addend that `node` applies to each output channel of `layer`."""
    channel_count = len(layer.weight)
    operands = [name for name in node.input if name != layer.output]
    if not operands or not all(name in editor.constants for name in operands):
        return None
    arrays = [editor.constants[name] for name in operands]
    if is_op(node, "BatchNormalization") and layer.op != "MatMul" and len(node.output) == 1:
        if [array.shape for array in arrays] != [(channel_count,)] * 4:
            return None
        gamma, beta, mean, variance = arrays
        factor = gamma / np.sqrt(variance + np.float32(get_attribute(node, "epsilon", 1e-5)))
        return factor, beta - mean * factor
    vector = get_channel_vector(arrays[0], channel_count, layer.channel_axis)
    if vector is None or not is_op(node, "Add", "Mul"):
        return None
    if node.op_type == "Add":
        return np.ones_like(vector), vector
    return vector, np.zeros_like(vector)
