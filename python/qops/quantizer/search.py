"""Decide which tensors to quantize and smooth, by their measured noise at the model's outputs."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from qops.quantizer.activation_params import (
    ActivationParams,
    ErrorModel,
    QuantConfig,
    compute_activation_params,
    estimate_bias,
    quantize_layer,
)
from qops.quantizer.calibration import Calibration
from qops.quantizer.layers import Layer
from qops.quantizer.noise import measure_total_noise
from qops.quantizer.residuals import ResidualAdd
from qops.quantizer.samples import Values
from qops.quantizer.simulator import Overrides

# A choice that adds 1% to the estimated time must remove this percentage of the noise power.
_NOISE_PER_TIME = 5
# The lower bound (30 dB) on the total noise ratio by which `_is_profitable` divides.
_MIN_TOTAL_NOISE = 1e-3
# By default, float layers add at most this fraction to the estimated time.
_MAX_FLOAT_COST = 0.15
# Smoothing is measured at the outputs only if ErrorModel predicts less than this noise ratio.
_MAX_SMOOTHED_NOISE = 0.8
# Times in units of one int8 multiply-add: a pass over a float32 element, and loading a weight byte.
_ELEMENT_COST, _WEIGHT_BYTE_COST = 8, 3


class Plan(NamedTuple):
    """`tensor_params` has every 8-bit tensor, and `adds` the residual adds that read one."""

    tensor_params: dict[str, ActivationParams]
    adds: list[ResidualAdd]


class Trial(NamedTuple):
    """`noise` is the noise ratio at the outputs when only one tensor's layers are quantized."""

    noise: float
    config: QuantConfig


