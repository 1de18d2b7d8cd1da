"""The single-node models of the `nodes` section.

Each operator has its common shapes, and shapes that vectorize poorly: short last axes, few
channels, tiny matrices and operands that cannot be prepacked.
"""

from dataclasses import dataclass

import numpy as np

from graph_builder import GraphBuilder

OPSET = 23
OMITTED = ""  # ONNX's name for an optional input that is absent


@dataclass(frozen=True)
class RandomTensor:
    """Uniform values in [low, high): an initializer if `is_constant`, otherwise a graph input."""

    shape: tuple[int, ...]
    dtype: type = np.float32
    low: int = -2
    high: int = 2
    is_constant: bool = False

    def __str__(self):
        dtype_suffix = "" if self.dtype == np.float32 else f":{np.dtype(self.dtype)}"
        return f"{'const:' * self.is_constant}{'x'.join(map(str, self.shape))}{dtype_suffix}"

    def add_to_graph(self, graph, rng):
        """Draw the values, and return them as an operand of `graph.add_node`."""
        if self.dtype == np.float32:
            array = rng.random(self.shape, np.float32) * (self.high - self.low) + self.low
        else:
            array = rng.integers(self.low, self.high, self.shape, self.dtype)
        return array if self.is_constant else graph.add_input(array)


class NodeCase:
    """One node. An operand is a RandomTensor, a constant NumPy value, or OMITTED."""

    def __init__(self, op, *operands, output_count=1, **attributes):
        self.op, self.operands = op, operands
        self.output_count, self.attributes = output_count, attributes

    def __str__(self):
        terms = [str(x.tolist() if hasattr(x, "tolist") else x) for x in self.operands]
        terms += [f"{name}={value}" for name, value in self.attributes.items()]
        return " ".join([self.op, *(term.replace(" ", "") for term in terms if term)])

    def build_model(self):
        """Return the serialized model, whose output is the node's first, and its feed."""
        graph, rng = GraphBuilder(OPSET), np.random.default_rng(0)
        operands = [
            x.add_to_graph(graph, rng) if isinstance(x, RandomTensor) else x for x in self.operands
        ]
        output = graph.add_node(
            self.op, *operands, output_count=self.output_count, **self.attributes
        )
        return graph.serialize_model(output), graph.feed


def make_input(*shape):
    return RandomTensor(shape)


def make_weight(*shape):
    return RandomTensor(shape, is_constant=True)


def make_uint8_input(*shape):
    return RandomTensor(shape, np.uint8, 0, 256)


def make_indices(extent, *shape):
    return RandomTensor(shape, np.int64, 0, extent)


def make_int8_weight(*shape, is_constant=True):
    """The values have 7 bits, so that ONNX Runtime's int16 sums do not saturate on AVX2."""
    return RandomTensor(shape, np.int8, -63, 64, is_constant)


HIDDEN_STATES = make_input(4, 197, 384)
FEATURE_MAP = make_input(1, 48, 80, 80)
PLANAR_IMAGE = make_input(1, 3, 360, 480)
INTERLEAVED_IMAGE = make_input(1, 360, 480, 3)
WAVEFORM_FEATURES = make_input(1, 40, 6000)
BOXES = make_input(60_000, 4)
VOCABULARY_LOGITS = make_input(4, 32_000)


def generate_elementwise_cases():
    for op in "Relu", "Sigmoid", "Tanh", "Gelu", "HardSwish", "Erf", "Exp", "Sin", "Softplus":
        yield NodeCase(op, HIDDEN_STATES)
    positive_input = RandomTensor(HIDDEN_STATES.shape, low=1, high=50)
    yield NodeCase("Log", positive_input)
    yield NodeCase("Sqrt", positive_input)
    yield NodeCase("Pow", positive_input, np.float32(2))
    yield NodeCase("Pow", positive_input, np.float32(0.75))
    for op in "Add", "Mul", "Less":
        yield NodeCase(op, HIDDEN_STATES, HIDDEN_STATES)
        yield NodeCase(op, FEATURE_MAP, make_weight(48, 1, 1))
        yield NodeCase(op, INTERLEAVED_IMAGE, make_weight(3))
    yield NodeCase("Div", BOXES, RandomTensor((60_000, 1), low=1))
    yield NodeCase("Div", make_indices(10_000, 300, 400), np.int64(12))
    yield NodeCase("Where", RandomTensor((4, 197, 1), np.bool_, 0), HIDDEN_STATES, np.float32(0))
    yield NodeCase("Cast", make_uint8_input(*PLANAR_IMAGE.shape), to=1)
    yield NodeCase("Cast", HIDDEN_STATES, to=7)
    quant_params = np.float32(0.125), np.uint8(100)
    yield NodeCase("QuantizeLinear", FEATURE_MAP, *quant_params)
    yield NodeCase("DequantizeLinear", make_uint8_input(*FEATURE_MAP.shape), *quant_params)
    yield NodeCase("DynamicQuantizeLinear", HIDDEN_STATES, output_count=3)


