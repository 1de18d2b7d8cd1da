"""Smoke test: run an int8 model on an installed qops, with only its required dependencies."""

import importlib.metadata
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

import qops

UINT8, INT8, INT32 = 2, 3, 6


def encode_varint(number):
    return (
        bytes([number])
        if number < 128
        else bytes([number & 127 | 128]) + encode_varint(number >> 7)
    )


def encode_message(*fields):
    """Encode (field number, value) pairs as protobuf, since the onnx package is not installed."""
    return b"".join(
        encode_varint(number << 3) + encode_varint(value)
        if isinstance(value, int)
        else encode_varint(number << 3 | 2) + encode_varint(len(value)) + value
        for number, value in fields
    )


def build_matmul_model(weight):
    def encode_value_info(name, element_type):
        return encode_message(
            (1, name), (2, encode_message((1, encode_message((1, element_type)))))
        )

    node = encode_message((1, b"x"), (1, b"w"), (2, b"y"), (4, b"MatMulInteger"))
    tensor = encode_message(
        *((1, n) for n in weight.shape), (2, INT8), (8, b"w"), (9, weight.tobytes())
    )
    graph = encode_message(
        (1, node),
        (5, tensor),
        (11, encode_value_info(b"x", UINT8)),
        (12, encode_value_info(b"y", INT32)),
    )
    return encode_message((1, 8), (7, graph), (8, encode_message((2, 17))))


def main():
    package_directory = Path(qops.__file__).parent
    assert package_directory.parent == Path(sysconfig.get_path("platlib")), (
        f"{package_directory} is not installed"
    )
    assert (package_directory / "py.typed").exists()
    assert (package_directory / "_core.pyi").exists()
    assert qops.__version__ == importlib.metadata.version("qops")

    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, (33, 200), np.uint8)
    weight = rng.integers(-128, 128, (200, 70), np.int8)
    model, expected = build_matmul_model(weight), x.astype(np.int64) @ weight
    for isa in qops.available_isas():
        qops.set_isa(isa)
        assert (qops.InferenceSession(model).run(None, {"x": x})[0] == expected).all(), isa

    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "model.onnx").write_bytes(model)
        np.save(Path(directory, "x.npy"), x)
        script = Path(sysconfig.get_path("scripts"), "qops")
        command = [script, "run", "model.onnx", "x.npy", "-o", "y.npy"]
        subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        assert (np.load(Path(directory, "y.npy")) == expected).all()
    print(f"qops {qops.__version__} works on Python {sysconfig.get_python_version()}")


if __name__ == "__main__":
    main()
