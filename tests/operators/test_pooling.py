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
    copy_channels_last,
    copy_with_layout,
    make_random_floats,
    make_random_params,
    make_random_qtensor,
)
from qops import QParams, QTensor

DTYPES = [np.float32, *QUANTIZED_DTYPES]
WINDOWS = [
    ((1, 64, 57, 56), 3, {"stride": 2, "padding": 1}),
    ((2, 3, 17, 150), 2, {}),
    ((1, 19, 7, 7), 3, {"stride": 1, "padding": 1}),
    ((1, 70, 13, 13), 5, {"stride": 1, "padding": 2}),
    ((2, 5, 10, 101), 3, {"ceil_mode": True}),
    ((1, 4, 6, 6), 3, {"stride": 3, "padding": 1, "ceil_mode": True}),
    ((1, 2, 3, 3), 4, {"stride": 2, "ceil_mode": True}),
    ((1, 2, 40, 300), (20, 70), {"stride": (9, 65), "padding": (3, 0, 19, 69)}),
    ((1, 3, 2, 20_001), (1, 4), {"stride": (1, 2), "padding": (0, 3)}),
    ((1, 1, 3, 9000), (2, 3), {"stride": (1, 5), "padding": 1}),
    ((1, 2100, 5, 21), 3, {"stride": 2, "padding": 1}),
    ((1, 2, 1, 1), 9, {"stride": 1, "padding": 8}),
    ((2, 33, 7, 7), 7, {}),
    ((1, 3, 9, 9), 1, {"stride": 4}),
    ((3, 47, 14, 23), 3, {"stride": 2, "padding": 1}),
    ((1, 2, 3, 700), (2, 4), {"stride": (1, 4)}),
    ((1, 2, 3, 700), (2, 5), {"stride": (1, 6)}),
]


def make_random_image(rng, shape, dtype):
    return (
        make_random_floats(rng, shape)
        if dtype == np.float32
        else make_random_qtensor(rng, shape, dtype)
    )


def check_both_memory_orders(pool, x, expected):
    planar_result, channels_last_result = (
        check_on_all_targets(lambda: pool(y), expected) for y in make_layout_copies(x)
    )
    assert (
        planar_result.tobytes() == channels_last_result.tobytes() or np.isnan(planar_result).any()
    )


def make_layout_copies(x):
    return [copy_with_layout(x, order) for order in MEMORY_ORDERS]


def check_avg_pool(x, kernel, **options):
    expected = reference.avg_pool(x, kernel, **options)
    check_both_memory_orders(lambda y: qops.avg_pool2d(y, kernel, **options), x, expected)


def check_max_pool(x, kernel, **window):
    expected = reference.max_pool(x.data if isinstance(x, QTensor) else x, kernel, **window)
    check_both_memory_orders(lambda y: qops.max_pool2d(y, kernel, **window), x, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("shape", "kernel", "window"), WINDOWS, ids=str)
def test_windows(rng, dtype, shape, kernel, window):
    x = make_random_image(rng, shape, dtype)
    check_max_pool(x, kernel, **window)
    for count_include_pad in True, False:
        check_avg_pool(x, kernel, count_include_pad=count_include_pad, **window)


@settings(max_examples=200)
@given(st.integers(0, 2**32))
def test_random_windows(seed):
    rng = np.random.default_rng(seed)
    kernel, stride, dilation = (tuple(rng.integers(1, limit, 2).tolist()) for limit in (6, 5, 4))
    padding = tuple(rng.integers(0, kernel * 2).tolist())
    window = {"stride": stride, "padding": padding, "ceil_mode": bool(rng.integers(2))}
    size = (np.array(kernel) - 1) * dilation + 1 + rng.integers(0, (8, 70))
    x = make_random_image(rng, (rng.integers(1, 3), rng.integers(1, 20), *size), DTYPES[seed % 3])
    check_max_pool(x, kernel, dilation=dilation, **window)
    check_avg_pool(x, kernel, count_include_pad=bool(rng.integers(2)), **window)


@pytest.mark.parametrize(("shape", "kernel", "window"), WINDOWS[:7], ids=str)
def test_the_reference_matches_torch(rng, shape, kernel, window):
    import torch

    x, functional = make_random_floats(rng, shape), torch.nn.functional
    maximum = functional.max_pool2d(torch.from_numpy(x), kernel, **window)
    assert_arrays_equal(reference.max_pool(x, kernel, **window), maximum.numpy())
    for count_include_pad in True, False:
        mean = functional.avg_pool2d(
            torch.from_numpy(x), kernel, count_include_pad=count_include_pad, **window
        )
        actual = reference.avg_pool(x, kernel, count_include_pad=count_include_pad, **window)
        np.testing.assert_allclose(actual, mean.numpy(), atol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1, 1),
        (3, 17, 1, 1),
        (1, 1283, 7, 7),
        (5, 3, 4, 4),
        (2, 72, 28, 28),
        (2, 33, 1, 65),
        (40, 1, 3, 5),
        (1, 3, 301, 500),
        (4, 300, 14, 14),
    ],
    ids=str,
)
def test_global_average_and_maximum(rng, shape, dtype):
    x = make_random_image(rng, shape, dtype)
    check_both_memory_orders(qops.global_avg_pool2d, x, reference.avg_pool(x, shape[2:]))
    maximum = (x if dtype == np.float32 else x.data).max(axis=(2, 3), keepdims=True)
    check_both_memory_orders(lambda y: qops.max_pool2d(y, shape[2:]), x, maximum)


