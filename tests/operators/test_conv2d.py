import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qops
from operators import reference
from operators.support import (
    MEMORY_ORDERS,
    QUANTIZED_DTYPES,
    assert_arrays_equal,
    check_on_all_targets,
    choose_saturating_params,
    copy_channels_last,
    copy_with_layout,
    make_random_floats,
    make_random_qtensor,
)
from qops import Conv2d, QParams, QTensor

# Each value is (input shape, weight shape, Conv2d options).
CASES = {
    "pointwise": ((2, 24, 15, 17), (70, 24, 1, 1), {}),
    "pointwise strided": ((1, 33, 9, 9), (17, 33, 1, 1), {"stride": 2}),
    "pointwise padded": ((1, 5, 2, 2), (6, 5, 1, 1), {"stride": 3, "padding": 1}),
    "first layer": ((1, 3, 45, 47), (32, 3, 7, 7), {"stride": 2, "padding": 3}),
    "asymmetric padding": ((2, 5, 8, 9), (7, 5, 2, 4), {"padding": (0, 3, 2, 1), "stride": (1, 2)}),
    "padding beyond the kernel": ((1, 4, 3, 3), (5, 4, 3, 3), {"padding": 5}),
    "dilated": ((1, 9, 14, 15), (20, 9, 3, 3), {"dilation": (2, 3), "padding": 2}),
    "large dilation": ((1, 5, 45, 50), (9, 5, 3, 3), {"dilation": (40, 47), "padding": (40, 47)}),
    "large stride": ((1, 5, 40, 90), (9, 5, 2, 3), {"stride": (9, 40), "padding": 3}),
    "depthwise large dilation": (
        (1, 5, 9, 50),
        (5, 1, 3, 3),
        {"groups": 5, "dilation": (1, 40), "padding": (1, 40)},
    ),
    "depthwise large stride": (
        (1, 5, 9, 90),
        (5, 1, 3, 3),
        {"groups": 5, "stride": (2, 40), "padding": 1},
    ),
    "grouped": ((2, 12, 9, 9), (18, 4, 3, 3), {"groups": 3, "padding": 1}),
    "grouped pointwise": ((1, 10, 6, 7), (140, 5, 1, 1), {"groups": 2}),
    "patches": ((1, 3, 32, 48), (65, 3, 16, 16), {"stride": 16}),
    "one long row": ((1, 6, 1, 3000), (9, 6, 1, 5), {"padding": (0, 2)}),
    "depthwise": ((2, 72, 29, 28), (72, 1, 3, 3), {"groups": 72, "padding": 1}),
    "depthwise strided": (
        (1, 35, 15, 16),
        (35, 1, 3, 3),
        {"groups": 35, "padding": 1, "stride": 2},
    ),
    "depthwise 5x5": ((1, 67, 14, 14), (67, 1, 5, 5), {"groups": 67, "padding": 2}),
    "depthwise 7x7": ((1, 16, 9, 9), (16, 1, 7, 7), {"groups": 16, "padding": 3, "stride": 3}),
    "depthwise dilated": ((1, 3, 12, 13), (3, 1, 3, 2), {"groups": 3, "dilation": (3, 2)}),
    "depthwise multiplier": ((1, 5, 8, 8), (15, 1, 3, 3), {"groups": 5, "padding": (1, 0, 0, 1)}),
    # Output rows of exactly one or two vectors are packed to 8 bits several rows at a time.
    "16 output channels": ((1, 9, 7, 11), (16, 9, 1, 1), {}),
    "16 depthwise": ((1, 16, 6, 11), (16, 1, 3, 3), {"groups": 16, "padding": 1}),
    "32 depthwise": ((1, 32, 7, 9), (32, 1, 3, 3), {"groups": 32, "padding": 1, "stride": 2}),
    "32 depthwise 5x5": ((1, 32, 5, 7), (32, 1, 5, 5), {"groups": 32, "padding": 2}),
    "depthwise 1x1": ((1, 130, 1, 1), (130, 1, 3, 3), {"groups": 130, "padding": 1}),
}
parametrize_cases = pytest.mark.parametrize(
    ("shape", "weight_shape", "options"), CASES.values(), ids=CASES
)


def quantize_images(x):
    scales, zero_points = zip(*map(reference.choose_dynamic_params, x), strict=True)
    params = QParams(scales, zero_points, axis=0)
    return QTensor(reference.quantize(x, params), params)


def check_conv(x, weight, bias=None, clamp=None, out_dtypes=(None, np.uint8), **options):
    q = x if isinstance(x, QTensor) else quantize_images(x)
    accumulators = np.int64(
        reference.convolve(
            reference.subtract_zero_point(q), reference.subtract_zero_point(weight), **options
        )
    )
    scale = reference.reshape_for_axis(q.params.scale, q.params.axis, 4) * weight.params.scale
    for dtype in out_dtypes:
        out_params = dtype and choose_saturating_params(
            reference.apply_output_stage(accumulators, scale, bias), dtype
        )
        expected = reference.apply_output_stage(
            accumulators, scale, bias, out_params, clamp
        ).transpose(0, 3, 1, 2)
        check_on_all_targets(
            lambda: Conv2d(weight, bias, **options)(x, out_params, clamp=clamp), expected
        )


