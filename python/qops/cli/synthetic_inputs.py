"""Generate the model inputs that the command line does not supply."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.cli.arguments import parse_positive_integer
from qops.cli.inputs import Feed, describe_feed, get_dtype, read_feed
from qops.cli.terminal import Report
from qops.feeds import NodeArg

_DEFAULT_IMAGE_SHAPE = (1, 3, 224, 224)
_DEFAULT_EXTENT = 128


def add_shape_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape",
        type=_parse_shape_option,
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="size a synthetic input (image=1x3x96x96) or a named dimension (batch=8)",
    )


def build_feed(
    model_inputs: Sequence[NodeArg], arguments: argparse.Namespace
) -> tuple[Feed, Report]:
    """Read `arguments.inputs` and generate the other inputs. Return the feed and its report."""
    file_feed = read_feed(model_inputs, arguments.inputs)
    missing_inputs = [entry for entry in model_inputs if entry.name not in file_feed]
    shapes = _resolve_shapes(model_inputs, missing_inputs, file_feed, dict(arguments.shape))
    rng = np.random.default_rng(0)
    synthetic_feed = {entry.name: _generate_input(entry, shapes, rng) for entry in missing_inputs}
    feed_report = describe_feed(file_feed) | describe_feed(synthetic_feed, is_synthetic=True)
    return file_feed | synthetic_feed, feed_report


def _parse_shape_option(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, extents = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not NAME=SIZE, such as image=1x3x96x96 or batch=8"
        )
    return name, tuple(map(parse_positive_integer, extents.replace(",", "x").split("x")))


def _resolve_shapes(
    model_inputs: Sequence[NodeArg],
    missing_inputs: Sequence[NodeArg],
    file_feed: Feed,
    requested_shapes: Mapping[str, tuple[int, ...]],
) -> dict[str, tuple[int, ...]]:
    """Return `requested_shapes`, plus a 1-tuple for each symbol that a known shape determines."""
    missing_names = {entry.name for entry in missing_inputs}
    symbols = {dim for entry in missing_inputs for dim in entry.shape if isinstance(dim, str)}
    for name, shape in requested_shapes.items():
        if not missing_inputs:
            raise ValueError(f"--shape {name}: every input is given, so none is synthetic")
        if name not in missing_names | symbols:
            valid_names = sorted(missing_names | symbols)
            raise ValueError(f"--shape {name}: NAME must be one of {valid_names}")
        if name not in missing_names and len(shape) != 1:
            raise ValueError(f"--shape {name}: a dimension has one size, not {list(shape)}")
    known_shapes = {**requested_shapes, **{name: x.shape for name, x in file_feed.items()}}
    inferred_shapes: dict[str, tuple[int, ...]] = {
        symbol: (extent,)
        for entry in model_inputs
        for symbol, extent in zip(entry.shape, known_shapes.get(entry.name, ()), strict=False)
        if isinstance(symbol, str) and symbol not in missing_names
    }
    return inferred_shapes | dict(requested_shapes)


def _generate_input(
    model_input: NodeArg, shapes: dict[str, tuple[int, ...]], rng: np.random.Generator
) -> NDArray[Any]:
    """Add a default to `shapes` for each symbol that it lacks, for later inputs to share."""
    rank, dtype = len(model_input.shape), get_dtype(model_input)
    is_image = rank == len(_DEFAULT_IMAGE_SHAPE)
    default_shape = _DEFAULT_IMAGE_SHAPE if is_image else (1, *[_DEFAULT_EXTENT] * rank)
    shape = shapes.get(model_input.name) or tuple(
        shapes.setdefault(dim, (default,))[0] if isinstance(dim, str) else dim or default
        for dim, default in zip(model_input.shape, default_shape, strict=False)
    )
    if "mask" in model_input.name or dtype.kind == "b":
        return np.ones(shape, dtype)
    if dtype.kind == "f":
        return rng.standard_normal(shape, np.float32).astype(dtype, copy=False)
    if dtype.itemsize == 1:
        return rng.integers(0, 256, shape, np.uint8).view(dtype)
    return np.zeros(shape, dtype)  # index 0 is valid for every embedding table
