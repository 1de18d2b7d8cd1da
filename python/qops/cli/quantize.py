"""Write an int8 version of a float model, and report its size, speed and accuracy."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

from qops.cli import models
from qops.cli.arguments import require_extra
from qops.cli.bench import measure_latency
from qops.cli.calibration_inputs import add_calibration_arguments, open_calibration_inputs
from qops.cli.inputs import Feed
from qops.cli.synthetic_inputs import add_shape_argument, build_feed
from qops.cli.terminal import Report, render_table, track_progress
from qops.output_files import validate_output_path
from qops.quantizer.driver import quantize_model
from qops.session import InferenceSession

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_TIMED_RUN_COUNT = 9


def configure_parser(parser: argparse.ArgumentParser) -> None:
    models.add_model_argument(parser)
    add_calibration_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.onnx")
    parser.add_argument(
        "--min-snr-db",
        type=float,
        metavar="DB",
        help="keep tensors float until every output has this signal-to-noise ratio",
    )
    parser.add_argument(
        "--weight-bits",
        type=int,
        choices=(4, 8),
        default=8,
        help="4 stores the weights of matrix products in blocks, and takes no DATA",
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw a .png, .svg or .pdf")
    add_shape_argument(parser)


def build_report(arguments: argparse.Namespace) -> Report:
    require_extra("onnx", "quantize", "qops quantize")
    if arguments.plot:
        require_extra("matplotlib", "plot", "--plot")
        if not arguments.inputs:
            raise argparse.ArgumentError(None, "--plot needs calibration DATA")
    model_path = models.resolve_model_path(arguments.model)
    with models.prefix_model_errors(arguments.model):
        float_session = InferenceSession(model_path)
    loaders, data_paths = open_calibration_inputs(float_session.get_inputs(), arguments)
    input_paths = [*data_paths, *models.iterate_model_files(model_path)]
    validate_output_path(arguments.output, (".onnx",), input_paths)
    validate_output_path(arguments.plot, _PLOT_SUFFIXES, input_paths)
    feed = loaders[0]() if loaders else build_feed(float_session.get_inputs(), arguments)[0]

    result = quantize_model(
        model_path,
        arguments.output,
        (load() for load in track_progress("Reading samples", loaders)) if loaders else None,
        weight_bits=arguments.weight_bits,
        min_snr_db=arguments.min_snr_db,
        track_progress=track_progress,
    )
    report: Report = result._asdict() | {
        "model": arguments.model,
        "weight_bits": arguments.weight_bits,
        "output": str(arguments.output),
        "outputs": {name: entry._asdict() for name, entry in result.outputs.items()},
        "layers": [layer._asdict() for layer in result.layers],
        "float_ms": _measure_median_ms("float", float_session, feed),
        "quantized_ms": _measure_median_ms("quantized", InferenceSession(arguments.output), feed),
        "plot": arguments.plot and str(arguments.plot),
    }
    if arguments.plot:
        from qops.cli.plot import plot_sensitivity

        plot_sensitivity(report, arguments.plot)
    return report


def render_report(report: Report) -> Iterator[str]:
    float_layers = [layer for layer in report["layers"] if layer["float_reason"]]
    layer_count = len(report["layers"])
    yield (
        f"Wrote {report['output']}: {layer_count - len(float_layers)} of {layer_count} layers "
        f"in int{report['weight_bits']}, with {report['mode']} scales"
    )
    sizes = [f"{report[key] / 1e6:.2f}" for key in ("float_bytes", "quantized_bytes")]
    times = [f"{report[key]:.3f}" if report[key] else "?" for key in ("float_ms", "quantized_ms")]
    yield ""
    yield from render_table(
        ["", ">Float", ">Quantized"], [("Size, MB", *sizes), ("Time, ms", *times)]
    )
    yield ""
    if report["outputs"]:
        yield (
            f"Signal-to-noise on {report['held_out_feed_count']} held-out samples, "
            f"after calibration on {report['calibration_feed_count']}:"
        )
        output_rows = [
            (name, f"{entry['snr_db']:.1f}", f"{entry['worst_channel_snr_db']:.1f}")
            for name, entry in report["outputs"].items()
        ]
        yield from render_table(["Output", ">dB", ">Worst channel"], output_rows)
    else:
        yield "Without calibration data, the timed input is synthetic and accuracy is unmeasured."
        yield "`qops compare` measures it on real inputs."
    if float_layers:
        layer_rows = [(x["name"], x["op"], x["float_reason"]) for x in float_layers]
        yield from ("", *render_table(["Stays float", "Operator", "Reason"], layer_rows))
    if report["plot"]:
        yield from ("", f"Wrote {report['plot']}")


def _measure_median_ms(label: str, session: InferenceSession, feed: Feed) -> float | None:
    """Return None if the model rejects `feed`, which only a synthetic feed can cause."""
    try:
        latency = measure_latency(label, lambda: session.run(None, feed), _TIMED_RUN_COUNT)
    except ValueError:
        return None
    return float(latency["p50_ms"])
