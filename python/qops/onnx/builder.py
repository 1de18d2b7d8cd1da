"""Accumulate the native graph while a model is lowered."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from numpy.typing import NDArray

from qops.errors import ModelError
from qops.graph.array_cache import DerivedArrayCache
from qops.graph.float16 import find_float16_weight
from qops.graph.folding import ConstantFolder
from qops.graph.ir import Graph, Node, ValueInfo
from qops.graph.op_traits import DEQUANTIZING_OPS
from qops.graph.shape_inference import ShapeInference
from qops.onnx.dtypes import DType


class GraphBuilder:
    """Appends native nodes to `graph`, and folds each node whose inputs are all constant.

    `reserved_names` are the file's value names, which temporary values must not use.
    `original_float_dtypes` has the file's type, float16 or bfloat16, of each name that `graph`
    widens. `deferred_error` is the first error in a subgraph that matters only if the subgraph
    runs.
    """

    def __init__(self, reserved_names: set[str], constant_folder: ConstantFolder) -> None:
        self.graph = Graph([], [], [])
        self.original_float_dtypes: dict[str, DType] = {}
        self.producers: dict[str, Node] = {}
        self.array_cache = DerivedArrayCache()
        self.deferred_error: str | None = None
        self._parent: GraphBuilder | None = None
        self._reserved_names = reserved_names
        self._constant_folder = constant_folder
        self._uncommitted_values: set[str] = set()
        self._value_numbers = count(1)
        self._committed_node_count = 0
        self._shapes: ShapeInference | None = None
        self._inferred_node_count = 0

    def create_subgraph_builder(self) -> GraphBuilder:
        builder = GraphBuilder(self._reserved_names, self._constant_folder)
        builder._parent = self
        builder.array_cache = self.array_cache
        builder._value_numbers = self._value_numbers
        builder.original_float_dtypes = self.original_float_dtypes
        return builder

    def capture_value(self, value: str) -> None:
        """Make the enclosing graph's `value` available in this subgraph, under the same name.

        A constant stays a constant, and a quantized or float16 one is converted here, so that the
        passes see the weights. Every other value becomes an input.
        """
        parent, graph = self._parent, self.graph
        assert parent is not None
        if value in graph.dtypes:
            return
        graph.dtypes[value] = parent.graph.dtypes[value]
        constants, producer = parent.graph.constants, parent.producers.get(value)
        if value in constants:
            graph.constants[value] = constants[value]
        elif (
            producer is not None
            and _is_fusible_conversion(producer, constants)
            and all(name in constants for name in producer.get_read_values())
        ):
            self.capture_value(producer.inputs[0])
            self.add_node(replace(producer, attrs=dict(producer.attrs)))
        else:
            rank = parent.infer_rank(value)
            length = parent._infer_shapes().get_element_count(value) if rank == 1 else None
            shape = None if rank is None else (length,) * rank
            graph.inputs.append(ValueInfo(value, graph.dtypes[value], shape))

    def report_shape_error(self, message: str) -> None:
        """Raise ModelError or, in a subgraph, defer the error until the subgraph runs.

        Exporters write branches that are valid only for the shapes that select them.
        """
        if self._parent is None:
            raise ModelError(message)
        self.deferred_error = self.deferred_error or message

    def create_value(self, prefix: str, dtype: DType) -> str:
        name = f"{prefix}#{next(self._value_numbers)}"
        while name in self._reserved_names:
            name += "#"
        self.graph.dtypes[name] = dtype
        self._uncommitted_values.add(name)
        return name

    def add_node(self, node: Node) -> None:
        constants = self.graph.constants
        is_foldable = not _is_fusible_conversion(node, constants)
        try:
            arrays = self._constant_folder.fold_node(node, constants) if is_foldable else None
        except ModelError as error:
            self.report_shape_error(str(error))
            arrays = None
        if arrays is not None:
            constants.update(zip(node.outputs, arrays, strict=True))
            return
        self.graph.nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))

    def commit_outputs(self, results: Sequence[str], names: Sequence[str]) -> dict[str, str]:
        """Finish one ONNX node, and map each of its output `names` to the value that holds it.

        `results` that were created for this node are renamed to `names`, so that profiles and
        error messages show the file's names.
        """
        assert not any(names[len(results) :]), "a requested output has no result"
        graph = self.graph
        outputs = {name: value for name, value in zip(names, results, strict=False) if name}
        renames = {
            value: name for name, value in outputs.items() if value in self._uncommitted_values
        }
        for old_name, new_name in renames.items():
            graph.dtypes[new_name] = graph.dtypes.pop(old_name)
            if old_name in graph.constants:
                graph.constants[new_name] = graph.constants.pop(old_name)
            else:
                self.producers[new_name] = self.producers.pop(old_name)
        for node in graph.nodes[self._committed_node_count :]:
            node.inputs = [renames.get(name, name) for name in node.inputs]
            node.outputs = [renames.get(name, name) for name in node.outputs]
            node.dynamic_attributes = {
                key: renames.get(name, name) for key, name in node.dynamic_attributes.items()
            }
        self._inferred_node_count = min(self._inferred_node_count, self._committed_node_count)
        self._uncommitted_values.clear()
        self._committed_node_count = len(graph.nodes)
        return {name: renames.get(value, value) for name, value in outputs.items()}

    def infer_rank(self, value: str) -> int | None:
        """Return the rank of `value`, or None if it is unknown at load."""
        return self._infer_shapes().get_rank(value)

    def _infer_shapes(self) -> ShapeInference:
        """Inference is lazy, since most models never need a rank."""
        self._shapes = self._shapes or ShapeInference(self.graph)
        for node in self.graph.nodes[self._inferred_node_count :]:
            self._shapes.infer_node(node)
        self._inferred_node_count = len(self.graph.nodes)
        return self._shapes


def _is_fusible_conversion(node: Node, constants: Mapping[str, NDArray[Any]]) -> bool:
    """Whether `node` is a conversion that the passes fuse with its consumers, so is not folded."""
    return node.op in DEQUANTIZING_OPS or find_float16_weight(node, constants) is not None
