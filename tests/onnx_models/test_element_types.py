"""Casts between all element types, bfloat16 constants, and 16-bit and unsigned integers."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save
from onnxruntime import quantization

import qops
from onnx_models.model_helpers import (
    assert_matches,
    load_session,
    make_model,
    make_node,
    make_random_array,
    make_single_node_model,
)
from onnx_models.oracle import run_onnxruntime

WIDE_INTEGER_DTYPES = [np.uint16, np.int16, np.uint32, np.uint64]
INTEGER_DTYPES = [np.uint8, np.int8, np.int32, np.int64, *WIDE_INTEGER_DTYPES]
FLOAT_DTYPES = [np.float16, np.float32, np.float64]


def run_operator(op, *arrays, **attributes):
    model, feed = make_single_node_model(op, arrays, feed_count=len(arrays), **attributes)
    return load_session(model).run(None, feed)[0]


def run_cast(x, dtype):
    return run_operator("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


@pytest.mark.parametrize("source_dtype", [*INTEGER_DTYPES, *FLOAT_DTYPES])
def test_casts_match_numpy(source_dtype, isa):
    x = make_random_array(np.random.default_rng(0), source_dtype, 5, 37)
    if source_dtype in FLOAT_DTYPES:
        x = np.abs(x) * 30
    for dtype in [*INTEGER_DTYPES, *FLOAT_DTYPES, np.bool_]:
        for view in (x, x.T, x[:, ::-2], np.broadcast_to(x[:, :1], x.shape)):
            with np.errstate(over="ignore"):
                np.testing.assert_array_equal(
                    run_cast(view, dtype), view.astype(dtype), strict=True
                )


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
def test_float64_saturates_to_integers(dtype, isa):
    limits = np.iinfo(dtype)
    x = np.float64([np.nan, np.inf, 1e30, float(limits.max) + 1, limits.min, 2**31 - 0.5, -0.9] * 3)
    assert run_cast(x, dtype).tolist() == [0, *[limits.max] * 3, limits.min, 2**31 - 1, 0] * 3


def test_every_float16_value_converts_exactly(isa):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(run_cast(x, np.float32), np.float32(x), strict=True)
    np.testing.assert_array_equal(run_cast(np.float32(x), np.float16), x, strict=True)


def test_float64_is_rounded_to_float16_once(isa):
    values = np.float64(np.arange(0x7C00, dtype=np.uint16).view(np.float16))
    midpoints = (values[1:] + values[:-1]) / 2
    x = np.stack([np.nextafter(midpoints, -1), midpoints, np.nextafter(midpoints, np.inf)])
    np.testing.assert_array_equal(run_cast(x, np.float16), np.float16(x), strict=True)


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("is_initializer", [True, False])
def test_bfloat16_constants_are_widened_exactly(raw, is_initializer):
    values = np.float32([[1.5, -3e38], [1e-39, np.inf]]).astype(ml_dtypes.bfloat16)
    tensor = numpy_helper.from_array(values, "values")
    if not raw:
        tensor.ClearField("raw_data")
        tensor.int32_data.extend(values.view(np.uint16).flat)
    nodes = [] if is_initializer else [make_node("Constant", "", "values", value=tensor)]
    model = make_model([*nodes, make_node("Cast", "values", "y", to=TensorProto.FLOAT)], {})
    model.graph.initializer.extend([tensor] * is_initializer)
    np.testing.assert_array_equal(
        load_session(model).run(None, {})[0], np.float32(values), strict=True
    )


@pytest.mark.parametrize(
    "cast",
    [make_node("Cast", "x", "b", to=TensorProto.BFLOAT16), make_node("CastLike", "x like", "b")],
)
def test_cast_to_bfloat16_rounds_to_even(cast, isa):
    high_bits = np.arange(2**16, dtype=np.uint32)[:, None] << 16
    x = (high_bits | np.uint32([0, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view(np.float32)
    nodes = [
        make_node("Neg", "one", "like"),
        cast,
        make_node("Cast", "b", "y", to=TensorProto.FLOAT),
    ]
    model = make_model(nodes, {"x": x}, constants={"one": ml_dtypes.bfloat16(1)})
    with np.errstate(invalid="ignore"):
        expected = np.float32(x.astype(ml_dtypes.bfloat16))
    np.testing.assert_array_equal(load_session(model).run(None, {"x": x})[0], expected)


def test_bfloat16_output_is_rejected():
    with pytest.raises(qops.ModelError, match="output 'y' has the unsupported type bfloat16"):
        run_operator("Cast", np.float32([1]), to=TensorProto.BFLOAT16)


@pytest.mark.parametrize("dtype", WIDE_INTEGER_DTYPES)
def test_wide_integer_operators_match_numpy(dtype, isa):
    rng = np.random.default_rng(1)
    a, b = make_random_array(rng, dtype, 37, 19).T, make_random_array(rng, dtype, 37) >> 3 | 1
    b[0] = a[0, 0] | 1
    functions = {
        "Add": np.add,
        "Sub": np.subtract,
        "Mul": np.multiply,
        "Mod": np.mod,
        "Min": np.minimum,
        "Max": np.maximum,
        "Equal": np.equal,
        "Less": np.less,
        "BitwiseXor": np.bitwise_xor,
    }
    for op, function in functions.items():
        np.testing.assert_array_equal(run_operator(op, a, b), function(a, b), op, strict=True)
    for op, function in {"Abs": np.abs, "Sign": np.sign, "Transpose": np.transpose}.items():
        np.testing.assert_array_equal(run_operator(op, a), function(a), op, strict=True)
    np.testing.assert_array_equal(run_operator("Where", a < b, a, b), np.minimum(a, b), strict=True)
    indices = rng.integers(0, 19, a.shape)
    np.testing.assert_array_equal(
        run_operator("GatherElements", a, indices), np.take_along_axis(a, indices, 0)
    )


@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
@pytest.mark.parametrize("domain", ["", "com.microsoft."])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_16_bit_qdq_matches_onnxruntime(dtype, domain, axis, isa):
    rng = np.random.default_rng(2)
    # Half-integer multiples of the scale are ties, and many of these saturate.
    x = np.float32(rng.integers(-200_000, 200_000, (5, 3, 37)) / 2048)
    shape = () if axis is None else (x.shape[axis],)
    scale = np.float32(rng.choice([2**-10, 1e-3], shape))
    constants = {"scale": scale, "zero_point": make_random_array(rng, dtype, *shape)}
    nodes = [
        make_node(f"{domain}QuantizeLinear", "x scale zero_point", "q", axis=axis),
        make_node(f"{domain}DequantizeLinear", "q scale zero_point", "y", axis=axis),
    ]
    model = make_model(nodes, {"x": x}, "q y", constants)
    assert_matches(
        load_session(model).run(None, {"x": x}), run_onnxruntime(model, {"x": x}), rtol=0, atol=0
    )


def test_16_bit_quantization_of_non_finite_values(isa):
    x = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38])
    y = run_operator("QuantizeLinear", x, np.float32(0.5), np.int16(7))
    assert y.tolist() == [7, 32767, -32768, 32767, -32768]


def test_int16_bias_of_an_8_bit_layer(isa):
    rng = np.random.default_rng(3)
    feed = {"q": make_random_array(rng, np.uint8, 4, 9)}
    constants = {
        "w": make_random_array(rng, np.int8, 9, 6),
        "b": make_random_array(rng, np.int16, 6),
    }
    constants |= {"scale": np.float32(2**-4), "b_scale": np.float32(2**-8)}
    nodes = [
        make_node("DequantizeLinear", "q scale", "x"),
        make_node("DequantizeLinear", "w scale", "weight"),
        make_node("DequantizeLinear", "b b_scale", "bias"),
        make_node("Gemm", "x weight bias", "y"),
    ]
    session = load_session(make_model(nodes, feed, constants=constants))
    expected = (np.int32(feed["q"]) @ constants["w"] + constants["b"]) / 256
    np.testing.assert_array_equal(session.run(None, feed)[0], expected)
    assert [step.kernel for step in session.profile(feed)] == ["int8 gemm"]


class CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, *feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


@pytest.mark.parametrize(
    ("activation_type", "weight_type"),
    [("QUInt16", "QInt8"), ("QInt16", "QInt16"), ("QUInt8", "QInt16")],
)
@pytest.mark.parametrize("opset", [17, 21])
def test_file_from_onnxruntime_quantizer(activation_type, weight_type, opset, tmp_path):
    rng = np.random.default_rng(4)
    shapes = {"w": (8, 3, 3, 3), "b": (8,), "matrix": (72, 5)}
    constants = {
        name: make_random_array(rng, np.float32, *shape) / 4 for name, shape in shapes.items()
    }
    feed = {"x": make_random_array(rng, np.float32, 2, 3, 8, 8)}
    nodes = [
        make_node("Conv", "x w b", "conv"),
        make_node("Relu", "conv", "relu"),
        make_node("MaxPool", "relu", "pool", kernel_shape=[2, 2], strides=[2, 2]),
        make_node("Flatten", "pool", "flat"),
        make_node("MatMul", "flat matrix", "y"),
    ]
    model = make_model(nodes, feed, constants=constants, opset=opset)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [2, 5]))
    save(model, tmp_path / "float.onnx")
    path = tmp_path / "quantized.onnx"
    quantization.quantize_static(
        tmp_path / "float.onnx",
        path,
        CalibrationReader(feed),
        per_channel=True,
        activation_type=quantization.QuantType[activation_type],
        weight_type=quantization.QuantType[weight_type],
        extra_options={"UseQDQContribOps": opset < 21},
    )
    (expected,) = run_onnxruntime(path.read_bytes(), feed)
    output_step = np.ptp(expected) / (255 if activation_type == "QUInt8" else 65535)
    assert_matches(
        qops.InferenceSession(path).run(None, feed), [expected], rtol=0, atol=1.5 * output_step
    )
