"""Merge Linear layers that share an input, such as attention's Q, K and V, into one wider layer.

The arithmetic of each output channel is unchanged, and the Split that follows only creates views.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.graph.ir import Node
from qops.graph.node_keys import make_attributes_key, make_value_key
from qops.graph.rewriter import Rewriter

_PER_CHANNEL_ATTRIBUTES = ("bias", "w_scale", "w_zero_point")
# These have a row for each row of the weight.
_PER_BLOCK_ATTRIBUTES = ("block_scales", "block_zero_points")


def merge_parallel_linears(rewriter: Rewriter) -> None:
    layers_by_key: defaultdict[Hashable, list[Node]] = defaultdict(list)
    for layer in rewriter.iter_nodes("Linear"):
        if len(layer.inputs) == 1 and not layer.dynamic_attributes and _has_valid_shapes(layer):
            layers_by_key[_make_compatibility_key(rewriter, layer)].append(layer)
    groups = deque(layers for layers in layers_by_key.values() if len(layers) > 1)
    layers_by_key.clear()

    # Groups with the same weights share one concatenation. A weight that would be copied into
    # several different concatenations is not merged.
    group_keys = [tuple(make_value_key(x.attrs["weight"]) for x in layers) for layers in groups]
    copy_counts = Counter(key for weight_keys in set(group_keys) for key in weight_keys)
    for weight_keys in group_keys:
        # Removing the group frees its original weights before the next group's are copied.
        layers = groups.popleft()
        if all(copy_counts[key] == 1 for key in weight_keys):
            _merge_layers(rewriter, layers, _concatenate_attribute(rewriter, layers, "weight"))


def _concatenate_attribute(rewriter: Rewriter, layers: list[Node], name: str) -> NDArray[Any]:
    arrays = [layer.attrs[name] for layer in layers]
    results = rewriter.weight_cache.get_or_compute(
        ("concatenate", make_value_key(arrays)), arrays, lambda: [np.concatenate(arrays)]
    )
    assert results
    return results[0]


def _has_valid_shapes(layer: Node) -> bool:
    weight = layer.attrs["weight"]
    shapes = {layer.attrs[name].shape for name in _PER_CHANNEL_ATTRIBUTES if name in layer.attrs}
    return weight.ndim == 2 and shapes <= {(), (1,), weight.shape[:1]}


def _make_compatibility_key(rewriter: Rewriter, layer: Node) -> Hashable:
    attrs, weight = layer.attrs, layer.attrs["weight"]
    shared_attributes = {
        k: v for k, v in attrs.items() if k != "weight" and k not in _PER_CHANNEL_ATTRIBUTES
    }
    shared_attributes |= {
        name: attrs[name].dtype for name in _PER_BLOCK_ATTRIBUTES if name in attrs
    }
    # A missing bias is equivalent to float32 zeros.
    bias_dtype = attrs["bias"].dtype if "bias" in attrs else np.dtype(np.float32)
    dtypes = weight.dtype, bias_dtype, rewriter.dtypes[layer.outputs[0]]
    return layer.inputs[0], weight.shape[1], dtypes, make_attributes_key(shared_attributes)


def _merge_layers(rewriter: Rewriter, layers: list[Node], weight: NDArray[Any]) -> None:
    first_layer = layers[0]
    channel_counts = [len(layer.attrs["weight"]) for layer in layers]
    attrs = first_layer.attrs | {"weight": weight}
    for name in _PER_CHANNEL_ATTRIBUTES:
        if any(name in layer.attrs for layer in layers):
            parts = [layer.attrs.get(name, np.float32(0)) for layer in layers]
            attrs[name] = np.concatenate(list(map(np.broadcast_to, parts, channel_counts)))
    for name in attrs.keys() & _PER_BLOCK_ATTRIBUTES:
        attrs[name] = _concatenate_attribute(rewriter, layers, name)
    outputs = [layer.outputs[0] for layer in layers]
    merged_output = rewriter.create_value(outputs[0], rewriter.dtypes[outputs[0]])
    split_sizes = rewriter.create_constant("split_sizes", np.array(channel_counts, np.int64))
    name = " + ".join(layer.name for layer in layers)
    rewriter.replace_node(
        first_layer,
        Node("Linear", list(first_layer.inputs), [merged_output], attrs, name=name),
        Node("Split", [merged_output, split_sizes], outputs, {"axis": -1}, name=name),
    )
    for layer in layers[1:]:
        rewriter.replace_node(layer)
