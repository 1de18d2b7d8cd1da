"""ONNX Runtime's fused operators, compared with ONNX Runtime over their optional inputs."""

import numpy as np
import pytest
from numpy import float32 as f32
from numpy import int8 as i8
from numpy import int32 as i32
from numpy import uint8 as u8

import qops
from onnx_models.model_helpers import (
    assert_matches,
    load_session,
    make_random_array,
    make_single_node_model,
)
from onnx_models.oracle import run_onnxruntime

RNG = np.random.default_rng(0)
BATCH_SIZE, SEQUENCE_LENGTH, HEAD_COUNT, HEAD_SIZE, PAST_LENGTH = 2, 5, 3, 4, 2
HIDDEN_SIZE = HEAD_COUNT * HEAD_SIZE


def make_floats(*shape):
    return make_random_array(RNG, f32, *shape)


def make_weight(dtype, *shape):
    """Use 7 bits, so that ONNX Runtime's 16-bit sums do not saturate without VNNI."""
    return make_random_array(RNG, dtype, *shape) // 2


def assert_operator_matches(op, arrays, outputs="y", *, reference_arrays=None, **attributes):
    """Compare with ONNX Runtime, fused and unfused, with constant and with fed operands."""
    op = op if op == "SimplifiedLayerNormalization" else f"com.microsoft.{op}"
    keywords = {"outputs": outputs, **attributes}
    expected = run_onnxruntime(*make_single_node_model(op, reference_arrays or arrays, **keywords))
    for feed_count in (1, len(arrays)):
        model, feed = make_single_node_model(op, arrays, feed_count=feed_count, **keywords)
        for fused in (True, False):
            assert_matches(load_session(model, fused=fused).run(None, feed), expected, atol=5e-5)


def make_mask(mask_format, key_count):
    per_query = RNG.integers(0, 2, (BATCH_SIZE, SEQUENCE_LENGTH, key_count), i32)
    per_query[..., 0] = 1
    return {
        "none": None,
        "lengths": i32([key_count, 2]),
        "ranges": i32([key_count, key_count - 1, 0, 1]),
        "lengths and offsets": i32(
            [3, key_count, 0, SEQUENCE_LENGTH, 2 * SEQUENCE_LENGTH, 0, 3, 3 + key_count]
        ),
        "per key": per_query[:, 0] * 2,
        "per query": per_query,
        "placeholder": i32([[0], [1]]),
    }[mask_format]


KEY_PADDING_FORMATS = ["none", "lengths", "lengths and offsets", "per key", "per query"]
MASK_FORMATS = [*KEY_PADDING_FORMATS, "ranges", "placeholder"]
ATTENTION_OPTIONS = [{}, {"scale": 0.3, "unidirectional": 1, "mask_filter_value": -2.0}]


@pytest.mark.parametrize("attributes", ATTENTION_OPTIONS)
@pytest.mark.parametrize("has_past", [False, True])
@pytest.mark.parametrize("mask_format", MASK_FORMATS)
def test_attention(mask_format, has_past, attributes):
    key_count = SEQUENCE_LENGTH + has_past * PAST_LENGTH
    arrays = [
        make_floats(BATCH_SIZE, SEQUENCE_LENGTH, 7),
        make_floats(7, 3 * HIDDEN_SIZE) / 2,
        make_floats(3 * HIDDEN_SIZE),
    ]
    arrays.append(make_mask(mask_format, key_count))
    if has_past:
        arrays.append(make_floats(2, BATCH_SIZE, HEAD_COUNT, PAST_LENGTH, HEAD_SIZE))
    outputs = "y present" if has_past else "y"
    assert_operator_matches("Attention", arrays, outputs, num_heads=HEAD_COUNT, **attributes)


@pytest.mark.parametrize("bias_shape", [(BATCH_SIZE, HEAD_COUNT), (1, HEAD_COUNT), (BATCH_SIZE, 1)])
@pytest.mark.parametrize("mask_format", ["none", "per key"])
def test_attention_with_attention_bias_and_unequal_sizes(mask_format, bias_shape):
    operands = [make_floats(BATCH_SIZE, SEQUENCE_LENGTH, 7), make_floats(7, 21)]
    optional_inputs = [
        make_mask(mask_format, SEQUENCE_LENGTH),
        None,
        make_floats(*bias_shape, SEQUENCE_LENGTH, SEQUENCE_LENGTH),
        None,
    ]
    assert_operator_matches(
        "Attention",
        [*operands, None, *optional_inputs],
        reference_arrays=[
            *operands,
            np.zeros(21, f32),
            *optional_inputs,
        ],  # ONNX Runtime needs a bias
        num_heads=HEAD_COUNT,
        qkv_hidden_sizes=[6, 6, 9],
    )


