"""Convolutions with few output channels, and transposed convolutions."""

import numpy as np
import pytest

from nodes.harness import check_node, make_random, run_node

# More output channels per group than the direct algorithm supports.
GEMM_CHANNEL_COUNT = 17


@pytest.mark.parametrize(
    ("input_shape", "weight_shape", "group", "dilations", "pads"),
    [
        ((2, 5, 19, 23), (1, 5, 3, 3), 1, [1, 1], [1, 1, 1, 1]),
        ((1, 16, 70, 401), (7, 16, 2, 3), 1, [2, 3], [0, 5, 4, 0]),
        ((2, 12, 21, 17), (6, 4, 3, 2), 3, [1, 2], [2, 0, 0, 9]),
        ((1, 3, 40, 41), (6, 1, 5, 5), 3, [1, 1], [2, 2, 2, 2]),
        ((1, 40, 1, 9000), (3, 40, 1, 7), 1, [1, 50], [0, 4000, 0, 1]),
        ((1, 2, 300, 1), (4, 2, 5, 1), 1, [1, 1], [2, 0, 2, 0]),
    ],
    ids=str,
)
def test_direct_convolution_is_bit_identical_to_gemm(
    input_shape, weight_shape, group, dilations, pads
):
    x = make_random(input_shape)
    weight = make_random((group * GEMM_CHANNEL_COUNT, *weight_shape[1:]), seed=1)
    bias = make_random(len(weight), seed=2)
    attrs = {"group": group, "dilations": dilations, "pads": pads, "min": -1.5}
    attrs["post_ops"] = [("Tanh", {})] * (group == 1)
    is_selected = np.arange(len(weight)) % GEMM_CHANNEL_COUNT < weight_shape[0] // group
    expected = run_node("Conv", x, weight=weight, bias=bias, **attrs)[:, is_selected]
    check_node("Conv", [x], expected, weight=weight[is_selected], bias=bias[is_selected], **attrs)


def make_small_integers(shape, seed):
    """Return float32 values whose sums of products are exact in any order."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("input_shape", "weight_shape", "strides", "pads", "output_padding"),
    [
        ((2, 16, 13, 17), (16, 3, 4, 4), [2, 2], [1, 1, 1, 1], [0, 0]),
        ((1, 6, 15, 14), (6, 1, 2, 6), [2, 3], [0, 4, 1, 0], [1, 2]),
        ((2, 5, 4, 3), (5, 9, 6, 2), [3, 1], [7, 0, 2, 1], [2, 0]),
        ((2, 7, 1, 150), (7, 40, 1, 16), [1, 8], [0, 4, 0, 4], [0, 0]),
        ((1, 9, 1, 200), (9, 1, 1, 20), [1, 5], [0, 11, 0, 0], [0, 3]),
        ((1, 4, 15, 16), (4, 2, 3, 3), [2, 2], [1, 1, 1, 1], [1, 1]),
        ((3, 10, 1, 1), (10, 35, 4, 3), [1, 1], [0, 0, 0, 0], [0, 0]),
        ((2, 10, 2, 3), (10, 35, 4, 5), [1, 1], [1, 0, 0, 2], [0, 0]),
    ],
    ids=str,
)
def test_transposed_convolution(input_shape, weight_shape, strides, pads, output_padding):
    x, weight = make_small_integers(input_shape, 0), make_small_integers(weight_shape, 1)
    bias = make_small_integers(weight_shape[1], 2) + np.float32(0.5)
    spans = (np.array(input_shape[2:]) - 1) * strides + 1
    height, width = spans + weight_shape[2:] - 1 + output_padding
    uncropped = np.zeros((len(x), len(bias), height, width), np.float32) + bias[:, None, None]
    for row, column in np.ndindex(weight_shape[2:]):
        rows = slice(row, row + spans[0], strides[0])
        columns = slice(column, column + spans[1], strides[1])
        uncropped[:, :, rows, columns] += np.einsum("nchw,co->nohw", x, weight[:, :, row, column])
    expected = uncropped[:, :, pads[0] : height - pads[2], pads[1] : width - pads[3]]
    attrs = {"strides": strides, "pads": pads, "output_padding": output_padding}
    check_node("ConvTranspose", [x], expected, weight=weight, bias=bias, **attrs)
