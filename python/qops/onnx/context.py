"""The interface through which a lowering function reads its ONNX node and emits native nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from qops.errors import ModelError
from qops.graph.float16 import find_float16_weight
from qops.graph.ir import Node
from qops.onnx.dtypes import FLOAT32, INT64, TYPE_CODES, DType, get_type_name, widen_dtype
from qops.onnx.model import OnnxNode, OnnxValueInfo

if TYPE_CHECKING:
    from qops.onnx.graph_importer import GraphImporter


class LoweringContext:
    """One ONNX node that has passed `OperatorDefinition.validate_node`.

    `inputs` has a value name for every declared input, "" where it is omitted. `attrs` includes
    the defaults. `narrow_output_dtype` is the float outputs' type in the file, if it has 16 bits.
    `importer` lowers the node's subgraphs.
    """

    def __init__(
        self, importer: GraphImporter, node: OnnxNode, inputs: list[str], attrs: dict[str, Any]
    ) -> None:
        self.op = node.op
        self.opset = node.opset
        self.inputs = inputs
        self.outputs = node.outputs
        self.attrs = attrs
        self.narrow_output_dtype: DType | None = None
        self.importer = importer
        self.array_cache = importer.builder.array_cache
        self._builder = importer.builder
        self._node = node

    def has_output(self, index: int) -> bool:
        return index < len(self.outputs) and bool(self.outputs[index])

    def get_dtype(self, value: str) -> DType:
        return self._builder.graph.dtypes[value]

    def get_narrow_dtype(self, input_index: int) -> DType | None:
        """Return the 16-bit float type that an input's type in the file is or contains, if any."""
        return self._builder.original_float_dtypes.get(self._node.inputs[input_index])

    def get_declared_dtype(self, input_index: int) -> DType:
        """Return an input's type in the file, before a 16-bit float is widened to float32."""
        narrow_dtype = self.get_narrow_dtype(input_index)
        return self.get_dtype(self.inputs[input_index]) if narrow_dtype is None else narrow_dtype

    def declare_output_dtype(self, dtype: DType) -> DType:
        """Record `dtype` as the output's type in the file, and return its compute type."""
        self.narrow_output_dtype = None if widen_dtype(dtype) == dtype else dtype
        return widen_dtype(dtype)

    def copy_narrow_dtypes(self, sources: Sequence[OnnxValueInfo]) -> None:
        """Give each output the 16-bit float type, if any, of the subgraph output at its index."""
        self.narrow_output_dtype = None
        original_float_dtypes = self._builder.original_float_dtypes
        for output, source in zip(self.outputs, sources, strict=False):
            if output and source.name in original_float_dtypes:
                original_float_dtypes[output] = original_float_dtypes[source.name]

    def get_producer(self, value: str, op: str) -> Node | None:
        """Return the native node that computes `value`, if its operator is `op`."""
        producer = self._builder.producers.get(value)
        return producer if producer is not None and producer.op == op else None

    def get_constant(self, value: str) -> NDArray[Any] | None:
        return self._builder.graph.constants.get(value)

    def get_stored_array(self, value: str) -> NDArray[Any] | None:
        """Return the constant `value`, or its quantized or float16 source constant."""
        producer = self._builder.producers.get(value)
        if (weight := find_float16_weight(producer, self._builder.graph.constants)) is not None:
            return weight
        dequantize = self.get_producer(value, "DequantizeLinear")
        return self.get_constant(dequantize.inputs[0] if dequantize else value)

    def infer_rank(self, value: str) -> int | None:
        return self._builder.infer_rank(value)

    def require_rank(self, value: str, supported_ranks: Sequence[int]) -> int:
        """Return the rank of `value`, which must be known at load and in `supported_ranks`."""
        rank = self.infer_rank(value)
        if rank is None:
            raise ModelError(f"the rank of input {value!r} must be known at load")
        if rank in supported_ranks:
            return rank
        ranks = ", ".join(map(str, supported_ranks))
        self._builder.report_shape_error(f"input {value!r} has rank {rank}; supported: {ranks}")
        return supported_ranks[0]

    def add_constant(self, data: Any, dtype: Any = None) -> str:
        array = np.asarray(data, dtype)
        name = self._builder.create_value(self._node.get_label(), array.dtype)
        self._builder.graph.constants[name] = array
        return name

    def add_float32(self, data: Any) -> str:
        return self.add_constant(data, FLOAT32)

    def add_int64(self, data: int | Sequence[int] | None) -> str:
        """Add an int64 constant. If `data` is None, return "", the name of an omitted input."""
        return "" if data is None else self.add_constant(data, INT64)

    def emit(
        self,
        op: str,
        *inputs: str,
        dtype: DType | None = None,
        params: Mapping[str, str] | None = None,
        **attrs: Any,
    ) -> str:
        """Add a node with one output of type `dtype`, which defaults to that of `inputs[0]`."""
        dtypes = [self.get_dtype(inputs[0]) if dtype is None else dtype]
        return self.emit_node(op, inputs, dtypes, attrs, params)[0]

    def emit_node(
        self,
        op: str,
        inputs: Sequence[str],
        output_dtypes: Sequence[DType],
        attrs: Mapping[str, Any],
        params: Mapping[str, str] | None = None,
    ) -> list[str]:
        """Add a node, and return its outputs.

        `params` maps attribute names to the values that supply them. A constant value becomes an
        ordinary attribute, and any other a dynamic attribute.
        """
        name = self._node.get_label()
        outputs = [self._builder.create_value(name, dtype) for dtype in output_dtypes]
        node = Node(op, list(inputs), outputs, dict(attrs), name=name)
        while node.inputs and not node.inputs[-1]:
            node.inputs.pop()
        for attribute, value in (params or {}).items():
            if (array := self.get_constant(value)) is not None:
                node.attrs[attribute] = array
            elif value:
                node.dynamic_attributes[attribute] = value
        self._builder.add_node(node)
        return outputs

    def emit_shape(self, value: str, **axis_range: Any) -> str:
        """Emit the shape of `value`, restricted to the axes from `start` to `end` if given."""
        return self.emit("Shape", value, dtype=INT64, **axis_range)

    def emit_dimension(self, value: str, axis: int) -> str:
        """Emit the size of `value` along `axis`, as an int64 scalar."""
        return self.emit("Gather", self.emit_shape(value), self.add_int64(axis), axis=0)

    def emit_indices(self, value: str, axis: int) -> str:
        """Emit the int64 vector 0, 1, ... of the indices of `value` along `axis`."""
        size = self.emit_dimension(value, axis)
        return self.emit("Range", self.add_int64(0), size, self.add_int64(1))

    def emit_cast(self, value: str, dtype: DType) -> str:
        """Convert `value` to `dtype`. A cast to a 16-bit float type gives rounded float32."""
        if self.get_dtype(value) == dtype:
            return value
        compute_dtype = widen_dtype(dtype)
        to = dtype.name if dtype == compute_dtype else f"nearest_{get_type_name(TYPE_CODES[dtype])}"
        return self.emit("Cast", value, dtype=compute_dtype, to=to)

    def emit_sum(self, *values: str) -> str:
        """Add the `values` that are not omitted, from left to right. Return "" if all are."""
        total = ""
        for value in filter(None, values):
            total = self.emit("Add", total, value) if total else value
        return total

    def emit_scale(self, value: str, factor: float) -> str:
        return value if factor == 1 else self.emit("Mul", value, self.add_float32(factor))

    def require(self, condition: object, message: str) -> None:
        """Reject the node with `message` unless `condition` holds."""
        if not condition:
            raise ModelError(message)