@pytest.mark.parametrize("attributes", ATTENTION_OPTIONS)
@pytest.mark.parametrize(("dtype", "scale_shape"), [(u8, ()), (i8, ()), (i8, (3 * HIDDEN_SIZE,))])
@pytest.mark.parametrize(("mask_format", "has_past"), [("none", 0), ("lengths", 0), ("per key", 1)])
def test_quantized_attention(mask_format, has_past, dtype, scale_shape, attributes):
    arrays = [
        make_random_array(RNG, u8, BATCH_SIZE, SEQUENCE_LENGTH, 7),
        make_weight(dtype, 7, 3 * HIDDEN_SIZE),
    ]
    arrays += [make_floats(3 * HIDDEN_SIZE), f32(0.01), f32(RNG.uniform(0.005, 0.01, scale_shape))]
    arrays += [make_mask(mask_format, SEQUENCE_LENGTH + has_past * PAST_LENGTH), u8(120)]
    arrays.append(np.full(scale_shape, 60 if dtype == u8 else 0, dtype))
    if has_past:
        arrays.append(make_floats(2, BATCH_SIZE, HEAD_COUNT, PAST_LENGTH, HEAD_SIZE))
    outputs = "y present" if has_past else "y"
    assert_operator_matches("QAttention", arrays, outputs, num_heads=HEAD_COUNT, **attributes)


@pytest.mark.parametrize("attributes", ATTENTION_OPTIONS)
@pytest.mark.parametrize("has_past", [False, True])
@pytest.mark.parametrize("mask_format", KEY_PADDING_FORMATS)
def test_multi_head_self_attention(mask_format, has_past, attributes):
    key_count = SEQUENCE_LENGTH + has_past * PAST_LENGTH
    arrays = [
        *make_floats(3, BATCH_SIZE, SEQUENCE_LENGTH, HIDDEN_SIZE),
        make_floats(3 * HIDDEN_SIZE),
    ]
    arrays += [
        make_mask(mask_format, key_count),
        make_floats(1, HEAD_COUNT, SEQUENCE_LENGTH, key_count),
    ]
    if has_past:
        arrays += [*make_floats(2, BATCH_SIZE, HEAD_COUNT, PAST_LENGTH, HEAD_SIZE)]
    assert_operator_matches(
        "MultiHeadAttention", arrays, "y k v", num_heads=HEAD_COUNT, **attributes
    )


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(("query_count", "unidirectional"), [(SEQUENCE_LENGTH, 0), (1, 1)])
@pytest.mark.parametrize(
    ("k_shape", "v_shape", "bias_size"),
    [
        ((8, HIDDEN_SIZE), (8, 6), 2 * HIDDEN_SIZE + 6),
        ((HEAD_COUNT, 8, HEAD_SIZE), (HEAD_COUNT, 8, HEAD_SIZE), 3 * HIDDEN_SIZE),
    ],
)
def test_multi_head_cross_attention(
    k_shape, v_shape, bias_size, query_count, unidirectional, has_bias
):
    arrays = [
        make_floats(BATCH_SIZE, *shape) for shape in ((query_count, HIDDEN_SIZE), k_shape, v_shape)
    ]
    arrays += [make_floats(bias_size) if has_bias else None, make_mask("lengths", 8)]
    assert_operator_matches(
        "MultiHeadAttention", arrays, num_heads=HEAD_COUNT, unidirectional=unidirectional
    )


def make_ids(limit, batch_size=BATCH_SIZE):
    return RNG.integers(0, limit, (batch_size, SEQUENCE_LENGTH), i32)


TOKEN_MASK = i32([[1, 1, 1, 1, 1], [1, 0, 1, 2, 0]])


@pytest.mark.parametrize("position_batch_size", [None, 1, BATCH_SIZE])
@pytest.mark.parametrize("mask", [None, TOKEN_MASK])
@pytest.mark.parametrize("has_segments", [False, True])
def test_embed_layer_normalization(has_segments, mask, position_batch_size):
    segment_ids, segments = (
        (make_ids(2), make_floats(2, HIDDEN_SIZE)) if has_segments else (None, None)
    )
    arrays = [
        make_ids(9),
        segment_ids,
        *make_floats(2, 9, HIDDEN_SIZE),
        segments,
        *make_floats(2, HIDDEN_SIZE),
    ]
    arrays += [mask, position_batch_size and make_ids(9, position_batch_size)]
    assert_operator_matches("EmbedLayerNormalization", arrays, "y lengths total", epsilon=0.01)


