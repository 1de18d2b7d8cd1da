"""Valid graphs on which a rewrite would change the result: each pass must preserve it."""

import numpy as np
import pytest

import qops
from graph.builder import FLOAT, FLOAT16, apply_all_passes, load_graph, make_model
from qops.graph import optimize

Q, DQ = "QuantizeLinear", "DequantizeLinear"
# 255 * 127 * OVERFLOW_DEPTH exceeds the int32 range.
OVERFLOW_DEPTH = 70000


def test_dynamic_layer_keeps_a_cast_to_float16(builder):
    quantized, scale, zero_point = builder.add_float_input(3, 64).DynamicQuantizeLinear(outputs=3)
    accumulators = quantized.MatMulInteger(builder.make_integers(64, 5, dtype=np.int8), zero_point)
    result = apply_all_passes(accumulators.Cast(to=FLOAT16).Cast(to=FLOAT) * (scale * 0.01))
    assert "not cast to float32" in result.diagnostics


def test_dynamic_layer_keeps_int32_wraparound(builder):
    x = builder.add_input(np.ones((1, OVERFLOW_DEPTH), np.float32))
    quantized, scale, zero_point = x.DynamicQuantizeLinear(outputs=3)
    accumulators = quantized.MatMulInteger(np.full((OVERFLOW_DEPTH, 1), 127, np.int8), zero_point)
    assert (
        "wrap around" in apply_all_passes(accumulators.Cast(to=FLOAT) * (scale * 0.5)).diagnostics
    )


@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
def test_constant_operand_may_have_a_run_time_zero_point(builder, op):
    params = np.float32(1), np.int8(0)
    x = builder.add_input(np.float32([1, 2])).QuantizeLinear(*params)
    zero_point = builder.add_input(np.array(3, np.int8))
    y = builder.add_node(op, x, *params, np.int8([5, 6]), params[0], zero_point, *params)
    (output,) = apply_all_passes(y.DequantizeLinear(*params)).outputs
    assert output.tolist() == ([3, 5] if op == "QLinearAdd" else [2, 6])


@pytest.mark.parametrize("op", ["MatMul", "Conv"])
@pytest.mark.parametrize(("weight_value", "is_integer"), [(127, False), (-128, False), (1, True)])
def test_qdq_layer_stays_float_if_it_could_overflow_int32(builder, op, weight_value, is_integer):
    shape = (1, OVERFLOW_DEPTH, 1, 1) if op == "Conv" else (1, OVERFLOW_DEPTH)
    x = builder.add_input(np.full(shape, 128, np.uint8)).DequantizeLinear(1 / 128)
    weight = np.full(shape if op == "Conv" else shape[::-1], weight_value, np.int8)
    result = apply_all_passes(
        builder.add_node(op, x, builder.add_constant(weight).DequantizeLinear(1.0))
    )
    assert result.outputs[0].item() == OVERFLOW_DEPTH * weight_value
    assert ("overflow int32" not in result.diagnostics) == is_integer


def test_quantize_mode_leaves_a_layer_float_if_it_could_overflow_int32(builder):
    x = builder.add_input(np.ones((1, OVERFLOW_DEPTH), np.float32))
    session = qops.InferenceSession(make_model(x @ np.ones((OVERFLOW_DEPTH, 1))), quantize=True)
    assert session.run(None, builder.feed)[0].item() == OVERFLOW_DEPTH
    assert "overflow int32" in session.notes[0].message


@pytest.mark.parametrize("op", ["Add", "Mul", "GlobalAveragePool", "MatMul"])
def test_scale_ratio_beyond_float32_stays_float(builder, op):
    x, other = (
        builder.add_input(np.uint8([[[0, 1], [2, 0]]])).DequantizeLinear(1e15) for _ in "ab"
    )
    y = builder.add_node(op, x) if "Pool" in op else builder.add_node(op, x, other)
    assert apply_all_passes(y.QuantizeLinear(1e-30)).ops[-1] == Q


