"""Observe the float model on calibration feeds, and build kernels for its quantized nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any, Protocol, TypeVar

import numpy as np

from qops.graph.nodes import copy_node
from qops.quantizer.activation_params import ActivationParams, QuantizedWeight
from qops.quantizer.editor import ModelEditor
from qops.quantizer.layers import Floats, Layer
from qops.quantizer.residuals import ResidualAdd, find_residual_chains
from qops.quantizer.samples import SampleSet, Values
from qops.quantizer.simulator import Kernel, Simulator
from qops.quantizer.statistics import ChannelStatistics

_Item = TypeVar("_Item")

# The search and bias correction hold the live activations of all their feeds at once.
_MAX_LIVE_BYTES = 2**29
_MIN_SEARCH_FEED_COUNT, _MAX_SEARCH_FEED_COUNT = 2, 4
# The search reruns the model for each tensor. This bounds its multiply-adds per trial setting.
_SEARCH_MULTIPLY_ADDS = 1.5e11


class ProgressTracker(Protocol):
    def __call__(self, label: str, items: Sequence[_Item]) -> Iterable[_Item]: ...


class Calibration:
    """The float model's statistics, by tensor name.

    `statistics` covers every calibration feed, and `search_statistics` all but the first
    `search_feed_count` of `resident_feeds`, whose activations fit in memory together.
    `consumer_layers` has the layers that read each tensor, and `sizes` its element count.
    """

    def __init__(
        self,
        editor: ModelEditor,
        layers: Sequence[Layer],
        feeds: Iterable[Mapping[str, Any]],
        track_progress: ProgressTracker,
    ) -> None:
        self.track_progress = track_progress
        adds = [add for chain in find_residual_chains(editor, layers) for add in chain]
        names = [name for layer in layers for name in (layer.input, layer.output)]
        self.simulator = Simulator(editor, names + [add.output for add in adds])
        self.layers = [layer for layer in layers if self._has_step(layer.output, "Conv", "Linear")]
        self.chains = [
            chain
            for chain in find_residual_chains(editor, self.layers)
            if all(self._has_add_step(add) for add in chain)
        ]
        self.consumer_layers: dict[str, list[Layer]] = {}
        for layer in sorted(self.layers, key=self.get_step_index):
            self.consumer_layers.setdefault(layer.input, []).append(layer)
        self.sizes: dict[str, int] = {}
        self.statistics: dict[str, ChannelStatistics] = {}
        self._observed_names: dict[int, dict[int, str]] = {}  # by step index and input index
        self._register_tensors()
        self._peak_live_bytes = 1
        self.samples = SampleSet(self.simulator.inputs)
        for feed in self.samples.read_feeds(feeds):
            self._observe_feed(feed)
        self._observe_retained_feeds()

    def get_step_index(self, layer: Layer) -> int:
        return self.simulator.step_indices[layer.output]

    def count_multiply_adds(self, layer: Layer) -> int:
        return self.sizes[layer.output] * int(layer.weight[0].size)

    def make_layer_kernel(
        self, layer: Layer, quant_params: ActivationParams, weight: QuantizedWeight, bias: Floats
    ) -> Kernel:
        """Return the integer layer, with a float32 input and output."""
        node = self.simulator.steps[self.get_step_index(layer)].node
        attrs = node.attrs | {"weight": weight.data, "w_scale": weight.scale, "bias": bias}
        attrs |= {"w_zero_point": np.zeros((), np.int8), "x_scale": np.array(quant_params.scale)}
        attrs |= {"x_zero_point": np.array(quant_params.zero_point)}
        kernel = self.simulator.compile_node(copy_node(node, attrs=attrs))
        if quant_params.multipliers is None:
            return kernel
        multipliers = layer.broadcast_channels(quant_params.multipliers)
        return lambda inputs: kernel([inputs[0] * multipliers])

    def make_add_kernel(
        self, add: ResidualAdd, tensor_params: Mapping[str, ActivationParams]
    ) -> Kernel:
        step = self.simulator.steps[self.simulator.step_indices[add.output]]
        return lambda inputs: step.kernel(
            [
                tensor_params[name].fake_quantize(x) if name in add.quantized_operands else x
                for name, x in zip(step.inputs, inputs, strict=True)
            ]
        )

    def _has_step(self, output: str, *ops: str) -> bool:
        """A node has no step if it is constant, or if it duplicates another node."""
        index = self.simulator.step_indices.get(output)
        return index is not None and self.simulator.steps[index].node.op in ops

    def _has_add_step(self, add: ResidualAdd) -> bool:
        return self._has_step(add.output, "Add") and set(add.quantized_operands) <= set(
            self.simulator.steps[self.simulator.step_indices[add.output]].inputs
        )

    def _register_tensors(self) -> None:
        for name, (layer, *_) in self.consumer_layers.items():
            self.statistics[name] = ChannelStatistics(name, layer.channel_axis)
            self._observed_names[self.get_step_index(layer)] = {0: name}
        axes = {layer.output: layer.channel_axis for layer in self.layers}
        for add in (add for chain in self.chains for add in chain):
            index = self.simulator.step_indices[add.output]
            for input_index, name in enumerate(self.simulator.steps[index].inputs):
                if name in add.quantized_operands and name not in self.statistics:
                    self.statistics[name] = ChannelStatistics(name, axes[name])
                    self._observed_names.setdefault(index, {})[input_index] = name

    def _observe_retained_feeds(self) -> None:
        feeds = _shuffle_feeds(self.samples.calibration.feeds)
        self._observe_feed(feeds[-1])
        trial_cost = len(self.consumer_layers) * sum(map(self.count_multiply_adds, self.layers))
        count = min(int(_SEARCH_MULTIPLY_ADDS / max(trial_cost, 1)), _MAX_SEARCH_FEED_COUNT)
        count = self.search_feed_count = max(min(count, len(feeds) // 3), _MIN_SEARCH_FEED_COUNT)
        for feed in self.track_progress("Measuring ranges", feeds[count:-1]):
            self._observe_feed(feed)
        self.search_statistics = {name: copy(entry) for name, entry in self.statistics.items()}
        for feed in feeds[:count]:
            self._observe_feed(feed)
        self.resident_feeds = feeds[: max(count, _MAX_LIVE_BYTES // self._peak_live_bytes)]

    def _observe_feed(self, feed: Values) -> None:
        values = dict(feed)
        self.sizes.update((name, array.size) for name, array in feed.items())
        for index, step in enumerate(self.simulator.steps):
            for input_index, name in self._observed_names.get(index, {}).items():
                self.statistics[name].add_tensor(values[step.inputs[input_index]])
            self.simulator.run_step(index, values, {})
            self.sizes.update((v, values[v].size) for v in step.node.outputs if v in values)
            live_bytes = sum(array.nbytes for array in values.values())
            self._peak_live_bytes = max(self._peak_live_bytes, live_bytes)


def _shuffle_feeds(feeds: list[Values]) -> list[Values]:
    """Order `feeds` by Fibonacci hashing, so that every prefix is an aperiodic sample."""
    return [feeds[index] for index in sorted(range(len(feeds)), key=lambda i: i * 40503 % 65536)]
