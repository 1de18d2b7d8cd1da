"""External data files: the allowed locations, and the weights that a pickle contains."""

import copy
import os
import pickle
import threading

import numpy as np
import onnx
import pytest
from numpy import float32 as f32
from onnx import TensorProto

import qops
from onnx_models.model_helpers import make_single_node_model

FEED = {"in0": np.zeros(4, f32)}
WEIGHT_BYTES = f32([1, 2, 3, 4]).tobytes()


def make_add_model():
    return make_single_node_model("Add", [FEED["in0"], np.frombuffer(WEIGHT_BYTES, f32)])[0]


def save_model(path, **entries):
    """Write a model whose one initializer has these external_data `entries`."""
    model = make_add_model()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ({"location": "weights"} | entries).items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def assert_loaded_weights(session):
    assert session.run(None, FEED)[0].tolist() == [1, 2, 3, 4]


def test_unaligned_offset_in_a_subdirectory(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w").write_bytes(b"abc" + WEIGHT_BYTES + b"d")
    path = save_model(tmp_path / "m.onnx", location="data/w", offset=3, length=16)
    assert_loaded_weights(qops.InferenceSession(path))


def test_pickle_loads_after_the_model_files_are_deleted(tmp_path):
    onnx.save(make_add_model(), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    pickled = pickle.dumps(qops.InferenceSession(tmp_path / "m.onnx"))
    assert len([path.unlink() for path in list(tmp_path.iterdir())]) == 2
    assert_loaded_weights(pickle.loads(pickle.dumps(pickle.loads(pickled))))


def test_hugging_face_cache_without_shared_blobs(tmp_path):
    save_model(tmp_path / "blobs/1a")
    (tmp_path / "blobs/2b").write_bytes(WEIGHT_BYTES)
    snapshot = tmp_path / "snapshots/3c/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to("../../../blobs/1a")
    (snapshot / "weights").symlink_to("../../../blobs/2b")
    assert_loaded_weights(qops.InferenceSession(snapshot / "m.onnx"))


@pytest.mark.parametrize(
    ("entries", "match"),
    [
        ({"offset": 4}, "past the end"),
        ({"offset": 2**63}, "past the end"),
        ({"offset": -1}, "invalid offset"),
        ({"offset": "9" * 5000}, "invalid offset"),
        ({"length": 12}, "needs 16 bytes"),
        ({"location": "absent"}, "cannot open"),
        ({"location": "."}, "not a regular file"),
        ({"location": "a\0b"}, "outside"),
        ({"location": "../outside_file"}, "outside"),
        ({"location": ".."}, "outside"),
        ({"location": "loop"}, "symbolic links"),
        ({"location": "link"}, "outside"),
        ({"location": "{root}/outside_file"}, "outside"),
    ],
)
def test_invalid_external_data_entries_are_rejected(tmp_path, entries, match):
    entries = {key: str(value).format(root=tmp_path) for key, value in entries.items()}
    path = save_model(tmp_path / "model/m.onnx", **entries)
    (tmp_path / "model/weights").write_bytes(WEIGHT_BYTES)
    (tmp_path / "outside_file").write_bytes(WEIGHT_BYTES)
    (tmp_path / "model/loop").symlink_to("loop")
    (tmp_path / "model/link").symlink_to(tmp_path / "outside_file")
    with pytest.raises(qops.ModelError, match=match):
        qops.InferenceSession(path)


def test_a_model_given_as_bytes_cannot_have_external_data(tmp_path, monkeypatch):
    (tmp_path / "weights").write_bytes(WEIGHT_BYTES)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(qops.ModelError, match="from its path"):
        qops.InferenceSession(save_model(tmp_path / "m.onnx").read_bytes())


def test_tensors_may_share_their_bytes_but_not_overlap(tmp_path):
    (tmp_path / "weights").write_bytes(WEIGHT_BYTES + WEIGHT_BYTES[:4])
    path = save_model(tmp_path / "m.onnx", offset=0)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer.append(model.graph.initializer[0])
    model.graph.initializer[1].name = "duplicate"
    path.write_bytes(model.SerializeToString())
    assert_loaded_weights(qops.InferenceSession(path))
    model.graph.initializer[1].external_data[-1].value = "4"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(qops.ModelError, match="overlap"):
        qops.InferenceSession(path)


def make_hub_cache(cache, shared_filenames):
    """Write a model in huggingface_hub's cache layout, and return the snapshot's directory."""
    repository = cache / "models--owner--name"
    snapshot, blobs = repository / "snapshots/3c/onnx", repository / "blobs"
    save_model(blobs / "1a")
    (blobs / "2b").write_bytes(WEIGHT_BYTES)
    snapshot.mkdir(parents=True)
    for filename, etag in ("m.onnx", "1a"), ("weights", "2b"):
        (snapshot / filename).symlink_to(f"../../../blobs/{etag}")
        if filename in shared_filenames:
            (cache / "blobs" / etag).mkdir(parents=True)
            (blobs / etag).rename(cache / "blobs" / etag / (etag * 32))
            (blobs / etag).symlink_to(f"../../blobs/{etag}/{etag * 32}")
    return snapshot


@pytest.mark.parametrize("shared_filenames", [["m.onnx"], ["weights"], ["m.onnx", "weights"]])
def test_hugging_face_cache_with_shared_blobs(tmp_path, shared_filenames):
    snapshot = make_hub_cache(tmp_path / "hub", shared_filenames)
    assert_loaded_weights(copy.deepcopy(qops.InferenceSession(snapshot / "m.onnx")))
    for filename in "m.onnx", "weights":
        (tmp_path / filename).symlink_to(snapshot / filename)
    assert_loaded_weights(qops.InferenceSession(tmp_path / "m.onnx"))


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("blobs/2b", "token"),
        ("blobs/2b", "hub/blobs/2b/token"),
        ("blobs/2b", "hub/models--owner--other/blobs/2b"),
        ("blobs/2b", f"other/blobs/2b/{'2b' * 32}"),
        ("snapshots/3c/onnx/weights", f"hub/blobs/4d/{'4d' * 32}"),
    ],
)
def test_a_link_out_of_the_repository_is_rejected(tmp_path, link, target):
    snapshot = make_hub_cache(tmp_path / "hub", ["m.onnx", "weights"])
    link, target = tmp_path / "hub/models--owner--name" / link, tmp_path / target
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(WEIGHT_BYTES)
    link.unlink()
    link.symlink_to(target)
    with pytest.raises(qops.ModelError, match="outside the model's directory"):
        qops.InferenceSession(snapshot / "m.onnx")


