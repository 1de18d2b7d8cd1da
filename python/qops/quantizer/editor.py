"""Load, edit, serialize and save an ONNX graph."""

from __future__ import annotations

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper, version_converter

from qops.onnx.reader import read_model
from qops.onnx.source import Extent, MemorySource, Source
from qops.output_files import write_atomically

# Protocol Buffers rejects a message of 2 GiB.
MAX_INLINE_BYTES = 2**31 - 2**24
_MIN_EXTERNAL_BYTES = 1024
_DYNAMIC_OPSET, _PER_AXIS_OPSET, _PER_AXIS_IR_VERSION = 11, 13, 7
_DEFAULT_DOMAINS = ("", "ai.onnx")


class ModelEditor:
    """`nodes` are in execution order. `constants` holds arrays outside the protobuf message.

    Arrays are shared among copies, so an edit adds a constant and never modifies one.
    """

    def __init__(self, proto: onnx.ModelProto, constants: dict[str, NDArray[Any]]) -> None:
        self._proto = onnx.ModelProto()
        self._proto.CopyFrom(proto)
        graph = self._proto.graph
        self.nodes: list[NodeProto] = list(graph.node)
        self.constants = dict(constants)
        self.output_names = [value.name for value in graph.output]
        self._names = {*constants, *_iterate_names(graph)}
        self._names_by_digest: dict[tuple[Any, ...], str] = {}
        self.index_nodes()

    def copy(self) -> ModelEditor:
        return ModelEditor(*self._build_proto_without_constants())

    def index_nodes(self) -> None:
        """Rebuild `producers` and `consumers`, which edits do not update."""
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.consumers: defaultdict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in _iterate_read_names(node):
                self.consumers[name].append(node)

    def get_sole_consumer(self, name: str) -> NodeProto | None:
        consumers = self.consumers[name]
        return consumers[0] if len(consumers) == 1 and name not in self.output_names else None

    def import_domain(self, domain: str) -> None:
        if all(entry.domain != domain for entry in self._proto.opset_import):
            self._proto.opset_import.add(domain=domain, version=1)

    def create_name(self, stem: str) -> str:
        name, suffix = stem, 1
        while name in self._names:
            name, suffix = f"{stem}_{suffix}", suffix + 1
        self._names.add(name)
        return name

    def add_constant(self, stem: str, value: Any) -> str:
        """Return the name of a constant equal to `value`. Large equal arrays are stored once."""
        array = np.asarray(value, order="C")
        name = self.create_name(stem)
        if array.nbytes >= _MIN_EXTERNAL_BYTES:
            key = (array.dtype, array.shape, hashlib.sha256(array.data).digest())
            name = self._names_by_digest.setdefault(key, name)
        self.constants[name] = array
        return name

    def insert_node(
        self, successor: NodeProto, op: str, inputs: Sequence[str], stem: str, **attributes: Any
    ) -> str:
        """Insert a node before `successor`, and return the name of its output."""
        output = self.create_name(stem)
        node = helper.make_node(
            op, inputs, [output], self.create_name(f"{stem}_{op}"), **attributes
        )
        self.nodes.insert(self.find_index(successor), node)
        return output

    def replace_node(self, node: NodeProto, *replacements: NodeProto) -> None:
        index = self.find_index(node)
        self.nodes[index : index + 1] = replacements

    def find_index(self, node: NodeProto) -> int:
        return next(index for index, other in enumerate(self.nodes) if other is node)

    def create_source(self) -> MemorySource:
        """Return the model for qops's reader, without a copy of its weights."""
        proto, external_data = self._build_proto("data")
        return MemorySource(proto.SerializeToString(), external_data)

    def save(self, path: Path) -> list[Path]:
        """Write the model atomically, and return the paths of its files.

        An external data file is named by its digest, so it never replaces the different data of
        a previous model at `path`.
        """
        proto, constants = self._build_proto_without_constants()
        if proto.ByteSize() + sum(x.nbytes for x in constants.values()) <= MAX_INLINE_BYTES:
            proto, _ = self._build_proto(None)
            with write_atomically(path) as file:
                file.write(proto.SerializeToString(deterministic=True))
            return [path]
        digest = hashlib.sha256()
        for array in constants.values():
            digest.update(array.tobytes())
        real_path = Path(os.path.realpath(path))
        data_path = real_path.with_name(f"{real_path.name}.{digest.hexdigest()[:16]}.data")
        proto, external_data = self._build_proto(data_path.name)
        is_new = not data_path.exists()
        try:
            with write_atomically(data_path) as file:
                file.writelines(data.data for data in external_data.values())
            with write_atomically(path) as file:
                file.write(proto.SerializeToString(deterministic=True))
        except BaseException:
            if is_new:
                data_path.unlink(missing_ok=True)
            raise
        return [path, data_path]

    def _build_proto_without_constants(self) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
        """Return the message without `constants`, and the constants. Dead nodes are dropped."""
        live_names, live_nodes = set(self.output_names), []
        for node in reversed(self.nodes):
            if not live_names.isdisjoint(node.output):
                live_names.update(filter(None, _iterate_read_names(node)))
                live_nodes.append(node)
        proto = onnx.ModelProto()
        proto.CopyFrom(self._proto)
        del proto.graph.node[:], proto.graph.value_info[:]
        proto.graph.node.extend(reversed(live_nodes))
        proto.graph.value_info.extend(
            value for value in self._proto.graph.value_info if value.name in live_names
        )
        return proto, {name: x for name, x in self.constants.items() if name in live_names}

    def _build_proto(
        self, location: str | None
    ) -> tuple[onnx.ModelProto, dict[Extent, NDArray[np.uint8]]]:
        """With a `location`, large constants refer to consecutive extents of that file."""
        proto, constants = self._build_proto_without_constants()
        external_data, offset = {}, 0
        for name, array in constants.items():
            if location is None or array.nbytes < _MIN_EXTERNAL_BYTES:
                proto.graph.initializer.append(numpy_helper.from_array(array, name))
                continue
            tensor = proto.graph.initializer.add(
                name=name,
                data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
                dims=array.shape,
                data_location=TensorProto.EXTERNAL,
            )
            extent = Extent(location, offset, array.nbytes)
            for key, value in extent._asdict().items():
                tensor.external_data.add(key=key, value=str(value))
            external_data[extent] = array.reshape(-1).view(np.uint8)
            offset += array.nbytes
        return proto, external_data


