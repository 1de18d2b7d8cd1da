"""Seeded random networks through every pass, against their unfused results and ONNX Runtime."""

import numpy as np
import pytest

import qops
from graph.builder import GraphBuilder, load_graph, make_model, run_graph
from onnx_models.oracle import run_onnxruntime
from qops.graph import optimize

CHANNEL_COUNT = 6
# Few, so that adjacent tensors sometimes share a scale; incommensurate, so that ties are rare.
SCALES = (0.02357, 0.04129, 0.05903)


class RandomNetwork:
    """A random DAG of image operators whose tensors all have one shape.

    Style "qdq" quantizes most tensors, "inputs" only the layers' inputs, and "float" no tensor.
    """

    def __init__(self, seed, style, dtype):
        self.builder, self.style, self.dtype = GraphBuilder(seed), style, dtype
        self.tensors = [self.add_optional_qdq(self.builder.add_float_input(2, CHANNEL_COUNT, 6, 8))]
        blocks = [
            self.add_conv,
            self.add_conv,
            self.add_residual,
            self.add_squeeze_excite,
            self.add_activation,
            self.add_concat,
        ]
        blocks += [self.add_pool, self.add_product, self.add_token_linear]
        for _ in range(self.builder.rng.integers(2, 7)):
            self.tensors.append(self.add_optional_qdq(self.choose_option(blocks)(self.tensors[-1])))
        self.model = make_model(
            *{self.tensors[-1]: None, self.choose_option(self.tensors[1:]): None}
        )

    def choose_option(self, options):
        return options[self.builder.rng.integers(len(options))]

    def add_qdq(self, x, scale=None):
        if self.style == "float":
            return x
        zero_point = np.iinfo(self.dtype).min + self.choose_option([0, 60, 128, 128, 170])
        return x.add_qdq(scale or self.choose_option(SCALES), zero_point, self.dtype)

    def add_bias(self, bias_scale):
        """Return a multiple of `bias_scale`, as a dequantized int32 or a float32 constant."""
        quantized_bias = np.rint(self.builder.make_gaussian(CHANNEL_COUNT) / 4 / bias_scale).astype(
            np.int32
        )
        dequantized_bias = self.builder.add_constant(quantized_bias).DequantizeLinear(
            bias_scale, axis=0
        )
        return self.choose_option([dequantized_bias, quantized_bias * bias_scale])

    def add_optional_qdq(self, x):
        return self.add_qdq(x) if self.style == "qdq" and self.builder.rng.random() < 0.85 else x

    def quantize_average(self, mean):
        """Uses a distinct scale: an average is often a rounding tie at its input's scale."""
        return self.add_qdq(mean, 0.031117)

    def add_layer(self, x, kernel=1, channels=CHANNEL_COUNT, group=1, **attrs):
        weight, scales = self.builder.add_quantized_weight(
            CHANNEL_COUNT, channels // group, kernel, kernel
        )
        scale = self.choose_option(SCALES)
        bias = self.choose_option([None, self.add_bias(scales * scale)])
        return self.add_qdq(x, scale).Conv(weight, bias, group=group, **attrs)

    def add_conv(self, x):
        if self.builder.rng.random() < 0.25:
            return self.add_layer(x.Pad([0, 0, 2, 0, 0, 0, 0, 2]), 3)
        kernel, group = self.choose_option([1, 3]), self.choose_option([1, 1, 2, CHANNEL_COUNT])
        y = self.add_layer(x, kernel, group=group, pads=[kernel // 2] * 4)
        return self.choose_option([y, y.Relu(), self.add_activation(self.add_optional_qdq(y))])

    def add_residual(self, x):
        a, b = self.add_optional_qdq(self.add_conv(x)), self.choose_option(self.tensors)
        total = self.choose_option([a + b, b + a])
        return self.choose_option([total, total.Relu()])

    def add_squeeze_excite(self, x):
        mean = self.choose_option([x.GlobalAveragePool(), x.ReduceMean([2, 3])])
        return x * self.add_optional_qdq(
            self.add_optional_qdq(self.add_layer(self.quantize_average(mean))).HardSigmoid()
        )

    def add_activation(self, x):
        gated = x * self.add_optional_qdq(
            self.choose_option([x.Sigmoid(), x.HardSigmoid(alpha=1 / 6)])
        )
        return self.choose_option(
            [gated, x.Clip(-0.7, 1.9), x.LeakyRelu(), x.Tanh(), x.Relu(), x - 0.3137]
        )

    def add_concat(self, x):
        first_channels, last_channels = x.Split([2, 4], axis=1, outputs=2)
        concatenated = self.add_activation(last_channels).Concat(
            self.choose_option(self.tensors), first_channels, axis=1
        )
        return self.add_layer(concatenated, channels=2 * CHANNEL_COUNT)

    def add_pool(self, x):
        window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
        pooled = self.choose_option(
            [x.MaxPool(**window), self.quantize_average(x.AveragePool(**window))]
        )
        return self.add_optional_qdq(pooled).Resize(None, [1.0, 1.0, 2.0, 2.0])

    def add_product(self, x):
        return x * self.choose_option(
            [*self.tensors, self.builder.add_quantized_weight(CHANNEL_COUNT, 1, 1)[0]]
        )

    def add_token_linear(self, x):
        weight, scales = self.builder.add_quantized_weight(CHANNEL_COUNT, CHANNEL_COUNT, axis=1)
        scale = self.choose_option(SCALES)
        y = self.add_optional_qdq(self.add_qdq(x.Transpose(perm=[0, 2, 3, 1]), scale) @ weight)
        return self.add_optional_qdq(y + self.add_bias(scales * scale)).Transpose(perm=[0, 3, 1, 2])


def assert_outputs_close(results, references, style):
    """ONNX Runtime's float sums vary with the CPU, so a few may quantize to adjacent values."""
    for result, reference in zip(results, references, strict=True):
        assert (result.shape, result.dtype) == (reference.shape, reference.dtype)
        error = np.abs(result - reference) / np.maximum(1, np.abs(reference))
        assert np.mean(error > 1e-4) <= (0 if style == "float" else 0.03)
        assert error.max() <= 2 * max(SCALES)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize(
    ("style", "dtype"),
    [("qdq", np.uint8), ("qdq", np.int8), ("inputs", np.int8), ("float", np.int8)],
)
def test_random_network(seed, style, dtype):
    network = RandomNetwork(seed, style, dtype)
    model, feed = network.model, network.builder.feed
    session = qops.InferenceSession(model)
    results = session.run(None, feed)
    for result, unfused in zip(results, run_graph(load_graph(model), feed), strict=True):
        np.testing.assert_allclose(result, unfused, rtol=1e-5, atol=1e-5, strict=True)
    assert_outputs_close(results, run_onnxruntime(model, feed), style)
    assert style == "float" or all("wraps it in Q/DQ" in note.reason for note in session.notes)
    for target in qops.available_isas():
        qops.set_isa(target)
        target_outputs = qops.InferenceSession(model, threads=3).run(None, feed)
        assert [y.tobytes() for y in target_outputs] == [y.tobytes() for y in results]


def test_qdq_and_qoperator_forms_lower_to_the_same_nodes():
    rng = np.random.default_rng(0)
    weight = rng.integers(-127, 128, (4, 4, 3, 3), np.int8)
    scales, bias = np.float32([0.001, 0.002, 0.003, 0.004]), np.int32([5, -70, 900, 0])
    zeros = np.zeros(4, np.int8)
    quant_params = [(0.05, 120), (0.07, 90), (0.004, 0), (0.06, 8), (0.09, 66)]

    def build_qdq(builder, x):
        params = [(scale, zero_point - 128, np.int8) for scale, zero_point in quant_params]
        w = builder.add_constant(weight).DequantizeLinear(scales, zeros, axis=0)
        b = builder.add_constant(bias).DequantizeLinear(scales * np.float32(0.05), axis=0)
        x = x.add_qdq(*params[0])
        y = x.Conv(w, b, pads=[1] * 4).add_qdq(*params[1])
        return ((y * y.HardSigmoid().add_qdq(*params[2])).add_qdq(*params[3]) + x).add_qdq(
            *params[4]
        )

    def build_qoperator(builder, x):
        params = [(np.float32(scale), np.uint8(zero_point)) for scale, zero_point in quant_params]
        x = x.QuantizeLinear(*params[0])
        y = x.QLinearConv(*params[0], weight, scales, zeros, *params[1], bias, pads=[1] * 4)
        gate = y.DequantizeLinear(*params[1]).HardSigmoid().QuantizeLinear(*params[2])
        swish = y.QLinearMul(*params[1], gate, *params[2], *params[3])
        return swish.QLinearAdd(*params[3], x, *params[0], *params[4]).DequantizeLinear(*params[4])

    lowered_nodes = []
    for build_output in (build_qdq, build_qoperator):
        builder = GraphBuilder()
        graph = load_graph(make_model(build_output(builder, builder.add_float_input(1, 4, 5, 5))))
        assert not optimize(graph)
        lowered_nodes.append([(node.op, node.attrs) for node in graph.nodes])
    assert [op for op, _ in lowered_nodes[0]] == [
        "QuantizeLinear",
        "Conv",
        "QAdd",
        "DequantizeLinear",
    ]
    np.testing.assert_equal(*lowered_nodes)
