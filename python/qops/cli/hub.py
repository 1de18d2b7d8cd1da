"""Download models from the Hugging Face Hub."""

from __future__ import annotations

import posixpath
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from qops.cli.arguments import require_extra
from qops.errors import ModelError
from qops.onnx.external_data import list_external_locations

if TYPE_CHECKING:
    from huggingface_hub import HfUri

URI_FORMAT = "hf://OWNER/REPOSITORY/FILE"


def download_model(address: str) -> str:
    """Download a model and its external data from one commit, and return the model's local path.

    `address` is an hf:// URI or the URL of the file's web page.
    """
    require_extra("huggingface_hub", "hub", "a model on Hugging Face")
    uri = _parse_address(address)
    model_file = PurePosixPath(posixpath.normpath(uri.path_in_repo))
    model_path = _download_file(uri, model_file, uri.revision)
    # A branch can move between two downloads. The cache's layout is snapshots/COMMIT/FILE.
    commit_hash = Path(model_path).parents[len(model_file.parts) - 1].name
    for location in list_external_locations(model_path):
        relative_path = PurePosixPath(posixpath.normpath(location))
        if relative_path.is_absolute() or relative_path.parts[:1] in ((), ("..",)):
            raise ModelError(f"external data {location!r} is outside the model's directory")
        _download_file(uri, model_file.parent / relative_path, commit_hash)
    return model_path


def _parse_address(address: str) -> HfUri:
    from huggingface_hub import parse_hf_uri

    message = (
        f"{address} does not name a file in a Hugging Face repository: write {URI_FORMAT}, "
        "where FILE is often onnx/model.onnx"
    )
    try:
        uri = parse_hf_uri(address)
    except ValueError as error:
        raise ValueError(f"{message} ({error})") from error
    if uri.is_bucket or not uri.path_in_repo:
        raise ValueError(message)
    return uri


def _download_file(uri: HfUri, file: PurePosixPath, revision: str | None) -> str:
    from huggingface_hub import hf_hub_download

    try:
        return str(hf_hub_download(uri.id, str(file), repo_type=uri.type, revision=revision))
    except Exception as error:  # huggingface_hub's exceptions have no common base class
        raise OSError(f"cannot download {file} from {uri.id}: {error}") from error
