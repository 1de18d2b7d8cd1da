"""Read a Source into a Model. Nothing that is returned keeps the parsed message alive."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from qops.errors import DamagedModelError, ModelError, UnsupportedModelError
from qops.float_mode import use_standard_float_mode
from qops.onnx.container_types import make_container_dtype
from qops.onnx.dtypes import DTYPES, DType, UnsupportedValue, get_type_name
from qops.onnx.functions import inline_functions
from qops.onnx.limits import MAX_NODES, NEWEST_OPSET, OLDEST_OPSET
from qops.onnx.model import (
    AttributeReference,
    Function,
    Model,
    ModelMetadata,
    OnnxGraph,
    OnnxNode,
    OnnxValueInfo,
)
from qops.onnx.ordering import check_unique
from qops.onnx.parsing import parse_model
from qops.onnx.schema import decode_name, decode_text
from qops.onnx.scopes import resolve_scopes
from qops.onnx.source import Source
from qops.onnx.tensors import TensorReader

# The values of AttributeProto.type.
_FLOAT, _INT, _STRING, _TENSOR, _GRAPH, _FLOATS, _INTS, _STRINGS = range(1, 9)
_TYPE_PROTO = 13


@use_standard_float_mode
def read_model(source: Source) -> Model:
    try:
        proto, raw_data_ranges = parse_model(source)
        return _read_model_proto(proto, raw_data_ranges, TensorReader(source))
    finally:
        source.finish_reading()


def _read_model_proto(
    proto: Any, raw_data_ranges: dict[int, range], tensor_reader: TensorReader
) -> Model:
    opsets = _read_opsets(proto.opset_import)
    functions = {}
    for function in proto.functions:
        name = decode_name(function.name)
        key = (_read_domain(function), name, decode_name(function.overload))
        if key in functions:
            raise DamagedModelError(f"the model defines the function {name!r} twice")
        functions[key] = _read_function(function, opsets, tensor_reader)

    graph = _read_graph(proto.graph, opsets, tensor_reader, raw_data_ranges)
    if not graph.outputs:
        raise DamagedModelError("the model has no outputs")
    graph = resolve_scopes(replace(graph, nodes=inline_functions(graph.nodes, functions)))
    all_inputs = map(_read_value_info, proto.graph.input)
    overridable_inputs = [value for value in all_inputs if value.name in graph.initializers]
    return Model(
        graph.nodes,
        graph.inputs,
        graph.outputs,
        graph.initializers,
        _read_metadata(proto),
        overridable_inputs,
    )


def _read_graph(
    proto: Any,
    opsets: dict[str, int],
    tensor_reader: TensorReader,
    raw_data_ranges: dict[int, range],
) -> OnnxGraph:
    """An input that has an initializer is omitted from the result's `inputs`."""
    named_tensors = [
        (decode_name(tensor.name), tensor_reader.read_tensor(tensor, raw_data_ranges.get(index)))
        for index, tensor in enumerate(proto.initializer)
    ]
    named_tensors += [
        (decode_name(tensor.values.name), UnsupportedValue("sparse storage"))
        for tensor in proto.sparse_initializer
    ]
    check_unique("initializer", [name for name, _ in named_tensors])
    initializers = dict(named_tensors)
    inputs = [_read_value_info(value) for value in proto.input]
    check_unique("input", [value.name for value in inputs])
    return OnnxGraph(
        _read_nodes(proto.node, opsets, tensor_reader),
        [value for value in inputs if value.name not in initializers],
        [_read_value_info(value) for value in proto.output],
        initializers,
    )


def _read_domain(proto: Any) -> str:
    return "" if proto.domain == b"ai.onnx" else decode_name(proto.domain)


def _read_names(encoded_names: Any) -> list[str]:
    return list(map(decode_name, encoded_names[:]))


def _read_opsets(protos: Any) -> dict[str, int]:
    opsets = {_read_domain(proto): proto.version for proto in protos}
    if not OLDEST_OPSET <= opsets.get("", NEWEST_OPSET) <= NEWEST_OPSET:
        raise UnsupportedModelError(
            f"the model uses opset {opsets['']}; qops reads {OLDEST_OPSET} to {NEWEST_OPSET}"
        )
    return opsets


