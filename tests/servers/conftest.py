"""Model files with symbolic dimensions, large enough to use the thread pool and the arena."""

import numpy as np
import pytest
from numpy import float32 as f32
from numpy import int8 as i8
from numpy import uint8 as u8
from onnx import TensorProto

from onnx_models.samples import ModelBuilder
from servers.support import CHANNELS, WIDTH


def build_vision_model():
    builder = ModelBuilder(x=(f32, ["batch", CHANNELS, "height", "width"]))
    params = (0.05, u8(120))

    def add_conv(x, group):
        weights = builder.make_weights(CHANNELS, CHANNELS // group, 3, 3, dtype=i8)
        scales, zero_points = np.full(CHANNELS, 0.001 * group**0.5), np.zeros(CHANNELS, i8)
        return builder.QLinearConv(
            x, *params, weights, scales, zero_points, *params, group=group, pads=[1, 1, 1, 1]
        )

    x = builder.QuantizeLinear("x", *params)
    x = builder.add_microsoft_node(
        "QLinearAdd", x, *params, add_conv(add_conv(x, 1), CHANNELS), *params, *params
    )
    x = builder.Conv(builder.DequantizeLinear(x, *params), builder.make_weights(8, CHANNELS, 1, 1))
    return builder.build_model(
        builder.BatchNormalization(x, *builder.make_weights(3, 8), np.full(8, 0.7))
    )


def build_encoder_model():
    builder = ModelBuilder(x=(f32, ["batch", "length", WIDTH]))

    def add_linear(x, input_width=WIDTH, output_width=WIDTH):
        quantized, scale, zero_point = builder.DynamicQuantizeLinear(x, outputs=3)
        accumulators = builder.MatMulInteger(
            quantized, builder.make_weights(input_width, output_width, dtype=i8), zero_point
        )
        return builder.Mul(
            builder.Cast(accumulators, to=TensorProto.FLOAT),
            builder.Mul(scale, np.full(output_width, 0.002)),
        )

    scores = builder.MatMul(add_linear("x"), builder.Transpose(add_linear("x"), perm=[0, 2, 1]))
    x = builder.Add(builder.MatMul(builder.Softmax(scores), add_linear("x")), "x")
    x = add_linear(builder.Gelu(add_linear(x, output_width=16 * WIDTH)), input_width=16 * WIDTH)
    return builder.build_model(builder.LayerNormalization(x, *builder.make_weights(2, WIDTH)))


def build_long_running_model():
    """Return 500 MatMuls by `x`, and then a Gather that fails unless `index` is in range."""
    builder = ModelBuilder(x=(f32, ["size", "size"]), index=(np.int64, []))
    x = "x"
    for _ in range(500):
        x = builder.MatMul(x, "x")
    return builder.build_model(builder.Gather(x, "index"))


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The path of each model, by name."""
    builders = {
        "vision": build_vision_model,
        "encoder": build_encoder_model,
        "long_running": build_long_running_model,
    }
    directory, paths = tmp_path_factory.mktemp("models"), {}
    for name, build_model in builders.items():
        path = directory / f"{name}.onnx"
        path.write_bytes(build_model()[0].SerializeToString())
        paths[name] = str(path)
    return paths
