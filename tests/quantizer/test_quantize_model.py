"""`quantize_model`, checked against ONNX Runtime on the float model and on the result."""

import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest

import qops
from qops.quantizer import editor

CONVOLUTIONAL = """
network (float[N, 3, 12, 12] x) => (float[N, 10] y) {
    c1 = Conv <pads = [1, 1, 1, 1]> (x, w1)
    n1 = BatchNormalization (c1, gamma, beta, beta, variance)
    r1 = Relu (n1)
    c2 = Conv <group = 16, pads = [1, 1, 1, 1]> (r1, w2)
    g2 = HardSigmoid (c2)
    h2 = Mul (c2, g2)
    pooled = GlobalAveragePool (h2)
    gate = Sigmoid (pooled)
    gated = Mul (h2, gate)
    c3 = Conv (gated, w3)
    c4 = Conv (c3, w4)
    sum = Add (c4, c3)
    r4 = Relu (sum)
    c5 = Conv <group = 2> (r4, w5)
    flat = Flatten <axis = 1> (c5)
    y = Gemm <alpha = 0.5, beta = 2.0> (flat, w6, b6)
}"""
TRANSFORMER = """
network (float[N, 24, 16] x) => (float[N, 24, 16] y) {
    n = LayerNormalization (x, outliers, beta)
    a = MatMul (n, inverse_outliers)
    b = Add (beta, a)
    t = Tanh (b)
    c = MatMul (t, square)
    d = Mul (c, variance)
    y = Add (d, x)
}"""
LINEAR = "network (float[N, 512, 16] x) => (float[N, 512, 16] y) { y = MatMul (x, square) }"
# `p` has a heavy tail in every channel, so 8 bits round most of its elements to zero.
SENSITIVE = """
network (float[N, 64, 16] x) => (float[N, 64, 16] y) {
    a = MatMul (x, square)
    p = Pow (x, seven)
    b = MatMul (p, square)
    t = Tanh (b)
    y = Add (a, t)
}"""


def make_weights():
    rng = np.random.default_rng(0)
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 1, 3, 3), "w3": (16, 16, 1, 1), "w4": (16, 16, 1, 1)}
    shapes |= {
        "w5": (16, 8, 1, 1),
        "w6": (16 * 144, 10),
        "b6": (10,),
        "beta": (16,),
        "square": (16, 16),
    }
    weights = {name: rng.normal(0, 0.25, shape) for name, shape in shapes.items()}
    outliers = np.geomspace(1, 100, 16)
    weights |= {"gamma": outliers, "outliers": outliers, "variance": rng.uniform(0.5, 2, 16)}
    weights["w2"] /= outliers.reshape(-1, 1, 1, 1)
    weights |= {"inverse_outliers": weights["square"] / outliers[:, None], "seven": 7}
    return {name: np.asarray(array, np.float32) for name, array in weights.items()}


def make_model(text, opset=17):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]>{text}')
    used_names = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name)
        for name, array in make_weights().items()
        if name in used_names
    )
    return model.SerializeToString()


def generate_feeds(model, count, seed=1):
    shape = [1, *qops.InferenceSession(model).get_inputs()[0].shape[1:]]
    rng = np.random.default_rng(seed)
    return ({"x": rng.standard_normal(shape, np.float32)} for _ in range(count))


def run_onnxruntime(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options).run(None, feed)[0]


def measure_snrs_db(model, path):
    """Return the SNR of the file `path` in qops and in ONNX Runtime, on unseen inputs."""
    onnx.checker.check_model(path, full_check=True)
    feed = {"x": np.concatenate([feed["x"] for feed in generate_feeds(model, 16, seed=2)])}
    expected = run_onnxruntime(model, feed)
    results = qops.InferenceSession(path).run(None, feed)[0], run_onnxruntime(path, feed)
    return [10 * np.log10(np.sum(expected**2) / np.sum((expected - y) ** 2)) for y in results]


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "int8.onnx"


