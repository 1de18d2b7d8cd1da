"""Lower the nodes of one ONNX graph, and of the subgraphs inside it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from qops.errors import ModelError
from qops.graph.float16 import make_widening_cast
from qops.graph.ir import Graph, Node, ValueInfo
from qops.graph.subgraph import find_required_nodes
from qops.onnx.builder import GraphBuilder
from qops.onnx.container_types import format_dtype, get_container_kind, get_tensor_dtype
from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    BFLOAT16,
    DTYPES,
    FLOAT16,
    FLOAT32,
    TYPE_CODES,
    DType,
    UnsupportedValue,
    get_type_name,
    widen_array,
    widen_dtype,
)
from qops.onnx.limits import MAX_RANK
from qops.onnx.model import OnnxGraph, OnnxNode, OnnxValueInfo
from qops.onnx.registry import OperatorDefinition, find_definition


class BodyInput(NamedTuple):
    """The type and rank of one declared input of a subgraph. `rank` is None if unknown."""

    dtype: DType
    rank: int | None
    narrow_dtype: DType | None = None


class Subgraph(NamedTuple):
    """A lowered subgraph. Its last inputs take the enclosing graph's `captured_values`."""

    graph: Graph
    captured_values: list[str]
    always_fails: bool


class _ReportedError(Exception):
    """A subgraph has errors that are already in `GraphImporter.errors`."""


