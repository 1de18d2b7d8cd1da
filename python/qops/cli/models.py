"""Resolve a MODEL argument to local files, and load it with the command's options."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import qops
from qops.cli import hub
from qops.cli.arguments import parse_positive_integer
from qops.compiler import CompilerOptions
from qops.errors import ModelError
from qops.onnx.external_data import list_external_locations
from qops.session import InferenceSession

MODEL_HELP = f"an .onnx file, or {hub.URI_FORMAT} on Hugging Face"


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)


def add_compiler_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--per-token", action="store_true", help="give each token its own scale and skip padding"
    )
    parser.add_argument(
        "--quantize", action="store_true", help="run a float model's matrix products in int8"
    )


def add_threads_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=parse_positive_integer, metavar="N", help="default: every usable core"
    )


def get_compiler_options(arguments: argparse.Namespace) -> CompilerOptions:
    return CompilerOptions(per_token=arguments.per_token, quantize=arguments.quantize)


def resolve_model_path(address: str) -> str:
    """Return the local path for `address`, after downloading a model that is on Hugging Face."""
    if "://" in address:
        with prefix_model_errors(address):
            return hub.download_model(address)
    directory, separator, _ = address.partition("/")
    if separator and directory and not os.path.exists(directory):
        raise FileNotFoundError(f"{address}: No such file; on Hugging Face, write {hub.URI_FORMAT}")
    return address


def iterate_model_files(model_path: str) -> Iterator[Path]:
    """Yield `model_path`, and then the path of each of the model's external data files."""
    yield Path(model_path)
    for location in list_external_locations(model_path):
        yield Path(model_path).parent / location


def load_session(model_path: str, arguments: argparse.Namespace) -> InferenceSession:
    if arguments.threads:
        qops.set_num_threads(arguments.threads)
    with prefix_model_errors(arguments.model):
        return InferenceSession(
            model_path, per_token=arguments.per_token, quantize=arguments.quantize
        )


@contextmanager
def prefix_model_errors(address: str) -> Iterator[None]:
    """Prefix the message of a ModelError that the block raises with `address`."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{address}: {error}") from error