def _read_function(
    proto: Any, model_opsets: dict[str, int], tensor_reader: TensorReader
) -> Function:
    opsets = model_opsets | _read_opsets(proto.opset_import)
    defaults = _read_attributes(proto.attribute_proto, opsets, tensor_reader)
    attribute_names = {*_read_names(proto.attribute), *defaults}
    nodes = _read_nodes(proto.node, opsets, tensor_reader)
    inputs, outputs = _read_names(proto.input), _read_names(proto.output)
    return Function(inputs, outputs, attribute_names, defaults, nodes)


def _read_nodes(protos: Any, opsets: dict[str, int], tensor_reader: TensorReader) -> list[OnnxNode]:
    if len(protos) > MAX_NODES:
        raise UnsupportedModelError(f"the model has more than {MAX_NODES} nodes")
    nodes = []
    for proto in protos:
        domain = _read_domain(proto)
        node = OnnxNode(
            domain,
            decode_name(proto.op_type),
            decode_name(proto.overload),
            opsets.get(domain, 0),
            decode_name(proto.name),
            _read_names(proto.input),
            _read_names(proto.output),
            {},
        )
        try:
            node.attrs.update(_read_attributes(proto.attribute, opsets, tensor_reader))
        except ModelError as error:
            raise type(error)(f"{node.describe_node()}: {error}") from None
        nodes.append(node)
    return nodes


def _read_attributes(
    protos: Any, opsets: dict[str, int], tensor_reader: TensorReader
) -> dict[str, Any]:
    values = {
        decode_name(proto.name): _read_attribute(proto, opsets, tensor_reader) for proto in protos
    }
    if len(values) != len(protos):
        check_unique("attribute", [decode_name(proto.name) for proto in protos])
    return values


def _read_attribute(proto: Any, opsets: dict[str, int], tensor_reader: TensorReader) -> Any:
    """Return the attribute's value. INTS gives a list, STRINGS a tuple, and FLOATS an array."""
    attribute_type = proto.type
    if proto.ref_attr_name:
        return AttributeReference(decode_name(proto.ref_attr_name))
    if attribute_type == _INT:
        return proto.i
    if attribute_type == _INTS:
        return proto.ints[:]
    if attribute_type == _TENSOR:
        return tensor_reader.read_tensor(proto.t)
    if attribute_type == _FLOAT:
        return proto.f
    if attribute_type == _FLOATS:
        return np.array(proto.floats, np.float32)
    if attribute_type == _STRING:
        return decode_text(proto.s)
    if attribute_type == _STRINGS:
        return tuple(map(decode_text, proto.strings))
    if attribute_type == _GRAPH:
        return _read_graph(proto.g, opsets, tensor_reader, {})
    if attribute_type == _TYPE_PROTO:
        return _read_type(proto.tp)
    return UnsupportedValue(f"attribute type {attribute_type}")


def _read_type(proto: Any) -> DType | UnsupportedValue:
    """Read the type of a tensor, or of a sequence of tensors."""
    is_sequence = proto.HasField("sequence_type")
    code = (proto.sequence_type.elem_type if is_sequence else proto).tensor_type.elem_type
    if code not in DTYPES:
        return UnsupportedValue(f"type {get_type_name(code)}")
    return make_container_dtype("sequence", DTYPES[code]) if is_sequence else DTYPES[code]


def _read_value_info(proto: Any) -> OnnxValueInfo:
    tensor = proto.type.tensor_type
    shape = tuple(map(_read_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
    return OnnxValueInfo(decode_name(proto.name), tensor.elem_type, shape)


def _read_dimension(proto: Any) -> int | str | None:
    if proto.HasField("dim_value") and proto.dim_value >= 0:  # some exporters write -1 for "any"
        return int(proto.dim_value)
    return decode_name(proto.dim_param) or None


def _read_metadata(proto: Any) -> ModelMetadata:
    return ModelMetadata(
        producer_name=decode_text(proto.producer_name),
        graph_name=decode_text(proto.graph.name),
        domain=decode_text(proto.domain),
        description=decode_text(proto.doc_string),
        graph_description=decode_text(proto.graph.doc_string),
        version=proto.model_version,
        custom_metadata_map={
            decode_name(entry.key): decode_text(entry.value) for entry in proto.metadata_props
        },
    )