@parametrize_cases
@pytest.mark.parametrize("weight_dtype", QUANTIZED_DTYPES)
@pytest.mark.parametrize("x_dtype", QUANTIZED_DTYPES)
def test_all_dtype_combinations_with_zero_points(
    rng, shape, weight_shape, options, x_dtype, weight_dtype
):
    x = copy_with_layout(make_random_qtensor(rng, shape, x_dtype), copy_channels_last)
    weight = make_random_qtensor(rng, weight_shape, weight_dtype, axis=0)
    check_conv(
        x, weight, make_random_floats(rng, weight_shape[0]), out_dtypes=(None, x_dtype), **options
    )


@parametrize_cases
@pytest.mark.parametrize("order", MEMORY_ORDERS)
def test_symmetric_weights(rng, shape, weight_shape, options, order):
    weight = make_random_qtensor(rng, weight_shape, np.int8, symmetric=True)
    bias = rng.integers(-9999, 9999, weight_shape[0], np.int32)
    check_conv(
        copy_with_layout(make_random_qtensor(rng, shape), order), weight, bias, (0, 6), **options
    )
    check_conv(
        order(make_random_floats(rng, shape)),
        weight,
        make_random_floats(rng, weight_shape[0]),
        **options,
    )


@parametrize_cases
def test_float_layers(rng, shape, weight_shape, options):
    x, weight, bias = (
        make_random_floats(rng, size) for size in (shape, weight_shape, weight_shape[0])
    )
    planar_result, channels_last_result = (
        check_on_all_targets(lambda: Conv2d(weight, bias, **options)(image, clamp=(-3, 4)))
        for image in (x, copy_channels_last(x))
    )
    assert planar_result.tobytes() == channels_last_result.tobytes()
    expected = np.clip(reference.convolve(x, weight, **options) + bias, -3, 4)
    np.testing.assert_allclose(planar_result, expected.transpose(0, 3, 1, 2), atol=2e-4)


@settings(max_examples=200)
@given(st.integers(0, 2**32))
def test_random_geometry(seed):
    rng = np.random.default_rng(seed)
    kernel, stride, dilation = rng.integers(1, [[6], [4], [3]], (3, 2))
    groups, input_channels, output_channels = rng.choice(
        [[1, 7, 66], [1, 16, 3], [3, 2, 5], [21, 1, 1], [2, 1, 2]]
    )
    padding = rng.integers(0, 4, 4)
    min_extents = np.maximum((kernel - 1) * dilation + 1 - padding[:2] - padding[2:], 1)
    shape = (rng.integers(1, 3), groups * input_channels, *(min_extents + rng.integers(0, 12, 2)))
    x = copy_with_layout(
        make_random_qtensor(rng, shape, rng.choice(QUANTIZED_DTYPES)), rng.choice(MEMORY_ORDERS)
    )
    weight_shape = (groups * output_channels, input_channels, *kernel)
    weight = make_random_qtensor(
        rng, weight_shape, rng.choice(QUANTIZED_DTYPES), axis=0, symmetric=seed % 2
    )
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    check_conv(x, weight, out_dtypes=[rng.choice([None, *QUANTIZED_DTYPES])], **options)


@pytest.mark.parametrize("x_dtype", QUANTIZED_DTYPES)
@pytest.mark.parametrize(
    ("shape", "output_channels", "padding"),
    [
        ((1, 64, 28, 28), 64, 1),
        ((2, 128, 14, 14), 80, 1),
        ((1, 97, 23, 30), 67, (0, 1, 2, 0)),
        ((1, 256, 12, 12), 128, 1),
        ((3, 32, 18, 10), 48, 0),
    ],
    ids=str,
)
def test_3x3_layers_large_enough_for_winograd(rng, shape, output_channels, padding, x_dtype):
    weight = make_random_qtensor(
        rng, (output_channels, shape[1], 3, 3), np.int8, axis=0, symmetric=True
    )
    x = make_random_qtensor(rng, shape, x_dtype)
    check_conv(x, weight, make_random_floats(rng, output_channels), (0, np.inf), padding=padding)


# Winograd is exact while a filter's L1 norm is below about 2^18: a limit of 226 to 230 channels.
@pytest.mark.parametrize("channels", [64, 226, 227, 228, 230])
@pytest.mark.parametrize("zero_point", [0, 255])
def test_extreme_operands_in_3x3_layers(rng, channels, zero_point):
    values = np.empty((64, channels, 3, 3), np.int8)
    values[0::3], values[1::3] = -128, 127
    values[2::3] = rng.choice([-128, 127], (21, 1, 3, 3))
    pixels = rng.choice(np.uint8([0, 255]), (1, 1, 16, 16))
    pixels[..., :5, :], pixels[..., 5:10, :] = 0, 255
    x = QTensor(np.repeat(pixels, channels, axis=1), QParams(0.5, zero_point))
    check_conv(x, QTensor(values, QParams(0.25, 0, np.int8)), out_dtypes=[None], padding=1)


