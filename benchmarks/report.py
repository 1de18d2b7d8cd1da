"""Format results as Markdown tables and a chart, and store them in the performance page."""

import importlib.metadata
import re
import statistics
from dataclasses import dataclass
from pathlib import Path

from model_engines import ENGINE_TITLES
from qops.cli.info import describe_machine
from run_config import DEFAULT_ROUND_COUNT

CPU_CLASS_BY_ISA = {"avx2": "AVX2", "avx2_vnni": "VNNI", "avx512_vnni": "VNNI"}
ENGINE_COLORS = {
    "qops": "#1f5fa8",
    "onnxruntime": "#e0913a",
    "openvino": "#8d99a6",
    "xnnpack": "#6fae7c",
}


@dataclass(frozen=True)
class Page:
    """The sections of the Markdown file at `path` that belong to `cpu_class`.

    A section lies between the lines `<!-- NAME CPU_CLASS -->` and `<!-- end -->`.
    """

    path: Path
    cpu_class: str

    @property
    def chart_path(self):
        return self.path.with_name(f"{self.path.stem}-{self.cpu_class.lower()}.svg")

    def replace_section(self, name, markdown):
        marker = f"<!-- {name} {self.cpu_class} -->"
        # The body may not contain a marker, so a missing end marker cannot delete the next section.
        body = re.compile(rf"(?<={marker}\n)(?:(?!<!--).)*(?=<!-- end -->)", re.DOTALL)
        text, match_count = body.subn(lambda _: f"{markdown}\n", self.path.read_text("utf-8"), 1)
        if not match_count:
            raise ValueError(f"{self.path} has no section from {marker} to <!-- end -->")
        self.path.write_text(text, "utf-8")


def compute_speedup(times):
    """Return the fastest peer's time divided by qops's. `times` maps engines to times."""
    return min(time for engine, time in times.items() if engine != "qops") / times["qops"]


def format_cell(value):
    """Format a float with about three significant digits, and None as an empty cell."""
    if isinstance(value, float):
        return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"
    return "" if value is None else str(value)


def format_row(cells):
    return f"| {' | '.join(map(format_cell, cells))} |"


def format_table(headers, rows):
    alignments = ["---", *["--:"] * (len(headers) - 1)]
    return "\n".join(map(format_row, [headers, alignments, *rows]))


def format_sweep(speedups, headers, rows):
    """Return a summary per operator, the slower rows, and the collapsed table of all `rows`.

    `speedups` maps each row's name, whose first word is the operator, to qops's speedup.
    """
    groups = {}
    for name, speedup in speedups.items():
        groups.setdefault(name.split()[0], []).append(speedup)
    groups["**All**"] = list(speedups.values())
    aggregates = statistics.geometric_mean, min, max
    summary_rows = [
        [operator, len(group), *(f"{aggregate(group):.2f}x" for aggregate in aggregates)]
        for operator, group in groups.items()
    ]
    slower_rows = [
        f"`{name}` ({speedup:.2f}x)" for name, speedup in speedups.items() if speedup < 1
    ]
    blocks = [
        format_table(["Operator", "Rows", "Geometric mean", "Worst", "Best"], summary_rows),
        f"qops is slower on: {', '.join(slower_rows)}."
        if slower_rows
        else "qops is slower on no row.",
        f"<details><summary>Every row</summary>\n\n{format_table(headers, rows)}\n\n</details>",
    ]
    return "\n\n".join(blocks)


def format_caption(config, packages):
    """Describe the machine, the target and the versions with which one section was measured."""
    machine = describe_machine()
    target = f"capped at `{config.isa_cap}`" if config.isa_cap else f"`{machine['target']}`"
    versions = "".join(f", {name} {importlib.metadata.version(name)}" for name in packages)
    clauses = [
        f"{machine['cpu']}, {machine['threads']} cores, {target}",
        f"Python {machine['python']}, qops {machine['version']}{versions}",
    ]
    if config.round_count != DEFAULT_ROUND_COUNT:
        clauses.append(f"`--rounds {config.round_count}`")
    return f"*{'; '.join(clauses)}.*"


def draw_chart(path, panels):
    """Save an SVG bar chart. `panels` maps a title to each case's milliseconds by engine."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 5.6), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharex=True, sharey=True)
    for axes, (title, results) in zip(all_axes, panels.items(), strict=True):
        for row_index, times in enumerate(results.values()):
            peer_ms = compute_speedup(times) * times["qops"]
            for bar_index, (engine, ms) in enumerate(times.items()):
                y = row_index + 0.2 * (bar_index - (len(times) - 1) / 2)
                label = ENGINE_TITLES[engine]
                bar = axes.barh(y, peer_ms / ms, 0.19, color=ENGINE_COLORS[engine], label=label)
                if engine == "qops":
                    axes.bar_label(bar, fmt="%.2fx", padding=3, fontweight="bold")
        axes.axvline(1, color="black", linewidth=0.6)
        axes.set_yticks(range(len(results)), list(results))
        axes.set_ylim(len(results) - 0.5, -0.5)
        axes.margins(x=0.15)
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    handles, labels = all_axes[0].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=4, frameon=False)
    machine = describe_machine()
    cpu_label = f"{machine['cpu']}, {machine['target']}"
    figure.supxlabel(
        f"Speed over the fastest other engine; longer is better ({cpu_label})", fontsize=10
    )
    with rc_context({"svg.hashsalt": "qops", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