def test_accumulator_scale_beyond_float32_stays_float(builder):
    x = builder.add_input(np.uint8([[0, 0]])).DequantizeLinear(1e30)
    y = x @ builder.add_constant(np.int8([[1], [2]])).DequantizeLinear(1e30)
    assert apply_all_passes(y).outputs[0].item() == 0


@pytest.mark.parametrize("bias", [np.nan, np.inf, -np.inf])
def test_non_finite_bias_prevents_fusing_output_quantization(builder, bias):
    weight, _ = builder.add_quantized_weight(2, 3, 1, 1)
    y = builder.add_float_input(1, 3, 2, 2).add_qdq().Conv(weight, [bias, bias]).Clip(1.0, 2.0)
    assert apply_all_passes(y.QuantizeLinear(0.1, np.uint8(5))).ops[-1] == Q


def test_quantize_is_not_hoisted_above_a_max_pool_that_may_read_nan(builder):
    x = builder.add_input(np.float32([[[[np.nan, 3]]]]))
    y = x.Abs().MaxPool(kernel_shape=[1, 2]).QuantizeLinear(1.0, np.uint8(7))
    assert apply_all_passes(y).outputs[0].item() == 7


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pooling_window_of_only_padding_keeps_its_float_result(builder, op):
    x = builder.add_input(np.uint8([[[[9]]]])).DequantizeLinear(0.5, np.uint8(3))
    y = builder.add_node(op, x, kernel_shape=[1, 2], dilations=[1, 2], pads=[0, 1, 0, 1])
    assert op in apply_all_passes(y if op == "MaxPool" else y.add_qdq()).ops


def test_explicit_padding_still_multiplies_an_infinite_weight(builder):
    weight = builder.make_gaussian(2, 4, 3, 3)
    weight[0, 0, 0, 0] = np.inf
    y = builder.add_float_input(1, 4, 5, 5).Pad([0, 0, 1, 1] * 2).Conv(weight)
    assert np.isnan(apply_all_passes(y).outputs[0][0, 0, 0]).all()


def test_empty_pad_value_keeps_int8_data_signed(builder):
    x = builder.add_float_input(3).QuantizeLinear(0.1, np.int8(5))
    y = x.Pad([1, 1], np.int8([])).DequantizeLinear(0.1, np.int8(5))
    assert apply_all_passes(y).outputs[0][0] == np.float32(-0.5)


def test_canceling_biases_are_not_summed(builder):
    y = builder.add_float_input(1, 1, 2, 2).Conv(np.ones((1, 1, 1, 1)), [1e9]) + -1e9
    assert not apply_all_passes(y).outputs[0].any()


def test_scale_is_not_folded_into_a_weight_that_would_overflow(builder):
    x = builder.add_input(np.full((1, 1, 2, 2), 1e-30, np.float32))
    assert apply_all_passes(x.Conv(np.full((1, 1, 1, 1), 1e30)) * 1e30).ops == ["Conv", "Mul"]


def test_approximately_integer_exponent_is_not_a_square(builder):
    x = builder.add_input(np.float32([[-1, 2]]))
    y = x / (x.Pow(2.00001).ReduceMean([-1]) + 1e-5).Sqrt()
    assert np.isnan(apply_all_passes(y).outputs[0]).all()


def test_repeated_reduction_axis_does_not_misidentify_the_last_axis(builder):
    x = builder.add_float_input(2, 3, 3, 3).ReduceSum([0, -4], keepdims=0)
    assert (
        "RMSNormalization" not in apply_all_passes(x / ((x * x).ReduceMean([1]) + 1.0).Sqrt()).ops
    )


@pytest.mark.parametrize("vector_index", range(3))
def test_attention_operand_of_unknown_rank_may_be_a_vector(builder, vector_index):
    shapes = [(4,) if index == vector_index else (4, 4) for index in range(3)]
    q, transposed_k, v = (
        builder.add_input(builder.make_gaussian(*x), has_rank=False) for x in shapes
    )
    assert apply_all_passes((q @ transposed_k).Softmax() @ v).ops == ["FlexAttention"]


