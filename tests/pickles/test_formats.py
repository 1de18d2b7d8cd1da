"""Pickles hold a versioned state of plain values, and those of format 1 still load."""

import copy
import io
import pickle

import numpy as np
import pytest

import qops
from pickles.write_format_1 import MATRIX, OUTPUT_DIRECTORY, make_objects

NAMES = sorted(path.stem for path in OUTPUT_DIRECTORY.glob("*.pickle"))
ROWS = np.float32(np.arange(12).reshape(3, 4) - 5) / 3
IMAGE = np.float32(np.arange(2 * 5 * 5).reshape(1, 2, 5, 5) % 7) / 3


@pytest.fixture
def objects(tmp_path):
    return make_objects(tmp_path)


def observe_behavior(value):
    """Return a comparable value that depends on all of the state of `value`."""
    if isinstance(value, qops.InferenceSession):
        steps = [step.op for step in value.profile({"x": ROWS}, runs=1)]
        return value.run(None, {"x": ROWS})[0].tolist(), steps, value._config
    if isinstance(value, qops.Linear | qops.Conv2d):
        return value(ROWS if isinstance(value, qops.Linear) else IMAGE).tolist()
    return qops.dequantize(value).tolist() if isinstance(value, qops.QTensor) else value


def list_qops_globals(data):
    """Return the name of each qops class or function that the pickle `data` refers to."""
    names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("qops"):
                names.add(name)
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(data)).load()
    return names


def test_every_kind_has_a_fixture(objects):
    assert sorted(objects) == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_format_1_loads(objects, name):
    loaded = pickle.loads((OUTPUT_DIRECTORY / f"{name}.pickle").read_bytes())
    assert type(loaded) is type(objects[name])
    assert observe_behavior(loaded) == observe_behavior(objects[name])
    assert observe_behavior(pickle.loads(pickle.dumps(loaded))) == observe_behavior(loaded)


def test_format_1_external_data_has_the_stored_weights():
    session = pickle.loads((OUTPUT_DIRECTORY / "session_external_data.pickle").read_bytes())
    (weights,) = session.run(None, {"x": np.eye(4, dtype=np.float32)})
    np.testing.assert_array_equal(weights, MATRIX.T)


@pytest.mark.parametrize("name", NAMES)
def test_round_trips_name_only_public_classes(objects, name):
    original = objects[name]
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        data = pickle.dumps(original, protocol)
        assert type(original).__name__ in list_qops_globals(data) <= set(qops.__all__)
        assert observe_behavior(pickle.loads(data)) == observe_behavior(original)
    for duplicate in copy.copy(original), copy.deepcopy(original):
        assert observe_behavior(duplicate) == observe_behavior(original)


@pytest.mark.parametrize("name", NAMES)
def test_a_newer_format_is_rejected(objects, name, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("qops.pickling.PICKLE_FORMAT", 99)
        data = pickle.dumps(objects[name])
    with pytest.raises(pickle.UnpicklingError, match=r"format 99.*upgrade qops"):
        pickle.loads(data)