def generate_data_movement_cases():
    for data in PLANAR_IMAGE, make_uint8_input(*PLANAR_IMAGE.shape), FEATURE_MAP:
        yield NodeCase("Transpose", data, perm=[0, 2, 3, 1])
    for data in INTERLEAVED_IMAGE, make_uint8_input(*INTERLEAVED_IMAGE.shape):
        yield NodeCase("Transpose", data, perm=[0, 3, 1, 2])
    yield NodeCase("Transpose", make_input(4, 197, 6, 64), perm=[0, 2, 1, 3])
    yield NodeCase("Transpose", make_input(700, 900), perm=[1, 0])
    for data in FEATURE_MAP, BOXES:
        yield NodeCase("Concat", data, data, axis=1)
        yield NodeCase("Slice", data, *np.int64([[0], [data.shape[-1]], [-1], [2]]))
        yield NodeCase("Gather", data, make_indices(data.shape[1], 3), axis=1)
    yield NodeCase("Gather", make_weight(8000, 256), make_indices(8000, 4, 197))
    yield NodeCase("GatherElements", BOXES, make_indices(4, 60_000, 2), axis=1)
    yield NodeCase("GatherND", make_input(500, 600), make_indices(500, 40_000, 2))
    scatter_operands = make_input(4000, 48), make_indices(4000, 9000, 1), make_input(9000, 48)
    yield NodeCase("ScatterND", *scatter_operands, reduction="add")
    for mode in "constant", "reflect":
        yield NodeCase("Pad", FEATURE_MAP, np.int64([0, 0, 1, 1] * 2), mode=mode)
    yield NodeCase("Tile", BOXES, np.int64([1, 3]))
    yield NodeCase("Expand", make_input(4, 1, 197), np.int64([4, 197, 197]))
    yield NodeCase("DepthToSpace", FEATURE_MAP, blocksize=4, mode="CRD")
    for mode in "nearest", "linear", "cubic":
        yield NodeCase("Resize", FEATURE_MAP, OMITTED, np.float32([1, 1, 2, 2]), mode=mode)
        yield NodeCase("Resize", PLANAR_IMAGE, OMITTED, np.float32([1, 1, 0.5, 0.5]), mode=mode)


def generate_reduction_cases():
    for data, axis in (HIDDEN_STATES, 2), (FEATURE_MAP, 1), (BOXES, 1), (VOCABULARY_LOGITS, 1):
        for op in "ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2":
            yield NodeCase(op, data, np.int64([axis]))
        for op in "ArgMax", "Softmax", "LogSoftmax":
            yield NodeCase(op, data, axis=axis)
        yield NodeCase("CumSum", data, np.int64(axis))
        yield NodeCase("TopK", data, np.int64([3]), axis=axis, output_count=2)
    for data in HIDDEN_STATES, make_input(20_000, 12):
        for op in "LayerNormalization", "RMSNormalization":
            yield NodeCase(op, data, make_weight(data.shape[-1]))
    for data in FEATURE_MAP, WAVEFORM_FEATURES:
        scale_and_bias = [make_weight(data.shape[1])] * 2
        yield NodeCase("InstanceNormalization", data, *scale_and_bias)
        yield NodeCase("GroupNormalization", data, *scale_and_bias, num_groups=4)
        yield NodeCase("GlobalAveragePool", data)
    for op in "MaxPool", "AveragePool":
        yield NodeCase(op, FEATURE_MAP, kernel_shape=[3, 3], strides=[2, 2])
        yield NodeCase(op, make_input(1, 320, 10, 10), kernel_shape=[5, 5])
        yield NodeCase(op, WAVEFORM_FEATURES, kernel_shape=[3], strides=[3])


