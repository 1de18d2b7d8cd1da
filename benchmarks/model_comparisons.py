"""The sections in which the engines run one model on one input, in interleaved rounds."""

import statistics

import numpy as np

from accuracy import check_agreement, tokenize_sentences
from model_cases import EXTRA_CASES, FLOAT_CASES, MAIN_CASES
from model_engines import ENGINE_TITLES, load_onnxruntime
from report import compute_speedup, draw_chart, format_table
from timing import Variant, time_variants

# For each peer, the model formats that it is timed on.
TEXT_PEER_FORMATS = {"onnxruntime": ["dyn"], "openvino": ["dyn", "f32"]}
IMAGE_PEER_FORMATS = {"onnxruntime": ["qdq", "qop"], "openvino": ["qdq"], "xnnpack": ["qop"]}
FLOAT_PEER_FORMATS = {"onnxruntime": ["f32"], "openvino": ["f32"]}
# The int8 threshold detects only gross errors: correct MobileNetV3 outputs differ almost as much.
MIN_INT8_AGREEMENT_DB = 6
MIN_FLOAT_AGREEMENT_DB = 60


def list_variants(config, case):
    """Return a Variant for each engine and model format that `case` is timed on."""
    if case.is_float:
        peer_formats = FLOAT_PEER_FORMATS
    else:
        peer_formats = TEXT_PEER_FORMATS if case.is_text else IMAGE_PEER_FORMATS
    if config.isa_cap:  # ONNX Runtime and XNNPACK cannot be capped
        peer_formats = {"openvino": peer_formats["openvino"]}
    engine_formats = {"qops": case.formats} | peer_formats
    paths = {
        model_format: case.prepare_model_file(config, model_format)
        for model_format in set().union(*engine_formats.values())
    }
    # OpenVINO defaults to bf16 where the CPU has it. That is not float32, and the cap forbids it.
    options = {"openvino": {"force_float32": case.is_float or bool(config.isa_cap)}}
    return [
        Variant(engine, paths[model_format], options.get(engine, {}))
        for engine, formats in engine_formats.items()
        for model_format in formats
    ]


def compare_engines(config, case, thread_count):
    """Return milliseconds by engine: each peer's fastest format, and qops's slowest."""
    variants, feed = list_variants(config, case), case.make_feed(config.model_directory)
    min_agreement_db = MIN_FLOAT_AGREEMENT_DB if case.is_float else MIN_INT8_AGREEMENT_DB
    timings, times = time_variants(config, variants, feed, thread_count), {}
    for variant, timing in zip(variants, timings, strict=True):
        times.setdefault(variant.engine, []).append(timing.milliseconds)
        if variant.engine == "qops":
            expected = load_onnxruntime(variant.path, feed, 1, exact_sums=True)(feed)
            check_agreement(variant.path, expected, timing.output, min_agreement_db)
    return {engine: (max if engine == "qops" else min)(ms) for engine, ms in times.items()}


def compare_cases(config, cases, thread_count):
    """Return, by case name, the milliseconds by engine."""
    selected_cases = config.select_cases(f"{thread_count} thread(s)", cases)
    return {str(case): compare_engines(config, case, thread_count) for case in selected_cases}


def format_comparison(title, results):
    engines = [e for e in ENGINE_TITLES if any(e in times for times in results.values())]
    rows = [
        [case, *(times.get(engine) for engine in engines), f"{compute_speedup(times):.2f}x"]
        for case, times in results.items()
    ]
    geometric_mean = statistics.geometric_mean(map(compute_speedup, results.values()))
    rows.append(["**Geometric mean**", *[None] * len(engines), f"**{geometric_mean:.2f}x**"])
    return format_table([f"{title}, ms", *map(ENGINE_TITLES.get, engines), "Speedup"], rows)


def measure_main_models(config):
    thread_counts = {"One thread": 1, "Two threads": 2}
    panels = {title: compare_cases(config, MAIN_CASES, n) for title, n in thread_counts.items()}
    blocks = [format_comparison(title, results) for title, results in panels.items()]
    if config.page:
        chart_path = config.page.chart_path
        draw_chart(chart_path, panels)
        blocks.insert(
            0, f"![Each engine's speed over the fastest other engine's]({chart_path.name})"
        )
    return "\n\n".join(blocks)


def measure_capped_models(config):
    return format_comparison(config.isa_cap.upper(), compare_cases(config, MAIN_CASES, 1))


def measure_extra_models(config):
    return format_comparison("One thread", compare_cases(config, EXTRA_CASES, 1))


def measure_float_models(config):
    return format_comparison("One thread", compare_cases(config, FLOAT_CASES, 1))


def measure_padded_batches(config):
    """Time MiniLM on batches that are padded to the length of their longest sentence."""
    path = config.model_directory / "minilm.dyn.onnx"
    full_feed = tokenize_sentences(config.model_directory / "minilm.tokenizer.json")
    lengths = full_feed["attention_mask"].sum(axis=1)
    order = np.argsort(lengths, kind="stable")
    feeds = {}
    for title, indices in {"mixed lengths": order, "similar lengths": order[4:-4]}.items():
        length = lengths[indices].max()
        feed = {name: array[indices, :length] for name, array in full_feed.items()}
        feeds[f"{len(indices)}x{length}, {title}"] = feed
    variants = [
        Variant("qops", path, {"per_token": True}),
        Variant("qops", path),
        Variant("onnxruntime", path),
    ]
    rows = []
    for case in config.select_cases("padded", feeds):
        times = [timing.milliseconds for timing in time_variants(config, variants, feeds[case], 1)]
        padding_fraction = 1 - feeds[case]["attention_mask"].mean()
        rows.append([case, f"{padding_fraction:.0%}", *times, f"{times[2] / times[0]:.2f}x"])
    headers = ["MiniLM, ms", "Padding", "qops, per token", "qops", "ONNX Runtime", "Speedup"]
    return format_table(headers, rows)
