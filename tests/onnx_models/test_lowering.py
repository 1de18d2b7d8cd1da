"""Cases that ONNX's node tests omit: old opsets, constant weights, com.microsoft and functions."""

from pathlib import Path

import numpy as np
import pytest
from numpy import float16 as f16
from numpy import float32 as f32
from numpy import int8 as i8
from numpy import int32 as i32
from numpy import uint8 as u8
from onnx import AttributeProto, TensorProto, defs, helper

from onnx_models.model_helpers import (
    assert_matches,
    load_session,
    make_model,
    make_node,
    make_random_array,
    make_single_node_model,
)
from onnx_models.oracle import run_onnxruntime
from qops.onnx.limits import NEWEST_OPSET, OLDEST_OPSET
from qops.onnx.reference import render_page
from qops.onnx.registry import OPERATORS

RNG = np.random.default_rng(0)


def make_floats(*shape):
    return make_random_array(RNG, f32, *shape)


def make_quantized_operand(dtype, *shape, scale=0.03):
    """Return a quantized tensor, its scale and its zero point."""
    zero_point = dtype(RNG.integers(-20, 20) + (128 if dtype == u8 else 0))
    return [make_random_array(RNG, dtype, *shape), f32(scale * RNG.uniform(0.8, 1.2)), zero_point]


def assert_matches_onnxruntime(model, feed, **tolerance):
    expected = run_onnxruntime(model, feed)
    for fused in (True, False):
        assert_matches(load_session(model, fused=fused).run(None, feed), expected, **tolerance)


def get_executed_ops(model, feed, *, fused=False):
    return [layer.op for layer in load_session(model, fused=fused).profile(feed, runs=1)]


X, EMPTY = make_floats(2, 4, 3, 5), f32([])
CHANNEL_PARAMS = [make_floats(4), make_floats(4), make_floats(4), np.abs(make_floats(4))]
OLD_OPSET_CASES = [
    (7, "Clip", [X], {"min": -0.5}),
    (7, "Pad", [X], {"pads": [0, 0, 1, 0, 0, 1, 0, 2], "value": 2.0}),
    (7, "Dropout", [X], {"ratio": 0.3}),
    (7, "Upsample", [X], {"scales": [1.0, 1.0, 2.0, 1.5]}),
    (9, "Upsample", [X, f32([1, 1, 2, 2.7])], {"mode": "linear"}),
    (9, "TopK", [X], {"k": 2, "axis": 1, "outputs": "y z"}),
    (10, "Resize", [X, f32([1, 1, 2.7, 0.6])], {}),
    (10, "Resize", [X, f32([1, 1, 0.7, 1.5])], {"feed_count": 2}),
    (10, "Resize", [X, f32([1, 1, 2.7, 0.6])], {"mode": "linear"}),
    (9, "Slice", [X], {"starts": [1, -2], "ends": [3, 99], "axes": [1, 3]}),
    (11, "BatchNormalization", [X, *CHANNEL_PARAMS], {"epsilon": 0.01}),
    (11, "BatchNormalization", [make_floats(3, 4), *CHANNEL_PARAMS], {}),
    (11, "InstanceNormalization", [X, *CHANNEL_PARAMS[:2]], {}),
    (11, "Softmax", [X], {}),
    (11, "Softmax", [X], {"axis": 3}),
    (11, "LogSoftmax", [X], {"axis": -2}),
    (11, "Split", [X], {"axis": -1, "split": [2, 3], "outputs": "y z"}),
    (11, "Split", [X], {"axis": 1, "outputs": "y z"}),
    (11, "Squeeze", [X[:1, :, :1]], {"axes": [-2]}),
    (11, "Squeeze", [X[:1, :, :1]], {}),
    (11, "Unsqueeze", [X], {"axes": [5, 0]}),
    (11, "ReduceSum", [X], {"axes": [0, -1], "keepdims": 0}),
    (11, "Resize", [X, EMPTY, f32([1, 1, 2, 1.5])], {"nearest_mode": "floor"}),
    (11, "Resize", [X, EMPTY, EMPTY, [2, 4, 7, 4]], {"mode": "linear"}),
    (13, "ReduceMean", [X], {}),
    (17, "ReduceMax", [X], {"axes": [2, 3]}),
    (17, "ReduceL2", [X], {"axes": [1]}),
    (18, "GroupNormalization", [X, *make_floats(2, 2)], {"num_groups": 2}),
]


@pytest.mark.parametrize("rank_is_known", [True, False])
@pytest.mark.parametrize(("opset", "op", "arrays", "attributes"), OLD_OPSET_CASES)
def test_older_opsets(opset, op, arrays, attributes, rank_is_known):
    model, feed = make_single_node_model(op, arrays, opset_version=opset, **attributes)
    if not rank_is_known:
        model.graph.input[0].type.tensor_type.ClearField("shape")
    assert_matches_onnxruntime(model, feed)


