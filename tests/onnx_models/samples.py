"""Small models, with feeds, that together cover most operators and fusions."""

import numpy as np
from numpy import float32 as f32
from numpy import int8 as i8
from numpy import uint8 as u8
from onnx import TensorProto

from onnx_models.control_flow_models import build_control_flow_samples
from onnx_models.model_builder import ModelBuilder, make_image
from onnx_models.operator_samples import build_operator_samples
from onnx_models.recurrent_models import build_recurrent_samples


def build_float_network():
    builder = ModelBuilder(x=make_image())
    x = builder.Conv(
        builder.Pad("x", [0, 0, 1, 1, 0, 0, 1, 1]),
        builder.make_weights(8, 4, 3, 3),
        builder.make_weights(8),
    )
    x = builder.Relu(builder.BatchNormalization(x, *builder.make_weights(3, 8), np.ones(8)))
    y = builder.Conv(x, builder.make_weights(8, 1, 3, 3), group=8, pads=[1, 1, 1, 1])
    x = builder.MaxPool(builder.Add(x, builder.HardSwish(y)), kernel_shape=[2, 2], strides=[2, 2])
    upsampled = builder.ConvTranspose(x, builder.make_weights(8, 4, 2, 2), strides=[2, 2])
    upsampled = builder.Concat(
        upsampled, builder.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="linear"), axis=1
    )
    upsampled = builder.AveragePool(
        builder.PRelu(upsampled, builder.make_weights(12, 1, 1)), kernel_shape=[3, 3], ceil_mode=1
    )
    logits = builder.Gemm(
        builder.Flatten(builder.GlobalAveragePool(upsampled)),
        builder.make_weights(5, 12),
        builder.make_weights(5),
        transB=1,
    )
    return builder.build_model(builder.Softmax(logits))


def build_qdq_network():
    builder = ModelBuilder(x=make_image())

    def add_qdq_pair(x, scale=0.05):
        return builder.DequantizeLinear(builder.QuantizeLinear(x, scale, i8(-3)), scale, i8(-3))

    def add_quantized_weight(*shape):
        scales, zeros = np.full(shape[0], 0.004), np.zeros(shape[0], i8)
        return builder.DequantizeLinear(
            builder.make_weights(*shape, dtype=i8), scales, zeros, axis=0
        )

    bias = builder.DequantizeLinear(
        np.arange(8, dtype=np.int32), np.full(8, f32(0.05) * f32(0.004)), axis=0
    )
    x = add_qdq_pair(
        builder.Relu(
            builder.Conv(
                add_qdq_pair("x"), add_quantized_weight(8, 4, 3, 3), bias, pads=[1, 1, 1, 1]
            )
        )
    )
    y = add_qdq_pair(builder.Conv(x, add_quantized_weight(8, 1, 3, 3), group=8, pads=[1, 1, 1, 1]))
    y = add_qdq_pair(builder.Mul(y, add_qdq_pair(builder.Sigmoid(y), 0.004)))
    x = add_qdq_pair(
        builder.Clip(
            builder.Add(x, add_qdq_pair(builder.Conv(y, add_quantized_weight(8, 8, 1, 1)))),
            0.0,
            6.0,
        )
    )
    x = add_qdq_pair(builder.MaxPool(x, kernel_shape=[2, 2]))
    x = add_qdq_pair(builder.Flatten(add_qdq_pair(builder.ReduceMean(x, [2, 3]))))
    return builder.build_model(builder.Gemm(x, add_quantized_weight(5, 8), transB=1))


def build_qoperator_network():
    builder = ModelBuilder(x=make_image())
    params = (0.05, u8(120))
    x = builder.QuantizeLinear("x", *params)
    w = (builder.make_weights(4, 2, 3, 3, dtype=i8), np.full(4, 0.004), np.zeros(4, i8))
    y = builder.QLinearConv(
        x, *params, *w, *params, np.int32([1, 2, 3, 4]), group=2, pads=[1, 1, 1, 1]
    )
    x = builder.add_microsoft_node("QLinearAdd", x, *params, y, *params, *params)
    x = builder.add_microsoft_node(
        "QLinearMul",
        x,
        *params,
        builder.add_microsoft_node("QLinearSigmoid", x, *params, *params),
        *params,
        *params,
    )
    x = builder.add_microsoft_node("QLinearConcat", *params, x, *params, y, 0.1, u8(3), axis=1)
    x = builder.add_microsoft_node("QLinearAveragePool", x, *params, *params, kernel_shape=[2, 2])
    x = builder.Flatten(builder.add_microsoft_node("QLinearGlobalAveragePool", x, *params, *params))
    x = builder.add_microsoft_node(
        "QGemm",
        x,
        *params,
        builder.make_weights(8, 6, dtype=i8),
        0.01,
        i8(0),
        np.int32([5] * 6),
        *params,
    )
    x = builder.QLinearMatMul(
        x, *params, builder.make_weights(6, 3, dtype=u8), 0.01, u8(128), *params
    )
    return builder.build_model(
        builder.add_microsoft_node("QLinearSoftmax", x, *params, 1 / 256, u8(0), opset=13)
    )