def load_editor(source: Source, path: Path | None, *, needs_per_axis: bool) -> ModelEditor:
    """Load the model of `source`, which is the file `path` or, without one, a MemorySource.

    Float32 initializers, Constant nodes and their Identity copies become `constants`.
    """
    constants = {
        name: array
        for name, array in read_model(source).initializers.items()
        if isinstance(array, np.ndarray) and array.dtype == np.float32
    }
    proto = onnx.load_model_from_string(source.read_range(range(source.size)).tobytes())
    source.finish_reading()
    graph = proto.graph
    initializer_names = {tensor.name for tensor in graph.initializer}
    _retain_items(graph.input, [value.name not in initializer_names for value in graph.input])
    _retain_items(graph.initializer, [tensor.name not in constants for tensor in graph.initializer])
    if path:
        onnx.load_external_data_for_model(proto, os.path.realpath(path.parent))
    proto.ir_version = max(proto.ir_version, _PER_AXIS_IR_VERSION)
    proto = _upgrade_opset(proto, constants, _PER_AXIS_OPSET if needs_per_axis else _DYNAMIC_OPSET)
    editor = ModelEditor(proto, constants)
    nodes = []
    for node in editor.nodes:
        array = None
        if is_op(node, "Identity"):
            array = editor.constants.get(node.input[0])
        elif is_op(node, "Constant") and node.attribute[0].t.data_type == TensorProto.FLOAT:
            array = numpy_helper.to_array(node.attribute[0].t)
        if array is None or node.output[0] in editor.output_names:
            nodes.append(node)
        else:
            editor.constants[node.output[0]] = array
    editor.nodes = _sort_topologically(nodes)
    return editor.copy()


def is_op(node: NodeProto, *ops: str) -> bool:
    return node.op_type in ops and node.domain in _DEFAULT_DOMAINS


def get_attribute(node: NodeProto, name: str, default: Any) -> Any:
    matches = (helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name)
    return next(matches, default)


def _retain_items(field: Any, flags: list[bool]) -> None:
    for index in reversed(range(len(flags))):
        if not flags[index]:
            del field[index]


def _upgrade_opset(
    proto: onnx.ModelProto, constants: dict[str, NDArray[Any]], min_opset: int
) -> onnx.ModelProto:
    versions = (entry.version for entry in proto.opset_import if entry.domain in _DEFAULT_DOMAINS)
    opset = next(versions, min_opset)
    if opset >= min_opset:
        return proto
    proto.graph.input.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape)
        for name, array in constants.items()
    )
    try:
        proto = version_converter.convert_version(proto, min_opset)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise ValueError(
            f"quantization needs opset {min_opset}, and opset {opset} does not convert: {error}"
        ) from error
    _retain_items(proto.graph.input, [value.name not in constants for value in proto.graph.input])
    return proto


def _sort_topologically(nodes: list[NodeProto]) -> list[NodeProto]:
    """Keep the order of `nodes` where it is valid. qops's reader has already rejected cycles."""
    pending_names = {name for node in nodes for name in node.output if name}
    ordered: list[NodeProto] = []
    while nodes:
        deferred = []
        for node in nodes:
            if pending_names.isdisjoint(_iterate_read_names(node)):
                pending_names.difference_update(node.output)
                ordered.append(node)
            else:
                deferred.append(node)
        if len(deferred) == len(nodes):
            raise ValueError(f"node {nodes[0].name!r} is part of a cycle")
        nodes = deferred
    return ordered


def _iterate_subgraphs(node: NodeProto) -> Iterator[onnx.GraphProto]:
    return (entry.g for entry in node.attribute if entry.HasField("g"))


def _iterate_read_names(node: NodeProto) -> Iterator[str]:
    """Yield the inputs of `node`, and every name that its subgraphs read."""
    yield from node.input
    for graph in _iterate_subgraphs(node):
        yield from (value.name for value in graph.output)
        for inner_node in graph.node:
            yield from _iterate_read_names(inner_node)


def _iterate_names(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (value.name for value in graph.input)
    yield from (tensor.name for tensor in graph.initializer)
    for node in graph.node:
        yield from (node.name, *node.output)
        for subgraph in _iterate_subgraphs(node):
            yield from _iterate_names(subgraph)
