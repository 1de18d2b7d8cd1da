"""Validate output paths, and write output files atomically."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def validate_output_path(
    path: Path | None, suffixes: tuple[str, ...], input_paths: Iterable[Path] = ()
) -> None:
    """Raise if `path` lacks one of `suffixes`, is not writable, or is one of `input_paths`.

    Files are compared by inode, so symbolic and hard links match. `input_paths` is iterated only
    if `path` exists. None, the value of an omitted option, is valid.
    """
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{path} must end in {' or '.join(suffixes)}")
    real_path = _resolve_symlinks(path)
    if not real_path.parent.is_dir():
        raise ValueError(f"cannot write {path}: the directory {real_path.parent} does not exist")
    if os.path.lexists(real_path):
        if not real_path.is_file():
            raise ValueError(f"cannot write {path}: the path is not a regular file")
        for input_path in input_paths:
            if input_path.exists() and real_path.samefile(input_path):
                raise ValueError(f"cannot write {path}: the file is also an input, {input_path}")
        if not os.access(real_path, os.W_OK):
            raise ValueError(f"cannot write {path}: the file is read-only")
    with _prefix_write_errors(path):
        tempfile.TemporaryFile(dir=real_path.parent).close()


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path`, keeping its mode, if the block completes."""
    real_path = _resolve_symlinks(path)
    temporary_path = real_path.with_name(f".qops-{os.urandom(6).hex()}.partial")
    with _prefix_write_errors(path):
        try:
            with temporary_path.open("xb") as file:
                if real_path.exists():
                    shutil.copymode(real_path, temporary_path)
                yield file
                file.flush()
                os.fsync(file)
            temporary_path.replace(real_path)
        finally:
            temporary_path.unlink(missing_ok=True)


def _resolve_symlinks(path: Path) -> Path:
    """Unlike Path.resolve, this does not raise RuntimeError on a symlink loop."""
    return Path(os.path.realpath(path))


@contextmanager
def _prefix_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
