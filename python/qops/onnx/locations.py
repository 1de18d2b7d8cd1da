"""Resolve the `location` of external data, and reject one that escapes the model's directory."""

from __future__ import annotations

import os
import re
from pathlib import Path

from qops.errors import ModelError

_MAX_SYMLINK_COUNT = 40  # Linux's limit for one path
_BLOB_DIRECTORY_NAME = "blobs"
_SHARED_BLOB_NAME = re.compile(r"[0-9a-f]{64}")


class LocationResolver:
    """Maps each location to a real path.

    Data must lie in the model's directory. If the model is a symlink, as in a Hugging Face cache,
    data that is a symlink may also end in the directory of the model's target, or in the blobs of
    the model's own repository.
    """

    def __init__(self, model_path: str) -> None:
        """The directory of `model_path` must be an absolute path without symlinks."""
        self._model_chain = _follow_symlinks(Path(model_path))
        self._directory = self._model_chain[0].parent

    def resolve_location(self, location: str) -> str:
        if location and "\0" not in location and not os.path.isabs(location):
            chain = _follow_symlinks(self._directory / location)
            if chain[-1].is_relative_to(self._directory) or (
                os.pardir not in Path(location).parts and self._is_stored_with_model(chain)
            ):
                return str(chain[-1])
        raise ModelError(f"external data {location!r} is outside the model's directory")

    def _is_stored_with_model(self, data_chain: list[Path]) -> bool:
        target = data_chain[-1]
        if target.parent == self._model_chain[-1].parent:
            return True
        data_directories = {path.parent for path in data_chain}
        return any(
            path.parent in data_directories and _is_repository_blob(target, path.parent)
            for path in self._model_chain[1:]
        )


def _follow_symlinks(path: Path) -> list[Path]:
    """List `path` and each successive symlink target, with their directories resolved."""
    chain: list[Path] = []
    while len(chain) <= _MAX_SYMLINK_COUNT:
        path = Path(os.path.normpath(os.path.join(os.path.realpath(path.parent), path.name)))
        chain.append(path)
        if not os.path.islink(path):
            return chain
        path = path.parent / os.readlink(path)
    raise ModelError(f"cannot open {str(chain[0])!r}: too many levels of symbolic links")


def _is_repository_blob(target: Path, blob_directory: Path) -> bool:
    """Whether `target` is where huggingface_hub stores a file of CACHE/REPOSITORY/blobs.

    That is `blob_directory` itself, or CACHE/blobs/HASH[:2]/HASH for a blob that is shared.
    """
    if blob_directory.name != _BLOB_DIRECTORY_NAME:
        return False
    shared_directory = blob_directory.parent.parent / _BLOB_DIRECTORY_NAME / target.name[:2]
    return target.parent == blob_directory or (
        target.parent == shared_directory and _SHARED_BLOB_NAME.fullmatch(target.name) is not None
    )
