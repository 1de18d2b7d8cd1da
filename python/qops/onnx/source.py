"""The sources of a model's bytes.

- MemorySource: a serialized model and its external data, in memory.
- FileSource: a model file and the external data files beside it.
- Extent: a byte range of an external data file.

Pickles of format 1 construct MemorySource and Extent, so their names and parameters are fixed.
"""

from __future__ import annotations

import os
import stat
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qops.errors import DamagedModelError, ModelError
from qops.onnx.checksums import ChecksumTable, ChunkKey
from qops.onnx.locations import LocationResolver

ByteArray = NDArray[np.uint8]

_CHUNK_BYTES = 1 << 21


class Extent(NamedTuple):
    """A range of bytes in an external data file."""

    location: str
    offset: int
    length: int


class MemorySource:
    """A serialized model, with the external data of each extent if it came from a FileSource."""

    def __init__(self, model_bytes: bytes, external_data: dict[Extent, ByteArray] | None = None):
        self.model_bytes = model_bytes
        self.external_data = external_data or {}
        self.size = len(model_bytes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Migrate the attributes that format 1 stored for a session that was loaded from bytes."""
        MemorySource.__init__(self, state["_model"], state["_external"])

    def read_range(self, byte_range: range) -> ByteArray:
        return np.frombuffer(self.model_bytes, np.uint8, len(byte_range), byte_range.start)

    def read_external_data(self, extent: Extent) -> ByteArray:
        if extent not in self.external_data:
            raise ModelError(
                f"the data is in the file {extent.location!r}, so load the model from its path"
            )
        return self.external_data[extent]

    def finish_reading(self) -> None:
        """A MemorySource has no background work to wait for."""

    def has_external_data(self) -> bool:
        return bool(self.external_data)

    def create_snapshot(self) -> MemorySource:
        return self


class FileSource:
    """A model on disk. It keeps the checksums of the bytes that it has read, and not the bytes.

    The model file stays open, so that `create_snapshot` works after it is removed or replaced.
    Data files are reopened by their real paths, because a model can have one for each tensor.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        os.stat(path)  # raises for a missing component, which realpath would skip before ".."
        directory, filename = os.path.split(os.fsdecode(path))
        self._path = os.path.join(os.path.realpath(directory), filename)
        self._descriptor = _open_regular_file(self._path)
        weakref.finalize(self, os.close, self._descriptor)
        self.size = os.fstat(self._descriptor).st_size
        self._resolver = LocationResolver(self._path)
        self._checksum_table = ChecksumTable()
        self._real_paths: dict[str, str] = {}  # by location
        self._extents: set[Extent] = set()
        self._unread_byte_counts: dict[str, int] = {}  # by real path
        self._file_versions: dict[str, tuple[int, int, int]] = {}  # by real path

    def read_range(self, byte_range: range) -> ByteArray:
        return self._read_and_record(self._descriptor, self._path, byte_range)

    def read_external_data(self, extent: Extent) -> ByteArray:
        location, offset, length = extent
        path = self._resolve_location(location)
        with _open_data_file(path, location) as descriptor:
            file_size = os.fstat(descriptor).st_size
            if offset + length > file_size:
                raise DamagedModelError(
                    f"{length} bytes at offset {offset} go past the end of {location!r}, "
                    f"which has {file_size}"
                )
            if extent not in self._extents:
                self._extents.add(extent)
                unread_byte_count = self._unread_byte_counts.get(path, file_size) - length
                if unread_byte_count < 0:
                    raise DamagedModelError(f"the tensors in {location!r} overlap")
                self._unread_byte_counts[path] = unread_byte_count
            return self._read_and_record(descriptor, path, range(offset, offset + length))

    def finish_reading(self) -> None:
        """Wait for the checksums. Call this after the last read, even if that read failed."""
        self._checksum_table.join_worker()

    def has_external_data(self) -> bool:
        return bool(self._extents)

    def create_snapshot(self) -> MemorySource:
        """Read the bytes that were loaded again. Raise ModelError if any of them has changed."""
        model_data = np.empty(self.size, np.uint8)
        _read_into(model_data.data, self._descriptor, self._path, 0)
        for key in self._checksum_table.checksums:
            if key.path == self._path:
                self._verify_chunk(key, model_data[key.offset : key.offset + key.length].data)
        external_data = {extent: self._reread_extent(extent) for extent in sorted(self._extents)}
        return MemorySource(model_data.tobytes(), external_data)

    def _resolve_location(self, location: str) -> str:
        """Return the real path of `location`. A symlink that moves later does not change it."""
        if location not in self._real_paths:
            self._real_paths[location] = self._resolver.resolve_location(location)
        return self._real_paths[location]

    def _read_and_record(self, descriptor: int, path: str, byte_range: range) -> ByteArray:
        data = np.empty(len(byte_range), np.uint8)
        for key, chunk in _split_into_chunks(data, path, byte_range.start):
            _read_into(chunk, descriptor, path, key.offset)
            self._checksum_table.add_chunk(key, chunk)
        status = os.fstat(descriptor)
        version = (status.st_ino, status.st_size, status.st_mtime_ns)
        if self._file_versions.setdefault(path, version) != version:
            raise ModelError(f"{path} has changed while the model was being loaded")
        return data

    def _reread_extent(self, extent: Extent) -> ByteArray:
        path, data = self._real_paths[extent.location], np.empty(extent.length, np.uint8)
        with _open_data_file(path, extent.location) as descriptor:
            for key, chunk in _split_into_chunks(data, path, extent.offset):
                _read_into(chunk, descriptor, path, key.offset)
                self._verify_chunk(key, chunk)
        return data

    def _verify_chunk(self, key: ChunkKey, chunk: memoryview) -> None:
        if not self._checksum_table.matches_chunk(key, chunk):
            raise ModelError(f"{key.path} has changed since the model was loaded")


Source = MemorySource | FileSource
PathOrBytes = str | os.PathLike[str] | bytes | bytearray | memoryview


def open_source(path_or_bytes: PathOrBytes) -> Source:
    if isinstance(path_or_bytes, bytes | bytearray | memoryview):
        return MemorySource(bytes(path_or_bytes))
    if isinstance(path_or_bytes, str | os.PathLike):
        return FileSource(path_or_bytes)
    raise TypeError(f"path_or_bytes must be a path or bytes, not {type(path_or_bytes).__name__}")


def _open_regular_file(path: str) -> int:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # opening a FIFO must not block
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ModelError(f"{path} is not a regular file")
    return descriptor


@contextmanager
def _open_data_file(path: str, location: str) -> Iterator[int]:
    try:
        descriptor = _open_regular_file(path)
    except OSError as error:
        raise ModelError(f"cannot open {location!r}: {error.strerror}") from error
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _split_into_chunks(
    data: ByteArray, path: str, offset: int
) -> Iterator[tuple[ChunkKey, memoryview]]:
    """Yield consecutive views of `data`, which corresponds to `path` from `offset` on."""
    for start in range(0, len(data), _CHUNK_BYTES):
        chunk = data.data[start : start + _CHUNK_BYTES]
        yield ChunkKey(path, offset + start, len(chunk)), chunk


def _read_into(buffer: memoryview, descriptor: int, path: str, offset: int) -> None:
    position = 0
    while position < len(buffer):
        byte_count = os.preadv(descriptor, [buffer[position:]], offset + position)
        if byte_count == 0:
            raise ModelError(f"{path} has changed: the file now ends at byte {offset + position}")
        position += byte_count