@pytest.mark.parametrize("dtype", [u8, i8])
@pytest.mark.parametrize("mask", [None, TOKEN_MASK.clip(0, 1)])
@pytest.mark.parametrize("has_segments", [False, True])
def test_quantized_embed_layer_normalization(has_segments, mask, dtype):
    shapes = [(9, HIDDEN_SIZE), (9, HIDDEN_SIZE), (2, HIDDEN_SIZE), (HIDDEN_SIZE,), (HIDDEN_SIZE,)]
    tensors = [make_random_array(RNG, dtype, *shape) for shape in shapes]
    scales, zero_points = [*f32(RNG.uniform(0.005, 0.01, 5))], [*make_random_array(RNG, dtype, 5)]
    if not has_segments:
        tensors[2] = scales[2] = zero_points[2] = None
    arrays = [
        make_ids(9),
        make_ids(2) if has_segments else None,
        *tensors,
        mask,
        *scales,
        *zero_points,
    ]
    assert_operator_matches("QEmbedLayerNormalization", arrays, "y lengths", epsilon=0.01)


@pytest.mark.parametrize(
    "skip_shape", [(BATCH_SIZE, SEQUENCE_LENGTH), (1, SEQUENCE_LENGTH), (SEQUENCE_LENGTH,)]
)
@pytest.mark.parametrize(
    ("op", "vector_count"),
    [("SkipLayerNormalization", n) for n in (1, 2, 3)]
    + [("SkipSimplifiedLayerNormalization", n) for n in (1, 2)],
)
def test_skip_layer_normalization(op, vector_count, skip_shape):
    arrays = [
        make_floats(BATCH_SIZE, SEQUENCE_LENGTH, HIDDEN_SIZE),
        make_floats(*skip_shape, HIDDEN_SIZE),
    ]
    arrays += [*make_floats(vector_count, HIDDEN_SIZE)]
    assert_operator_matches(op, arrays)
    assert_operator_matches(op, arrays, ["y", "", "", "total"], epsilon=0.1)


@pytest.mark.parametrize(
    ("axis", "scale_shape"), [(-1, (HIDDEN_SIZE,)), (1, (SEQUENCE_LENGTH, HIDDEN_SIZE))]
)
def test_simplified_layer_normalization(axis, scale_shape):
    arrays = [make_floats(BATCH_SIZE, SEQUENCE_LENGTH, HIDDEN_SIZE), make_floats(*scale_shape)]
    assert_operator_matches("SimplifiedLayerNormalization", arrays, axis=axis, epsilon=0.1)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("position_ids", [np.int64([3]), np.int64(make_ids(9))])
