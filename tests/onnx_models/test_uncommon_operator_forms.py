"""Valid forms of operators that exporters rarely write."""

import numpy as np
import pytest
from numpy import float32 as f32
from numpy import int8 as i8
from numpy import int32 as i32
from numpy import uint8 as u8

from onnx_models.model_helpers import (
    assert_matches,
    load_session,
    make_model,
    make_node,
    make_random_array,
    make_single_node_model,
)
from onnx_models.oracle import run_onnxruntime

MIXED_SIGN_SCALES = f32([0.002, 0, -0.003, -0.0])
X_PARAMS, Y_PARAMS = [f32(0.05), u8(120)], [f32(0.03713), u8(90)]

parametrize_feed_count = pytest.mark.parametrize("feed_count", [1, 9])


@pytest.fixture
def make_random():
    rng = np.random.default_rng(0)
    return lambda dtype, *shape: np.asarray(make_random_array(rng, dtype, *shape))


def assert_outputs(model, feed, expected=None, **tolerances):
    """Compare fused and unfused runs with `expected`, which defaults to ONNX Runtime's outputs."""
    outputs = run_onnxruntime(model, feed) if expected is None else [expected]
    for fused in (False, True):
        assert_matches(load_session(model, fused=fused).run(None, feed), outputs, **tolerances)


@parametrize_feed_count
@pytest.mark.parametrize("dtype", [u8, i8])
@pytest.mark.parametrize("scales", [MIXED_SIGN_SCALES, f32(0), f32(-0.002)])
@pytest.mark.parametrize("op", ["QLinearConv", "QLinearMatMul", "com.microsoft.QGemm"])
def test_zero_and_negative_weight_scales(isa, make_random, op, scales, dtype, feed_count):
    x_shape, weight_shape = (
        ((1, 4, 3, 3), (4, 4, 2, 2)) if op == "QLinearConv" else ((3, 5), (5, 4))
    )
    zero_points = np.full(scales.shape, 9, dtype)
    arrays = [
        make_random(u8, *x_shape),
        *X_PARAMS,
        make_random(dtype, *weight_shape),
        scales,
        zero_points,
    ]
    bias = i32([900, 7000, -5000, -800])
    trailing_inputs = {"QLinearConv": [*Y_PARAMS, bias], "QLinearMatMul": Y_PARAMS}.get(
        op, [bias, *Y_PARAMS]
    )
    assert_outputs(*make_single_node_model(op, arrays + trailing_inputs, feed_count=feed_count))