def test_attention_operand_scale_may_add_dimensions(builder):
    q = builder.add_input(np.array(2, np.float32)) * [[0.5]]
    y = (q @ builder.add_float_input(1, 3)).Softmax() @ builder.add_float_input(3, 2)
    assert apply_all_passes(y, tolerance=1e-6).ops[-1] == "Attention"


@pytest.mark.parametrize("shape", [(0, 3, 2, 2), (2, 0, 2, 2), (2, 3, 0, 2)])
def test_spatial_mean_accepts_empty_tensors(builder, shape):
    y = builder.add_float_input(*shape).ReduceMean([2, 3], keepdims=0)
    assert apply_all_passes(y).outputs[0].shape == shape[:2]


@pytest.mark.parametrize(("row_count", "depth", "column_count"), [(0, 4, 3), (2, 0, 3), (2, 4, 0)])
def test_qdq_product_accepts_empty_tensors(builder, row_count, depth, column_count):
    x = builder.add_float_input(row_count, depth).add_qdq()
    weights = [builder.make_integers(depth, column_count, dtype=np.int8) for _ in range(2)]
    outputs = [(x @ builder.add_constant(w).DequantizeLinear(0.5) + 1.0).add_qdq() for w in weights]
    assert apply_all_passes(outputs).outputs[0].shape == (row_count, column_count)


def test_padding_may_be_the_only_input_of_a_convolution(builder):
    padded = builder.add_float_input(1, 2, 0, 3).Pad([0, 0, 2, 0] * 2)
    y = padded.Conv(builder.make_gaussian(2, 2, 3, 3), [1.0, 2.0])
    assert apply_all_passes(y).outputs[0].ravel().tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    "add_function",
    [
        lambda x: 0.5 * x * (1.0 + (0.79788456 * (x + 0.044715 * x.Pow(3.0))).Tanh()),
        lambda x: x * x.Sigmoid(),
        lambda x: x * (x + 3.0).Clip(0.0, 6.0) / 6.0,
        lambda x: (x @ np.ones((2, 3))).Relu(),
        lambda x: (x @ np.ones((2, 3))).Clip(-1.0, 1.0).Tanh(),
        lambda x: x / ((x * x).ReduceMean([-1]) + 0.0).Sqrt(),
        lambda x: (c := x - x.ReduceMean([-1])) / ((c * c).ReduceMean([-1]) + 1e-5).Sqrt(),
        lambda x: (e := (x - x.ReduceMax([-1])).Exp()) / e.ReduceSum([-1]),
        lambda x: (d := x - x.ReduceMax([-1])) - d.Exp().ReduceSum([-1]).Log(),
        lambda x: x.add_qdq() @ x.builder.add_quantized_weight(2, 3, axis=1)[0],
    ],
)
def test_fused_patterns_keep_nan_and_infinity(builder, add_function):
    values = [np.nan, np.inf, -np.inf, 0, 1, -(2.0**100)]
    x = builder.add_input(np.float32([(a, b) for a in values for b in values]))
    assert len(apply_all_passes(add_function(x), tolerance=1e-5).ops) == 1


def get_diagnostic_reasons(output, kind):
    diagnostics = optimize(load_graph(make_model(output)))
    return [diagnostic.reason for diagnostic in diagnostics if diagnostic.kind == kind]


def test_only_float_nodes_between_qdq_are_reported_as_wrapped(builder):
    x = builder.add_float_input(2, 3)
    (reason,) = get_diagnostic_reasons(x.add_qdq().Softmax().add_qdq(), "float")
    assert "wraps it in Q/DQ" in reason
    assert not get_diagnostic_reasons(x.Softmax().add_qdq(), "float")
    assert not get_diagnostic_reasons(x.add_qdq().Softmax(), "float")
    y = x.add_qdq().Softmax().add_qdq() @ builder.add_quantized_weight(3, 4, axis=1)[0]
    assert get_diagnostic_reasons(y, "float") == [reason]