@pytest.mark.parametrize("extra_channels", [0, 1], ids=["dense", "sliced"])
@pytest.mark.parametrize("channels", [3, 21, 256])
def test_global_pooling_of_any_number_of_positions(rng, channels, extra_channels):
    """The values are negative, so a zero from beyond a vector's end would become the maximum."""
    for position_count in [*range(2, 36), *range(63, 83), 128, 131]:
        unsliced = -1 - np.abs(
            make_random_floats(rng, (2, channels + extra_channels, 1, position_count))
        )
        x, window = copy_channels_last(unsliced)[:, :channels], (1, position_count)
        check_on_all_targets(lambda: qops.max_pool2d(x, window), x.max(axis=3, keepdims=True))
        check_on_all_targets(lambda: qops.global_avg_pool2d(x), qops.global_avg_pool2d(x.copy("C")))


@pytest.mark.parametrize("out_dtype", QUANTIZED_DTYPES)
@pytest.mark.parametrize("dtype", QUANTIZED_DTYPES)
@pytest.mark.parametrize("kernel", [2, (9, 37)])
def test_out_params_and_clamp(rng, dtype, out_dtype, kernel):
    x = make_random_qtensor(rng, (2, 21, 9, 37), dtype)
    out_params = make_random_params(rng, out_dtype, scale=0.01)
    for clamp in None, (-0.31, 0.4):
        check_avg_pool(x, kernel, clamp=clamp, out_params=out_params)
        check_avg_pool(qops.dequantize(x), kernel, clamp=clamp)
    assert qops.avg_pool2d(x, kernel).params is x.params
    assert qops.global_avg_pool2d(x, out_params=out_params).params is out_params


def test_a_float_average_can_be_quantized(rng):
    x, params = make_random_floats(rng, (1, 2, 4, 4)), QParams(0.01, 100)
    expected = reference.quantize(reference.avg_pool(x, 2), params)
    assert_arrays_equal(qops.avg_pool2d(x, 2, out_params=params), expected)


def test_ties_round_to_even_before_the_zero_point_is_added(isa):
    x = QTensor(np.uint8([1, 2, 2, 3, 3, 4, 0, 1]).reshape(1, 1, 1, 8), QParams(1.0, 1))
    assert qops.avg_pool2d(x, (1, 2)).data.ravel().tolist() == [1, 3, 3, 1]


@pytest.mark.parametrize("kernel", [2, 3, (8, 35)])
def test_nan_and_infinity_affect_only_their_windows(rng, kernel):
    x = make_random_floats(rng, (1, 18, 8, 35))
    x.ravel()[rng.integers(0, x.size, 30)] = np.tile([np.nan, np.inf, -np.inf], 10)
    check_max_pool(x, kernel)
    with np.errstate(invalid="ignore"):
        check_avg_pool(x, kernel, clamp=(-0.5, 0.5))


@pytest.mark.parametrize("dtype", DTYPES)
def test_max_pooling_ignores_padding(isa, dtype):
    lowest = -np.inf if dtype == np.float32 else np.iinfo(dtype).min
    data = np.full((1, 2, 5, 5), lowest, dtype)
    x = data if dtype == np.float32 else QTensor(data, QParams(1.0, 100, dtype))
    assert_arrays_equal(qops.max_pool2d(x, 3, stride=1, padding=1), data)


def test_a_sum_beyond_int32_is_exact_or_raises():
    x = QTensor(np.full((1, 1, 3000, 3001), 255, np.uint8), QParams(1.0))
    assert qops.global_avg_pool2d(x).data.item() == 255
    with pytest.raises(ValueError, match="kernel"):
        qops.avg_pool2d(x, 3000)


def test_scratch_size_is_independent_of_padding(rng):
    x = copy_channels_last(make_random_floats(rng, (1, 64, 3, 3)))
    y = qops.max_pool2d(x, 2**31 - 1, stride=1, padding=2**30 - 1)
    assert_arrays_equal(y, np.broadcast_to(x.max(axis=(2, 3), keepdims=True), x.shape))


def test_max_pooling_keeps_per_channel_parameters(rng):
    x = make_random_qtensor(rng, (1, 4, 6, 6), axis=1)
    assert_arrays_equal(
        qops.dequantize(qops.max_pool2d(x, 2)), reference.max_pool(qops.dequantize(x), 2)
    )