class PlanSearch:
    """`trials` has the best trial of each layer input.

    `float_fallback_order` lists the layer inputs and residual chains (by index), in descending
    order of noise per unit of time saved.
    """

    def __init__(self, calibration: Calibration) -> None:
        self._calibration = calibration
        self._unsmoothed_trials: dict[str, Trial] = {}
        self.trials: dict[str, Trial] = {}
        self._chain_noises: dict[int, float] = {}
        self._measure_trials()
        self._total_noise = math.fsum(trial.noise for trial in self.trials.values())
        self._total_cost = 1 + sum(
            calibration.count_multiply_adds(layer)
            + 2 * _ELEMENT_COST * calibration.sizes[layer.output]
            + _WEIGHT_BYTE_COST * layer.weight.size
            for layer in calibration.layers
        )
        # The noise that leaving each choice in float32 removes, and the time that this adds.
        self._tradeoffs: dict[str | int, tuple[float, int]] = {}
        for name, layers in calibration.consumer_layers.items():
            self._tradeoffs[name] = self.trials[name].noise, sum(map(self._get_float_cost, layers))
        for index, chain in enumerate(calibration.chains):
            names = {name for add in chain for name in (*add.quantized_operands, add.result)}
            noise = math.fsum(map(self._get_smoothing_gain, names & self.trials.keys()))
            cost = sum(3 * _ELEMENT_COST * calibration.sizes[add.output] for add in chain)
            self._tradeoffs[index] = noise + self._chain_noises[index], cost
        self.float_fallback_order = sorted(
            self._tradeoffs,
            key=lambda key: -self._tradeoffs[key][0] / (self._tradeoffs[key][1] + 1),
        )

    def choose_float_set(self) -> list[str | int]:
        """Return the entries of `float_fallback_order` that are profitable to keep in float32."""
        float_set: list[str | int] = []
        remaining_cost = _MAX_FLOAT_COST * self._total_cost
        for key in self.float_fallback_order:
            noise, cost = self._tradeoffs[key]
            if self._is_profitable(noise, cost) and cost <= remaining_cost:
                float_set.append(key)
                remaining_cost -= cost
                # A dominant tensor would otherwise make every other's noise share negligible.
                self._total_noise -= noise if isinstance(key, str) else 0
        return float_set

    def make_plan(self, float_set: Collection[str | int]) -> Plan:
        calibration = self._calibration
        configs = {}
        for name, trial in self.trials.items():
            if name not in float_set:
                cost = _ELEMENT_COST * calibration.sizes[calibration.consumer_layers[name][0].input]
                is_smoothed = self._is_profitable(self._get_smoothing_gain(name), cost)
                configs[name] = (trial if is_smoothed else self._unsmoothed_trials[name]).config
        adds = []
        for index, chain in enumerate(calibration.chains):
            names = [name for add in chain for name in (*add.quantized_operands, add.result)]
            if index in float_set or any(name in float_set for name in names):
                continue
            adds += chain
            for add in chain:
                configs |= dict.fromkeys(add.quantized_operands, QuantConfig())
            configs |= {
                n: self._unsmoothed_trials[n].config for n in names if n in self._unsmoothed_trials
            }
        statistics = calibration.statistics
        return Plan(
            {name: compute_activation_params(statistics[name], r) for name, r in configs.items()},
            adds,
        )

    def _is_profitable(self, noise: float, cost: int) -> bool:
        noise_share = noise / max(self._total_noise, _MIN_TOTAL_NOISE)
        return noise_share > _NOISE_PER_TIME * cost / self._total_cost

    def _get_smoothing_gain(self, name: str) -> float:
        return self._unsmoothed_trials[name].noise - self.trials[name].noise

    def _get_float_cost(self, layer: Layer) -> int:
        return (
            self._calibration.count_multiply_adds(layer) + 3 * _WEIGHT_BYTE_COST * layer.weight.size
        )

    def _measure_trials(self) -> None:
        """Advance the float model step by step, and run each trial from its first step on."""
        calibration, simulator = self._calibration, self._calibration.simulator
        states = [dict(feed) for feed in calibration.resident_feeds]
        search_states = states[: calibration.search_feed_count]
        self._expected = [simulator.compute_outputs(values, {}) for values in search_states]
        names = {
            calibration.get_step_index(x[0]): name
            for name, x in calibration.consumer_layers.items()
        }
        chain_indices = {
            min(simulator.step_indices[add.output] for add in chain): chain_index
            for chain_index, chain in enumerate(calibration.chains)
        }
        for index in calibration.track_progress("Measuring noise", range(len(simulator.steps))):
            if index in names:
                self._measure_tensor(names[index], states)
            if index in chain_indices:
                self._measure_chain(chain_indices[index], states)
            for values in states:
                simulator.run_step(index, values, {})

    def _measure_tensor(self, name: str, states: list[Values]) -> None:
        calibration = self._calibration
        layers, statistics = calibration.consumer_layers[name], calibration.search_statistics[name]

        def run_trial(config: QuantConfig) -> Trial:
            quant_params, overrides = compute_activation_params(statistics, config), {}
            for layer in layers:
                weight = quantize_layer(layer, quant_params)
                bias = estimate_bias(layer, quant_params, weight, statistics.mean)
                kernel = calibration.make_layer_kernel(layer, quant_params, weight, bias)
                overrides[calibration.get_step_index(layer)] = kernel
            return Trial(self._measure_overrides(overrides, states), config)

        step = calibration.simulator.steps[calibration.get_step_index(layers[0])]
        samples = [values[step.inputs[0]] for values in states]
        calibration.sizes.setdefault(name, samples[0].size)
        model = ErrorModel(layers, statistics, samples)
        (unsmoothed_estimate, unsmoothed_config), *smoothed = map(model.choose_range, range(5))
        self.trials[name] = self._unsmoothed_trials[name] = run_trial(unsmoothed_config)
        smoothed_estimate, smoothed_config = min(smoothed)
        if smoothed_estimate < _MAX_SMOOTHED_NOISE * unsmoothed_estimate:
            self.trials[name] = min(self.trials[name], run_trial(smoothed_config))

    def _measure_chain(self, chain_index: int, states: list[Values]) -> None:
        calibration = self._calibration
        overrides = {}
        for add in calibration.chains[chain_index]:
            statistics = {name: calibration.statistics[name] for name in add.quantized_operands}
            tensor_params = {
                name: compute_activation_params(x, QuantConfig()) for name, x in statistics.items()
            }
            index = calibration.simulator.step_indices[add.output]
            overrides[index] = calibration.make_add_kernel(add, tensor_params)
        self._chain_noises[chain_index] = self._measure_overrides(overrides, states)

    def _measure_overrides(self, overrides: Overrides, states: list[Values]) -> float:
        simulator = self._calibration.simulator
        actual = (simulator.compute_outputs(values, overrides, min(overrides)) for values in states)
        # `_expected` covers only the search feeds, so `zip` leaves the other states unevaluated.
        return measure_total_noise(zip(self._expected, actual, strict=False))
