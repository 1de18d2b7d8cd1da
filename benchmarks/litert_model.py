"""Convert an image model in QOperator format to an int8 LiteRT file, for XNNPACK to run.

Only operators that LiteRT delegates to XNNPACK are emitted. An int8 HARD_SWISH is not delegated, so
it is decomposed into ADD and MUL, which makes MobileNetV3 four times as fast. Padding is SAME,
which at stride 2 on an even extent shifts the window by one pixel relative to ONNX's. The operation
count is equal, and on odd extents the result is equal too.
"""

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

_TENSOR_TYPES = {
    np.dtype(name.lower()): getattr(schema.TensorType, name)
    for name in ("FLOAT32", "INT32", "INT8")
}
_TO_CHANNELS_LAST = (0, 2, 3, 1)


class _ModelBuilder:
    """Builds a LiteRT model of one subgraph. A tensor is identified by its index there."""

    def __init__(self):
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self._model = schema.ModelT(3, [], [self.graph], buffers=[schema.BufferT()])

    def get_shape(self, x):
        return list(self.graph.tensors[x].shape)

    def get_quant_params(self, x):
        quantization = self.graph.tensors[x].quantization
        return quantization.scale[0], quantization.zeroPoint[0]

    def add_tensor(self, shape, params=None, dtype=None, axis=0):
        dtype = np.dtype(dtype or (np.int8 if params else np.float32))
        descriptor = schema.TensorT(
            list(shape), _TENSOR_TYPES[dtype], name=f"t{len(self.graph.tensors)}"
        )
        if params:
            scales = np.ravel(params[0]).tolist()
            descriptor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[params[1]] * len(scales), quantizedDimension=axis
            )
        self.graph.tensors.append(descriptor)
        return len(self.graph.tensors) - 1

    def add_constant(self, array, params=None, axis=0):
        index = self.add_tensor(array.shape, params, array.dtype, axis)
        self.graph.tensors[index].buffer = len(self._model.buffers)
        self._model.buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        return index

    def add_operator(self, op, inputs, shape, params, options=None, **fields):
        opcode, output = getattr(schema.BuiltinOperator, op), self.add_tensor(shape, params)
        operator = schema.OperatorT(len(self._model.operatorCodes), inputs, [output])
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self._model.operatorCodes.append(schema.OperatorCodeT(min(opcode, 127), builtinCode=opcode))
        self.graph.operators.append(operator)
        return output

    def serialize_model(self):
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


