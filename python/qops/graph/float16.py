"""float16 as a storage type: of large weights, and of a model's inputs and outputs.

Every node computes in float32. The importer reads a float16 weight through a widening Cast, which
`bind_float16_weights` removes where a kernel can widen the elements as it reads them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.graph.ir import Graph, Node
from qops.graph.nodes import copy_node
from qops.graph.op_traits import DEQUANTIZING_OPS, LAYER_OPS
from qops.graph.passes.constant_folding import bind_constant_attributes, convert_matmuls_to_linear
from qops.graph.passes.cse import remove_identities
from qops.graph.rewriter import Rewriter
from qops.graph.schemas import Trait, find_ops_with_trait

# A smaller constant is widened at import, where a lowering function may need its values.
_MIN_WEIGHT_ELEMENTS = 1024
_SELECTION_OPS = find_ops_with_trait(Trait.REARRANGES) | {"Gather", "Slice"}


def make_widening_cast(source: str, output: str, name: str) -> Node:
    return Node("Cast", [source], [output], {"to": "float32"}, name=name)


def find_float16_weight(
    node: Node | None, constants: Mapping[str, NDArray[Any]]
) -> NDArray[Any] | None:
    """Return the input of `node`, if `node` is the widening Cast of a float16 weight."""
    if node is None or node.op != "Cast" or node.attrs["to"] != "float32":
        return None
    if (array := constants.get(node.inputs[0])) is None:
        return None
    is_large = array.size >= _MIN_WEIGHT_ELEMENTS and array.size not in array.shape
    return array if is_large and array.dtype == np.float16 else None


def bind_float16_weights(rewriter: Rewriter) -> None:
    """Let layers and Gather read float16 weights directly, and widen those of other nodes."""
    for node in rewriter.iter_nodes():
        if find_float16_weight(node, rewriter.constants) is None:
            _fold_nodes(rewriter, *_bypass_widening_cast(rewriter, node))
    _fold_nodes(rewriter, *rewriter.iter_nodes(), widens_weights=True)
    convert_matmuls_to_linear(rewriter)


def _fold_nodes(rewriter: Rewriter, *nodes: Node, widens_weights: bool = False) -> None:
    """Fold the `nodes` with constant inputs. A widening Cast is folded only if `widens_weights`."""
    for node in nodes:
        is_deferred = (
            not widens_weights and find_float16_weight(node, rewriter.constants) is not None
        )
        if rewriter.get_producer(next(filter(None, node.outputs))) is node and not is_deferred:
            bound_node = bind_constant_attributes(rewriter, node)
            if bound_node.op not in DEQUANTIZING_OPS:
                rewriter.fold_node(bound_node)


def _bypass_widening_cast(rewriter: Rewriter, node: Node) -> list[Node]:
    """Make `node` read its weight as float16 if it can, and return the resulting nodes."""
    if node.op in LAYER_OPS:
        value = node.dynamic_attributes.get("weight", "")
    else:
        value = node.inputs[node.op == "MatMul"] if node.inputs else ""
    cast = rewriter.get_producer(value)
    weight = find_float16_weight(cast, rewriter.constants)
    if cast is None or weight is None:
        return [node]
    if node.op in LAYER_OPS:
        dynamic_attributes = node.dynamic_attributes | {"weight": cast.inputs[0]}
        nodes = [copy_node(node, dynamic_attributes=dynamic_attributes)]
    elif node.op == "MatMul" and weight.ndim == 2:
        nodes = [copy_node(node, op="Linear", inputs=node.inputs[:1], attrs={"weight": weight.T})]
    elif node.has_trait(Trait.READS_SHAPE_ONLY):
        nodes = [copy_node(node, inputs=cast.inputs[:])]
    elif node.op in _SELECTION_OPS:
        selected = rewriter.create_value(node.outputs[0], np.float16)
        selection = copy_node(node, inputs=cast.inputs + node.inputs[1:], outputs=[selected])
        nodes = [selection, make_widening_cast(selected, node.outputs[0], node.name)]
    else:
        return [node]
    rewriter.replace_node(node, *nodes)
    return nodes


def add_float16_conversions(graph: Graph) -> None:
    """Add a Cast for each input and output that is declared as float16 and computed in float32."""
    if all(value.dtype != np.float16 for value in (*graph.inputs, *graph.outputs)):
        return
    for index, value in enumerate(graph.inputs):
        if value.dtype == np.float16:
            input_name = graph.create_value(value.name, np.float16)
            graph.inputs[index] = replace(value, name=input_name)
            graph.nodes.insert(0, make_widening_cast(input_name, value.name, value.name))
    for index, value in enumerate(graph.outputs):
        if value.dtype == np.float16:
            result_name = graph.create_value(value.name, np.float16)
            graph.outputs[index] = replace(value, name=result_name)
            attrs = {"to": "float16"}
            graph.nodes.append(Node("Cast", [value.name], [result_name], attrs, name=value.name))
    rewriter = Rewriter(graph)
    remove_identities(rewriter)
    for cast in rewriter.iter_nodes("Cast"):
        rounding = rewriter.get_producer(cast.inputs[0], "Cast")
        if rounding and (rounding.attrs["to"], cast.attrs["to"]) == ("nearest_float16", "float16"):
            rewriter.update_node(cast, inputs=rounding.inputs[:])
    rewriter.commit_edits()
