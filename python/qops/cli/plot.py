"""The figures that `qops compare --plot` and `qops quantize --plot` write."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ticker import MaxNLocator

from qops.cli.snr import EXACT_DB
from qops.cli.terminal import Report, escape_character, truncate_name
from qops.output_files import write_atomically

_BLUE, _GRAY, _RED = "#1f5fa8", "#9aa3ad", "#c8402f"


def plot_noise(report: Report, output_path: Path) -> None:
    with _create_figure(_format_title(report), 7.5, output_path) as figure:
        snr_axes, attribution_axes = figure.subplots(2, sharex=True)
        _plot_tensor_snr(snr_axes, report["layers"])
        _plot_attribution(attribution_axes, report["layers"], report["worst"])


def plot_sensitivity(report: Report, output_path: Path) -> None:
    snr_db = min(entry["snr_db"] for entry in report["outputs"].values())
    title = f"{_format_label(Path(report['output']).name)}: {snr_db:.1f} dB from the float model"
    layers = [layer for layer in report["layers"] if layer["snr_db"] is not None]
    bars: dict[tuple[str, str], dict[int, float]] = {}
    for index, layer in enumerate(layers):
        style = ("int8, smoothed", _BLUE) if layer["is_smoothed"] else ("int8", _GRAY)
        style = ("stays float", _RED) if layer["float_reason"] else style
        bars.setdefault(style, {})[index] = 100 * 10 ** (-layer["snr_db"] / 20)
    with _create_figure(title, 4.5, output_path) as figure:
        axes = figure.subplots()
        for (label, color), errors_percent in bars.items():
            axes.bar([*errors_percent], [*errors_percent.values()], color=color, label=label)
        axes.set_title("The outputs' error when only this layer is quantized", loc="left")
        axes.set_xlabel("Layer, in order of execution")
        axes.set_ylabel("RMS error, % of the signal")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(frameon=False)


@contextmanager
def _create_figure(title: str, height_inches: float, output_path: Path) -> Iterator[Figure]:
    """Yield an empty figure, and then style its axes and save it."""
    # Names from a model are plain text, never mathtext or TeX.
    with rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = Figure(figsize=(11, height_inches), layout="constrained")
        yield figure
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", alpha=0.3)
            axes.set_axisbelow(True)
        figure.suptitle(title, fontweight="bold")
        with write_atomically(output_path) as file:
            figure.savefig(file, format=output_path.suffix[1:].lower(), dpi=130)


def _format_title(report: Report) -> str:
    model_name = _format_label(Path(report["quantized"]).name)
    title = f"{model_name}: {min(report['outputs'].values()):.1f} dB from the float model"
    if report["output_channels"]:
        snr_db = min(entry["worst"][0]["snr_db"] for entry in report["output_channels"].values())
        title += f", {snr_db:.1f} dB in the worst channel"
    return title


def _format_label(name: str) -> str:
    """Truncate `name`, and escape each character for which the font has no glyph."""
    charmap = get_font(findfont(FontProperties())).get_charmap()
    return truncate_name("".join(c if ord(c) in charmap else escape_character(c) for c in name))


def _plot_tensor_snr(axes: Axes, layers: list[Report]) -> None:
    def get_series(key: str) -> list[float]:
        return [layer[key] if abs(layer[key]) < EXACT_DB else float("nan") for layer in layers]

    axes.plot(get_series("alone"), "o", color=_GRAY, markersize=4, label="this layer in isolation")
    axes.plot(get_series("so_far"), ".-", color=_BLUE, label="in the quantized model")
    axes.set_title("Each tensor's signal-to-noise ratio (higher is better)", loc="left")
    axes.set_ylabel("dB")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0)


def _plot_attribution(axes: Axes, layers: list[Report], worst_layers: list[Report]) -> None:
    errors_percent = [100 * 10 ** (-layer["at_output"] / 20) for layer in layers]
    axes.bar(range(len(layers)), errors_percent, color=_GRAY)
    for entry in worst_layers:
        index = entry["layer"]
        label = f"{index}: {_format_label(entry['tensor'])} ({layers[index]['op']})"
        bar = axes.bar(index, errors_percent[index], color=_RED, label=label)
        axes.bar_label(bar, [str(index)], fontsize=7)
    axes.set_title("The worst output's error when only this layer is quantized", loc="left")
    axes.set_xlabel("Layer, in order of execution")
    axes.set_ylabel("RMS error, % of the signal")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if worst_layers:
        axes.legend(title="Most accuracy is lost in", alignment="left", fontsize=9)
