"""Choose an activation's smoothing and range by the error that they cause in its layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qops.quantizer.layers import MAX_WEIGHT, Floats, Layer, quantize_weight
from qops.quantizer.statistics import ChannelStatistics, view_channels

_MAX_VALUE = 255
# Fractions of the largest channel's range, and of the mean output variance.
_MIN_RANGE_FRACTION, _MIN_VARIANCE_FRACTION = 0.01, 0.01
# Multiples of the observed range. Those above 1 leave headroom for unseen inputs.
_RANGE_FACTORS = (1.0, 0.9, 0.8, 0.7, 0.6, 1.15, 1.3, 1.5)
# Other runtimes round the bias to int32 at `x_scale * w_scale`.
_MAX_QUANTIZED_BIAS = 2**29
# Without VNNI, other runtimes saturate the sum of two uint8 x int8 products at int16. Inputs with a
# large zero point typically reach that limit, so their layers get 7-bit weights, which cannot.
_MIN_SATURATING_ZERO_POINT, _MAX_NONSATURATING_WEIGHT = 48, 64


class QuantConfig(NamedTuple):
    """Each channel is divided by its range to the power `smoothing_quarters / 4`."""

    smoothing_quarters: int = 0
    range_factor: float = 1.0


class ActivationParams(NamedTuple):
    """`x * multipliers` is quantized to uint8. `multipliers` is None without smoothing."""

    multipliers: Floats | None
    scale: np.float32
    zero_point: np.uint8

    def fake_quantize(self, x: Floats) -> Floats:
        assert self.multipliers is None
        lowest = -int(self.zero_point)
        return np.asarray(np.rint(x / self.scale).clip(lowest, lowest + _MAX_VALUE) * self.scale)


class QuantizedWeight(NamedTuple):
    data: NDArray[np.int8]
    scale: Floats


def compute_activation_params(
    statistics: ChannelStatistics, config: QuantConfig
) -> ActivationParams:
    minimum, maximum, multipliers = statistics.minimum, statistics.maximum, None
    ranges = np.maximum(-minimum, maximum)
    if config.smoothing_quarters and ranges.any():
        fourth_root = np.sqrt(np.sqrt(np.maximum(ranges / ranges.max(), _MIN_RANGE_FRACTION)))
        multipliers = np.ones_like(ranges)
        for _ in range(config.smoothing_quarters):
            multipliers = multipliers / fourth_root
        minimum, maximum = minimum * multipliers, maximum * multipliers
    low, high = float(minimum.min()), float(maximum.max())
    # range_factor never shrinks the shorter side, which is often a bound (HardSwish's minimum).
    if high >= -low:
        high, low = high * config.range_factor, low * max(config.range_factor, 1)
    else:
        high, low = high * max(config.range_factor, 1), low * config.range_factor
    scale = max((high - low) / _MAX_VALUE, 1e-12) if high > low else 1.0
    return ActivationParams(multipliers, np.float32(scale), np.uint8(round(-low / scale)))


def smooth_weight(layer: Layer, quant_params: ActivationParams) -> Floats:
    if quant_params.multipliers is None:
        return layer.weight
    divisors = quant_params.multipliers.reshape(layer.group_count, 1, -1, 1)
    return (layer.get_grouped_weight() / divisors).reshape(layer.weight.shape)


def choose_max_weight(layer: Layer, quant_params: ActivationParams) -> int:
    """A depthwise convolution sums no pairs of channels, so it cannot saturate."""
    can_saturate = (
        layer.weight.shape[1] > 1 and quant_params.zero_point >= _MIN_SATURATING_ZERO_POINT
    )
    return _MAX_NONSATURATING_WEIGHT if can_saturate else MAX_WEIGHT


def quantize_layer(layer: Layer, quant_params: ActivationParams) -> QuantizedWeight:
    min_scale = np.abs(layer.bias) / (quant_params.scale * np.float32(_MAX_QUANTIZED_BIAS))
    weight, max_weight = smooth_weight(layer, quant_params), choose_max_weight(layer, quant_params)
    return QuantizedWeight(*quantize_weight(weight, min_scale, max_weight))


def estimate_bias(
    layer: Layer, quant_params: ActivationParams, weight: QuantizedWeight, input_mean: NDArray[Any]
) -> Floats:
    """Return the bias that cancels the rounding errors of `weight` for the input `input_mean`."""
    shape = layer.get_grouped_weight().shape
    errors = smooth_weight(layer, quant_params).reshape(shape)
    errors = errors - weight.data.reshape(shape) * weight.scale.reshape(*shape[:2], 1, 1)
    mean = input_mean if quant_params.multipliers is None else input_mean * quant_params.multipliers
    terms = errors.sum(axis=3) * mean.astype(np.float32).reshape(shape[0], 1, -1)
    return np.asarray(layer.bias + terms.sum(axis=2).reshape(-1))


class ErrorModel:
    """Estimates the noise in the outputs of `layers`, each relative to its channel's variance.

    `samples` includes inputs that `statistics` has not seen, which show the need for headroom.
    """

    def __init__(
        self, layers: Sequence[Layer], statistics: ChannelStatistics, samples: Sequence[Floats]
    ) -> None:
        self._statistics = statistics
        self._samples = [view_channels(sample, statistics.axis) for sample in samples]
        self._row_count = max(sum(view[:, 0].size for view in self._samples), 1)
        # Zeros are exact with any scale and zero point.
        nonzero_counts = sum(np.count_nonzero(view, axis=(0, 2)) for view in self._samples)
        self._density = nonzero_counts / self._row_count
        # The output noise per unit of squared error in each input channel.
        self._gains: Any = 0.0
        self._weight_terms = []
        for layer in layers:
            weight = layer.get_grouped_weight()
            squares = np.square(weight).sum(axis=3)
            input_variance = statistics.variance.astype(np.float32).reshape(len(weight), 1, -1)
            variance = (squares * input_variance).sum(axis=2)
            precision = 1 / (variance + _MIN_VARIANCE_FRACTION * variance.mean() + 1e-30)
            self._gains = self._gains + (squares * precision[..., None]).sum(axis=1).reshape(-1)
            self._weight_terms.append(
                (layer, np.abs(weight).max(axis=3), precision * weight.shape[3])
            )

    def choose_range(self, smoothing_quarters: int) -> tuple[float, QuantConfig]:
        """Return the lowest estimated noise for `smoothing_quarters`, and its QuantConfig."""
        configs = [QuantConfig(smoothing_quarters, factor) for factor in _RANGE_FACTORS]
        candidates = [compute_activation_params(self._statistics, config) for config in configs]
        multipliers = candidates[0].multipliers
        if multipliers is None:
            multipliers = np.ones_like(self._statistics.maximum)
        gains = (self._gains / np.square(multipliers)).astype(np.float64)
        bounds = [
            (-int(zero_point) * float(scale), (_MAX_VALUE - int(zero_point)) * float(scale))
            for _, scale, zero_point in candidates
        ]
        lows, highs = zip(*bounds, strict=True)
        outliers, channels = self._find_outliers(multipliers, max(lows), min(highs))
        rounding_gain = float((gains * self._density).sum()) / 12
        noises = [
            rounding_gain * float(np.square(quant_params.scale))
            + float((np.square(outliers - outliers.clip(*bound)) * gains[channels]).sum())
            / self._row_count
            for quant_params, bound in zip(candidates, bounds, strict=True)
        ]
        index = noises.index(min(noises))
        weight_noise = self._estimate_weight_noise(candidates[index], multipliers)
        return noises[index] + weight_noise, configs[index]

    def _find_outliers(self, multipliers: Floats, low: float, high: float) -> tuple[Any, Any]:
        """Return the smoothed values outside [low, high], and the channel of each."""
        values, channels = [], []
        column = multipliers[:, None]
        for view in self._samples:
            indices = np.flatnonzero((view < low / column) | (view > high / column))
            channels.append(indices // view.shape[2] % view.shape[1])
            values.append(view.reshape(-1)[indices] * multipliers[channels[-1]])
        return np.concatenate(values).astype(np.float64), np.concatenate(channels)

    def _estimate_weight_noise(self, quant_params: ActivationParams, multipliers: Floats) -> float:
        noise = 0.0
        variance = self._statistics.variance * np.square(multipliers)
        for layer, magnitudes, precision in self._weight_terms:
            group_count = len(magnitudes)
            scale = (magnitudes / multipliers.reshape(group_count, 1, -1)).max(axis=2)
            scale = scale / choose_max_weight(layer, quant_params)
            group_variance = variance.reshape(group_count, -1).sum(axis=1, keepdims=True)
            noise += float((np.square(scale) * precision * group_variance).sum()) / 12
        return noise