@pytest.mark.parametrize("addend_shape", [None, (), (5,), (1, 5), (3, 1), (3, 5)], ids=str)
@pytest.mark.parametrize(
    "attributes", [{}, {"transB": 1}, {"transA": 1, "beta": 0.5}, {"alpha": 2.0, "transB": 1}]
)
def test_gemm_with_constant_weight(attributes, addend_shape):
    a, b = make_floats(3, 7), make_floats(7, 5)
    arrays = [a.T if "transA" in attributes else a, b.T if "transB" in attributes else b]
    arrays += [] if addend_shape is None else [make_floats(*addend_shape)]
    assert_matches_onnxruntime(*make_single_node_model("Gemm", arrays, **attributes))


@pytest.mark.parametrize("transposed", [0, 1])
def test_gemm_on_a_dequantized_weight_becomes_one_integer_layer(transposed):
    weight, scales = make_random_array(RNG, i8, 7, 5), np.linspace(0.01, 0.02, 5, dtype=f32)
    quantized, scale, zero_point = make_quantized_operand(u8, 3, 7)
    constants = {"w": weight.T if transposed else weight, "ws": scales, "s": scale, "z": zero_point}
    constants |= {"b": i32([900, -400, 0, 7, 3000]), "bs": scale * scales}
    nodes = [
        make_node("DequantizeLinear", "x s z", "dequantized"),
        make_node("DequantizeLinear", "w ws", "weight", axis=1 - transposed),
        make_node("DequantizeLinear", "b bs", "bias", axis=0),
        make_node("Gemm", "dequantized weight bias", "y", transB=transposed),
    ]
    model = make_model(nodes, {"x": quantized}, constants=constants)
    assert_matches_onnxruntime(model, {"x": quantized})
    assert get_executed_ops(model, {"x": quantized}, fused=True) == ["Linear"]