def generate_convolution_cases():
    yield NodeCase("Conv", FEATURE_MAP, make_weight(48, 48, 3, 3), pads=[1] * 4)
    yield NodeCase("Conv", FEATURE_MAP, make_weight(48, 48, 3, 3), dilations=[6, 6])
    yield NodeCase("Conv", FEATURE_MAP, make_weight(192, 48, 1, 1))
    yield NodeCase("Conv", FEATURE_MAP, make_weight(2, 48, 3, 3))
    yield NodeCase("Conv", FEATURE_MAP, make_weight(48, 6, 3, 3), group=8)
    yield NodeCase("Conv", FEATURE_MAP, make_weight(48, 1, 5, 5), group=48)
    yield NodeCase("Conv", PLANAR_IMAGE, make_weight(24, 3, 3, 3), strides=[2, 2])
    yield NodeCase("Conv", make_input(1, 1, 360, 480), make_weight(1, 1, 5, 5))
    yield NodeCase("Conv", make_input(1, 1, 32_000), make_weight(128, 1, 16), strides=[8])
    yield NodeCase("Conv", make_input(1, 1, 32_000), make_weight(1, 1, 63))
    yield NodeCase("Conv", WAVEFORM_FEATURES, make_weight(40, 40, 3), dilations=[81])
    yield NodeCase("Conv", WAVEFORM_FEATURES, make_weight(40, 1, 5), dilations=[27], group=40)
    yield NodeCase("Conv", WAVEFORM_FEATURES, make_weight(1, 40, 5))
    for output_channels in 24, 3, 1:
        weight_2d = make_weight(48, output_channels, 4, 4)
        yield NodeCase("ConvTranspose", FEATURE_MAP, weight_2d, strides=[2, 2])
        weight_1d = make_weight(40, output_channels, 8)
        yield NodeCase("ConvTranspose", WAVEFORM_FEATURES, weight_1d, strides=[4])
    for group in 1, 12, 48:
        x = make_uint8_input(*FEATURE_MAP.shape), np.float32(0.125), np.uint8(128)
        weight = make_int8_weight(48, 48 // group, 3, 3), np.float32(0.125), np.int8(0)
        yield NodeCase("QLinearConv", *x, *weight, np.float32(16), np.uint8(128), group=group)


def generate_matrix_product_cases():
    for m, k, n in (1, 1536, 1536), (6, 768, 1024), (197, 384, 384), (9000, 256, 1), (60_000, 4, 4):
        yield NodeCase("MatMul", make_input(m, k), make_weight(k, n))
        yield NodeCase("MatMul", make_input(m, k), make_input(k, n))
    for batch_size, m, k, n in (
        (24, 197, 64, 197),
        (6, 1, 64, 1500),
        (6000, 3, 3, 3),
        (900, 1, 48, 1),
    ):
        yield NodeCase("MatMul", make_input(batch_size, m, k), make_input(batch_size, k, n))
    yield NodeCase("Gemm", make_input(2, 256), make_input(9000, 256), transB=1)
    yield NodeCase("Gemm", make_input(3000, 96), make_input(3000, 96), transA=1)
    for row_count in 1, 197:
        for is_constant in True, False:
            weight = make_int8_weight(384, 1536, is_constant=is_constant)
            yield NodeCase("MatMulInteger", make_uint8_input(row_count, 384), weight)
    heads = make_input(1, 6, 400, 64)
    for is_causal in 0, 1:
        yield NodeCase("Attention", heads, heads, heads, is_causal=is_causal)
    for kv_head_count in 12, 3:
        kv_cache = make_input(1, kv_head_count, 1500, 64)
        yield NodeCase("Attention", make_input(1, 12, 1, 64), kv_cache, kv_cache)


def list_node_cases():
    return [
        *generate_elementwise_cases(),
        *generate_data_movement_cases(),
        *generate_reduction_cases(),
        *generate_convolution_cases(),
        *generate_matrix_product_cases(),
    ]