class GraphImporter:
    """Builds `graph` from a model's parts, and collects error messages in `errors`.

    `_values` maps the file's names to the graph's. A name is absent if its producer has an error.
    """

    def __init__(self, builder: GraphBuilder, errors: list[str]) -> None:
        self.builder = builder
        self.graph = builder.graph
        self.errors = errors
        self._values: dict[str, str] = {"": ""}
        self._unsupported: dict[str, UnsupportedValue] = {}

    def add_initializer(self, name: str, tensor: NDArray[Any] | UnsupportedValue) -> None:
        if isinstance(tensor, UnsupportedValue):
            self._unsupported[name] = tensor
            return
        self._define_value(name, tensor.dtype)
        if tensor.dtype == FLOAT16:
            source = self.builder.create_value(name, FLOAT16)
            self.graph.constants[source] = tensor
            self.builder.add_node(make_widening_cast(source, name, name))
        else:
            self.graph.constants[name] = widen_array(tensor)

    def add_input(self, declaration: OnnxValueInfo) -> None:
        name, element_type, shape = declaration
        if element_type == 0:
            self.errors.append(f"input {name!r} is not declared as a tensor of any type")
            return
        if element_type not in DTYPES:
            self.errors.append(
                f"input {name!r} has the unsupported type {get_type_name(element_type)}"
            )
            return
        if shape is not None and len(shape) > MAX_RANK:
            self.errors.append(f"input {name!r} has rank {len(shape)}; the limit is {MAX_RANK}")
        self._define_value(name, DTYPES[element_type])
        self.graph.inputs.append(declaration.to_value_info(DTYPES[element_type]))

    def add_node(self, node: OnnxNode) -> None:
        try:
            definition = find_definition(node)
            inputs = [self._values.get(name) for name in node.inputs]
            input_dtypes = [self.graph.dtypes.get(value or "") for value in inputs]
            errors = list(definition.validate_node(node, input_dtypes))
            errors += [
                f"input {name!r} has {self._unsupported[name].description}, which is not supported"
                for name in node.inputs
                if name in self._unsupported
            ]
            if errors:
                raise ModelError("; ".join(errors))
            if None not in inputs:
                self._lower_node(node, definition)
        except ModelError as error:
            self.errors.append(f"{node.describe_node()}: {error}")
        except _ReportedError:
            pass

    def add_output(self, declaration: OnnxValueInfo) -> None:
        name, element_type, _ = declaration
        if name in self._unsupported:
            self.errors.append(f"output {name!r} has {self._unsupported[name].description}")
        if name not in self._values:
            return
        value = self._values[name]
        compute_dtype = self.graph.dtypes[value]
        if get_container_kind(compute_dtype):
            self.errors.append(
                f"output {name!r} is {format_dtype(compute_dtype)}; outputs must be tensors"
            )
            return
        element_type = (
            element_type or TYPE_CODES[self.builder.original_float_dtypes.get(name, compute_dtype)]
        )
        if element_type == TYPE_CODES[BFLOAT16]:
            self.errors.append(f"output {name!r} has the unsupported type bfloat16")
            return
        dtype = DTYPES.get(element_type)
        if dtype is None or widen_dtype(dtype) != compute_dtype:
            self.errors.append(
                f"output {name!r} is declared as {get_type_name(element_type)} "
                f"but is {compute_dtype}"
            )
            return
        if value != name:
            self.graph.nodes.append(Node("Identity", [value], [name], name=name))
            self._define_value(name, compute_dtype)
        self.graph.outputs.append(declaration.to_value_info(dtype))

    def inline_subgraph(self, subgraph: OnnxGraph) -> list[str]:
        """Add the nodes of `subgraph` to this graph, and return the values of its outputs."""
        for name, tensor in subgraph.initializers.items():
            self.add_initializer(name, tensor)
        for node in subgraph.nodes:
            self.add_node(node)
        for name, *_ in subgraph.outputs:
            if name in self._unsupported:
                raise ModelError(f"output {name!r} has {self._unsupported[name].description}")
            if name not in self._values:
                raise _ReportedError
        return [self._values[output.name] for output in subgraph.outputs]

    def lower_subgraph(self, subgraph: OnnxGraph, inputs: Sequence[BodyInput] = ()) -> Subgraph:
        """`inputs` has an entry for each of `subgraph.inputs`."""
        importer = GraphImporter(self.builder.create_subgraph_builder(), self.errors)
        builder, graph = importer.builder, importer.graph
        for (name, *_), (dtype, rank, narrow_dtype) in zip(subgraph.inputs, inputs, strict=True):
            importer._define_value(name, dtype)
            graph.inputs.append(ValueInfo(name, dtype, None if rank is None else (None,) * rank))
            if narrow_dtype is not None:
                builder.original_float_dtypes[name] = narrow_dtype
        for name in subgraph.captured_names:
            if name in self._unsupported:
                importer._unsupported[name] = self._unsupported[name]
            elif name in self._values:
                importer._values[name] = self._values[name]
                builder.capture_value(self._values[name])
        outputs = importer.inline_subgraph(subgraph)
        dtypes = [graph.dtypes[value] for value in outputs]
        if builder.deferred_error:
            outputs = [builder.create_value("unreachable", dtype) for dtype in dtypes]
            builder.add_node(Node("Fail", [], outputs, {"message": builder.deferred_error}))
        graph.outputs = [ValueInfo(*pair, None) for pair in zip(outputs, dtypes, strict=True)]
        live_values = remove_dead_nodes(graph)
        graph.inputs[len(inputs) :] = [
            x for x in graph.inputs[len(inputs) :] if x.name in live_values
        ]
        captured_values = [value.name for value in graph.inputs[len(inputs) :]]
        return Subgraph(graph, captured_values, bool(builder.deferred_error))

    def _lower_node(self, node: OnnxNode, definition: OperatorDefinition) -> None:
        inputs = [self._values[name] for name in node.inputs]
        inputs += [""] * (len(definition.parameters) - len(inputs))
        if not definition.variadic_count:
            del inputs[len(definition.parameters) :]  # validate_node allows only omitted ones
        ctx = LoweringContext(self, node, inputs, definition.defaults | node.attrs)
        original_float_dtypes = self.builder.original_float_dtypes
        if (
            original_float_dtypes
        ):  # by default, float outputs have the type of the first float input
            float_inputs = (name for name in node.inputs if name and self._is_float(name))
            ctx.narrow_output_dtype = original_float_dtypes.get(next(float_inputs, ""))
        results = definition.lower(ctx)
        outputs = self.builder.commit_outputs(
            [results] if isinstance(results, str) else results, node.outputs
        )
        self._values.update(outputs)
        if ctx.narrow_output_dtype is not None:
            original_float_dtypes.update(
                dict.fromkeys(filter(self._is_float, outputs), ctx.narrow_output_dtype)
            )

    def _is_float(self, name: str) -> bool:
        return get_tensor_dtype(self.graph.dtypes[self._values[name]]) == FLOAT32

    def _define_value(self, name: str, dtype: DType) -> None:
        self._values[name] = name
        self.graph.dtypes[name] = widen_dtype(dtype)
        if widen_dtype(dtype) != dtype:
            self.builder.original_float_dtypes[name] = dtype


def remove_dead_nodes(graph: Graph) -> set[str]:
    """Remove the nodes and constants that no output needs, and return the values that are read."""
    live_values = {output.name for output in graph.outputs}
    graph.nodes = find_required_nodes(graph.nodes, live_values)
    live_values.update(value for node in graph.nodes for value in node.get_read_values())
    graph.constants = {name: x for name, x in graph.constants.items() if name in live_values}
    return live_values
