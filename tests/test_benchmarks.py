"""The benchmark harness: scoring, output validation and page updates, on fake measurements."""

import dataclasses
import importlib
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import qops

ROOT = Path(__file__).parent.parent
SECTION_PATTERN = re.compile(r"<!-- (\w+ \w+) -->\n(.*?)<!-- end -->", re.DOTALL)
AVX2_ISAS = ["portable", "avx2"]
VNNI_ISAS = [*AVX2_ISAS, "avx512", "avx512_vnni"]


@pytest.fixture(autouse=True)
def benchmarks_on_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


@pytest.fixture
def page_path(tmp_path):
    return Path(shutil.copy(ROOT / "docs" / "performance.md", tmp_path))


@pytest.fixture
def run_fake_benchmarks(page_path, monkeypatch):
    """A function that runs run.py as if on a CPU with `isas`, and returns the changed sections."""
    run = importlib.import_module("run")
    for name, section in run.SECTIONS.items():

        def measure_fake(config, name=name):
            return f"\\1 {name} cap={config.isa_cap} rounds={config.round_count}"

        fake = dataclasses.replace(section, measure=measure_fake, model_cases=(), packages=())
        monkeypatch.setitem(run.SECTIONS, name, fake)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # restores the variable, which main sets

    def run_main(isas, arguments="", active_isa=None):
        old_text = page_path.read_text()
        with monkeypatch.context() as patch:
            patch.setattr(qops, "available_isas", lambda: isas)
            patch.setattr(qops, "get_isa", lambda: active_isa or isas[-1])
            run.main([*arguments.split(), "--page", str(page_path)])
        new_text = page_path.read_text()
        assert SECTION_PATTERN.sub(r"\1", new_text) == SECTION_PATTERN.sub(r"\1", old_text)
        return dict(set(SECTION_PATTERN.findall(new_text)) - set(SECTION_PATTERN.findall(old_text)))

    return run_main


def test_speedup_is_relative_to_the_fastest_peer_and_includes_losses():
    from model_comparisons import format_comparison

    results = {
        "faster": {"qops": 1.0, "onnxruntime": 9.0, "xnnpack": 8.0},
        "slower": {"qops": 250.0, "onnxruntime": 125.0},
    }
    assert format_comparison("T", results).splitlines()[2:] == [
        "| faster | 1.00 | 9.00 | 8.00 | 8.00x |",
        "| slower | 250 | 125 |  | 0.50x |",
        "| **Geometric mean** |  |  |  | **2.00x** |",
    ]


def test_node_summary_counts_and_names_the_slow_rows():
    from node_sweep import format_node_results

    peer_seconds = {"Add a": 8e-6, "Add b": 0.5e-6, "Exp c": 0.8e-6}
    results = {name: {"qops": 1e-6, "onnxruntime": s} for name, s in peer_seconds.items()}
    lines = format_node_results(results).splitlines()
    assert lines[0] == "Of 3 nodes, qops runs 2 under 0.9x and 1 under 0.7x."
    assert "| Add | 2 | 2.00x | 0.50x | 8.00x |" in lines
    assert "qops is slower on: `Add b` (0.50x), `Exp c` (0.80x)." in lines
    assert "| Exp c | 1.00 | 0.80 | 0.80x |" in lines


def test_each_cpu_class_rewrites_all_of_its_sections_and_no_others(run_fake_benchmarks, page_path):
    markers = dict(SECTION_PATTERN.findall(page_path.read_text()))
    for cpu_class, isas in ("AVX2", AVX2_ISAS), ("VNNI", VNNI_ISAS):
        changed = run_fake_benchmarks(isas)
        assert set(changed) == {marker for marker in markers if marker.endswith(cpu_class)}
        for marker, body in changed.items():
            assert body.startswith(f"\\1 {marker.split()[0]} ")
        assert run_fake_benchmarks(isas) == {}


def test_only_the_named_sections_are_rewritten(run_fake_benchmarks):
    assert set(run_fake_benchmarks(AVX2_ISAS, "float nodes")) == {"float AVX2", "nodes AVX2"}
    assert set(run_fake_benchmarks([*AVX2_ISAS, "avx2_vnni"], "nodes")) == {"nodes VNNI"}


def test_captions_name_the_timed_target_and_a_nondefault_round_count(run_fake_benchmarks):
    changed = run_fake_benchmarks(VNNI_ISAS, "avx2 models --rounds 9")
    assert re.search(
        r"cap=avx2 rounds=9.*capped at `avx2`;.*--rounds 9", changed["avx2 VNNI"], re.S
    )
    assert "avx512_vnni" not in changed["avx2 VNNI"]
    assert re.search(r"cap=None.*cores, `avx512_vnni`;", changed["models VNNI"], re.S)


@pytest.mark.parametrize(
    ("isas", "arguments", "active_isa", "expected_output"),
    [
        (AVX2_ISAS, "--quick", None, "nodes cap=None rounds=3"),
        (AVX2_ISAS, "--only MatMul", None, "nodes cap=None rounds=25"),
        (AVX2_ISAS, "avx2", None, "no target above avx2"),
        (VNNI_ISAS, "", "avx2", "qops is capped at avx2"),
        (VNNI_ISAS[:-1], "", None, "no CPU class for target avx512"),
        (["portable", "neon"], "", None, "no CPU class for target neon"),
    ],
)
def test_incomparable_runs_leave_the_page_unchanged(
    run_fake_benchmarks, capsys, isas, arguments, active_isa, expected_output
):
    assert run_fake_benchmarks(isas, arguments, active_isa) == {}
    assert expected_output in "".join(capsys.readouterr())


def test_each_cpu_class_has_its_own_chart(page_path):
    from report import Page

    assert Page(page_path, "AVX2").chart_path == page_path.with_name("performance-avx2.svg")
    assert Page(page_path, "VNNI").chart_path == page_path.with_name("performance-vnni.svg")


@pytest.mark.parametrize("start_marker", ["", "<!-- nodes AVX2 -->\n"])
def test_a_missing_marker_is_an_error_and_loses_no_text(page_path, start_marker):
    from report import Page

    text = f"{start_marker}prose\n<!-- nodes VNNI -->\ntable\n<!-- end -->\n"
    page_path.write_text(text)
    with pytest.raises(ValueError, match="no section from <!-- nodes AVX2 -->"):
        Page(page_path, "AVX2").replace_section("nodes", "new table")
    assert page_path.read_text() == text


@pytest.mark.parametrize("actual", [[1.0, 1.1], [1.0, np.nan], [1.0]])
def test_a_wrong_output_fails_validation(actual):
    from accuracy import check_agreement

    check_agreement("case", np.ones(2), np.array([1.0, 1.001]), 40)
    with pytest.raises(AssertionError, match=r"case: .*expected"):
        check_agreement("case", np.ones(2), np.array(actual), 40)


def test_node_cases_are_valid_models_with_unique_names():
    from node_cases import list_node_cases

    cases = list_node_cases()
    assert len(set(map(str, cases))) == len(cases)
    for case in cases:
        model = onnx.shape_inference.infer_shapes(case.build_model()[0], True, strict_mode=True)
        onnx.checker.check_model(model)
