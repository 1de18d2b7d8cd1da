"""MatMulNBits, GatherBlockQuantized, and DequantizeLinear of 4-bit and blocked weights."""

import ml_dtypes
import numpy as np
import pytest

import qops
from onnx_models.model_helpers import (
    assert_matches,
    load_session,
    make_model,
    make_node,
    make_single_node_model,
)
from onnx_models.oracle import run_onnxruntime
from operators.block_reference import (
    dequantize_weight,
    make_random_blocks,
    multiply_in_float32,
    multiply_in_int8,
    pack_levels,
)
from operators.support import assert_arrays_equal, check_on_all_targets, make_random_floats
from qops.graph.evaluate import evaluate_node
from qops.graph.ir import Node
from qops.graph.pipeline import optimize
from qops.onnx.lowering import lower_model
from qops.onnx.reader import read_model
from qops.onnx.source import open_source

MATMUL, GATHER = "com.microsoft.MatMulNBits", "com.microsoft.GatherBlockQuantized"
f32 = np.float32


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class BlockWeight:
    """A random weight. `zero_point_type` is None, np.uint8 (packed) or np.float32."""

    def __init__(self, rng, shape, bits=4, block_size=32, zero_point_type=None):
        levels, self.scales, self.zero_points = make_random_blocks(
            rng, shape, bits, block_size, zero_point_type is None
        )
        self.levels, self.block_size = levels[:, : shape[1]], block_size
        stored_zero_points = None
        if zero_point_type == f32:
            stored_zero_points = self.zero_points = self.zero_points + f32(0.25)
        elif zero_point_type:
            stored_zero_points = pack_levels(self.zero_points, bits)
        data = pack_levels(levels, bits).reshape(*self.scales.shape, -1)
        self.inputs = [data, self.scales, stored_zero_points]
        self.attributes = {"N": shape[0], "K": shape[1], "bits": bits, "block_size": block_size}

    def dequantize(self):
        return dequantize_weight(self.levels, self.scales, self.zero_points, self.block_size)

    def multiply(self, x, is_int8, bias=None):
        if is_int8:
            return multiply_in_int8(
                x, self.levels, self.scales, self.zero_points, self.block_size, bias
            )
        return multiply_in_float32(x, self.dequantize(), bias)

    def make_model(self, x, *extra_inputs, **attributes):
        arrays = [x, *self.inputs, *extra_inputs]
        return make_single_node_model(MATMUL, arrays, **self.attributes | attributes)


def build_optimized_graph(model):
    graph = lower_model(read_model(open_source(model.SerializeToString())))
    optimize(graph)
    return graph


@pytest.mark.parametrize("accuracy_level", [0, 4])
@pytest.mark.parametrize("zero_point_type", [None, np.uint8, f32])
@pytest.mark.parametrize("block_size", [16, 32, 128])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_nbits(rng, bits, block_size, zero_point_type, accuracy_level):
    weight = BlockWeight(rng, (37, 2 * block_size + 7), bits, block_size, zero_point_type)
    x, bias = make_random_floats(rng, (13, 2 * block_size + 7)), make_random_floats(rng, 37)
    model, feed = weight.make_model(x, None, bias, accuracy_level=accuracy_level)
    expected = weight.multiply(x, accuracy_level == 4 and zero_point_type != f32, bias)
    check_on_all_targets(lambda: load_session(model).run(None, feed)[0], expected)
    if bits == 4 or zero_point_type != f32:  # ONNX Runtime's limit
        tolerance = 0.2 if accuracy_level == 4 else 1e-4
        assert_matches([expected], run_onnxruntime(model, feed), atol=tolerance)


@pytest.mark.parametrize("row_count", [1, 2, 6, 11, 100])
def test_float_product_is_bit_identical_to_a_float_layer(rng, isa, threads, row_count):
    weight, x = BlockWeight(rng, (70, 100)), make_random_floats(rng, (row_count, 100))
    model, feed = weight.make_model(x, accuracy_level=1)
    assert_arrays_equal(load_session(model).run(None, feed)[0], qops.Linear(weight.dequantize())(x))


@pytest.mark.parametrize("zero_point_type", [None, f32])
def test_quantize_raises_the_accuracy_level(rng, zero_point_type):
    weight = BlockWeight(rng, (20, 64), zero_point_type=zero_point_type)
    x = make_random_floats(rng, (3, 64))
    model, feed = weight.make_model(x)
    (y,) = load_session(model, quantize=True).run(None, feed)
    assert_arrays_equal(y, weight.multiply(x, zero_point_type is None))


