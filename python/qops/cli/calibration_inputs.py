"""Read calibration feeds from .npy and .npz files, a directory of images, or a text file."""

from __future__ import annotations

import argparse
import importlib
import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qops.cli.arguments import parse_positive_integer, require_extra
from qops.cli.inputs import Feed, get_dtype, get_input_paths, read_feed
from qops.feeds import NodeArg

# Reads one feed. Loaders are lazy, so that a large data set is never in memory at once.
FeedLoader = Callable[[], Feed]

_IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")
_IMAGE_OPTIONS = ("size", "mean", "std")
_DEFAULT_MAX_LENGTH = 256
_TOKEN_FIELDS = {
    "input_ids": "ids",
    "attention_mask": "attention_mask",
    "token_type_ids": "type_ids",
}


class CalibrationInputs(NamedTuple):
    loaders: list[FeedLoader]
    paths: list[Path]


def add_calibration_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        default=[],
        metavar="DATA",
        help="FILE.npy, NAME=FILE.npy or FILE.npz with samples along the first axis, a directory "
        "of images, or a text file with one sample per line; without it, quantize dynamically",
    )
    images = parser.add_argument_group("a directory of images")
    images.add_argument(
        "--size", type=_parse_size, metavar="N|HxW", help="default: the model's input size"
    )
    for name, default in (("mean", 0), ("std", 1)):
        images.add_argument(
            f"--{name}",
            type=_parse_channel_values,
            metavar="R,G,B",
            help=f"applies to pixels in [0, 1]; default: {default}",
        )
    text = parser.add_argument_group("a text file")
    text.add_argument("--tokenizer", type=Path, metavar="tokenizer.json")
    text.add_argument(
        "--max-length",
        type=parse_positive_integer,
        metavar="N",
        help=f"tokens per line; default: the model's length, or {_DEFAULT_MAX_LENGTH}",
    )


def open_calibration_inputs(
    model_inputs: Sequence[NodeArg], arguments: argparse.Namespace
) -> CalibrationInputs:
    specs = arguments.inputs
    paths = get_input_paths(model_inputs, specs)
    has_images = any(path.is_dir() for path in paths)
    for name in _IMAGE_OPTIONS:
        if getattr(arguments, name) and not has_images:
            raise argparse.ArgumentError(None, f"--{name} needs a directory of images as DATA")
    if not arguments.tokenizer and (arguments.max_length or any(p.suffix == ".txt" for p in paths)):
        raise argparse.ArgumentError(None, "calibration on text needs --tokenizer")
    if (has_images or arguments.tokenizer) and len(specs) != 1:
        raise argparse.ArgumentError(None, "give one directory of images or one text file as DATA")
    if arguments.tokenizer:
        loaders = _open_text(model_inputs, paths[0], arguments)
        return CalibrationInputs(loaders, [*paths, arguments.tokenizer])
    if has_images:
        return _open_images(model_inputs, paths[0], arguments)
    return CalibrationInputs(_open_arrays(model_inputs, specs) if specs else [], paths)


def _parse_size(text: str) -> tuple[int, int]:
    height, separator, width = text.partition("x")
    return parse_positive_integer(height), parse_positive_integer(width if separator else height)


def _parse_channel_values(text: str) -> list[float]:
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        values = []
    if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
        raise argparse.ArgumentTypeError(f"{text!r} is not one number, or three between commas")
    return values


def _get_static_extent(model_input: NodeArg, axis: int) -> int | None:
    extent = model_input.shape[axis] if axis < len(model_input.shape) else None
    return extent if isinstance(extent, int) else None


def _open_arrays(model_inputs: Sequence[NodeArg], specs: Sequence[str]) -> list[FeedLoader]:
    """Split each array along its first axis, which is the batch axis or one more axis before it."""
    arrays = read_feed(model_inputs, specs)
    samples = {}
    for model_input in model_inputs:
        name = model_input.name
        if name not in arrays:
            raise ValueError(f"the calibration data lacks input {name!r}")
        array, batch_size = arrays[name], _get_static_extent(model_input, 0) or 1
        if array.ndim == 0:
            raise ValueError(f"input {name!r} needs one value per sample, not a scalar")
        if array.ndim != len(model_input.shape) + 1:
            count = len(array) // batch_size
            array = array[: count * batch_size].reshape(count, batch_size, *array.shape[1:])
        samples[name] = array
    counts = {name: len(array) for name, array in samples.items()}
    if len(set(counts.values())) != 1 or not all(counts.values()):
        raise ValueError(f"the inputs must have equal, positive sample counts, not {counts}")

    def load_feed(index: int) -> Feed:
        return {name: array[index, ...] for name, array in samples.items()}

    return [partial(load_feed, index) for index in range(max(counts.values()))]


