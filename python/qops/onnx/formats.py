"""Identify the file formats that are passed by mistake for an ONNX model."""

from __future__ import annotations

HEADER_BYTES = 512

# Each entry is (offset, magic_bytes, description).
_SIGNATURES = [
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"),
    (0, b"/annex/objects/", "a git-annex pointer; fetch the real file with `git annex get`"),
    (0, b"PK\x03\x04", "a ZIP archive, such as a PyTorch, Keras or .npz file"),
    (0, b"\x1f\x8b", "a gzip archive"),
    (0, b"GGUF", "a GGUF file"),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model"),
    (0, b"\x93NUMPY", "a NumPy .npy file"),
    (0, b"\x89PNG", "a PNG image"),
    (0, b"\xff\xd8\xff", "a JPEG image"),
    (4, b"TFL3", "a TensorFlow Lite model"),
    (4, b"ORTM", "an ONNX Runtime .ort file"),
    (257, b"ustar", "a tar archive"),
    (8, b'{"', "a safetensors file, which has weights but no graph"),
    *((0, bytes([0x80, protocol]), "a Python pickle") for protocol in (2, 3, 4, 5)),
]
# Each entry is (prefix after leading whitespace, description).
_TEXT_PREFIXES = [
    (b"<?xml", "an XML file, such as an OpenVINO model"),
    (b"<", "an HTML page, perhaps from a failed download"),
    (b"{", "a JSON file"),
    (b"ir_version", "an ONNX model in text form; save it in binary form"),
]


def describe_parse_failure(header: bytes) -> str:
    """Return the error message for a file that did not parse, given its first HEADER_BYTES."""
    if not header:
        return "the model is empty"
    matches = [
        description
        for offset, magic, description in _SIGNATURES
        if header.startswith(magic, offset)
    ]
    matches += [
        description for prefix, description in _TEXT_PREFIXES if header.lstrip().startswith(prefix)
    ]
    if matches:
        return f"this is not a binary ONNX model but {matches[0]}"
    return "the model is truncated or damaged, or is not an ONNX file"
