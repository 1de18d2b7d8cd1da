"""Convert qops operands to torch tensors and to small ONNX Runtime sessions."""

from functools import partial

import numpy as np
import torch

import qops
from graph_builder import GraphBuilder
from model_engines import create_onnxruntime_session


def to_torch_qtensor(q):
    data, params = torch.from_numpy(q.data), q.params
    if params.axis is None:
        return torch._make_per_tensor_quantized_tensor(data, float(params.scale), params.zero_point)
    scales = torch.tensor(params.scale).double()
    zero_points = torch.tensor(params.zero_point).long()
    return torch._make_per_channel_quantized_tensor(data, scales, zero_points, params.axis)


def make_ort_call(graph, *output_names):
    """Return a function that runs `graph` in ONNX Runtime, with qops's thread count."""
    model = graph.serialize_model(*output_names)
    session = create_onnxruntime_session(model, qops.get_num_threads())
    return partial(session.run, list(output_names), graph.feed)


def make_ort_node_call(op, inputs, constants, **attributes):
    """Return a function that runs one node in ONNX Runtime.

    A channels-last input adds a Transpose on each side of the node, which ONNX Runtime may remove.
    """
    graph = GraphBuilder()
    if inputs[0].flags.c_contiguous:
        output = graph.add_node(op, *map(graph.add_input, inputs), *constants, **attributes)
        return make_ort_call(graph, output)
    nhwc_input = graph.add_input(np.moveaxis(inputs[0], 1, -1))
    nchw_input = graph.add_node("Transpose", nhwc_input, perm=[0, 3, 1, 2])
    output = graph.add_node(op, nchw_input, *constants, **attributes)
    return make_ort_call(graph, graph.add_node("Transpose", output, perm=[0, 2, 3, 1]))
