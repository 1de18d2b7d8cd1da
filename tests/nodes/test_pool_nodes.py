"""The pooling nodes on one, two and three spatial axes, against a window-by-window loop."""

import numpy as np
import pytest

from nodes.harness import make_random, run_node, run_node_per_layout


def compute_axis_windows(size, kernel, stride, dilation, pads, auto_pad, ceil_mode):
    """Return, per output position, (input indices, tap count including explicit padding)."""
    extent = (kernel - 1) * dilation + 1
    if auto_pad.startswith("same"):
        total_padding = max((-(-size // stride) - 1) * stride + extent - size, 0)
        pads = [total_padding // 2, total_padding - total_padding // 2][
            :: 1 if auto_pad == "same_upper" else -1
        ]
    last_start = size + pads[1] - extent
    starts = list(range(-pads[0], last_start + 1, stride))
    if ceil_mode and starts[-1] < last_start and starts[-1] + stride < size:
        starts.append(starts[-1] + stride)
    taps = [np.arange(start, start + extent, dilation) for start in starts]
    return [(t[(t >= 0) & (t < size)], np.sum(t < size + pads[1])) for t in taps]


def iterate_windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode):
    """Yield, per window, (output spatial shape, elements as [N, C, n], padded tap count)."""
    rank = len(kernel_shape)
    axes = [
        compute_axis_windows(*axis, pads[i::rank], auto_pad, ceil_mode)
        for i, axis in enumerate(zip(x.shape[2:], kernel_shape, strides, dilations, strict=True))
    ]
    shape = tuple(map(len, axes))
    for index in np.ndindex(shape):
        input_indices, padded_counts = zip(
            *(axis[i] for axis, i in zip(axes, index, strict=True)), strict=True
        )
        yield (
            shape,
            x[(..., *np.ix_(*input_indices))].reshape(*x.shape[:2], -1),
            np.prod(padded_counts),
        )


def compute_reference_pool(x, reduce_window, **window_attrs):
    shapes, elements, padded_counts = zip(*iterate_windows(x, **window_attrs), strict=True)
    return np.stack(list(map(reduce_window, elements, padded_counts)), -1).reshape(
        *x.shape[:2], *shapes[0]
    )


def make_random_case(rank, auto_pad, seed):
    rng = np.random.default_rng([rank, seed])
    kernel, strides, dilations = rng.integers(1, [[5], [4], [3]], (3, rank))
    window_attrs = {
        "kernel_shape": kernel,
        "strides": strides,
        "dilations": dilations,
        "pads": rng.integers(0, np.tile(kernel, 2)) * (auto_pad == "none"),
        "auto_pad": auto_pad,
        "ceil_mode": seed % 2,
    }
    return (
        2,
        5,
        *(kernel * dilations + rng.integers(0, [90, 12, 4][rank - 1], rank)),
    ), window_attrs


@pytest.mark.parametrize("auto_pad", ["none", "same_upper", "same_lower"])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_windowed_pooling(rank, auto_pad, seed):
    shape, window_attrs = make_random_case(rank, auto_pad, seed)
    float_input, int8_input = make_random(shape), make_random(shape, np.int8)
    for x in float_input, int8_input:
        for y in run_node_per_layout("MaxPool", x, **window_attrs):
            np.testing.assert_array_equal(
                y, compute_reference_pool(x, lambda v, _: v.max(-1), **window_attrs)
            )

    count_include_pad = seed // 2
    divisor = compute_reference_pool(
        int8_input,
        lambda v, n: np.full(shape[:2], n if count_include_pad else v.shape[-1]),
        **window_attrs,
    )
    sums = compute_reference_pool(np.float64(float_input), lambda v, _: v.sum(-1), **window_attrs)
    for y in run_node_per_layout(
        "AveragePool", float_input, count_include_pad=count_include_pad, **window_attrs
    ):
        np.testing.assert_allclose(y, sums / divisor, atol=1e-6)

    x_scale, y_scale = np.float32([0.03, 0.02])
    quant_attrs = {"x_scale": x_scale, "x_zero_point": np.int8(-7)}
    quant_attrs |= {
        "y_scale": y_scale,
        "y_zero_point": np.uint8(101),
        "count_include_pad": count_include_pad,
    }
    sums = compute_reference_pool(np.int64(int8_input) + 7, lambda v, _: v.sum(-1), **window_attrs)
    scaled = np.rint(np.float32(sums) * (x_scale / (y_scale * np.float32(divisor))))
    for y in run_node_per_layout("AveragePool", int8_input, **quant_attrs, **window_attrs):
        np.testing.assert_array_equal(y, np.clip(scaled + 101, 0, 255))


@pytest.mark.parametrize("shape", [(2, 19, 70), (1, 3, 5, 7), (2, 17, 3, 4, 5)], ids=str)
def test_global_pooling(shape):
    x, axes = make_random(shape), tuple(range(2, len(shape)))
    for y in run_node_per_layout("GlobalMaxPool", x):
        np.testing.assert_array_equal(y, x.max(axes, keepdims=True))
    for y in run_node_per_layout("GlobalAveragePool", x):
        np.testing.assert_allclose(y, x.mean(axes, keepdims=True), atol=1e-6)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"kernel_shape": np.int64([2])}, "needs x to have 3 dimensions"),
        ({"kernel_shape": np.int64([2, 2]), "strides": np.int64([1])}, "stride must have 2"),
        (
            {"kernel_shape": np.int64([2, 2]), "auto_pad": "SAME"},
            "auto_pad 'SAME' is not supported",
        ),
        ({"kernel_shape": np.int64([2**30, 1]), "dilations": np.int64([9, 1])}, "too large"),
    ],
)
def test_invalid_windows_are_rejected(attributes, message):
    with pytest.raises(ValueError, match=message):
        run_node("MaxPool", make_random((1, 1, 4, 4)), **attributes)
