"""Correct each quantized layer's bias for the mean error of its output."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from qops.quantizer.activation_params import QuantizedWeight, estimate_bias, quantize_layer
from qops.quantizer.calibration import Calibration
from qops.quantizer.layers import Floats, Layer
from qops.quantizer.noise import measure_total_noise
from qops.quantizer.samples import Values
from qops.quantizer.search import Plan
from qops.quantizer.simulator import Kernel
from qops.quantizer.statistics import compute_channel_means

LayerParameters = dict[Layer, tuple[QuantizedWeight, Floats]]


def choose_parameters(calibration: Calibration, plan: Plan) -> LayerParameters:
    """Return the weight and the bias of each 8-bit layer, by the correction with less noise.

    The local correction cancels a layer's own weight rounding. The sequential one also cancels the
    mean error of earlier layers, which adds noise if that error is in elements that a Relu zeroes.
    """
    local: LayerParameters = {}
    for layer in calibration.layers:
        if quant_params := plan.tensor_params.get(layer.input):
            weight = quantize_layer(layer, quant_params)
            input_mean = calibration.statistics[layer.input].mean
            local[layer] = weight, estimate_bias(layer, quant_params, weight, input_mean)
    simulator, feeds = calibration.simulator, calibration.resident_feeds
    overrides = _make_overrides(calibration, plan, local)
    float_states, states = ([dict(feed) for feed in feeds] for _ in range(2))
    sequential: LayerParameters = {}
    layers = {calibration.get_step_index(layer): layer for layer in local}
    for index in calibration.track_progress("Correcting biases", range(len(simulator.steps))):
        for float_values, values in zip(float_states, states, strict=True):
            simulator.run_step(index, float_values, {})
            simulator.run_step(index, values, overrides)
        if index in layers:
            layer = layers[index]
            error = _compute_output_mean(layer, float_states) - _compute_output_mean(layer, states)
            correction = error.astype(np.float32)
            sequential[layer] = local[layer][0], local[layer][1] + correction
            for values in states:
                values[layer.output] += layer.broadcast_channels(correction)

    def pair_outputs(actual_states: Iterator[Values]) -> Iterator[tuple[Values, Values]]:
        return zip(map(simulator.get_outputs, float_states), actual_states, strict=True)

    local_outputs = (simulator.compute_outputs(feed, overrides) for feed in feeds)
    local_noise = measure_total_noise(pair_outputs(local_outputs))
    return sequential if measure_total_noise(pair_outputs(iter(states))) < local_noise else local


def _make_overrides(
    calibration: Calibration, plan: Plan, parameters: LayerParameters
) -> dict[int, Kernel]:
    indices = calibration.simulator.step_indices
    overrides = {
        indices[add.output]: calibration.make_add_kernel(add, plan.tensor_params)
        for add in plan.adds
    }
    for layer, (weight, bias) in parameters.items():
        quant_params = plan.tensor_params[layer.input]
        overrides[indices[layer.output]] = calibration.make_layer_kernel(
            layer, quant_params, weight, bias
        )
    return overrides


def _compute_output_mean(layer: Layer, states: list[Values]) -> Any:
    return compute_channel_means([values[layer.output] for values in states], layer.channel_axis)
