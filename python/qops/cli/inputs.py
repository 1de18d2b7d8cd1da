"""Read a model's feed from .npy and .npz files."""

from __future__ import annotations

import argparse
import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.cli.terminal import Report
from qops.feeds import NodeArg
from qops.onnx.dtypes import DTYPES, get_type_name

Feed = dict[str, NDArray[Any]]

SYNTHETIC_KEY = "made_up"  # the released JSON key that marks a synthetic input
_NUMPY_MAGIC_BYTES = (b"\x93NUMPY", b"PK")
_UNNAMED_ARRAY_KEY = "arr_0"  # np.savez's key for its first positional array
_DTYPES_BY_TYPE_STRING = {f"tensor({get_type_name(code)})": dtype for code, dtype in DTYPES.items()}


def add_input_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        default=[],
        metavar="INPUT",
        help="FILE.npz that names the inputs, NAME=FILE.npy, or FILE.npy for a single input",
    )


def get_dtype(model_input: NodeArg) -> np.dtype[Any]:
    return _DTYPES_BY_TYPE_STRING[model_input.type]


def get_input_paths(model_inputs: Sequence[NodeArg], input_specs: Sequence[str]) -> list[Path]:
    input_names = [model_input.name for model_input in model_inputs]
    return [_parse_input_spec(spec, input_names)[1] for spec in input_specs]


def read_feed(model_inputs: Sequence[NodeArg], input_specs: Sequence[str]) -> Feed:
    """Read each INPUT argument. Floats are rounded to the input's dtype; integers must fit it."""
    dtypes = {model_input.name: get_dtype(model_input) for model_input in model_inputs}
    feed: Feed = {}
    for spec in input_specs:
        for name, array in _read_input_spec(spec, list(dtypes)).items():
            if name in feed:
                raise ValueError(f"input {name!r} is given twice")
            feed[name] = _convert_dtype(name, array, dtypes[name])
    return feed


def describe_array(array: NDArray[Any]) -> Report:
    nonfinite_count = int(np.count_nonzero(~np.isfinite(array))) if array.dtype.kind == "f" else 0
    return {"type": array.dtype.name, "shape": list(array.shape), "not_finite": nonfinite_count}


def describe_feed(feed: Feed, *, is_synthetic: bool = False) -> Report:
    return {name: describe_array(x) | {SYNTHETIC_KEY: is_synthetic} for name, x in feed.items()}


def get_synthetic_names(feed_report: Report) -> list[str]:
    return [name for name, entry in feed_report.items() if entry[SYNTHETIC_KEY]]


def render_inputs(feed_report: Report) -> Iterator[str]:
    for name, entry in feed_report.items():
        line = f"Input {name}: {entry['type']} {entry['shape']}"
        if entry[SYNTHETIC_KEY]:
            line += ", synthetic"
        if entry["not_finite"]:  # quantization maps these to finite values, so no output shows them
            line += f", of which {entry['not_finite']} NaN or inf"
        yield line


@contextmanager
def append_shapes_to_errors(feed_report: Report) -> Iterator[None]:
    """Append the input shapes to a ValueError from a node, which names only its own operands."""
    try:
        yield
    except ValueError as error:
        if not feed_report or str(error).startswith("input "):
            raise
        shapes = ", ".join(f"{name} {entry['shape']}" for name, entry in feed_report.items())
        hint = "; --shape sets a synthetic input's" if get_synthetic_names(feed_report) else ""
        raise ValueError(f"{error} (the input shapes are {shapes}{hint})") from error


def _parse_input_spec(spec: str, input_names: list[str]) -> tuple[str | None, Path]:
    """Split NAME=FILE into (NAME, FILE), and FILE into (None, FILE)."""
    name = next((name for name in input_names if spec.startswith(f"{name}=")), None)
    file_name = spec if name is None else spec[len(name) + 1 :]
    if not file_name:
        raise ValueError(f"{spec!r} names no file")
    if name is None and "=" in file_name and not Path(file_name).exists():
        raise ValueError(f"{spec} is not a file, and names none of the inputs {input_names}")
    return name, Path(file_name)


def _read_input_spec(spec: str, input_names: list[str]) -> Feed:
    name, path = _parse_input_spec(spec, input_names)
    arrays = _load_arrays(path)
    if list(arrays) == [_UNNAMED_ARRAY_KEY]:
        if name is None and len(input_names) != 1:
            raise ValueError(f"specify which of the inputs {input_names} {path} is: NAME={path}")
        return {name or input_names[0]: arrays[_UNNAMED_ARRAY_KEY]}
    if name is not None:
        raise ValueError(f"{path} names its own arrays: pass it without {name}=")
    if not arrays or not set(arrays) <= set(input_names):
        raise ValueError(
            f"{path} holds {list(arrays)}, but the inputs are {input_names}: "
            "save only those, as np.savez(FILE, NAME=array, ...)"
        )
    return arrays


def _load_arrays(path: Path) -> Feed:
    with path.open("rb") as stream:
        file = stream if stream.seekable() else io.BytesIO(stream.read())
        if not file.read(8).startswith(_NUMPY_MAGIC_BYTES):
            raise ValueError(f"{path} is not a .npy or .npz file")
        file.seek(0)
        try:
            contents = np.load(file, allow_pickle=False)
            if isinstance(contents, np.ndarray):
                if file.read(1):
                    raise ValueError("the file has trailing data after its first array")
                return {_UNNAMED_ARRAY_KEY: contents}
            arrays = dict(contents)
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"cannot read {path}: {error}") from error
    for name, member in arrays.items():
        if not isinstance(member, np.ndarray):
            raise ValueError(f"{path} is an archive, but not a .npz: {name!r} is not an array")
    return arrays


def _convert_dtype(name: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return `array` unchanged if it does not convert to `dtype`; the session then rejects it."""
    if array.dtype.kind == dtype.kind == "f":
        try:
            with np.errstate(over="raise"):
                return array.astype(dtype, copy=False)
        except FloatingPointError:
            raise ValueError(f"input {name!r} has values that are too large for {dtype}") from None
    if array.dtype.kind in "biu" and dtype.kind in "biu":
        converted = array.astype(dtype, copy=False)
        return converted if np.array_equal(converted, array) else array
    return array
