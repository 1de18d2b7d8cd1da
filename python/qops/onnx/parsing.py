"""Parse a model while leaving its large weights in the file.

Given the whole file, protobuf copies each weight twice, and holds both copies at the peak. This
module scans the outer fields for the weights' byte ranges, and has protobuf parse the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from qops.errors import DamagedModelError, UnsupportedModelError
from qops.onnx.formats import HEADER_BYTES, describe_parse_failure
from qops.onnx.limits import MAX_FILE_BYTES, MAX_NODES
from qops.onnx.schema import ModelProto
from qops.onnx.source import Source

_VARINT, _LENGTH_DELIMITED = 0, 2  # wire types; the outer messages use no others
_MIN_SCANNED_BYTES = 1 << 15  # protobuf parses a shorter graph or initializer whole
_BUFFER_BYTES = 1 << 12
_MAX_VARINT_BYTES = 10
_MAX_FIELD_HEADER_BYTES = 2 * _MAX_VARINT_BYTES


def parse_model(source: Source) -> tuple[Any, dict[int, range]]:
    """Return the ModelProto and, by initializer index, the byte range of each omitted raw_data."""
    if source.size > MAX_FILE_BYTES:
        raise UnsupportedModelError(
            f"the model has {source.size} bytes, over protobuf's limit of 2 GiB; use external data"
        )
    model, scanner, raw_data_ranges = ModelProto(), _FieldScanner(source), {}
    graph = model.graph
    try:
        for graph_range in scanner.merge_other_fields(model, range(source.size), "graph"):
            for tensor_range in scanner.merge_other_fields(graph, graph_range, "initializer"):
                tensor = graph.initializer.add()
                for data_range in scanner.merge_other_fields(tensor, tensor_range, "raw_data", 0):
                    raw_data_ranges[len(graph.initializer) - 1] = data_range
        if model.HasField("graph") and model.opset_import:
            return model, raw_data_ranges
    except DecodeError:
        pass
    header = source.read_range(range(min(source.size, HEADER_BYTES)))
    raise DamagedModelError(describe_parse_failure(header.tobytes()))


class _FieldScanner:
    """Iterates over the fields of serialized messages without reading their contents."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._buffer, self._buffer_offset = b"", 0
        self._remaining_field_count = 4 * MAX_NODES

    def merge_other_fields(
        self, message: Any, byte_range: range, field_name: str, min_bytes: int = _MIN_SCANNED_BYTES
    ) -> Iterator[range]:
        """Parse `byte_range` into `message`, except each `field_name` of at least `min_bytes`.

        Yield the byte range of the contents of each excluded field. A malformed field ends the
        scan, and protobuf then accepts or rejects the remainder.
        """
        field_number = message.DESCRIPTOR.fields_by_name[field_name].number
        excluded_tag = field_number << 3 | _LENGTH_DELIMITED
        merged_end = position = byte_range.start
        while position < byte_range.stop and self._remaining_field_count:
            self._remaining_field_count -= 1
            tag, value, start = self._read_field_header(position)
            wire_type = tag & 7
            stop = start + value if wire_type == _LENGTH_DELIMITED else start
            if wire_type not in (_VARINT, _LENGTH_DELIMITED) or stop > byte_range.stop:
                break
            if tag == excluded_tag and value >= min_bytes:
                message.MergeFromString(self._source.read_range(range(merged_end, position)).data)
                yield range(start, stop)
                merged_end = stop
            position = stop
        message.MergeFromString(self._source.read_range(range(merged_end, byte_range.stop)).data)

    def _read_field_header(self, position: int) -> tuple[int, int, int]:
        """Return the tag at `position`, the length or value that follows, and their end."""
        index = position - self._buffer_offset
        if not 0 <= index <= len(self._buffer) - _MAX_FIELD_HEADER_BYTES:
            stop = min(position + _BUFFER_BYTES, self._source.size)
            data = self._source.read_range(range(position, stop))
            self._buffer = data.tobytes().ljust(_MAX_FIELD_HEADER_BYTES, b"\0")
            self._buffer_offset, index = position, 0
        tag, index = _decode_varint(self._buffer, index)
        value, index = _decode_varint(self._buffer, index)
        return tag, value, self._buffer_offset + index


def _decode_varint(data: bytes, start: int) -> tuple[int, int]:
    """Return the varint at `data[start]`, and the index of its end."""
    value = 0
    for index in range(_MAX_VARINT_BYTES):
        byte = data[start + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise DecodeError