@pytest.mark.parametrize(
    ("text", "opset"), [(CONVOLUTIONAL, 17), (CONVOLUTIONAL, 11), (TRANSFORMER, 17)]
)
def test_static_model_is_accurate_in_both_runtimes(output_path, text, opset):
    model = make_model(text, opset)
    report = qops.quantize_model(model, output_path, generate_feeds(model, 40))
    assert min(measure_snrs_db(model, output_path)) > 30
    assert (report.calibration_feed_count, report.held_out_feed_count) == (32, 8)
    assert report.quantized_bytes == output_path.stat().st_size
    assert report.outputs["y"].snr_db > 30
    assert any(layer.is_smoothed for layer in report.layers)
    steps = qops.InferenceSession(output_path).profile(next(generate_feeds(model, 1)), runs=1)
    integer_count = sum("int8" in step.kernel for step in steps)
    assert integer_count == sum(not layer.float_reason for layer in report.layers) >= 2
    assert "BatchNormalization" not in {node.op_type for node in onnx.load(output_path).graph.node}


def test_smoothing_folds_into_layer_normalization(output_path):
    model = make_model(TRANSFORMER)
    qops.quantize_model(model, output_path, generate_feeds(model, 10))
    nodes = [node for node in onnx.load(output_path).graph.node if "Dequantize" not in node.op_type]
    assert [node.op_type for node in nodes[:3]] == [
        "LayerNormalization",
        "QuantizeLinear",
        "MatMul",
    ]
    assert nodes[0].output == ["n_smoothed"]


def test_signed_inputs_get_weights_whose_pairs_fit_int16(output_path):
    model = make_model(LINEAR)
    for offset, expected in ((0, 64), (30, 127)):
        feeds = ({"x": feed["x"] + offset} for feed in generate_feeds(model, 8))
        qops.quantize_model(model, output_path, feeds)
        arrays = map(onnx.numpy_helper.to_array, onnx.load(output_path).graph.initializer)
        assert max(np.abs(x).max() for x in arrays if x.dtype == np.int8) == expected


def test_bias_correction_restores_the_mean_output(output_path):
    model = make_model(LINEAR)
    feeds = [{"x": feed["x"] + 30} for feed in generate_feeds(model, 10)]
    qops.quantize_model(model, output_path, feeds)
    feed = {"x": np.concatenate([feed["x"] for feed in feeds])}
    error = run_onnxruntime(output_path, feed) - run_onnxruntime(model, feed)
    assert np.abs(error.mean(axis=(0, 1))).max() < 0.15 * error.std()


def test_file_is_equal_on_every_target_and_memory_order(output_path):
    model, contents = make_model(CONVOLUTIONAL), set()
    for index, isa in enumerate(qops.available_isas()):
        qops.set_isa(isa)
        qops.set_num_threads(1 + index % 2)
        order = "CF"[index % 2]
        feeds = ({"x": np.asarray(x["x"], order=order)} for x in generate_feeds(model, 8))
        qops.quantize_model(model, output_path, feeds)
        contents.add(output_path.read_bytes())
    assert len(contents) == 1


def test_budget_keeps_the_sensitive_layer_float(output_path):
    model = make_model(SENSITIVE)
    default_report = qops.quantize_model(model, output_path, generate_feeds(model, 10))
    assert default_report.outputs["y"].snr_db < 20
    report = qops.quantize_model(model, output_path, generate_feeds(model, 10), min_snr_db=30)
    assert [layer.input for layer in report.layers if layer.float_reason] == ["p"]
    assert min(measure_snrs_db(model, output_path)) > 30


def test_budget_applies_to_the_worst_channel(output_path):
    model = make_model("""network (float[N, 64, 16] x) => (float[N, 64, 32] y) {
        a = MatMul (x, square)
        boxes = Mul (a, outliers)
        p = Pow (x, seven)
        b = MatMul (p, square)
        scores = Tanh (b)
        y = Concat <axis = 2> (boxes, scores)
    }""")
    report = qops.quantize_model(model, output_path, generate_feeds(model, 10))
    assert report.outputs["y"].snr_db > 28 > 13 > report.outputs["y"].worst_channel_snr_db
    report = qops.quantize_model(model, output_path, generate_feeds(model, 10), min_snr_db=28)
    assert [layer.input for layer in report.layers if layer.float_reason] == ["p"]


def test_impossible_budget_keeps_the_previous_file(output_path):
    model = make_model(TRANSFORMER)
    output_path.write_bytes(b"previous")
    with pytest.raises(ValueError, match="min_snr_db=90 cannot be met"):
        qops.quantize_model(model, output_path, generate_feeds(model, 8), min_snr_db=90)
    assert [path.read_bytes() for path in output_path.parent.iterdir()] == [b"previous"]


