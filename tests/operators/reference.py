"""NumPy reference for docs/arithmetic.md: int64 accumulators, and float32 everywhere else."""

import itertools

import numpy as np

f32 = np.float32


def reshape_for_axis(values, axis, rank):
    """Reshape per-tensor or per-`axis` `values` to broadcast against an array of `rank`."""
    if axis is None:
        return np.asarray(values)
    shape = [1] * rank
    shape[axis] = -1
    return np.reshape(values, shape)


def fma(a, b, c):
    """Return a * b + c in float32 with one rounding, by rounding the float64 sum to odd."""
    product, c = np.float64(a) * np.float64(b), np.float64(c)
    total = np.asarray(product + c)
    rounded_addend = total - product
    error = (product - (total - rounded_addend)) + (c - rounded_addend)
    needs_adjustment = (np.abs(error) > 0) & (total.view(np.int64) % 2 == 0)
    return np.where(
        needs_adjustment, np.nextafter(total, np.copysign(np.inf, error)), total
    ).astype(f32)


def round_to_integer(x, rounding="half_even"):
    x = np.asarray(x, np.float64)
    return np.rint(x) if rounding == "half_even" else np.trunc(x + np.copysign(0.5, x))


def saturate(x, dtype):
    return np.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def quantize(x, params, rounding="half_even"):
    x = np.asarray(x, f32)
    with np.errstate(over="ignore"):
        ratio = np.nan_to_num(x / reshape_for_axis(params.scale, params.axis, x.ndim))
    scaled = round_to_integer(ratio, rounding)
    return saturate(scaled + reshape_for_axis(params.zero_point, params.axis, x.ndim), params.dtype)


def subtract_zero_point(q):
    return q.data.astype(np.int64) - reshape_for_axis(
        q.params.zero_point, q.params.axis, q.data.ndim
    )


def dequantize(q):
    return subtract_zero_point(q).astype(f32) * reshape_for_axis(
        q.params.scale, q.params.axis, q.data.ndim
    )


def round_and_saturate(scaled, params, clamp=None, rounding="half_even"):
    result = saturate(round_to_integer(scaled, rounding) + params.zero_point, params.dtype)
    return result if clamp is None else np.clip(result, *quantize(clamp, params))


def get_relu_clamp(relu):
    return (0, np.inf) if relu else None


def add(a, b, out_params, rounding="half_even", relu=False):
    ratio_a, ratio_b = a.params.scale / out_params.scale, b.params.scale / out_params.scale
    if ratio_a + ratio_b > 256:
        total = subtract_zero_point(a) * np.float64(a.params.scale) + subtract_zero_point(
            b
        ) * np.float64(b.params.scale)
        scaled = f32(total * (1 / np.float64(out_params.scale)))
    else:
        offset = -fma(ratio_a, a.params.zero_point, ratio_b * f32(b.params.zero_point))
        scaled = fma(a.data, ratio_a, fma(b.data, ratio_b, offset))
    return round_and_saturate(scaled, out_params, get_relu_clamp(relu), rounding)


def mul(a, b, out_params, rounding="half_even", relu=False):
    scaled = (subtract_zero_point(a) * subtract_zero_point(b)).astype(f32) * (
        a.params.scale * b.params.scale / out_params.scale
    )
    return round_and_saturate(scaled, out_params, get_relu_clamp(relu), rounding)


def choose_dynamic_params(x):
    """Return the scale and uint8 zero point that ONNX's DynamicQuantizeLinear chooses for `x`."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / f32(255)
    return (f32(1), 0) if scale == 0 else (scale, int(np.clip(np.rint(-low / scale), 0, 255)))


def apply_output_stage(accumulators, scale, bias=None, out_params=None, clamp=None):
    """Rescale channels-last `accumulators`. `scale` is the product of both operands' scales."""
    has_integer_bias = bias is not None and bias.dtype == np.int32
    if out_params is None:
        result = accumulators.astype(f32) * scale
        if bias is not None:
            result = result + (bias.astype(f32) * scale if has_integer_bias else bias)
        return result if clamp is None else np.clip(result, *map(f32, clamp))
    multiplier = scale / out_params.scale
    if bias is None or has_integer_bias:
        return round_and_saturate(
            (accumulators + bias if has_integer_bias else accumulators).astype(f32) * multiplier,
            out_params,
            clamp,
        )
    return round_and_saturate(
        fma(accumulators.astype(f32), multiplier, bias / out_params.scale), out_params, clamp
    )


def expand_to_pair(value):
    return (value, value) if np.isscalar(value) else tuple(value)


def expand_padding(padding):
    return expand_to_pair(padding) * 2 if len(expand_to_pair(padding)) == 2 else tuple(padding)