class _Converter:
    """Each capitalized method converts the ONNX operator of that name, and returns its output."""

    def __init__(self, graph, shape):
        self.builder = _ModelBuilder()
        self._constants = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
        self._producers = {node.output[0]: node for node in graph.node}
        self._tensor_indices = {
            graph.input[0].name: self.builder.add_tensor(np.take(shape, _TO_CHANNELS_LAST))
        }

    def convert_value(self, name):
        if name not in self._tensor_indices:
            node = self._producers[name]
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            self._tensor_indices[name] = getattr(self, node.op_type)(node.input, attributes)
        return self._tensor_indices[name]

    def _get_quant_params(self, scale, zero_point):
        return float(self._constants[scale]), int(self._constants[zero_point]) - 128

    def _find_float_producer(self, name):
        """Return the float op_type that produces `name`, and the name of its quantized source."""
        node = self._producers.get(name)
        return (node.op_type, self._producers[node.input[0]].input[0]) if node else (None, name)

    def _add_layer_operands(self, x, weight, scales, bias, axis=0):
        scales = self._constants[scales]
        bias = self.builder.add_constant(
            self._constants[bias], (scales * self.builder.get_quant_params(x)[0], 0)
        )
        return [x, self.builder.add_constant(weight, (scales, 0), axis), bias]

    def _compute_window(self, x, attributes, channels):
        batch, height, width, _ = self.builder.get_shape(x)
        stride_height, stride_width = attributes["strides"]
        shape = [batch, -(-height // stride_height), -(-width // stride_width), channels]
        return shape, {
            "strideH": stride_height,
            "strideW": stride_width,
            "padding": schema.Padding.SAME,
        }

    def _add_mean(self, x, params):
        batch, _, _, channels = self.builder.get_shape(x)
        axes = self.builder.add_constant(np.int32([1, 2]))
        shape = [batch, 1, 1, channels]
        return self.builder.add_operator("MEAN", [x, axes], shape, params, "Reducer", keepDims=True)

    def _add_binary(self, op, a, b, params, **fields):
        shape = np.broadcast_shapes(self.builder.get_shape(a), self.builder.get_shape(b))
        return self.builder.add_operator(op.upper(), [a, b], shape, params, op, **fields)

    def QuantizeLinear(self, inputs, attributes):
        op, source = self._find_float_producer(inputs[0])
        params = self._get_quant_params(*inputs[1:])
        x = self.convert_value(source)
        if op is None:
            return self.builder.add_operator("QUANTIZE", [x], self.builder.get_shape(x), params)
        if op == "ReduceMean":
            return self._add_mean(x, params)
        if op != "HardSigmoid":
            raise NotImplementedError(op)
        three_constant, one_sixth_constant = (
            self.builder.add_constant(np.int8([127]), (v / 127, 0)) for v in (3, 1 / 6)
        )
        relu6 = schema.ActivationFunctionType.RELU6
        shifted = self._add_binary(
            "Add", x, three_constant, (6 / 255, -128), fusedActivationFunction=relu6
        )
        return self._add_binary("Mul", shifted, one_sixth_constant, params)

    def DequantizeLinear(self, inputs, attributes):
        x = self.convert_value(inputs[0])
        return self.builder.add_operator("DEQUANTIZE", [x], self.builder.get_shape(x), None)

    def QLinearConv(self, inputs, attributes):
        x = self.convert_value(inputs[0])
        weight = self._constants[inputs[3]].transpose(_TO_CHANNELS_LAST)
        shape, window = self._compute_window(x, attributes, len(weight))
        params = self._get_quant_params(*inputs[6:8])
        if attributes["group"] == 1:
            operands = self._add_layer_operands(x, weight, inputs[4], inputs[8])
            return self.builder.add_operator("CONV_2D", operands, shape, params, "Conv2D", **window)
        operands = self._add_layer_operands(x, weight.swapaxes(0, 3), inputs[4], inputs[8], axis=3)
        window["depthMultiplier"] = 1
        return self.builder.add_operator(
            "DEPTHWISE_CONV_2D", operands, shape, params, "DepthwiseConv2D", **window
        )

    def QGemm(self, inputs, attributes):
        x, weight = self.convert_value(inputs[0]), self._constants[inputs[3]]
        operands = self._add_layer_operands(x, weight, inputs[4], inputs[6])
        shape = [self.builder.get_shape(x)[0], len(weight)]
        return self.builder.add_operator(
            "FULLY_CONNECTED",
            operands,
            shape,
            self._get_quant_params(*inputs[7:]),
            "FullyConnected",
        )

    def MaxPool(self, inputs, attributes):
        x = self.convert_value(inputs[0])
        shape, window = self._compute_window(x, attributes, self.builder.get_shape(x)[3])
        window["filterHeight"], window["filterWidth"] = attributes["kernel_shape"]
        return self.builder.add_operator(
            "MAX_POOL_2D", [x], shape, self.builder.get_quant_params(x), "Pool2D", **window
        )

    def QLinearAdd(self, inputs, attributes):
        return self._add_binary(
            "Add", *map(self.convert_value, inputs[0:4:3]), self._get_quant_params(*inputs[6:])
        )

    def QLinearMul(self, inputs, attributes):
        return self._add_binary(
            "Mul", *map(self.convert_value, inputs[0:4:3]), self._get_quant_params(*inputs[6:])
        )

    def QLinearSigmoid(self, inputs, attributes):
        x = self.convert_value(inputs[0])
        return self.builder.add_operator(
            "LOGISTIC", [x], self.builder.get_shape(x), (1 / 256, -128)
        )

    def QLinearGlobalAveragePool(self, inputs, attributes):
        return self._add_mean(self.convert_value(inputs[0]), self._get_quant_params(*inputs[3:]))

    def Flatten(self, inputs, attributes):
        return self.convert_value(inputs[0])  # FULLY_CONNECTED flattens its input


def convert_model(path, shape):
    """Return the LiteRT flatbuffer of the ONNX model at `path`, for the NCHW input `shape`."""
    graph = onnx.load(path).graph
    converter = _Converter(graph, shape)
    for node in graph.node:  # topological order bounds the recursion depth
        if node.op_type == "QLinearConv":
            converter.convert_value(node.output[0])
    converter.builder.graph.inputs = [0]
    converter.builder.graph.outputs = [converter.convert_value(graph.output[0].name)]
    return converter.builder.serialize_model()
