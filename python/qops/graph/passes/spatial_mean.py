"""Convert a ReduceMean over two spatial axes to GlobalAveragePool, which has an 8-bit form."""

from __future__ import annotations

import numpy as np

from qops.graph.ir import Node
from qops.graph.operands import get_axes
from qops.graph.rewriter import Rewriter


def convert_spatial_means_to_pools(rewriter: Rewriter) -> None:
    for mean in rewriter.iter_nodes("ReduceMean"):
        image, output = mean.inputs[0], mean.outputs[0]
        if rewriter.get_rank(image) != 4 or rewriter.dtypes[image] != np.float32:
            continue
        axes = sorted(axis + 4 if axis < 0 else axis for axis in get_axes(rewriter, mean) or [])
        if axes not in ([2, 3], [1, 2]):
            continue
        is_channels_last = axes == [1, 2]
        chain: list[tuple[str, dict[str, object]]] = [("GlobalAveragePool", {})]
        if is_channels_last:
            chain.insert(0, ("Transpose", {"perm": [0, 3, 1, 2]}))
        if not mean.get_attribute("keepdims"):
            chain.append(("Flatten", {"axis": 1}))
        elif is_channels_last:
            chain.append(("Transpose", {"perm": [0, 2, 3, 1]}))
        values = [image, *(rewriter.create_value(output) for _ in chain[1:]), output]
        nodes = [
            Node(op, [values[index]], [values[index + 1]], attrs, name=mean.name)
            for index, (op, attrs) in enumerate(chain)
        ]
        rewriter.replace_node(mean, *nodes)
