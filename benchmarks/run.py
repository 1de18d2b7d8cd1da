"""Run the benchmarks, and write each section's tables into the performance page.

    python benchmarks/run.py                              # every section
    python benchmarks/run.py models startup               # the named sections
    python benchmarks/run.py nodes --quick                # few rounds, printed only
    python benchmarks/run.py models --only 'MiniLM 1x'    # matching rows, printed only

A `Section` names a function that measures cases and returns Markdown. A `RunConfig` passes the
options to that function. `report` formats the tables and stores them under the CPU's class.
"""

import argparse
import dataclasses
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import model_comparisons
import node_sweep
import operator_report
import process_metrics
import qops
import report
from model_cases import EXTRA_CASES, FLOAT_CASES, MAIN_CASES, ModelCase
from run_config import DEFAULT_ROUND_COUNT, QUICK_ROUND_COUNT, RunConfig, SectionSkippedError

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
ALL_PEER_PACKAGES = ["onnxruntime", "openvino", "ai-edge-litert"]


@dataclasses.dataclass(frozen=True)
class Section:
    """`model_cases` name the model files to build, and `packages` the peers in the caption.

    A section with an `isa_cap` runs on that target, and only on a CPU that has a faster one.
    """

    measure: Callable[[RunConfig], str]
    model_cases: Sequence[ModelCase] = ()
    packages: Sequence[str] = ("onnxruntime",)
    isa_cap: str | None = None


SECTIONS = {
    "models": Section(model_comparisons.measure_main_models, MAIN_CASES, ALL_PEER_PACKAGES),
    "avx2": Section(model_comparisons.measure_capped_models, MAIN_CASES, ["openvino"], "avx2"),
    "extra": Section(model_comparisons.measure_extra_models, EXTRA_CASES, ALL_PEER_PACKAGES),
    "padded": Section(model_comparisons.measure_padded_batches, MAIN_CASES[-1:]),
    "float": Section(
        model_comparisons.measure_float_models, FLOAT_CASES, ["onnxruntime", "openvino"]
    ),
    "startup": Section(process_metrics.measure_startup, process_metrics.STARTUP_CASES),
    "shapes": Section(process_metrics.measure_new_shapes, process_metrics.SCALING_CASES),
    "scaling": Section(process_metrics.measure_batch_scaling, process_metrics.SCALING_CASES),
    "nodes": Section(node_sweep.measure_nodes),
    "operators": Section(operator_report.measure_operators, packages=["torch", "onnxruntime"]),
}


def parse_arguments(argv):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=", ".join(SECTIONS))
    parser.add_argument(
        "--models", type=Path, default=REPOSITORY_ROOT / "build/models", metavar="DIRECTORY"
    )
    parser.add_argument("--page", type=Path, default=REPOSITORY_ROOT / "docs/performance.md")
    parser.add_argument("--only", default="", metavar="REGEX", help="only print the matching rows")
    duration = parser.add_mutually_exclusive_group()
    duration.add_argument(
        "--rounds", type=int, default=DEFAULT_ROUND_COUNT, help="timing rounds per engine"
    )
    duration.add_argument(
        "--quick", action="store_true", help=f"run {QUICK_ROUND_COUNT} rounds, and only print"
    )
    arguments = parser.parse_intermixed_args(argv)
    if unknown_names := sorted(set(arguments.sections) - set(SECTIONS)):
        parser.error(f"unknown section {', '.join(unknown_names)}; choose {', '.join(SECTIONS)}")
    if arguments.rounds < 1:
        parser.error(f"--rounds must be at least 1; got {arguments.rounds}")
    if not arguments.page.is_file():
        parser.error(f"--page {arguments.page} is not a file")
    return arguments


def select_page(arguments):
    """Return the page to update, or None if the results would not be comparable with its tables."""
    if arguments.only or arguments.quick:
        return None
    isa, native_isa = qops.get_isa(), qops.available_isas()[-1]
    if isa != native_isa:
        reason = f"qops is capped at {isa}, but the peers can use {native_isa}"
    elif isa not in report.CPU_CLASS_BY_ISA:
        reason = f"the page has no CPU class for target {isa}"
    else:
        return report.Page(arguments.page, report.CPU_CLASS_BY_ISA[isa])
    print(f"Not updating {arguments.page}: {reason}", file=sys.stderr)
    return None


def measure_section(section, config):
    """Return the section's Markdown, with a caption that names the target that was timed."""
    if section.isa_cap and section.isa_cap not in qops.available_isas()[:-1]:
        raise SectionSkippedError(f"the CPU has no target above {section.isa_cap} to disable")
    config = dataclasses.replace(config, isa_cap=section.isa_cap)
    return f"{section.measure(config)}\n\n{report.format_caption(config, section.packages)}"


def main(argv=None):
    arguments = parse_arguments(argv)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle OpenBLAS threads would spin in the workers
    model_names = {case.model for name in arguments.sections for case in SECTIONS[name].model_cases}
    if model_names:
        from model_files import ensure_models  # slow to import, and every worker imports this file

        ensure_models(arguments.models, sorted(model_names))
    with tempfile.TemporaryDirectory() as scratch_directory:
        config = RunConfig(
            model_directory=arguments.models,
            scratch_directory=Path(scratch_directory),
            round_count=QUICK_ROUND_COUNT if arguments.quick else arguments.rounds,
            row_pattern=arguments.only,
            page=select_page(arguments),
        )
        for name in arguments.sections:
            start_time = time.monotonic()
            try:
                markdown = measure_section(SECTIONS[name], config)
            except SectionSkippedError as reason:
                print(f"Skipped {name}: {reason}", file=sys.stderr)
                continue
            print(
                f"\n## {name} ({time.monotonic() - start_time:.0f} s)\n\n{markdown}\n", flush=True
            )
            if config.page:
                config.page.replace_section(name, markdown)


if __name__ == "__main__":
    main()