@pytest.mark.parametrize("case", ["pointwise", "depthwise", "grouped"])
def test_biases_beyond_int32_in_accumulator_units(rng, case):
    shape, weight_shape, options = CASES[case]
    weight = make_random_qtensor(rng, weight_shape, np.int8, axis=0, symmetric=True)
    scales = np.where(np.arange(weight_shape[0]) % 5, weight.params.scale, 1e-12)
    pruned = QTensor(weight.data, QParams(scales, 0, np.int8, axis=0))
    check_conv(
        make_random_qtensor(rng, shape), pruned, make_random_floats(rng, weight_shape[0]), **options
    )


@pytest.mark.parametrize(("channels", "kernel", "groups"), [(64, 1, 1), (64, 3, 1), (64, 3, 64)])
def test_a_pruned_channel_keeps_its_float_bias(channels, kernel, groups):
    shape = (channels, channels // groups, kernel, kernel)
    weight = QTensor(np.zeros(shape, np.int8), QParams(1.0, 0, np.int8))
    x = QTensor(np.ones((1, channels, 16, 16), np.uint8), QParams(1.0))
    bias = np.arange(channels, dtype=np.float32) / 100
    expected = np.broadcast_to(np.arange(channels, dtype=np.uint8)[:, None, None], x.shape)
    options = {"groups": groups, "padding": kernel // 2}
    check_on_all_targets(lambda: Conv2d(weight, bias, **options)(x, QParams(0.01)), expected)


SPARSE_WINDOW_SCRIPT = """
import numpy as np, qops
x = np.ones((1, 64, 8, 8), np.float32)
for groups in 1, 64:
    weight = np.ones((64, 64 // groups, 3, 3), np.float32)
    for name in "dilation", "stride":
        y = qops.Conv2d(weight, groups=groups, padding=2**22, **{name: 2**22})(x)
        assert y.max() == 64 // groups * (9 if name == "stride" else 1)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_dilation_or_stride():
    peak_kib = int(subprocess.check_output([sys.executable, "-c", SPARSE_WINDOW_SCRIPT]))
    assert peak_kib < 200 * 1024


def test_each_image_is_quantized_independently(rng, isa):
    layer = Conv2d(make_random_qtensor(rng, (8, 4, 3, 3), np.int8), padding=1)
    x = make_random_floats(rng, (3, 4, 6, 6)) * np.float32([1, 1000, 0])[:, None, None, None]
    assert_arrays_equal(layer(x), np.concatenate([layer(image[None]) for image in x]))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kernel", [3, 5])
def test_planar_depthwise_on_every_size(rng, kernel, stride):
    sizes = [(1, 1), (2, 3), (1, 40), (40, 1), (7, 7), (8, 9), (14, 14), (15, 16), (17, 31)]
    for height, width in [*sizes, (29, 33), (28, 34), (57, 65), (112, 112), (130, 259)]:
        channels = 19 if width < 100 else 3
        x = make_random_floats(rng, (2, channels, height, width))
        weight = make_random_floats(rng, (channels, 1, kernel, kernel))
        bias = make_random_floats(rng, channels) if height % 2 else None
        options = {"stride": stride, "padding": kernel // 2}
        expected = np.clip(reference.convolve_depthwise(x, weight, bias, **options), -2, 3)
        for image in x, copy_channels_last(x):
            check_on_all_targets(
                lambda: qops.Conv2d(weight, bias, groups=channels, **options)(image, clamp=(-2, 3)),
                expected,
            )


@pytest.mark.parametrize("order", MEMORY_ORDERS)
def test_nan_stays_within_its_depthwise_window(rng, order):
    x, weight = make_random_floats(rng, (1, 3, 9, 17)), make_random_floats(rng, (3, 1, 3, 3))
    x[0, 0, 8, 16], x[0, 1, 3, 0], x[0, 2, 0, 15] = np.nan, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = np.maximum(reference.convolve_depthwise(x, weight, None, padding=1), 0)
    check_on_all_targets(lambda: Conv2d(weight, groups=3, padding=1)(order(x), relu=True), expected)


@pytest.mark.parametrize("zero_point", [0, 128])
@pytest.mark.parametrize("height", [1, 2, 7])
@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"groups": 2}, {"dilation": 2}], ids=str)
def test_padding_taps_with_zero_and_nonzero_zero_points(rng, zero_point, height, options):
    x = QTensor(make_random_qtensor(rng, (2, 8, height, 13)).data, QParams(0.02, zero_point))
    weight = make_random_qtensor(rng, (70, 8 // options.get("groups", 1), 3, 3), np.uint8, axis=0)
    check_conv(x, weight, padding=options.get("dilation", 1), **options)