def make_microsoft_cases(dtype):
    image, other_image = (
        make_quantized_operand(dtype, 2, 6, 5, 7),
        make_quantized_operand(dtype, 2, 6, 5, 7, scale=0.05),
    )
    y_params, probability_params = other_image[1:], [f32(1 / 256), dtype(np.iinfo(dtype).min)]
    weight, bias = make_random_array(RNG, i8, 9, 9), RNG.integers(-9000, 9000, 9, i32)
    gemm_inputs = [
        *make_quantized_operand(dtype, 9, 9),
        weight,
        np.linspace(1e-3, 2e-3, 9, dtype=f32),
        i8([0] * 9),
    ]
    return [
        ("QGemm", [*gemm_inputs, bias, *y_params], {"transB": 1}),
        ("QGemm", [*gemm_inputs, bias[None], *y_params], {"transA": 1, "alpha": 0.5}),
        ("QGemm", gemm_inputs, {}),
        ("QLinearAdd", [*image, *make_quantized_operand(dtype, 6, 1, 1), *y_params], {}),
        ("QLinearLeakyRelu", [*image[:2], None, y_params[0], None], {}),
        ("QLinearMul", [*image, *other_image, *y_params], {}),
        ("QLinearAveragePool", image + y_params, {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
        ("QLinearGlobalAveragePool", image + y_params, {"channels_last": 0}),
        ("QLinearSigmoid", image + probability_params, {}),
        ("QLinearLeakyRelu", image + y_params, {"alpha": 0.2}),
        ("QLinearSoftmax", image + probability_params, {"axis": 1, "opset": 13}),
        ("QLinearSoftmax", image + probability_params, {"axis": 2, "opset": 11}),
        ("QLinearConcat", y_params + image + other_image, {"axis": 1}),
        ("QLinearWhere", [image[0] > other_image[0], *image, *other_image, *y_params], {}),
    ]


@pytest.mark.parametrize(
    ("op", "arrays", "attributes"), make_microsoft_cases(u8) + make_microsoft_cases(i8)
)
def test_microsoft_operators(op, arrays, attributes):
    """ONNX Runtime rounds differently, so a quantized value may differ by 1."""
    model, feed = make_single_node_model(f"com.microsoft.{op}", arrays, **attributes)
    assert_matches_onnxruntime(model, feed, integer_atol=1)
    dynamic_model, dynamic_feed = make_single_node_model(
        f"com.microsoft.{op}", arrays, feed_count=99, **attributes
    )
    expected = load_session(model, fused=False).run(None, feed)
    assert_matches(load_session(dynamic_model).run(None, dynamic_feed), expected, rtol=0, atol=0)


def test_float16_keeps_its_type_at_inputs_and_outputs():
    x, weight = make_floats(3, 4).astype(f16), make_floats(4, 2).astype(f16)
    model, feed = make_single_node_model("MatMul", [x, weight])
    expected = (x.astype(float) @ weight.astype(float)).astype(f16)
    assert_matches(load_session(model).run(None, feed), [expected], rtol=0, atol=0)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    "cast",
    [make_node("Cast", "x", "h", to=TensorProto.FLOAT16), make_node("CastLike", "x like", "h")],
)
def test_cast_to_float16_rounds(cast, fused):
    x = f32([0.1, 2049, 2051, 65519, 65520, -1e9, 3e-8, 1e-7])
    nodes = [cast, make_node("Cast", "h", "y", to=TensorProto.FLOAT)]
    session = load_session(make_model(nodes, {"x": x}, constants={"like": f16(0)}), fused=fused)
    with np.errstate(over="ignore"):
        assert_matches(session.run(None, {"x": x}), [x.astype(f16).astype(f32)], rtol=0, atol=0)


def test_constants_fold_and_nodes_are_sorted():
    nodes = [
        make_node("MatMul", "x weight", "y"),
        make_node("Transpose", "dequantized", "weight"),
        make_node("Cast", "quantized", "dequantized", to=TensorProto.FLOAT),
        make_node("Constant", "", "unused", value_floats=[1.0]),
        make_node("Relu", "x", "dead"),
    ]
    quantized, feed = make_random_array(RNG, i8, 2, 5), {"x": X}
    model = make_model(
        nodes, feed, constants={"quantized": quantized, "unused_float64": np.float64(1)}
    )
    assert get_executed_ops(model, feed, fused=True) == ["Linear"]
    assert_matches(load_session(model).run(None, feed), [X @ quantized.T.astype(f32)], atol=1e-4)


def test_constant_image_is_resized_at_load():
    nodes = [make_node("Resize", ["grid", "", "", "size"], "positions", mode="cubic")]
    nodes += [make_node("Add", "x positions", "y")]
    constants = {"grid": make_floats(1, 4, 7, 7), "size": np.int64([1, 4, 3, 5])}
    model = make_model(nodes, {"x": X}, constants=constants)
    assert_matches_onnxruntime(model, {"x": X})
    assert get_executed_ops(model, {"x": X}) == ["Add"]


def test_functions_are_inlined_with_their_attributes():
    def make_referencing_node(op, inputs, output, attribute):
        node = make_node(op, inputs, output)
        node.attribute.add(name="alpha", ref_attr_name=attribute, type=AttributeProto.FLOAT)
        return node

    inner_body = [
        make_referencing_node("LeakyRelu", "a", "x", "slope"),
        make_node("Clip", ["x", "", "upper_bound"], "b"),
    ]
    outer_body = [
        make_referencing_node("LeakyRelu", "a", "x", "first"),
        make_node("local.Inner", "x", "b"),
    ]
    default = [helper.make_attribute("slope", 0.5)]
    functions = [
        helper.make_function(
            "local", "Inner", ["a", "upper_bound"], ["b"], inner_body, [], [], default
        ),
        helper.make_function("local", "Outer", ["a"], ["b", "a"], outer_body, [], ["first"]),
    ]
    nodes = [
        make_node("local.Outer", "x", "t passthrough", first=0.25),
        make_node("local.Inner", "t one", "y", slope=2.0),
    ]
    model = make_model(nodes, {"x": X}, "y passthrough", {"one": f32(1)}, functions=functions)
    assert_matches(
        load_session(model).run(None, {"x": X}), [np.where(X < 0, X / 4, np.minimum(X, 1)), X]
    )


def test_declared_defaults_match_the_onnx_schemas():
    for (domain, name), versions in OPERATORS.items():
        newest_opset = min(NEWEST_OPSET, defs.onnx_opset_version())
        for opset in range(OLDEST_OPSET, newest_opset + 1) if not domain else ():
            definition = next((version for version in versions if version.since <= opset), None)
            if definition is None or not defs.has(name, opset):
                continue
            for key, attribute in defs.get_schema(name, opset).attributes.items():
                if attribute.default_value.type and key in definition.defaults:
                    value = helper.get_attribute_value(attribute.default_value)
                    value = value.decode() if isinstance(value, bytes) else pytest.approx(value)
                    assert definition.defaults[key] == value, (name, opset, key)


def test_the_operator_page_is_current():
    page = Path(__file__).parents[2] / "docs/operators.md"
    assert page.read_text() == render_page(), (
        "run python -m qops.onnx.reference > docs/operators.md"
    )


@pytest.mark.parametrize("fused", [True, False])
def test_nodes_over_the_folding_budget_run_at_run_time(monkeypatch, fused):
    monkeypatch.setattr("qops.graph.folding.BASE_BUDGET_BYTES", 2**16)
    nodes, constants = [], {"shape": np.int64([64, 64]), "one": f32(1), "width": f32(32)}
    expected = x = make_floats(1, 64)
    for i in range(12):  # each layer builds a distinct 16 KiB mask, and uses it as a weight
        nodes += [
            make_node("Expand", "one shape", f"ones{i}"),
            make_node("Trilu", f"ones{i} diagonal{i}", f"mask{i}"),
            make_node("MatMul", f"v{i} mask{i}", f"product{i}"),
            make_node("Div", f"product{i} width", f"v{i + 1}"),
        ]
        constants[f"diagonal{i}"] = np.int64(-i)
        expected = expected @ np.triu(np.ones((64, 64), f32), -i) / 32
    model = make_model(nodes, {"v0": x}, "v12", constants)
    assert "Trilu" in get_executed_ops(model, {"v0": x}, fused=fused)
    assert_matches(load_session(model, fused=fused).run(None, {"v0": x}), [expected])
