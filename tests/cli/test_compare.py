import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from PIL import Image

import qops
from onnx_models.oracle import run_onnxruntime
from qops.cli.output_noise import NoiseMeter, find_token_mask
from qops.cli.snr import EXACT_DB, compute_snr_db


def compute_reference(path, name, images):
    """Return the tensor `name` of the model at `path`, computed by ONNX Runtime without fusion."""
    model = onnx.load(path)
    del model.graph.output[:]
    model.graph.output.add(name=name)
    return run_onnxruntime(model, {"image": images})[0]


def run_compare(qops_command, network, quant_format, *options):
    files = [network / name for name in ("float.onnx", f"{quant_format}.onnx", "images.npy")]
    return qops_command.get_json("compare", *files, *options)


@pytest.mark.parametrize("quant_format", ["qdq", "qop"])
def test_noisiest_tensor_ranks_first(qops_command, network, quant_format):
    report = run_compare(qops_command, network, quant_format)
    layers = {layer["tensor"]: layer for layer in report["layers"]}
    assert {"image", "r1", "c2", "r3", "pooled", "scores"} <= set(layers)
    # The error of c2 is attributed to both its producer and its consumer.
    assert {entry["tensor"] for entry in report["worst"][:2]} == {"c2", "r3"}
    assert sum(entry["share"] for entry in report["worst"][:2]) > 0.99
    # The outlier channel keeps the SNR of c2 high, and later layers only propagate the error.
    assert layers["c2"]["so_far"] > 30 > 10 > layers["c2"]["at_output"]
    assert layers["r1"]["at_output"] > 30
    assert layers["scores"]["so_far"] == pytest.approx(report["outputs"]["scores"])


def test_values_that_a_relu_discards_are_not_noise(qops_command, save_model):
    signature = "g (float[n] x) => (float[n] y)"
    quantized = """{
        x_quantized = QuantizeLinear(x, scale, mid_zero_point)
        rounded = DequantizeLinear(x_quantized, scale, mid_zero_point)
        v_QuantizeLinear_Input = Neg(rounded)
        v_quantized = QuantizeLinear(v_QuantizeLinear_Input, scale, min_zero_point)
        v = DequantizeLinear(v_quantized, scale, min_zero_point)
        y = Relu(v)
    }"""
    constants = {
        "scale": np.float32(1 / 32),
        "mid_zero_point": np.uint8(128),
        "min_zero_point": np.uint8(0),
    }
    save_model(signature + quantized, **constants).rename("int8.onnx")
    float_path = save_model(signature + "{ v = Neg(x)\n y = Relu(v) }")
    layers = qops_command.get_json("compare", float_path, "int8.onnx", "--shape", "n=999")["layers"]
    assert [layer["tensor"] for layer in layers if layer["alone"] > 30] == ["x", "y"]
    assert len(layers) == 2


def test_ratios_match_onnx_runtime(qops_command, network):
    layers = {x["tensor"]: x for x in run_compare(qops_command, network, "qdq")["layers"]}
    images = np.load(network / "images.npy")
    for name in ("image", "r1", "c2", "r3"):
        expected = compute_reference(network / "float.onnx", name, images).astype(np.float64)
        actual = compute_reference(network / "qdq.onnx", f"{name}_DequantizeLinear_Output", images)
        snr_db = 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(expected - actual))
        assert layers[name]["so_far"] == pytest.approx(snr_db, abs=0.1)


def test_a_dynamic_model_lists_only_its_quantized_layer(qops_command, network):
    report = run_compare(qops_command, network, "dynamic")
    (layer,) = report["layers"]
    assert layer["tensor"] == "scores"
    snrs_db = [layer[key] for key in ("so_far", "alone", "at_output")]
    assert snrs_db == pytest.approx([report["outputs"]["scores"]] * 3, abs=0.1)


def test_table_and_plot(qops_command, network):
    text = qops_command.get_text(
        "compare", network / "float.onnx", network / "qdq.onnx", "--plot", "p.png"
    )
    assert "Most accuracy is lost in" in text
    assert "synthetic" in text.splitlines()[0]
    with Image.open("p.png") as image:
        assert len(image.getcolors(1 << 24)) > 10


def test_mismatched_models_are_rejected(qops_command, network, save_model):
    float_path = network / "float.onnx"
    assert "float model first" in qops_command.get_error(
        "compare", network / "qdq.onnx", float_path
    )
    assert "is quantized" in qops_command.get_error("compare", *[network / "qdq.onnx"] * 2)
    assert "exact file that was quantized" in qops_command.get_error(
        "compare", float_path, float_path
    )
    other_path = save_model("g (float[1] x) => (float[1] y) { y = Relu(x) }")
    assert "different inputs" in qops_command.get_error("compare", float_path, other_path)
    other_path = save_model("g (float[1] image) => (float[1] y) { y = Relu(image) }")
    assert "no output in common" in qops_command.get_error("compare", float_path, other_path)


def test_another_network_with_the_same_signature_gets_a_warning(qops_command, network, save_model):
    text = """g (float[batch, 3, 16, 16] image) => (float[batch, 5] scores) {
        rows = Flatten(image)
        scores = MatMul(rows, w)
    }"""
    other_path, warning = save_model(text, w=np.ones((768, 5), np.float32)), "the same network?"
    for quantized in (network / "qdq.onnx", network / "qop.onnx"):
        assert warning in qops_command.get_text("compare", other_path, quantized)
        assert warning not in qops_command.get_text("compare", network / "float.onnx", quantized)