def test_blocks_over_256_are_split(rng):
    weight, x = BlockWeight(rng, (5, 600), 4, 512, np.uint8), make_random_floats(rng, (3, 600))
    model, feed = weight.make_model(x, np.int32(np.arange(600) // 512))
    assert_arrays_equal(load_session(model).run(None, feed)[0], weight.multiply(x, False))


def test_float16_model(rng):
    weight, x = BlockWeight(rng, (600, 64)), np.float16(make_random_floats(rng, (3, 64)))
    weight.inputs[1] = np.float16(weight.scales)
    weight.scales, bias = f32(weight.inputs[1]), np.float16(make_random_floats(rng, 600))
    model, feed = weight.make_model(x, None, bias, accuracy_level=4)
    expected = np.float16(weight.multiply(f32(x), True, f32(bias)))
    assert_arrays_equal(load_session(model).run(None, feed)[0], expected)


def test_parallel_layers_merge_and_post_ops_fuse(rng, isa):
    weights = [BlockWeight(rng, (40, 40), zero_point_type=np.uint8) for _ in range(3)]
    x, bias = make_random_floats(rng, (7, 40)), make_random_floats(rng, 40)
    nodes, constants = [], {"bias": bias}
    for weight, source, name in zip(weights, "xxa", "abc", strict=True):
        names = [f"{name}_{suffix}" for suffix in ("data", "scales", "zero_points")]
        constants |= dict(zip(names, weight.inputs, strict=True))
        nodes.append(
            make_node(MATMUL, [source, *names], name, accuracy_level=4, **weight.attributes)
        )
    nodes += [
        make_node("Add", "c bias", "biased"),
        make_node("Add", "biased b", "sum"),
        make_node("Relu", "sum", "y"),
    ]
    model = make_model(nodes, {"x": x}, "y", constants)
    a, b = (weight.multiply(x, True) for weight in weights[:2])
    expected = np.maximum(weights[2].multiply(a, True, bias) + b, 0)
    assert_arrays_equal(load_session(model).run(None, {"x": x})[0], expected)
    assert [node.op for node in build_optimized_graph(model).nodes] == ["Linear", "Split", "Linear"]


@pytest.mark.parametrize(
    ("attribute_overrides", "extra_inputs", "message"),
    [
        ({"K": 65}, [], r"input 'in1' has shape \[5, 2, 16\], not \[5, 48\]"),
        ({"bits": 3}, [], "attribute 'bits' is 3"),
        ({"block_size": 48}, [], "attribute 'block_size' is 48"),
        ({}, [np.int32(np.arange(64) % 2)], "g_idx 'in4' reorders the blocks"),
        ({}, [None, np.ones(4, f32)], "bias"),
        ({"feed_count": 2}, [], "input 'in1' must be constant"),
    ],
)
def test_invalid_matmul_nbits(rng, attribute_overrides, extra_inputs, message):
    model, _ = BlockWeight(rng, (5, 64)).make_model(
        np.ones((1, 64), f32), *extra_inputs, **attribute_overrides
    )
    with pytest.raises(qops.ModelError, match=message):
        load_session(model)


@pytest.mark.parametrize("zero_point_type", [None, np.uint8])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_block_quantized(rng, bits, zero_point_type):
    weight = BlockWeight(rng, (40, 48), bits, 16, zero_point_type)
    data, scales, zero_points = weight.inputs
    indices = np.int64([[0, 39, -1], [33, 40, -41]])
    constants = {"data": data.reshape(40, -1), "scales": scales}
    constants |= {"zero_points": zero_points} if zero_point_type else {}
    node = make_node(
        GATHER, ["data", "indices", *list(constants)[1:]], "y", bits=bits, block_size=16
    )
    model = make_model([node], {"indices": indices}, "y", constants)
    expected = weight.dequantize()[indices % 40]
    expected[1, 1:] = 0  # out of range
    assert_arrays_equal(load_session(model).run(None, {"indices": indices})[0], expected)
    assert_matches(run_onnxruntime(model, {"indices": indices}), [expected])


def make_quantized_constants(rng, dtype, shape, scale_shape, has_zero_points):
    limits = ml_dtypes.iinfo(dtype)
    values, zero_points = (
        rng.integers(limits.min, limits.max + 1, extents).astype(dtype)
        for extents in (shape, scale_shape)
    )
    constants = {"w": values, "scales": make_random_floats(rng, scale_shape) / (limits.max + 1)}
    return constants | ({"zero_points": zero_points} if has_zero_points else {})


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_gather_of_a_4_bit_table(rng, dtype, has_zero_points):
    constants = make_quantized_constants(rng, dtype, (5, 35), (5, 3), has_zero_points)
    node = make_node(GATHER, ["w", "indices", *list(constants)[1:]], "y", block_size=16)
    feed = {"indices": np.int32([4, 0, -2])}
    model = make_model([node], feed, "y", constants)
    assert_matches(load_session(model).run(None, feed), run_onnxruntime(model, feed))


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize(
    ("op", "axis", "block_size", "stays_packed"),
    [
        ("MatMul", 0, 16, True),
        ("MatMul", 0, 48, True),
        ("Gemm", 1, 32, True),
        ("MatMul", 1, 16, False),
        ("MatMul", 0, 8, False),
        ("MatMul", 1, 0, False),
    ],
)
def test_dequantized_weight(rng, op, axis, block_size, stays_packed, dtype, has_zero_points):
    scale_shape = [51, 51] if block_size else [51]
    if block_size:
        scale_shape[axis] = -(-51 // block_size)
    constants = make_quantized_constants(rng, dtype, (51, 51), scale_shape, has_zero_points)
    nodes = [
        make_node("DequantizeLinear", list(constants), "weight", axis=axis, block_size=block_size),
        make_node(op, "x weight", "y", **({"transB": 1} if op == "Gemm" else {})),
    ]
    feed = {"x": make_random_floats(rng, (3, 51))}
    model = make_model(nodes, feed, "y", constants)
    expected = run_onnxruntime(model, feed)
    for fused in True, False:
        assert_matches(load_session(model, fused=fused).run(None, feed), expected, atol=1e-4)
    assert ("block_scales" in build_optimized_graph(model).nodes[-1].attrs) == stays_packed


def test_dequantized_weight_with_float16_scales_stays_packed(rng):
    constants = make_quantized_constants(rng, ml_dtypes.int4, (64, 600), (4, 600), False)
    constants["scales"] = np.float16(constants["scales"])
    nodes = [
        make_node("DequantizeLinear", "w scales", "weight", axis=0, block_size=16),
        make_node("MatMul", "x weight", "y"),
    ]
    x = np.float16(make_random_floats(rng, (3, 64)))
    model = make_model(nodes, {"x": x}, "y", constants)
    weight = constants["w"].astype(f32) * f32(constants["scales"]).repeat(16, axis=0)
    expected = np.float16(multiply_in_float32(f32(x), weight.T))
    assert_arrays_equal(load_session(model).run(None, {"x": x})[0], expected)
    assert any("block_scales" in node.attrs for node in build_optimized_graph(model).nodes)


def test_a_tied_embedding_and_output_layer_share_their_arrays(rng):
    """The runtime packs once for all nodes whose arrays have the same memory and layout."""
    weight, indices = BlockWeight(rng, (40, 64), zero_point_type=np.uint8), np.int64([3, 39])
    constants = dict(zip(["data", "scales", "zero_points"], weight.inputs, strict=True))
    nodes = [
        make_node("Reshape", "data shape", "table"),
        make_node(GATHER, "table indices scales zero_points", "x", block_size=32),
        make_node(MATMUL, ["x", *constants], "y", **weight.attributes),
    ]
    model = make_model(nodes, {"indices": indices}, "y", constants | {"shape": np.int64([40, 32])})
    (y,) = load_session(model).run(None, {"indices": indices})
    assert_arrays_equal(y, weight.multiply(weight.dequantize()[indices], False))
    gather, linear = build_optimized_graph(model).nodes
    for name in "weight", "block_scales", "block_zero_points":
        assert gather.attrs[name].__array_interface__ == linear.attrs[name].__array_interface__


def test_other_operators_reject_4_bit_constants():
    arrays = [np.ones(3, f32), f32(1), np.zeros((), ml_dtypes.int4)]
    with pytest.raises(qops.ModelError, match="input 'in2' is int4, not uint8 or int8"):
        load_session(make_single_node_model("QuantizeLinear", arrays)[0])
    for op in "Identity", "Transpose":
        with pytest.raises(qops.ModelError, match="int4"):
            load_session(make_single_node_model(op, arrays[2:], feed_count=0)[0])


@pytest.mark.parametrize("quantizes_input", [0, 1])
def test_masked_tokens_are_skipped(rng, isa, threads, quantizes_input):
    weight, x = BlockWeight(rng, (70, 64)), make_random_floats(rng, (3, 40, 64))
    residual, mask = make_random_floats(rng, (3, 40, 70)), rng.random((3, 40)) < 0.7
    attrs = {
        "weight": weight.inputs[0].reshape(70, -1),
        "block_scales": weight.scales,
        "depth": 64,
        "quantizes_input": quantizes_input,
        "post_ops": [("Add", {})],
    }
    values = {"x": x, "residual": residual, "mask": mask}
    (y,) = evaluate_node(Node("Linear", list(values), ["y"], attrs), values)
    expected = weight.multiply(x.reshape(-1, 64), quantizes_input).reshape(y.shape) + residual
    assert_arrays_equal(y, np.where(mask[..., None], expected, f32(0)))