@pytest.mark.parametrize("group", [1, 4])
@pytest.mark.parametrize("bias", ["float", "integer"])
def test_pruned_channel_keeps_its_bias(isa, make_random, bias, group):
    nodes = [
        make_node("DequantizeLinear", "x xs xz", "dequantized"),
        make_node("DequantizeLinear", "quantized ws", "w", axis=0),
        make_node("DequantizeLinear", "int32_bias bias_scale", "integer", axis=0),
        make_node("Conv", f"dequantized w {bias}", "accumulators", group=group),
        make_node("QuantizeLinear", "accumulators ys yz", "y"),
    ]
    constants = dict(zip(["xs", "xz", "ys", "yz"], X_PARAMS + Y_PARAMS, strict=True))
    constants |= {"quantized": make_random(i8, 4, 4 // group, 3, 3), "ws": MIXED_SIGN_SCALES}
    constants |= {
        "int32_bias": i32([900, 7000, -5000, -800]),
        "bias_scale": MIXED_SIGN_SCALES * X_PARAMS[0],
    }
    constants["float"] = f32([0.3, 1.234, -0.6, -0.77])
    feed = {"x": make_random(u8, 1, 4, 6, 6)}
    model = make_model(nodes, feed, "y", constants)
    assert_outputs(model, feed)
    assert [step.op for step in load_session(model).profile(feed, runs=1)] == ["Conv"]


@parametrize_feed_count
@pytest.mark.parametrize("a_shape", [(), (3, 1), (3, 3, 1), (3, 1, 1)])
@pytest.mark.parametrize("b_shape", [(1, 3), (3, 1, 3), (3, 1, 1)])
def test_parameters_for_each_matrix_of_a_batch(make_random, a_shape, b_shape, feed_count):
    a, b = make_random(u8, 2, 3, 3, 5), make_random(i8, 3, 5, 3)
    a_zero_point, b_zero_point = make_random(u8, *a_shape), make_random(i8, *b_shape)
    accumulators = (a.astype(i32) - a_zero_point) @ (b.astype(i32) - b_zero_point)
    assert_outputs(
        *make_single_node_model(
            "MatMulInteger", [a, b, a_zero_point, b_zero_point], feed_count=feed_count
        ),
        accumulators,
    )
    a_scale, b_scale = (
        f32(0.01) + abs(make_random(f32, *shape)) / f32(100) for shape in (a_shape, b_shape)
    )
    quantized = (
        (np.rint(accumulators.astype(f32) * (a_scale * b_scale / f32(0.2))) + 90)
        .clip(0, 255)
        .astype(u8)
    )
    arrays = [a, a_scale, a_zero_point, b, b_scale, b_zero_point, f32(0.2), u8(90)]
    assert_outputs(
        *make_single_node_model("QLinearMatMul", arrays, feed_count=feed_count), quantized
    )


@parametrize_feed_count
@pytest.mark.parametrize("output_params", [[], Y_PARAMS])
@pytest.mark.parametrize("alpha", [0.5, 0.0, -1.0])
@pytest.mark.parametrize("shape", [(), (4,), (1, 1), (3, 1), (3, 4)])
def test_qgemm_accepts_any_alpha_and_bias(make_random, shape, alpha, output_params, feed_count):
    bias = make_random(i8, *shape).astype(i32) * 50
    arrays = [
        make_random(u8, 3, 5),
        *X_PARAMS,
        make_random(i8, 5, 4),
        f32(0.002),
        i8(0),
        i32(bias),
        *output_params,
    ]
    assert_outputs(
        *make_single_node_model("com.microsoft.QGemm", arrays, feed_count=feed_count, alpha=alpha)
    )


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize(
    "window",
    [
        {},
        {"kernel_shape": [3, 2], "strides": [2, 3]},
        {"kernel_shape": [3, 2], "strides": [3, 2], "ceil_mode": 1},
        {"kernel_shape": [3, 2], "strides": [3, 2], "ceil_mode": 1, "count_include_pad": 1},
        {"kernel_shape": [4, 2], "strides": [2, 3], "ceil_mode": 1, "count_include_pad": 1}
        | {"pads": [1, 1, 1, 1]},
    ],
)
def test_qlinear_average_pools(make_random, window, channels_last):
    op = "com.microsoft.QLinear" + ("AveragePool" if window else "GlobalAveragePool")
    arrays = [make_random(u8, 2, 5, 7, 5), *X_PARAMS, *Y_PARAMS]
    assert_outputs(*make_single_node_model(op, arrays, channels_last=channels_last, **window))


@pytest.mark.parametrize("feed_count", [0, 1, 3])
@pytest.mark.parametrize(("axis", "shape"), [(0, (2, 7)), (-1, (4, 3))])
@pytest.mark.parametrize("dtype", [u8, i8, None])
def test_blocked_quantization(make_random, dtype, axis, shape, feed_count):
    params = [
        f32(0.01) + abs(make_random(f32, *shape)) / f32(50),
        dtype and make_random(dtype, *shape),
    ]
    for op, x in (
        ("QuantizeLinear", make_random(f32, 4, 7)),
        ("DequantizeLinear", make_random(dtype or u8, 4, 7)),
    ):
        assert_outputs(
            *make_single_node_model(
                op, [x, *params], feed_count=feed_count, axis=axis, block_size=3
            )
        )


@pytest.mark.parametrize("feed_count", [0, 1])
@pytest.mark.parametrize("shape", [(5, 3), (1, 3, 20), (2, 3, 4, 4)])
def test_batch_normalization_in_training_mode(make_random, shape, feed_count):
    arrays = [make_random(f32, *shape), *make_random(f32, 4, 3)]
    attributes = {"outputs": "y mean variance", "training_mode": 1, "momentum": 0.7}
    assert_outputs(
        *make_single_node_model("BatchNormalization", arrays, feed_count=feed_count, **attributes)
    )


@pytest.mark.parametrize("dtype", [f32, np.float16])
@pytest.mark.parametrize(("version", "low"), [(7, None), (13, None), (13, 0)])
def test_omitted_bounds_clip_infinities(version, low, dtype):
    arrays = [dtype([-np.inf, np.inf, np.nan, 3])] + ([] if low is None else [dtype(low)])
    limits = np.finfo(dtype)
    expected = dtype([limits.min if low is None else low, limits.max, np.nan, 3])
    assert_outputs(*make_single_node_model("Clip", arrays, opset_version=version), expected, rtol=0)


@pytest.mark.parametrize(("version", "dtype"), [(9, f32), (10, np.bool_)])
def test_dropout_mask_dtype(version, dtype):
    feed = {"x": f32([1, 2])}
    model = make_model([make_node("Dropout", "x", "output y")], feed, opset=version)
    assert_outputs(model, feed, np.ones(2, dtype))


@pytest.mark.parametrize(("start", "limit"), [(-0.6, 2.8), (-0.3, 9)])
def test_range_length_is_not_rounded_up(start, limit):
    assert_outputs(*make_single_node_model("Range", list(f32([start, limit, 0.1]))))


def test_quantize_integer_input():
    arrays = [i32([-900, -3, 5, 7, 900]), f32(2), u8(10)]
    assert_outputs(
        *make_single_node_model("QuantizeLinear", arrays, opset_version=13), u8([0, 8, 12, 14, 255])
    )


@pytest.mark.parametrize("dtype", [np.bool_, i32, np.int64])
def test_resize_integer_and_bool_input(dtype):
    x = np.array([[0, 2**30 + 1], [7, 0]]).astype(dtype)
    assert_outputs(*make_single_node_model("Resize", [x, None, f32([1, 2])]), x.repeat(2, axis=1))


def test_integer_powers_are_exact():
    arrays = [np.int64([3, -7, 16, 2, 0]), f32([30, 15, 0.5, -1, 0])]
    assert_outputs(
        *make_single_node_model("Pow", arrays, feed_count=2), np.int64([3**30, -(7**15), 4, 0, 1])
    )


def test_gather_from_per_row_quantized_table_without_zero_point(make_random):
    nodes = [
        make_node("DequantizeLinear", "quantized s", "table", axis=0),
        make_node("Gather", "table i", "y"),
    ]
    feed = {"i": np.int64([[2, 0, -1]])}
    assert_outputs(
        make_model(nodes, feed, "y", {"quantized": make_random(i8, 4, 3), "s": MIXED_SIGN_SCALES}),
        feed,
    )


def test_mod_with_nonzero_uint8_divisors():
    assert_outputs(*make_single_node_model("Mod", [u8([7, 9]), u8(4)]), u8([3, 1]))
    feed = {"x": u8([3, 7])}
    assert_outputs(
        make_model([make_node("Mod", "c x", "y")], feed, "y", {"c": u8(200)}), feed, u8([2, 4])
    )


@pytest.mark.parametrize(
    "shapes",
    [
        {"x": (2, 4, 3), "w": (3, 3), "kt": (3, 1), "mask": (4, 5), "v": (5, 2)},
        {"x": (3,), "w": (3, 3), "kt": (3, 5), "mask": (5,), "v": (5, 2)},
    ],
)
def test_attention_with_one_key_or_one_query(make_random, shapes):
    nodes = [
        make_node("MatMul", "x w", "q"),
        make_node("MatMul", "q kt", "scores"),
        make_node("Add", "scores mask", "masked"),
        make_node("Softmax", "masked", "weights"),
        make_node("MatMul", "weights v", "y"),
    ]
    feed = {name: make_random(f32, *shape) for name, shape in shapes.items()}
    assert_outputs(make_model(nodes, feed), feed)