def _open_images(
    model_inputs: Sequence[NodeArg], directory: Path, arguments: argparse.Namespace
) -> CalibrationInputs:
    require_extra("PIL", "quantize", "a directory of images")
    if len(model_inputs) != 1 or len(model_inputs[0].shape) != 4:
        shapes = {entry.name: entry.shape for entry in model_inputs}
        raise ValueError(f"images need a model with one input of rank 4, not {shapes}")
    model_input = model_inputs[0]
    batch_size, *extents = (_get_static_extent(model_input, axis) for axis in range(4))
    is_channels_last = extents[0] not in (1, 3) and extents[2] in (1, 3)
    channel_count, height, width = (extents[2], *extents[:2]) if is_channels_last else extents
    height, width = arguments.size or (height, width)
    if not height or not width:
        raise ValueError(f"input {model_input.name!r} has no fixed image size: give --size")
    mean, std = np.float32(arguments.mean or 0), np.float32(arguments.std or 1)
    if not np.all(std > 0):
        raise ValueError(f"--std must be positive, not {arguments.std}")
    dtype = get_dtype(model_input)
    if dtype.kind != "f" and (arguments.mean or arguments.std):
        raise ValueError(f"--mean and --std do not apply to the {dtype} input {model_input.name!r}")
    paths = sorted(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in _IMAGE_SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    )
    batch_size = batch_size or 1
    if len(paths) < batch_size:
        raise ValueError(f"{directory} has {len(paths)} files that end in {_IMAGE_SUFFIXES}")

    def load_feed(first_index: int) -> Feed:
        batch_paths = paths[first_index : first_index + batch_size]
        pixels = np.stack([_read_image(p, channel_count == 1, height, width) for p in batch_paths])
        if dtype.kind == "f":
            pixels = (pixels / np.float32(255) - mean) / std
        pixels = pixels if is_channels_last else pixels.transpose(0, 3, 1, 2)
        return {model_input.name: pixels.astype(dtype)}

    first_indices = range(0, len(paths) - batch_size + 1, batch_size)
    return CalibrationInputs([partial(load_feed, index) for index in first_indices], paths)


def _read_image(path: Path, is_grayscale: bool, height: int, width: int) -> Any:
    """Return uint8 [height, width, channel]: the upright image, resized and center-cropped."""
    image_module, image_ops = map(importlib.import_module, ("PIL.Image", "PIL.ImageOps"))
    try:
        with image_module.open(path) as file:
            image = image_ops.exif_transpose(file)
            if image.mode.startswith("I;16"):  # `convert` would saturate 16-bit pixels
                image = image_module.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGBA").convert("L" if is_grayscale else "RGB")
    except (OSError, image_module.DecompressionBombError) as error:
        raise ValueError(f"cannot read the image {path}: {error}") from error
    image = image_ops.fit(image, (width, height), image_module.Resampling.BILINEAR)
    return np.asarray(image).reshape(height, width, -1)


def _open_text(
    model_inputs: Sequence[NodeArg], path: Path, arguments: argparse.Namespace
) -> list[FeedLoader]:
    require_extra("tokenizers", "quantize", "--tokenizer")
    if unknown_names := [entry.name for entry in model_inputs if entry.name not in _TOKEN_FIELDS]:
        raise ValueError(f"a tokenizer gives {[*_TOKEN_FIELDS]}, not the inputs {unknown_names}")
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: {error}") from error
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not lines:
        raise ValueError(f"{path} has no text")
    static_length = _get_static_extent(model_inputs[0], 1)
    max_length = arguments.max_length or static_length or _DEFAULT_MAX_LENGTH
    tokenizer = _load_tokenizer(arguments.tokenizer, max_length, static_length)

    def load_feed(line: str) -> Feed:
        (encoding,) = tokenizer.encode_batch([line])
        return {
            entry.name: np.array([getattr(encoding, _TOKEN_FIELDS[entry.name])], get_dtype(entry))
            for entry in model_inputs
        }

    return [partial(load_feed, line) for line in lines]


def _load_tokenizer(path: Path, max_length: int, padded_length: int | None) -> Any:
    """Truncation and padding are set in the JSON, which `tokenizers` 0.x and 1.x both read."""
    data = path.read_bytes()
    try:
        config = json.loads(data)
        truncation = {"direction": "Right", "strategy": "LongestFirst", "stride": 0}
        config["truncation"] = truncation | {"max_length": max_length}
        padding = {"direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
        padding |= (config.get("padding") or {}) | {"strategy": {"Fixed": padded_length}}
        config["padding"] = padding if padded_length else None
        tokenizer = importlib.import_module("tokenizers").Tokenizer.from_str(json.dumps(config))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as error:  # `tokenizers` raises the base class
        raise ValueError(f"cannot read the tokenizer {path}: {error}") from error