def iterate_taps(padded, kernel, stride, dilation, output_sizes):
    """Yield each tap's index, and the elements that it reads for all outputs."""
    for tap in itertools.product(*map(range, kernel)):
        index = [
            slice(k * d, k * d + (n - 1) * s + 1, s)
            for k, s, d, n in zip(tap, stride, dilation, output_sizes, strict=True)
        ]
        yield tap, padded[(..., *index)]


def iterate_conv_taps(x, kernel, stride=1, padding=0, dilation=1):
    top, left, bottom, right = expand_padding(padding)
    padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    stride, dilation = expand_to_pair(stride), expand_to_pair(dilation)
    output_sizes = [
        (padded.shape[2 + i] - (kernel[i] - 1) * dilation[i] - 1) // stride[i] + 1 for i in (0, 1)
    ]
    return iterate_taps(padded, kernel, stride, dilation, output_sizes)


def convolve(x, weight, groups=1, **geometry):
    """Return [N, H, W, C] in float64, which represents any sum of 8-bit products exactly."""
    weights = weight.astype(np.float64).reshape(groups, -1, *weight.shape[1:])
    total = 0
    for (ky, kx), pixels in iterate_conv_taps(x.astype(np.float64), weight.shape[2:], **geometry):
        n, _, height, width = pixels.shape
        total = total + weights[..., ky, kx] @ pixels.reshape(n, groups, -1, height * width)
    return total.reshape(n, -1, height, width).transpose(0, 2, 3, 1)


def convolve_depthwise(x, weight, bias, **geometry):
    total = np.zeros(len(weight), f32) if bias is None else bias
    total = total[:, None, None]
    for (ky, kx), pixels in iterate_conv_taps(x, weight.shape[2:], **geometry):
        total = fma(pixels, weight[:, :, ky, kx, None], total)
    return total


def sum_ordered(x):
    """Sum the last axis in 16 lanes with a pairwise lane reduction; add chunks in float64."""
    total = 0
    for chunk in np.split(x, range(65536, x.shape[-1], 65536), axis=-1):
        padded = np.pad(chunk, [(0, 0)] * (x.ndim - 1) + [(0, -chunk.shape[-1] % 16)])
        lanes = np.cumsum(padded.reshape(*x.shape[:-1], -1, 16), axis=-2)[..., -1, :]
        for lane_count in 8, 4, 2, 1:
            lanes = lanes[..., :lane_count] + lanes[..., lane_count:]
        total = total + lanes.astype(np.float64)
    return total.astype(x.dtype)


def reduce_windows(
    x,
    reduce_op,
    identity,
    kernel,
    stride=None,
    padding=0,
    dilation=1,
    ceil_mode=False,
    padding_value=None,
):
    """Reduce each window along H, then W. Taps beyond the padding read `identity`."""
    kernel, dilation, pad_widths = (
        expand_to_pair(kernel),
        expand_to_pair(dilation),
        expand_padding(padding),
    )
    stride = kernel if stride is None else expand_to_pair(stride)
    pads = [(0, 0), (0, 0), pad_widths[::2], pad_widths[1::2]]
    padded = np.pad(x, pads, constant_values=identity if padding_value is None else padding_value)
    for i in 0, 1:
        last_start = padded.shape[2] - (kernel[i] - 1) * dilation[i] - 1
        size = (-(-last_start // stride[i]) if ceil_mode else last_start // stride[i]) + 1
        size -= ceil_mode and (size - 1) * stride[i] >= x.shape[2 + i] + pad_widths[i]
        rows = np.pad(
            padded.swapaxes(2, 3), [(0, 0)] * 3 + [(0, stride[i])], constant_values=identity
        )
        padded = x.dtype.type(identity)
        for _, elements in iterate_taps(rows, [kernel[i]], [stride[i]], [dilation[i]], [size]):
            padded = reduce_op(padded, elements)
    return padded


def max_pool(x, kernel, **window):
    lowest = -np.inf if x.dtype == f32 else np.iinfo(x.dtype).min
    return reduce_windows(x, np.maximum, lowest, kernel, **window)


def avg_pool(x, kernel, count_include_pad=True, clamp=None, out_params=None, **window):
    values = x if isinstance(x, np.ndarray) else subtract_zero_point(x)
    ones = np.ones((1, 1, *values.shape[2:]), f32)
    count = reduce_windows(ones, np.add, 0, kernel, padding_value=int(count_include_pad), **window)
    if expand_to_pair(kernel) == values.shape[2:] and not any(
        expand_padding(window.get("padding", 0))
    ):
        total = sum_ordered(values.reshape(*values.shape[:2], 1, -1))
    else:
        total = reduce_windows(values, np.add, 0, kernel, **window)
    if isinstance(x, np.ndarray):
        mean = total * (f32(1) / count)
        return mean if clamp is None else np.clip(mean, *map(f32, clamp))
    out_params = out_params or x.params
    return round_and_saturate(
        total.astype(f32) * (x.params.scale / (out_params.scale * count)), out_params, clamp
    )
