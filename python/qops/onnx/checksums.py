"""Record the checksums of the bytes that a load reads, to verify a later read of the same file."""

from __future__ import annotations

import threading
import zlib
from queue import SimpleQueue
from typing import NamedTuple

# For a shorter chunk, passing it to the worker thread costs more than computing its checksum.
_MIN_BACKGROUND_BYTES = 1 << 17


class ChunkKey(NamedTuple):
    """A byte range of the file at `path`."""

    path: str
    offset: int
    length: int


class ChecksumTable:
    """The CRC-32 of each chunk that was read.

    File metadata cannot replace checksums: an overwrite can keep the size and mtime, and the ctime
    also changes on a harmless rename or unlink. A worker thread computes the checksums of long
    chunks while the caller reads later chunks.
    """

    def __init__(self) -> None:
        self.checksums: dict[ChunkKey, int] = {}
        self._queue: SimpleQueue[tuple[ChunkKey, memoryview] | None] = SimpleQueue()
        self._worker: threading.Thread | None = None

    def add_chunk(self, key: ChunkKey, data: memoryview) -> None:
        """Record the checksum of `data`, which must not change until `join_worker` returns."""
        if len(data) < _MIN_BACKGROUND_BYTES:
            self.checksums[key] = zlib.crc32(data)
            return
        if self._worker is None:
            worker = threading.Thread(target=self._process_queue, name="qops-checksum", daemon=True)
            worker.start()
            self._worker = worker
        self._queue.put((key, data))

    def join_worker(self) -> None:
        """Wait until `checksums` has an entry for every chunk that was added."""
        if self._worker is not None:
            self._queue.put(None)
            self._worker.join()
            self._worker = None

    def matches_chunk(self, key: ChunkKey, data: memoryview) -> bool:
        assert self._worker is None
        return zlib.crc32(data) == self.checksums[key]

    def _process_queue(self) -> None:
        for key, data in iter(self._queue.get, None):
            self.checksums[key] = zlib.crc32(data)
