"""Sample models with detection, speech, loss and random operators, for the mutation test."""

import numpy as np

from onnx_models.model_builder import ModelBuilder, make_image


def build_detector():
    builder = ModelBuilder(x=make_image())
    pooled, indices = builder.MaxPool(
        builder.Selu("x"), kernel_shape=[2, 2], strides=[2, 2], outputs=2
    )
    unpooled = builder.MaxUnpool(pooled, indices, [1, 4, 6, 7], kernel_shape=[2, 2], strides=[2, 2])
    grid = builder.AffineGrid(builder.make_weights(1, 2, 3), [1, 4, 5, 6])
    features = builder.GridSample(builder.LRN("x", size=3), grid, padding_mode="reflection")
    boxes, scores = (
        builder.Reshape(builder.Abs(features), [1, 30, 4]),
        builder.Reshape(features, [1, 4, 30]),
    )
    selected = builder.NonMaxSuppression(boxes, scores, [3], [0.4], [0.1])
    regions = builder.Gather(builder.Squeeze(boxes, [0]), builder.Gather(selected, 2, axis=1))
    crops = builder.RoiAlign(
        "x", regions, builder.Gather(selected, 0, axis=1), output_height=2, sampling_ratio=2
    )
    classes = builder.Gather(selected, 1, axis=1)
    columns = builder.Reshape(builder.LpPool("x", kernel_shape=[2, 2]), [1, 4, 30])
    return builder.build_model(
        crops,
        builder.OneHot(classes, 4, [0.0, 1.0]),
        builder.Unique(classes),
        builder.Col2Im(columns, [6, 7], [2, 2]),
        builder.CenterCropPad(builder.ReduceSum(unpooled), [3], axes=[1]),
    )


def build_speech_model():
    builder = ModelBuilder(x=make_image())
    spectrum = builder.STFT(builder.Reshape("x", [1, -1, 1]), 8, builder.HannWindow(22), 22)
    power = builder.ReduceSumSquare(spectrum, [-1], keepdims=0)
    bands = builder.Einsum(
        power, builder.MelWeightMatrix(5, 22, 8000, 0.0, 4000.0), equation="btf,fm->bmt"
    )
    logits = builder.ReverseSequence(builder.Asinh(bands), [3], batch_axis=0, time_axis=1)
    mask = builder.Greater(builder.Reshape("x", [-1]), 1.0)
    indices = builder.NonZero(mask)
    return builder.build_model(
        builder.DFT(builder.Atan(spectrum), 7, 1, inverse=1),
        builder.SoftmaxCrossEntropyLoss(logits, np.arange(19)[None] % 5, ignore_index=2),
        builder.ReduceLogSumExp(builder.Hardmax(logits), [1]),
        builder.ScatterElements(
            np.zeros((1, 4), np.int64),
            builder.BitwiseAnd(indices, 3),
            indices,
            axis=1,
            reduction="add",
        ),
        builder.Compress("x", mask),
    )


def build_sampler():
    """The outputs are independent of the numbers drawn, so that ONNX Runtime can check them."""
    builder = ModelBuilder(x=make_image())
    noise = builder.Add(
        builder.RandomNormalLike("x", scale=2.0), builder.RandomUniform(shape=[7], low=-1.0)
    )
    classes = builder.Multinomial(builder.Flatten(noise, axis=2), sample_size=3)
    return builder.build_model(
        builder.Less(classes, np.int32(42)),
        builder.Less(builder.Bernoulli(builder.Sigmoid(noise)), 2.0),
    )


def build_operator_samples():
    return [build_detector(), build_speech_model(), build_sampler()]