@pytest.mark.parametrize(
    ("cause", "add_attention"),
    [
        (
            "Q/DQ",
            lambda q, k, v: (q.add_qdq() @ k.add_qdq()).Softmax().Sqrt().add_qdq() @ v.add_qdq(),
        ),
        ("not only scaling", lambda q, k, v: ((q @ k).Tanh() - 1.0).Softmax() @ v),
    ],
)
def test_attention_that_matches_no_pattern_is_reported(builder, cause, add_attention):
    y = add_attention(*(builder.add_float_input(2, 4, 4) for _ in range(3)))
    (reason,) = get_diagnostic_reasons(y, "unfused")
    assert reason.startswith("attention is not fused")
    assert cause in reason


@pytest.mark.parametrize("scale_ratio", [1e4, 1e6, 1e9, 1e20])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("fused_op", ["QAdd", "Lookup", "Conv"])
def test_qdq_add_keeps_its_small_operand(builder, isa, fused_op, dtype, scale_ratio):
    limits = np.iinfo(dtype)
    params, mask_zero_point = (np.float32(1 / 64), dtype(limits.min + 128)), dtype(limits.max)
    x = builder.add_input(np.arange(limits.min, limits.max + 1).astype(dtype).reshape(1, 1, 16, 16))
    if fused_op == "Conv":
        weight = builder.add_constant(np.ones((1, 1, 1, 1), np.int8)).DequantizeLinear(1.0)
        x = x.DequantizeLinear(*params).Conv(weight).QuantizeLinear(*params)
    if fused_op == "Lookup":
        mask = builder.add_constant(mask_zero_point)
    else:
        mask = builder.add_input(np.resize(dtype([limits.max] * 2 + [limits.min]), (1, 1, 16, 16)))
    total = x.DequantizeLinear(*params) + mask.DequantizeLinear(scale_ratio / 64, mask_zero_point)
    assert apply_all_passes(total.QuantizeLinear(1 / 64, dtype(limits.min + 9))).ops == [fused_op]


@pytest.mark.parametrize("op", ["Conv", "Gemm", "MatMul"])
@pytest.mark.parametrize("is_int32", [False, True])
def test_bias_is_not_rounded_to_the_accumulator_scale(builder, isa, op, is_int32):
    """Channel 1 is pruned: its accumulator scale is 8 times the output scale."""
    spatial_shape = (1, 1) if op == "Conv" else ()
    x = builder.add_float_input(1, 2, *spatial_shape).add_qdq(1 / 8)
    weight = builder.add_constant(np.int8([[64, 0], [0, 0]]).reshape(2, 2, *spatial_shape))
    weight = weight.DequantizeLinear([1 / 512, 1], axis=int(op != "Conv"))
    bias = builder.add_constant(np.int32([3, 28])).DequantizeLinear(1 / 64)
    bias = bias if is_int32 else [3 / 64, 28 / 64]
    y = x @ weight + bias if op == "MatMul" else builder.add_node(op, x, weight, bias)
    result = apply_all_passes(y.QuantizeLinear(1 / 64, np.uint8(100)))
    assert len(result.ops) == 1
    assert result.outputs[0].ravel()[1] == 128


def test_qdq_product_of_two_inputs_may_exceed_int32(builder):
    a, b = (
        builder.add_input(np.full(shape, 255, np.uint8)).DequantizeLinear(1 / 255)
        for shape in ((1, OVERFLOW_DEPTH), (OVERFLOW_DEPTH, 1))
    )
    product, quantized = apply_all_passes(
        [a @ b, (b.Transpose() @ b).QuantizeLinear(1000.0)], 1
    ).outputs
    assert (round(product.item()), quantized.item()) == (OVERFLOW_DEPTH, 70)


@pytest.mark.parametrize("term_count", [2, 3])
def test_attention_adds_its_mask_terms_in_order(builder, isa, term_count):
    q, transposed_k, v = (
        builder.add_input(np.float32(x)) for x in ([[1, 0]], [[5, 0], [0, 0]], [[1], [0]])
    )
    scores = q @ transposed_k
    for term in [0, -1e9, 1e9][-term_count:]:
        scores = scores + builder.add_input(np.full((1, 2), term, np.float32))
    result = apply_all_passes(scores.Softmax() @ v)
    assert result.outputs[0].item() == 0.5
    assert result.ops == ["Attention" if term_count == 2 else "FlexAttention"]
