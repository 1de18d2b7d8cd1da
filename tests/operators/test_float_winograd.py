"""Float 3x3 convolutions: Winograd's rounding error, and the cases that must use the direct sum."""

import numpy as np
import pytest

from operators import reference
from operators.support import (
    MEMORY_ORDERS,
    check_on_all_targets,
)
from qops import Conv2d


def convolve_in_order(x, weight, bias, padding):
    """Return the direct float32 sum in its documented order, as [N, C, H, W]."""
    total = bias[:, None, None]
    with np.errstate(all="ignore"):
        for (ky, kx), pixels in reference.iterate_conv_taps(x, (3, 3), padding=padding):
            for channel in range(x.shape[1]):
                taps = weight[:, channel, ky, kx, None, None]
                total = reference.fma(pixels[:, channel, None], taps, total)
    return total


def convolve_in_float64(x, weight, bias, padding):
    with np.errstate(all="ignore"):
        return (reference.convolve(x, weight, padding=padding) + bias).transpose(0, 3, 1, 2)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def make_operands(rng, shape, output_channels=20):
    sizes = shape, (output_channels, shape[1], 3, 3), output_channels
    return [rng.standard_normal(size, np.float32) for size in sizes]


@pytest.mark.parametrize(
    ("shape", "output_channels", "padding"),
    [
        ((1, 17, 1, 1), 17, 1),
        ((2, 33, 13, 14), 41, 1),
        ((1, 64, 31, 36), 24, 0),
        ((3, 71, 7, 5), 70, (0, 2, 1, 2)),
        ((1, 512, 7, 7), 32, 1),
    ],
    ids=str,
)
def test_error_is_within_the_documented_bound(rng, shape, output_channels, padding):
    x, weight, bias = make_operands(rng, shape, output_channels)
    actual = check_on_all_targets(lambda: Conv2d(weight, bias, padding=padding)(x))
    expected = convolve_in_float64(x, weight, bias, padding)
    assert compute_rms(actual - expected) < 1e-6 * compute_rms(expected)
    assert np.abs(actual - expected).max() < 1e-5 * compute_rms(expected)
    assert not np.array_equal(actual, convolve_in_order(x, weight, bias, padding))


@pytest.mark.parametrize("order", MEMORY_ORDERS)
def test_bytes_do_not_depend_on_the_batch_or_strides(rng, order):
    x, weight, bias = make_operands(rng, (9, 40, 10, 11))
    x[3, 5, 4, 4], x[4] = 1e9, 0
    layer = Conv2d(weight, bias, padding=1)
    expected = np.concatenate([layer(image[None], relu=True) for image in x])
    check_on_all_targets(lambda: Conv2d(weight, bias, padding=1)(order(x), relu=True), expected)


@pytest.mark.parametrize("outlier", [np.nan, np.inf, -np.inf, 3e38, -1e30, 1e6])
def test_an_outlier_affects_only_its_windows(rng, outlier):
    x, weight, bias = make_operands(rng, (36, 19, 9, 10))
    # Each image has the outlier at another position of the second tile's input.
    index = np.arange(36)
    x[index, index % 19, 3 + index // 6, 3 + index % 6] = outlier
    actual = check_on_all_targets(lambda: Conv2d(weight, bias, padding=1)(x))
    expected = convolve_in_order(x, weight, bias, 1)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=2e-4)


def test_uniformly_huge_inputs_do_not_overflow(rng):
    x, weight, bias = make_operands(rng, (1, 20, 8, 8))
    x *= 2e36
    expected = convolve_in_order(x, weight, bias, 1)
    assert np.isfinite(expected).all()
    check_on_all_targets(lambda: Conv2d(weight, bias, padding=1)(x), expected)


@pytest.mark.parametrize("padding", [1, 2, 3, 6])
def test_a_window_of_zeros_gives_exactly_the_bias(rng, padding):
    x, weight, bias = make_operands(rng, (20, 18, 11, 13))
    x *= rng.random((20, 1, 11, 13)) < np.linspace(0, 1, 20)[:, None, None, None]
    is_zero_window = reference.convolve(np.abs(x), np.ones_like(weight[:1]), padding=padding) == 0
    actual = check_on_all_targets(lambda: Conv2d(weight, bias, padding=padding)(x))
    assert is_zero_window.any()
    assert (actual.transpose(0, 2, 3, 1)[is_zero_window[..., 0]] == bias).all()


WEIGHT_TRANSFORMS = {
    "ones": np.ones_like,
    "integers": lambda weight: np.round(weight * 1000),
    "binary fractions": lambda weight: np.round(weight * 30) / 256,
    "center tap": lambda weight: weight * np.float32([[0, 0, 0], [0, 1, 0], [0, 0, 0]]),
    "causal": lambda weight: weight * np.float32([[1, 1, 1], [1, 1, 0], [0, 0, 0]]),
    "huge": lambda weight: weight * 1e35,
    "infinite": lambda weight: np.where(weight == weight.max(), np.inf, weight),
    "NaN": lambda weight: np.where(weight == weight.max(), np.nan, weight),
}


@pytest.mark.parametrize("transform", WEIGHT_TRANSFORMS.values(), ids=WEIGHT_TRANSFORMS)
def test_special_weights_use_the_direct_sum(rng, transform):
    x, weight, bias = make_operands(rng, (1, 24, 8, 9), 27)
    weight = transform(weight)
    expected = convolve_in_order(x, weight, bias, 1)
    check_on_all_targets(lambda: Conv2d(weight, bias, padding=1)(x), expected)
