import errno
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

X, N = np.arange(6, dtype=np.float32).reshape(2, 3), np.array([1, 2, 3])


@pytest.fixture
def model(save_model, qops_command):
    np.save("x.npy", X)
    np.save("n.npy", N)
    return save_model("""g (float[b, 3] x, int64[3] n) => (float[b, 3] file, int64[3] doubled) {
        file = Log(x)
        doubled = Add(n, n)
    }""")


@pytest.mark.parametrize(
    "inputs", ["both.npz", "x=x.npy n=n.npy", "n=n.npy x.npz", "n=n.npy x=unnamed.npz"]
)
def test_outputs_are_written(qops_command, model, inputs):
    np.savez_compressed("both.npz", x=np.asfortranarray(X, ">f8"), n=N.astype(np.uint8))
    np.savez("x.npz", x=X)
    np.savez("unnamed.npz", X)
    report = qops_command.get_json("run", model, "-o", "out.npz", *inputs.split())
    with np.load("out.npz") as archive:
        np.testing.assert_allclose(np.exp(archive["file"]), X, rtol=1e-6)
        assert archive["doubled"].tolist() == [2, 4, 6]
    assert report["outputs"]["file"]["not_finite"] == 1
    assert [report["outputs"]["doubled"][key] for key in ("min", "mean", "max")] == [2, 4, 6]


def test_one_output_as_npy(qops_command, model):
    text = qops_command.get_text(
        "run", model, "x=x.npy", "n=n.npy", "--select", "doubled", "-o", "t.npy"
    )
    assert np.load("t.npy").tolist() == [2, 4, 6]
    assert "Wrote t.npy" in text


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("x=x.npy", "input 'n' is missing"),
        ("x.npy", "NAME=x.npy"),
        ("y=x.npy", "names none of the inputs"),
        ("x=x.npy x=x.npy", "given twice"),
        ("x=n.npy n=n.npy", "must be float32, not int64"),
        ("x=x.npy n=huge.npy", "must be int64, not uint64"),
        ("x=absent.npy", "absent.npy: No such file"),
        ("x=model.onnx", "not a .npy or .npz"),
        ("x=objects.npy", "cannot read objects.npy"),
        ("x=truncated.npy", "cannot read truncated.npy"),
        ("truncated.npz", "cannot read truncated.npz"),
        ("x=", "names no file"),
        ("x=concatenated.npy", "trailing data after its first array"),
        ("x=overflow.npy n=n.npy", "too large for float32"),
        ("labeled.npz", "labeled.npz holds ['x', 'n', 'labels'], but the inputs are ['x', 'n']"),
        ("unnamed.npz", "NAME=array"),
        ("other.zip", "not a .npz: 'data.pkl'"),
        ("feed.npz -o ./feed.npz", "also an input"),
        ("feed.npz -o loop.npz", "not a regular file"),
        ("feed.npz -o /proc/out.npz", "cannot write /proc/out.npz"),
        ("x=feed.npz", "names its own arrays"),
        ("feed.npz --select nothing", "no output 'nothing'"),
        ("feed.npz -o out.npy", "--select"),
        ("feed.npz -o out.txt", "must end in .npy or .npz"),
        ("feed.npz -o absent/out.npz", "absent does not exist"),
    ],
)
def test_invalid_input_writes_nothing(qops_command, model, arguments, expected_message):
    np.save("huge.npy", np.full(3, 2**63, np.uint64))
    np.save("objects.npy", np.array([{}]))
    np.savez("feed.npz", x=X, n=N)
    np.save("overflow.npy", np.full((2, 3), 1e300))
    np.savez("labeled.npz", x=X, n=N, labels=N)
    np.savez("unnamed.npz", X, N)
    with zipfile.ZipFile("other.zip", "w") as archive:
        archive.writestr("data.pkl", "")
    Path("loop.npz").symlink_to("loop.npz")
    Path("concatenated.npy").write_bytes(Path("x.npy").read_bytes() * 2)
    Path("truncated.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    Path("truncated.npz").write_bytes(Path("feed.npz").read_bytes()[:-30])
    paths_before = set(Path().iterdir())
    assert expected_message in qops_command.get_error(
        "run", model, "-o", "out.npz", *arguments.split()
    )
    assert set(Path().iterdir()) == paths_before


def test_a_failed_write_keeps_the_old_file(qops_command, model, monkeypatch):
    def raise_disk_full(file, array):
        file.write(b"partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("out.npz").write_bytes(b"old")
    paths_before = set(Path().iterdir())
    monkeypatch.setattr(np, "save", raise_disk_full)
    error = qops_command.get_error("run", model, "x=x.npy", "n=n.npy", "-o", "out.npz")
    assert "cannot write out.npz: No space left" in error
    assert (set(Path().iterdir()), Path("out.npz").read_bytes()) == (paths_before, b"old")


def test_a_replaced_file_keeps_its_permissions_and_links(qops_command, model):
    Path("private.npz").touch(0o600)
    Path("LINK.NPZ").symlink_to("private.npz")
    qops_command.get_text("run", model, "x=x.npy", "n=n.npy", "-o", "LINK.NPZ")
    assert Path("private.npz").stat().st_mode & 0o777 == 0o600
    with np.load("private.npz") as archive:
        assert list(archive) == ["file", "doubled"]


def test_a_read_only_file_is_not_replaced(qops_command, model, monkeypatch):
    Path("out.npz").touch(0o444)
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root may write anything
    assert "read-only" in qops_command.get_error(
        "run", model, "x=x.npy", "n=n.npy", "-o", "out.npz"
    )


def test_an_input_from_a_pipe(qops_command, model):
    read_fd, write_fd = os.pipe()
    os.write(write_fd, Path("x.npy").read_bytes())
    os.close(write_fd)
    report = qops_command.get_json("run", model, f"x=/dev/fd/{read_fd}", "n=n.npy")
    os.close(read_fd)
    assert report == qops_command.get_json("run", model, "x=x.npy", "n=n.npy")


def test_nan_in_the_input_of_a_quantized_model_is_reported(qops_command, network):
    np.save("nan.npy", np.full((1, 3, 16, 16), np.nan))
    assert "of which 768 NaN or inf" in qops_command.get_text(
        "run", network / "qdq.onnx", "nan.npy"
    )


def test_node_error_includes_the_input_shapes(qops_command, save_model):
    model = save_model("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    np.savez("feed.npz", a=np.ones(2), b=np.ones(3))
    assert "(the input shapes are a [2], b [3])" in qops_command.get_error("run", model, "feed.npz")
