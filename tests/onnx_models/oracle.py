"""ONNX Runtime as an oracle: unoptimized, and with exact 8-bit products on every CPU.

Without VNNI, its products with an int8 operand saturate at 16 bits. uint8 x uint8 products never
saturate, and adding 128 to a quantized tensor and to its zero point keeps its dequantized values.
"""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

# For each operator: {operand index: zero point index}, and the index of the output's zero point.
_INTEGER_PRODUCTS = {
    "ConvInteger": ({0: 2, 1: 3}, None),
    "MatMulInteger": ({0: 2, 1: 3}, None),
    "QGemm": ({0: 2, 3: 5}, 8),
    "QLinearConv": ({0: 2, 3: 5}, 7),
    "QLinearMatMul": ({0: 2, 3: 5}, 7),
}
_ZERO_CONSTANT = "oracle/zero"


def load_in_onnxruntime(model):
    """Create a session for `model`, a ModelProto or its bytes, without modifying `model`."""
    model = onnx.load_from_string(model if isinstance(model, bytes) else model.SerializeToString())
    if int8_names := _find_int8_inputs(model):
        _make_products_unsigned(model.graph, int8_names)
    return _create_session(model)


def run_onnxruntime(model, feed):
    return load_in_onnxruntime(model).run(None, feed)


def _create_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _find_int8_inputs(model):
    """Return the products' int8 input names, using ONNX Runtime's type inference."""
    names = {
        x for node in model.graph.node if node.op_type in _INTEGER_PRODUCTS for x in node.input if x
    }
    if not names:
        return set()
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return {
        output.name
        for output in _create_session(probe).get_outputs()
        if output.type == "tensor(int8)"
    }


def _make_products_unsigned(graph, int8_names):
    nodes = []

    def add_offset(source, target, offset, type_code):
        widened, addend, total = (f"{target}/{x}" for x in ("widened", "addend", "total"))
        graph.initializer.append(numpy_helper.from_array(np.int32(offset), addend))
        nodes.append(helper.make_node("Cast", [source], [widened], to=TensorProto.INT32))
        nodes.append(helper.make_node("Add", [widened, addend], [total]))
        nodes.append(helper.make_node("Cast", [total], [target], to=type_code))

    def make_unsigned(node, index):
        node.input.extend([""] * (index + 1 - len(node.input)))
        source = node.input[index] or _ZERO_CONSTANT
        node.input[index] = f"{node.output[0]}/unsigned{index}"
        add_offset(source, node.input[index], 128, TensorProto.UINT8)

    graph.initializer.append(numpy_helper.from_array(np.int8(0), _ZERO_CONSTANT))
    for node in graph.node:
        operands, output_zero_point_index = _INTEGER_PRODUCTS.get(node.op_type, ({}, None))
        int8_indices = {index for index, name in enumerate(node.input) if name in int8_names}
        for operand_index in int8_indices & operands.keys():
            make_unsigned(node, operand_index)
            make_unsigned(node, operands[operand_index])
        has_int8_output = output_zero_point_index in int8_indices
        if has_int8_output:
            make_unsigned(node, output_zero_point_index)
        nodes.append(node)
        if has_int8_output:
            result = node.output[0]
            node.output[0] = f"{result}/unsigned"
            add_offset(node.output[0], result, -128, TensorProto.INT8)
    del graph.node[:]
    graph.node.extend(nodes)
