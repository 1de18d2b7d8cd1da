"""Lower a Model to a Graph, and report everything that is unsupported in one error."""

from __future__ import annotations

import numpy as np

import qops.onnx.operators  # noqa: F401 (populates OPERATORS)
from qops.errors import UnsupportedModelError, raise_if_unsupported
from qops.graph.float16 import bind_float16_weights
from qops.graph.folding import ConstantFolder
from qops.graph.ir import Graph
from qops.graph.pipeline import run_passes
from qops.onnx.builder import GraphBuilder
from qops.onnx.dtypes import FLOAT16, FLOAT32
from qops.onnx.graph_importer import GraphImporter, remove_dead_nodes
from qops.onnx.limits import BASE_DEQUANTIZED_BYTES, DEQUANTIZED_BYTES_PER_STORED_BYTE
from qops.onnx.model import Model, OnnxGraph, iter_nested_nodes


def lower_model(model: Model) -> Graph:
    """Move `model.initializers` into the graph, so that each is freed once it is converted."""
    graphs = _list_graphs(model)
    stored_bytes = _count_stored_bytes(graphs)
    names = {name for graph in graphs for name in graph.get_defined_names()}
    importer = GraphImporter(GraphBuilder(names, ConstantFolder(stored_bytes)), [])
    for name in list(model.initializers):
        importer.add_initializer(name, model.initializers.pop(name))
    for declaration in model.inputs:
        importer.add_input(declaration)
    for node in model.nodes:
        importer.add_node(node)
    for declaration in model.outputs:
        importer.add_output(declaration)
    raise_if_unsupported(importer.errors)
    remove_dead_nodes(importer.graph)
    if FLOAT16 in importer.builder.original_float_dtypes.values():
        run_passes(importer.graph, [bind_float16_weights])
    _check_constant_reuse(importer.graph, stored_bytes)
    return importer.graph


def _list_graphs(model: Model) -> list[OnnxGraph]:
    main_graph = OnnxGraph(model.nodes, model.inputs, model.outputs, model.initializers)
    return [
        main_graph,
        *(x for node in iter_nested_nodes(model.nodes) for x in node.get_subgraphs()),
    ]


def _count_stored_bytes(graphs: list[OnnxGraph]) -> int:
    tensors = [tensor for graph in graphs for tensor in graph.initializers.values()]
    tensors += [node.attrs["value"] for x in graphs for node in x.nodes if "value" in node.attrs]
    return sum({id(x): x.nbytes for x in tensors if isinstance(x, np.ndarray)}.values())


def _check_constant_reuse(graph: Graph, stored_bytes: int) -> None:
    """Bound the float copies of quantized constants: each DequantizeLinear may become one.

    Other uses need no bound, since layers that share a weight share its packed form.
    """
    dequantized_bytes = FLOAT32.itemsize * sum(
        nested.constants[node.inputs[0]].size
        for nested in graph.iter_graphs()
        for node in nested.nodes
        if node.op == "DequantizeLinear" and node.inputs[0] in nested.constants
    )
    limit = BASE_DEQUANTIZED_BYTES + DEQUANTIZED_BYTES_PER_STORED_BYTE * stored_bytes
    if dequantized_bytes > limit:
        raise UnsupportedModelError(
            f"the model's nodes use {dequantized_bytes} bytes of constants; the limit is {limit}"
        )