def save_with_data(directory, data):
    path = save_model(directory / "m.onnx")
    (directory / "weights").write_bytes(data)
    return path


def test_a_symlink_is_resolved_before_its_parent_directory(tmp_path):
    save_with_data(tmp_path / "releases/models", WEIGHT_BYTES)
    save_with_data(tmp_path / "models", bytes(16)).write_bytes(b"another model")
    (tmp_path / "releases/app").mkdir()
    (tmp_path / "app").symlink_to("releases/app")
    assert_loaded_weights(qops.InferenceSession(tmp_path / "app/../models/m.onnx"))
    with pytest.raises(FileNotFoundError):
        qops.InferenceSession(tmp_path / "absent/../releases/models/m.onnx")


def test_a_location_that_is_not_utf8(tmp_path):
    path = save_model(tmp_path / "m.onnx", location="caf?")
    path.write_bytes(path.read_bytes().replace(b"caf?", b"caf\xe9"))
    (tmp_path / os.fsdecode(b"caf\xe9")).write_bytes(WEIGHT_BYTES)
    assert_loaded_weights(pickle.loads(pickle.dumps(qops.InferenceSession(path))))


def test_a_copy_has_the_loaded_weights_after_symlinks_and_the_cwd_change(tmp_path, monkeypatch):
    save_with_data(tmp_path / "v1", WEIGHT_BYTES)
    save_with_data(tmp_path / "v2", bytes(16))
    (tmp_path / "v1/weights").rename(tmp_path / "v1/old")
    (tmp_path / "v1/new").write_bytes(bytes(16))
    (tmp_path / "v1/weights").symlink_to("old")
    (tmp_path / "current").symlink_to("v1")
    monkeypatch.chdir(tmp_path / "v1")
    sessions = [qops.InferenceSession(path) for path in ("m.onnx", "../current/m.onnx")]
    monkeypatch.chdir(tmp_path / "v2")
    for link, target in ("current", "v2"), ("v1/weights", "new"):
        (tmp_path / link).unlink()
        (tmp_path / link).symlink_to(target)
    for session in sessions:
        assert_loaded_weights(copy.deepcopy(session))


@pytest.mark.parametrize("element_count", [4, 1_200_000])
@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_change_that_keeps_size_and_mtime(tmp_path, element_count, is_external, is_in_place):
    weights, path = np.arange(element_count, dtype=f32), tmp_path / "m.onnx"
    model, feed = make_single_node_model("Add", [np.zeros_like(weights), weights])
    onnx.save(model, path, save_as_external_data=is_external, size_threshold=0, location="w")
    session = qops.InferenceSession(path)
    assert "qops-checksum" not in [thread.name for thread in threading.enumerate()]

    weights_path = tmp_path / "w" if is_external else path
    stat_result, data = weights_path.stat(), weights_path.read_bytes()
    os.link(weights_path, tmp_path / "backup")
    weights_path.touch()
    np.testing.assert_array_equal(copy.deepcopy(session).run(None, feed)[0], weights)

    if not is_in_place:
        weights_path.unlink()
    weights_path.write_bytes(data.replace(weights[-2:].tobytes(), weights[:-3:-1].tobytes()))
    os.utime(weights_path, ns=(stat_result.st_atime_ns, stat_result.st_mtime_ns))
    if is_external or is_in_place:
        with pytest.raises(qops.ModelError, match="has changed"):
            pickle.dumps(session)
    else:
        session = copy.deepcopy(session)
    np.testing.assert_array_equal(session.run(None, feed)[0], weights)


def test_another_data_directory_is_rejected(tmp_path):
    options = qops.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(tmp_path / "other"))
    assert_loaded_weights(qops.InferenceSession(make_add_model().SerializeToString(), options))
    with pytest.raises(ValueError, match=key):
        qops.InferenceSession(save_with_data(tmp_path, WEIGHT_BYTES), options)