def build_dynamic_convolution():
    builder = ModelBuilder(x=make_image()[0, :2].copy())
    quantized, scale, zero_point = builder.DynamicQuantizeLinear("x", outputs=3)
    accumulators = builder.ConvInteger(
        quantized, builder.make_weights(4, 6, 3, dtype=u8), zero_point, u8(128), strides=[2]
    )
    dequantized = builder.Mul(
        builder.Cast(accumulators, to=TensorProto.FLOAT), builder.Mul(scale, 0.01)
    )
    builder.Identity(np.zeros(2**13))  # exercises the reader's path for large initializers
    return builder.build_model(
        builder.LeakyRelu(builder.Add(dequantized, builder.make_weights(4, 1)))
    )


def build_encoder(*, is_quantized):
    builder = ModelBuilder(
        11, ids=np.array([[1, 5, 2], [3, 4, 0]]), mask=np.array([[1, 1, 1], [1, 1, 0]])
    )

    def add_linear(x):
        if not is_quantized:
            return builder.Add(
                builder.MatMul(x, builder.make_weights(8, 8)), builder.make_weights(8)
            )
        quantized, scale, zero_point = builder.DynamicQuantizeLinear(x, outputs=3)
        accumulators = builder.MatMulInteger(
            quantized, builder.make_weights(8, 8, dtype=i8), zero_point, np.zeros(8, i8)
        )
        dequantized = builder.Mul(
            builder.Cast(accumulators, to=TensorProto.FLOAT), builder.Mul(scale, np.full(8, 0.01))
        )
        return builder.Add(dequantized, builder.make_weights(8))

    def add_head_projection(x, *perm):
        return builder.Transpose(builder.Reshape(add_linear(x), [0, 0, 2, 4]), perm=perm)

    x = builder.DequantizeLinear(
        builder.Gather(builder.make_weights(6, 8, dtype=u8), "ids"), 0.01, u8(128)
    )
    float_mask = builder.Cast(builder.Unsqueeze("mask", axes=[1, 2]), to=TensorProto.FLOAT)
    scores = builder.Div(
        builder.MatMul(add_head_projection(x, 0, 2, 1, 3), add_head_projection(x, 0, 2, 3, 1)), 2.0
    )
    weights = builder.Softmax(
        builder.Add(scores, builder.Mul(builder.Sub(1.0, float_mask), -1e4)), axis=3
    )
    attended = builder.Transpose(
        builder.MatMul(weights, add_head_projection(x, 0, 2, 1, 3)), perm=[0, 2, 1, 3]
    )
    x = builder.Add(add_linear(builder.Reshape(attended, builder.Shape(x))), x)
    x = builder.Sub(x, builder.ReduceMean(x, axes=[-1]))
    x = builder.Div(
        x, builder.Sqrt(builder.Add(builder.ReduceMean(builder.Pow(x, 2.0), axes=[-1]), 1e-5))
    )
    x = add_linear(builder.Add(builder.Mul(x, builder.make_weights(8)), builder.make_weights(8)))
    return builder.build_model(
        builder.Mul(builder.Mul(x, builder.Add(builder.Erf(builder.Div(x, 2**0.5)), 1.0)), 0.5)
    )


def build_indexing_model():
    builder = ModelBuilder(x=make_image())
    x = builder.Slice("x", [0, -1], [4, -7], [2, 3], [1, -1])
    x = builder.DepthToSpace(builder.SpaceToDepth(x, blocksize=2), blocksize=2, mode="CRD")
    a, b = builder.Split(builder.Squeeze(x, [0]), [1, 3], outputs=2)
    x = builder.Where(
        builder.Less(a, b), builder.Tile(a, [3, 1, 1]), builder.Trilu(builder.CumSum(b, 1), 1)
    )
    values, indices = builder.TopK(x, [2], outputs=2)
    x = builder.ScatterND(
        builder.GatherElements(x, indices, axis=2), [[1]], builder.GatherND(values, [[2]])
    )
    positions = builder.Range(0, builder.Gather(builder.Shape(x), 1), 1)
    filled = builder.Expand(
        builder.ConstantOfShape([2, 1]), builder.Shape(builder.Mod(positions, 3))
    )
    return builder.build_model(builder.ArgMax(x, axis=1), filled)


