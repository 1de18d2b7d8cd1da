"""Common defects of int8 libraries, tested with single-node models on every target.

LENGTHS lie below and above the vector widths, so each case covers a loop's body and its tail.
"""

import numpy as np
import pytest
from numpy import float32 as f32
from numpy import int8 as i8
from numpy import int32 as i32
from numpy import uint8 as u8

from onnx_models.model_helpers import (
    assert_matches,
    load_session,
    make_random_array,
    make_single_node_model,
)

LENGTHS = [1, 15, 16, 67, 259]
ONE = f32(1)

pytestmark = pytest.mark.usefixtures("isa")


@pytest.fixture(params=["constant", "constant, unfused", "input"])
def assert_node_outputs(request):
    """Check a node's outputs exactly, with its other operands as constants or as inputs."""

    def assert_outputs(op, arrays, *expected, **attributes):
        outputs = " ".join(f"out{i}" for i in range(len(expected)))
        feed_count = len(arrays) if request.param == "input" else 1
        model, feed = make_single_node_model(
            op, arrays, feed_count=feed_count, outputs=outputs, **attributes
        )
        session = load_session(model, fused="unfused" not in request.param)
        assert_matches(session.run(None, feed), expected, rtol=0, atol=0)

    return assert_outputs


def make_extreme_values(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.resize(np.array([limits.min, limits.max], dtype), shape[::-1]).T.copy()


@pytest.mark.parametrize("a_dtype", [u8, i8])
@pytest.mark.parametrize("b_dtype", [u8, i8])
def test_extreme_products_do_not_saturate(assert_node_outputs, a_dtype, b_dtype):
    for depth in LENGTHS:
        a, b = make_extreme_values(a_dtype, 2, depth), make_extreme_values(b_dtype, 18, depth).T
        expected = (a.astype(np.int64) @ b).astype(i32)
        assert_node_outputs("MatMulInteger", [a, b], expected)
        assert_node_outputs(
            "ConvInteger", [a[..., None, None], b.T[..., None, None]], expected[..., None, None]
        )


def test_zero_points_per_row_and_per_column(assert_node_outputs):
    rng = np.random.default_rng(0)
    for size in LENGTHS:
        a, b = make_random_array(rng, u8, size, size), make_random_array(rng, i8, size, size)
        a_zero_points, b_zero_points = (
            make_random_array(rng, u8, size),
            make_random_array(rng, i8, size),
        )
        expected = (a.astype(i32) - a_zero_points[:, None]) @ (b.astype(i32) - b_zero_points)
        assert_node_outputs("MatMulInteger", [a, b, a_zero_points, b_zero_points], expected)


@pytest.mark.parametrize("zero_point", [u8(1), u8(128), i8(-3)])
def test_ties_round_to_even_before_the_zero_point_is_added(assert_node_outputs, zero_point):
    for length in LENGTHS:
        x = np.resize(f32([0.5, 1.5, 2.5, -0.5, 99.5]), length)
        quantized = np.resize([0, 2, 2, 0, 100], length) + int(zero_point)
        assert_node_outputs(
            "QuantizeLinear", [x, ONE, zero_point], quantized.astype(zero_point.dtype)
        )


def test_quantize_divides_instead_of_multiplying_by_the_reciprocal(assert_node_outputs):
    scale = f32(0.0371)
    ties = (np.arange(255, dtype=f32) + f32(0.5)) * scale
    x = np.concatenate([np.nextafter(ties, f32(0)), ties, np.nextafter(ties, f32(99))])
    quantized = np.rint(x / scale)
    assert np.any(quantized != np.rint(x * (ONE / scale)))
    assert_node_outputs("QuantizeLinear", [x, scale, u8(0)], quantized.astype(u8))


@pytest.mark.parametrize("dtype", [u8, i8])
def test_out_of_range_values_saturate_and_nan_gives_the_zero_point(assert_node_outputs, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for length in LENGTHS:
        x = np.resize(f32([np.inf, -np.inf, 2**31, -(2**32), 3e38, 65536, np.nan]), length)
        quantized = np.resize(np.array([high, low, high, low, high, high, 5], dtype), length)
        assert_node_outputs("QuantizeLinear", [x, f32(0.5), dtype(5)], quantized)


def test_all_zero_input_gets_scale_one(assert_node_outputs):
    for length in LENGTHS:
        assert_node_outputs(
            "DynamicQuantizeLinear", [np.zeros(length, f32)], np.zeros(length, u8), ONE, u8(0)
        )


@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize("zero_point", [u8(200), i8(-77)])
def test_padding_is_the_zero_point(assert_node_outputs, zero_point, depthwise):
    tap_counts = np.outer([2, 3, 2], [2, 3, 3, 3, 2])  # taps that fall within the image
    for channel_count in LENGTHS[:4]:
        x = np.full((1, channel_count, 3, 5), zero_point + 1)
        weight = np.ones((channel_count, 1 if depthwise else channel_count, 3, 3), i8)
        accumulators = np.broadcast_to(tap_counts * weight.shape[1], x.shape).astype(i32)
        group = channel_count if depthwise else 1
        assert_node_outputs(
            "ConvInteger", [x, weight, zero_point], accumulators, pads=[1] * 4, group=group
        )


@pytest.mark.parametrize(
    ("bias", "weight", "expected"), [(2**31 - 1, 100, 160), (-(2**31), -100, 96)]
)
def test_saturated_bias_does_not_wrap(assert_node_outputs, bias, weight, expected):
    for channel_count in LENGTHS[:4]:
        weights = np.full((channel_count, 1, 1, 1), weight, i8)
        parameters = [ONE, u8(0), weights, f32(2**-26), i8(0), ONE, u8(128)]
        arrays = [np.full((1, 1, 2, 3), 250, u8), *parameters, np.full(channel_count, bias, i32)]
        assert_node_outputs("QLinearConv", arrays, np.full((1, channel_count, 2, 3), expected, u8))


def test_requantizing_rounds_once(assert_node_outputs):
    a = np.arange(256, dtype=u8)[:, None]
    for column_count in LENGTHS[:4]:
        b = np.ones((1, column_count), i8)
        quantized = np.rint(a / 8 * b).astype(u8)
        assert_node_outputs(
            "QLinearMatMul", [a, ONE, u8(0), b, ONE, i8(0), f32(8), u8(0)], quantized
        )


def test_ceil_mode_does_not_count_positions_beyond_the_padding(assert_node_outputs):
    for channel_count in LENGTHS[:4]:
        x, means = (
            np.tile(f32(row), (1, channel_count, 1)) for row in ([8, 4, 2, 6, 12], [4, 4, 9])
        )
        window = {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
        assert_node_outputs("AveragePool", [x], means, pads=[1, 0], **window)
