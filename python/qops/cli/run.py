"""Run a model on .npy or .npz inputs."""

from __future__ import annotations

import argparse
import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.cli import models
from qops.cli.inputs import (
    Feed,
    add_input_argument,
    append_shapes_to_errors,
    describe_array,
    describe_feed,
    get_input_paths,
    read_feed,
    render_inputs,
)
from qops.cli.terminal import Report, render_table
from qops.output_files import validate_output_path, write_atomically

_STATISTICS = ("min", "mean", "max")


def configure_parser(parser: argparse.ArgumentParser) -> None:
    models.add_model_argument(parser)
    models.add_compiler_arguments(parser)
    models.add_threads_argument(parser)
    add_input_argument(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="write a .npz, or a .npy for one output"
    )
    parser.add_argument(
        "--select", action="append", metavar="NAME", help="keep only this output; may be repeated"
    )


def build_report(arguments: argparse.Namespace) -> Report:
    output_path, model_path = arguments.output, models.resolve_model_path(arguments.model)
    session = models.load_session(model_path, arguments)
    model_inputs = session.get_inputs()
    output_names = list(
        dict.fromkeys(arguments.select or (output.name for output in session.get_outputs()))
    )
    if output_path:
        input_paths = itertools.chain(
            get_input_paths(model_inputs, arguments.inputs), models.iterate_model_files(model_path)
        )
        validate_output_path(output_path, (".npy", ".npz"), input_paths)
        _validate_output_names(output_path, output_names)
    feed = read_feed(model_inputs, arguments.inputs)
    feed_report = describe_feed(feed)
    with append_shapes_to_errors(feed_report):
        outputs = dict(zip(output_names, session.run(output_names, feed), strict=True))
    if output_path:
        _write_outputs(output_path, outputs)
    return {
        "inputs": feed_report,
        "outputs": {
            name: describe_array(array) | _compute_statistics(array)
            for name, array in outputs.items()
        },
        "written": output_path and str(output_path),
    }


def render_report(report: Report) -> Iterator[str]:
    rows = []
    for name, output in report["outputs"].items():
        statistics = ("" if output[key] is None else f"{output[key]:.5g}" for key in _STATISTICS)
        rows.append((name, output["type"], output["shape"], *statistics, output["not_finite"]))
    yield from (*render_inputs(report["inputs"]), "")
    yield from render_table(
        ["Output", "Type", "Shape", ">Min", ">Mean", ">Max", ">NaN or inf"], rows
    )
    yield ""
    yield f"Wrote {report['written']}" if report["written"] else "Add -o FILE.npz to save these."


def _validate_output_names(output_path: Path, output_names: list[str]) -> None:
    hint = "choose one with --select NAME and write a .npy"
    if output_path.suffix.lower() == ".npy":
        if len(output_names) != 1:
            raise ValueError(f"the outputs are {output_names}: write a .npz, or {hint}")
        return
    for name in output_names:
        # A member name becomes a path when the archive is extracted.
        if not name.isprintable() or ".." in name.replace("\\", "/").split("/"):
            raise ValueError(f"output {name!r} is not a safe archive member name: {hint}")


def _write_outputs(output_path: Path, outputs: Feed) -> None:
    with write_atomically(output_path) as file:
        if output_path.suffix.lower() == ".npy":
            np.save(file, next(iter(outputs.values())))
            return
        # An output named "file" would collide with np.savez's first parameter.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def _compute_statistics(array: NDArray[Any]) -> Report:
    values = array[np.isfinite(array)].astype(np.float64)
    return {key: float(getattr(values, key)()) if values.size else None for key in _STATISTICS}