def build_normalization_model():
    builder = ModelBuilder(23, x=make_image())
    x = builder.InstanceNormalization("x", *builder.make_weights(2, 4))
    x = builder.GroupNormalization(builder.Gelu(x), *builder.make_weights(2, 4), num_groups=2)
    x = builder.RMSNormalization(
        builder.LayerNormalization(x, *builder.make_weights(2, 7)),
        builder.make_weights(6, 7),
        axis=2,
    )
    x = builder.Resize(builder.Pad(x, [1, 2], "", [3], mode="reflect"), "", "", [1, 4, 3, 5])
    x = builder.Max(
        builder.LogSoftmax(x, axis=1),
        builder.ReduceL2(x, [1]),
        builder.ReduceProd([[2.0, 3.0]], [1]),
    )
    return builder.build_model(
        builder.Cast(builder.ReduceMax(x, [0, 2], keepdims=0), to=TensorProto.INT32)
    )


def build_attention_model():
    builder = ModelBuilder(23, x=make_image())
    angles = builder.make_weights(1, 6, 2)
    q = builder.RotaryEmbedding(
        builder.Pad("x", [0, 1], "", [3]),
        builder.Cos(angles),
        builder.Sin(angles),
        rotary_embedding_dim=4,
    )
    k = builder.Slice(q, [0], [2], [1])
    return builder.build_model(builder.Attention(q, k, k, builder.make_weights(6, 6), is_causal=1))


def build_fused_encoder(attention_op):
    """Two layers of ONNX Runtime's fused operators. `attention_op` is a com.microsoft operator."""
    mask = np.int32([[1, 1, 1, 1], [1, 1, 0, 0]])
    builder = ModelBuilder(ids=np.int32([[1, 5, 2, 3], [3, 4, 0, 0]]), mask=mask)

    def add_attention(x, lengths):
        bias = builder.make_weights(24)
        if attention_op == "Attention":
            return builder.add_microsoft_node(
                attention_op, x, builder.make_weights(8, 24) / 4, bias, lengths, num_heads=2
            )
        if attention_op == "MultiHeadAttention":
            qkv = [builder.MatMul(x, builder.make_weights(8, 8) / 4) for _ in range(3)]
            return builder.add_microsoft_node(attention_op, *qkv, bias, "mask", num_heads=2)
        quantized, scale, zero_point = builder.DynamicQuantizeLinear(x, outputs=3)
        operands = quantized, builder.make_weights(8, 24, dtype=i8) // 2, bias, scale, 0.005
        return builder.add_microsoft_node(attention_op, *operands, lengths, zero_point, num_heads=2)

    embedding_inputs = [
        "ids",
        "",
        *builder.make_weights(2, 6, 8),
        "",
        *builder.make_weights(2, 8),
        "mask",
    ]
    x, lengths = builder.add_microsoft_node("EmbedLayerNormalization", *embedding_inputs, outputs=2)
    product = builder.MatMul(add_attention(x, lengths), builder.make_weights(8, 8) / 4)
    x = builder.add_microsoft_node(
        "SkipLayerNormalization", product, x, *builder.make_weights(3, 8)
    )
    product = builder.MatMul(add_attention(x, lengths), builder.make_weights(8, 8) / 4)
    model, feed = builder.build_model(
        builder.add_microsoft_node("BiasGelu", product, builder.make_weights(8))
    )
    for value in model.graph.input:
        for dimension, name in zip(
            value.type.tensor_type.shape.dim, ("batch", "length"), strict=True
        ):
            dimension.dim_param = name
    return model, feed


def build_sample_models():
    builders = [
        build_float_network,
        build_qdq_network,
        build_qoperator_network,
        build_dynamic_convolution,
        build_attention_model,
    ]
    models = [build() for build in (*builders, build_indexing_model, build_normalization_model)]
    models += map(build_fused_encoder, ["Attention", "MultiHeadAttention", "QAttention"])
    models += build_control_flow_samples() + build_recurrent_samples() + build_operator_samples()
    return [*models, build_encoder(is_quantized=True), build_encoder(is_quantized=False)]