@pytest.mark.parametrize(
    "shape",
    [(BATCH_SIZE, SEQUENCE_LENGTH, HEAD_COUNT * 8), (BATCH_SIZE, HEAD_COUNT, SEQUENCE_LENGTH, 8)],
)
@pytest.mark.parametrize("attributes", [{}, {"num_heads": HEAD_COUNT, "rotary_embedding_dim": 4}])
def test_rotary_embedding(attributes, shape, position_ids, interleaved):
    angles = make_floats(9, attributes.get("rotary_embedding_dim", 8) // 2)
    arrays = [make_floats(*shape), position_ids, np.cos(angles), np.sin(angles)]
    assert_operator_matches("RotaryEmbedding", arrays, interleaved=interleaved, **attributes)


@pytest.mark.parametrize(
    ("op", "has_bias", "attributes"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_gelu_variants(op, has_bias, attributes):
    arrays = [make_floats(SEQUENCE_LENGTH, HIDDEN_SIZE) * 2] + [make_floats(HIDDEN_SIZE)] * has_bias
    assert_operator_matches(op, arrays, **attributes)


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "attributes"),
    [
        ((2, 3, 4), (4, 5), {"alpha": 0.5}),
        ((2, 4, 3), (5, 4), {"transA": 1, "transB": 1}),
        ((4,), (2, 5, 4), {"transA": 1, "transB": 1}),
        ((3, 2, 6, 4), (2, 6, 4, 5), {"transBatchA": 1}),
        (
            (4, 2, 6, 3),
            (5, 2, 6, 4),
            {"transA": 1, "transB": 1, "transBatchA": 1, "transBatchB": 1},
        ),
    ],
)
def test_fused_matmul(a_shape, b_shape, attributes):
    assert_operator_matches(
        "FusedMatMul", [make_floats(*a_shape), make_floats(*b_shape)], **attributes
    )


ACTIVATIONS = [
    ("Relu", []),
    ("Sigmoid", []),
    ("Tanh", []),
    ("LeakyRelu", [0.3]),
    ("HardSigmoid", [0.3, 0.4]),
]


@pytest.mark.parametrize(
    ("activation", "parameters"), [*ACTIVATIONS, ("Elu", [0.7]), ("Softplus", [])]
)
def test_fused_gemm(activation, parameters):
    attributes = dict(zip(["activation_alpha", "activation_beta"], parameters, strict=False))
    arrays = [make_floats(3, 4), make_floats(5, 4), make_floats(5)]
    assert_operator_matches(
        "FusedGemm", arrays, activation=activation, transB=1, beta=0.5, **attributes
    )


@pytest.mark.parametrize("has_residual", [False, True])
@pytest.mark.parametrize(("activation", "parameters"), [*ACTIVATIONS, ("Clip", [-0.5, 2.0])])
def test_fused_conv(activation, parameters, has_residual):
    attributes = {"activation": activation} | (
        {"activation_params": parameters} if parameters else {}
    )
    arrays = [make_floats(2, 4, 5, 5), make_floats(6, 2, 3, 3), make_floats(6)]
    arrays += [make_floats(2, 6, 5, 5)] * has_residual
    assert_operator_matches("FusedConv", arrays, group=2, pads=[1] * 4, **attributes)


@pytest.mark.parametrize("has_optional_inputs", [False, True])
@pytest.mark.parametrize("scale_shape", [(), (6,)])
@pytest.mark.parametrize("dtype", [u8, i8])
def test_integer_products_with_float_output(dtype, scale_shape, has_optional_inputs):
    b, b_scale = make_weight(dtype, 7, 6), f32(RNG.uniform(0.005, 0.01, scale_shape))
    optional_inputs = [make_weight(dtype, *scale_shape), make_floats(6)] * has_optional_inputs
    assert_operator_matches(
        "DynamicQuantizeMatMul", [make_floats(2, 3, 7), b, b_scale, *optional_inputs]
    )
    arrays = [
        make_random_array(RNG, u8, 2, 3, 7),
        b,
        f32(0.02),
        b_scale,
        u8(99) if optional_inputs else None,
    ]
    assert_operator_matches("MatMulIntegerToFloat", arrays + optional_inputs)


X, QKV_WEIGHT = (
    make_floats(BATCH_SIZE, SEQUENCE_LENGTH, HIDDEN_SIZE),
    make_floats(HIDDEN_SIZE, 3 * HIDDEN_SIZE),
)


@pytest.mark.parametrize(
    ("op", "arrays", "attributes", "message"),
    [
        ("Attention", [X, QKV_WEIGHT], {"num_heads": 3, "do_rotary": 1}, "'do_rotary' is 1"),
        ("Attention", [X, QKV_WEIGHT], {"num_heads": 3, "qkv_hidden_sizes": [6]}, "not 3 sizes"),
        (
            "Attention",
            [X, QKV_WEIGHT, None, np.ones((2, 1, 5, 5), i32)],
            {"num_heads": 3},
            "rank 4",
        ),
        (
            "MultiHeadAttention",
            [make_floats(2, 5, 3, 3, 4)],
            {"num_heads": 3},
            "input 1 is missing",
        ),
        ("SkipLayerNormalization", [X, X, X[0, 0]], {"outputs": "y mean"}, "training outputs"),
        ("FusedGemm", [X[0], QKV_WEIGHT], {"activation": "LeakyRelu"}, r"parameters \['alpha'\]"),
        ("FusedGemm", [X[0], QKV_WEIGHT], {"activation": "Affine"}, "'activation' is 'Affine'"),
    ],
)
def test_unsupported_forms_are_rejected_at_load(op, arrays, attributes, message):
    with pytest.raises(qops.ModelError, match=message):
        load_session(make_single_node_model(f"com.microsoft.{op}", arrays, **attributes)[0])
