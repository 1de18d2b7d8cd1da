"""Build small ONNX models node by node, for the operator and single-node benchmarks."""

import numpy as np
from onnx import helper, numpy_helper

from qops import QParams


class GraphBuilder:
    """Accumulates nodes and constants. `feed` maps each graph input's name to its array."""

    def __init__(self, opset=17):
        self.feed = {}
        self._opset, self._nodes, self._constants = opset, [], []

    def add_input(self, array):
        name = f"input{len(self.feed)}"
        self.feed[name] = np.ascontiguousarray(array)
        return name

    def add_node(self, op, *operands, output_count=1, **attributes):
        """Add `op`, which may have a domain prefix, and return the name of its first output.

        An operand is a value name, a constant array, or QParams for a scale and a zero point.
        """
        domain, _, op = op.rpartition(".")
        inputs = [name for operand in operands for name in self._resolve_operand(operand)]
        outputs = [f"value{len(self._nodes)}_{index}" for index in range(output_count)]
        self._nodes.append(helper.make_node(op, inputs, outputs, domain=domain, **attributes))
        return outputs[0]

    def serialize_model(self, *output_names):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in output_names]
        graph = helper.make_graph(self._nodes, "benchmark", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", self._opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def _resolve_operand(self, operand):
        if isinstance(operand, str):
            return [operand]
        if isinstance(operand, QParams):
            zero_point = np.asarray(operand.zero_point, operand.dtype)
            return [self._add_constant(operand.scale), self._add_constant(zero_point)]
        return [self._add_constant(operand)]

    def _add_constant(self, array):
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name