@pytest.mark.parametrize(("batch", "expected_message"), [(0, "empty"), (1, "all NaN")])
def test_empty_or_nan_output_is_an_error(qops_command, network, batch, expected_message):
    np.save("x.npy", np.full((batch, 3, 16, 16), np.nan))
    models = network / "float.onnx", network / "qdq.onnx"
    assert expected_message in qops_command.get_error("compare", *models, "x.npy")


def test_exact_layers_are_not_ranked(qops_command, network):
    text = qops_command.get_text("compare", *[network / "dynamic.onnx"] * 2, "--plot", "p.png")
    assert "No layer alone changes the outputs" in text


@pytest.mark.parametrize(
    ("expected", "actual", "snr_db"),
    [
        ([10, 0], [10, 1], 20),
        ([3e38, 3e38], [3e38, 0], 10 * np.log10(2)),
        ([-np.inf, 10], [-np.inf, 9], 20),
        ([0], [0], EXACT_DB),
        ([0], [1], -EXACT_DB),
        ([1], [np.nan], -EXACT_DB),
        ([1], [1, 1], -EXACT_DB),
    ],
)
def test_compute_snr_db(expected, actual, snr_db):
    assert compute_snr_db(np.float32(expected), np.float32(actual)) == pytest.approx(snr_db)


@pytest.mark.parametrize("axis", [1, 2])
def test_class_scores_rounded_to_zero_are_reported_and_fixed_by_exclusion(
    qops_command, save_model, axis
):
    shape = [1, 64, 64]
    shape[axis] = 4
    text = f"""g (float{shape} x) => (float[1, ?, ?] y) {{
        boxes = Mul(x, gain)
        scores = Sigmoid(x)
        y = Concat <axis = {axis}> (boxes, scores)
    }}"""
    float_path = save_model(text, gain=np.float32(640))
    x = np.random.default_rng(0).random(shape, np.float32)
    np.save("x.npy", x)

    def quantize_model(excluded_nodes):
        feeds = iter([{"x": x}])
        reader = type("Reader", (), {"get_next": lambda self: next(feeds, None)})()
        quantization.quantize_static(float_path, "q.onnx", reader, nodes_to_exclude=excluded_nodes)

    quantize_model([])
    arguments = "compare", float_path, "q.onnx", "x.npy"
    report = qops_command.get_json(*arguments)
    channels, worst_layer = report["output_channels"]["y"], report["worst"][0]
    assert report["outputs"]["y"] > 25
    assert (channels["axis"], channels["degraded_count"]) == (axis, 4)
    assert channels["worst"][:4] == [{"channel": i, "snr_db": 0} for i in range(4, 8)]
    assert (worst_layer["tensor"], worst_layer["nodes"]) == ("y", ["make_y"])
    lines = qops_command.get_text(*arguments).splitlines()
    assert lines[0].startswith("Warning: 4 of 8 channels")
    assert "  y: ['make_y']" in lines
    quantize_model(worst_layer["nodes"])
    assert qops_command.get_json(*arguments)["warnings"] == []


def test_node_names_cover_the_layer_and_its_consumers(qops_command, network):
    nodes = {x["tensor"]: x["nodes"] for x in run_compare(qops_command, network, "qdq")["worst"]}
    assert nodes["c2"] == ["make_c2", "make_c3"]
    assert nodes["r3"] == ["make_c3", "make_r3", "make_pooled"]


@pytest.mark.parametrize(
    ("option", "file_name"), [("quantize", None), ("per_token", "dynamic.onnx")]
)
def test_session_options_are_measured(qops_command, network, option, file_name):
    paths = [network / name for name in ("float.onnx", file_name) if name]
    feed = {"image": np.load(network / "images.npy")}
    expected = compute_reference(paths[0], "scores", feed["image"])
    (actual,) = qops.InferenceSession(paths[-1], **{option: True}).run(None, feed)
    snr_db = 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(expected - actual))
    flag = f"--{option.replace('_', '-')}"
    report = qops_command.get_json("compare", *paths, network / "images.npy", flag)
    (layer,) = report["layers"]
    assert [report["outputs"]["scores"], layer["at_output"]] == pytest.approx(
        [snr_db] * 2, abs=0.05
    )


def test_second_model_is_required_without_quantize(qops_command):
    assert qops_command.run("compare", "float.onnx")[0] == 2


def test_large_output_does_not_mask_a_small_one():
    expected = {"boxes": np.full(4, 640, np.float32), "scores": np.full(4, 0.5, np.float32)}
    actual = expected | {"scores": np.zeros(4, np.float32)}
    assert NoiseMeter(expected, actual, None).measure_worst_output(actual) == 0


def test_padded_tokens_are_not_measured():
    token_mask = find_token_mask({"attention_mask": np.array([[1, 0]])})
    expected, actual = np.float32([[[10], [5]]]), np.float32([[[9], [0]]])
    assert NoiseMeter({"y": expected}, {"y": actual}, token_mask).snr_db == {"y": pytest.approx(20)}
