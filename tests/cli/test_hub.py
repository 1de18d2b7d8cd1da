"""Hugging Face model URIs, against a mock of hf_hub_download."""

import shutil
from pathlib import Path

import huggingface_hub
import onnx
import pytest

COMMIT_HASH = "a" * 40


@pytest.fixture
def download_requests(network, tmp_path, monkeypatch):
    """Serve m.onnx and its external data, and record each (repository, revision, file)."""
    remote_directory, requests = tmp_path / "remote", []
    remote_directory.mkdir()
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load(network / "float.onnx"), remote_directory / "m.onnx", **options)

    def download_file(repository, file, repo_type, revision):
        assert repo_type == "model"
        requests.append((repository, revision, file))
        path = tmp_path / "snapshots" / COMMIT_HASH / file
        path.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(remote_directory / Path(file).name, path)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    return requests


@pytest.mark.parametrize(
    ("uri", "revision"),
    [
        ("hf://me/net/onnx/m.onnx", None),
        ("hf://models/me/net@v2/onnx/m.onnx", "v2"),
        ("hf://me/net@refs/pr/1/onnx/m.onnx", "refs/pr/1"),
        ("hf://me/net@my%2Fbranch/onnx/m.onnx", "my/branch"),
        ("https://huggingface.co/me/net/blob/v%32/onnx/m.onnx?download=1", "v2"),
        ("https://huggingface.co/me/net/resolve/refs%2Fpr%2F1/onnx/m.onnx", "refs/pr/1"),
    ],
)
def test_all_files_come_from_one_commit(qops_command, network, download_requests, uri, revision):
    report = qops_command.get_json("run", uri, network / "images.npy")
    assert report == qops_command.get_json("run", network / "float.onnx", network / "images.npy")
    assert download_requests == [
        ("me/net", revision, "onnx/m.onnx"),
        ("me/net", COMMIT_HASH, "onnx/weights"),
    ]


def test_external_data_outside_the_directory_is_not_downloaded(qops_command, download_requests):
    model = onnx.load("remote/m.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights"
    Path("remote/m.onnx").write_bytes(model.SerializeToString())
    assert "outside" in qops_command.get_error("inspect", "hf://me/net/onnx/m.onnx")
    assert len(download_requests) == 1


@pytest.mark.usefixtures("download_requests")
def test_missing_file_is_named(qops_command):
    error = qops_command.get_error("run", "hf://me/net/absent.onnx")
    assert "cannot download absent.onnx from me/net" in error