def test_dynamic_mode_quantizes_only_matrix_products(output_path):
    model = make_model(CONVOLUTIONAL)
    report = qops.quantize_model(model, output_path)
    assert [layer.op for layer in report.layers if not layer.float_reason] == ["Gemm"]
    assert 35 < min(measure_snrs_db(model, output_path)) < 70
    assert not [note for note in qops.InferenceSession(output_path).notes if note.kind != "float"]


def test_4_bit_scales_have_less_error_than_rounding_to_the_range(output_path):
    weight = np.random.default_rng(0).standard_normal((70, 40), np.float32)
    weight[:, 0] = 0
    model = onnx.load_from_string(
        make_model("network (float[N, 70] x) => (float[N, 40] y) { y = MatMul (x, w) }")
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    qops.quantize_model(model.SerializeToString(), output_path, weight_bits=4)
    feed = {"x": np.eye(70, dtype=np.float32)}
    stored = run_onnxruntime(output_path, feed)
    np.testing.assert_allclose(
        qops.InferenceSession(output_path).run(None, feed)[0], stored, atol=1e-5
    )
    baseline = qops.dequantize(qops.quantize_blocks(weight.T)).T
    assert np.square(stored - weight).sum() < 0.93 * np.square(baseline - weight).sum()


def test_4_bit_model_keeps_folded_biases_and_factors(output_path):
    model = make_model(
        TRANSFORMER.replace("x, outliers", "x, variance").replace("inverse_outliers", "square")
    )
    qops.quantize_model(model, output_path, weight_bits=4)
    assert 20 < min(measure_snrs_db(model, output_path)) < 30


def test_large_model_uses_external_data(tmp_path, output_path, monkeypatch):
    model, float_path = make_model(CONVOLUTIONAL), tmp_path / "float.onnx"
    onnx.save(
        onnx.load_from_string(model), float_path, save_as_external_data=True, size_threshold=0
    )
    monkeypatch.setattr(editor, "MAX_INLINE_BYTES", 0)
    report = qops.quantize_model(float_path, output_path)
    (data_path,) = tmp_path.glob("int8.onnx.*.data")
    assert report.quantized_bytes == output_path.stat().st_size + data_path.stat().st_size
    assert min(measure_snrs_db(model, output_path)) > 35


def test_memory_is_bounded_as_feeds_grow(output_path):
    model = make_model(LINEAR)
    tracemalloc.start()
    try:
        qops.quantize_model(model, output_path, generate_feeds(model, 600))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 300 * 512 * 16 * 4


ZEROS = np.zeros((1, 24, 16), np.float32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration_feeds": [{"x": ZEROS}] * 7}, "at least 8 feeds, not 7"),
        (
            {"calibration_feeds": [{"x": ZEROS}, {"x": ZEROS * np.nan}]},
            "feed 1: .*'x' contains NaN",
        ),
        ({"calibration_feeds": [{"x": ZEROS + np.inf}] * 8}, "'n' is NaN, infinite"),
        ({"calibration_feeds": [{"x": ZEROS[0]}]}, r"feed 0: .* shape \[N, 24, 16\]"),
        ({"calibration_feeds": [{"z": ZEROS}]}, r"takes \['x'\] and got \['z'\]"),
        ({"calibration_feeds": {"x": ZEROS}}, "not a single feed"),
        ({"weight_bits": 3}, "weight_bits must be 4 or 8, not 3"),
        ({"weight_bits": 4, "calibration_feeds": []}, "does not use calibration data"),
        ({"min_snr_db": 20}, "needs calibration data"),
    ],
)
def test_invalid_arguments_write_nothing(output_path, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        qops.quantize_model(make_model(TRANSFORMER), output_path, **options)
    assert not any(output_path.parent.iterdir())


def test_quantized_model_and_overwriting_the_source_are_rejected(tmp_path, output_path):
    qops.quantize_model(make_model(TRANSFORMER), output_path)
    with pytest.raises(ValueError, match="already quantized"):
        qops.quantize_model(output_path, tmp_path / "again.onnx")
    with pytest.raises(ValueError, match="also an input"):
        qops.quantize_model(output_path, output_path)
