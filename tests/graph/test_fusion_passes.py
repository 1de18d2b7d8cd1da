"""The pattern and post-op fusion passes, each in isolation."""

import math

import numpy as np
import pytest

from graph.builder import FLOAT, apply_passes
from graph.encoders import (
    ATTENTION_PATTERNS,
    add_dynamic_linear,
    add_float_linear,
    add_gelu,
    add_layer_norm,
)
from qops.graph.passes.activations import fuse_activation_patterns, fuse_layer_activations
from qops.graph.passes.attention import fuse_attention
from qops.graph.passes.channel_affine import fuse_channel_affine
from qops.graph.passes.clamps import fuse_clamps
from qops.graph.passes.horizontal_fusion import merge_parallel_linears
from qops.graph.passes.lookup_fusion import fuse_lookups
from qops.graph.passes.lookup_tables import build_lookup_tables
from qops.graph.passes.normalization import fuse_normalization_patterns
from qops.graph.passes.padding import fuse_padding
from qops.graph.passes.residuals import fuse_residuals
from qops.graph.passes.softmax import fuse_softmax_patterns
from qops.graph.pipeline import FUSE_POST_OPS, SELECT_INTEGER_OPERATORS
from qops.graph.post_ops import get_post_ops

X_PARAMS, Y_PARAMS = (np.float32(0.05), np.uint8(120)), (np.float32(0.11), np.uint8(90))


def add_all_values_input(builder, dtype=np.uint8):
    return builder.add_input(np.arange(256).astype(dtype).reshape(4, 64))


def add_integer_conv(x):
    weight = x.builder.make_integers(3, 3, 1, 1, dtype=np.int8), np.float32(0.01), np.int8(0)
    return x.QLinearConv(*X_PARAMS, *weight, *Y_PARAMS)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.Sigmoid().add_qdq(1 / 255, 0),
        lambda x: x * (x + 3.0).Clip(0.0, 6.0).add_qdq(0.03, 0) / [[6.0]],
        lambda x: x.Greater(0.5).Where(x.Log(), x.Tanh()),
        add_gelu,
    ],
)
def test_elementwise_graphs_become_one_table(builder, isa, function, dtype):
    y = function(add_all_values_input(builder, dtype).DequantizeLinear(0.05, dtype(20)))
    assert apply_passes(y, build_lookup_tables).ops == ["Lookup"]
    assert apply_passes(y.QuantizeLinear(*Y_PARAMS), build_lookup_tables).ops == ["Lookup"]
    assert apply_passes(y.add_qdq(), build_lookup_tables).ops == ["Lookup", "DequantizeLinear"]


@pytest.mark.parametrize(
    "add_operand",
    [
        lambda builder: builder.make_gaussian(64),
        lambda builder: builder.make_gaussian(1, 1, 1),
        lambda builder: builder.add_float_input(1),
    ],
)
def test_table_ends_at_an_operand_that_is_not_a_scalar_constant(builder, add_operand):
    y = add_all_values_input(builder).DequantizeLinear(*X_PARAMS).Tanh() * add_operand(builder)
    assert apply_passes(y, build_lookup_tables).ops == ["Lookup", "Mul"]


def test_identity_table_is_removed(builder):
    quantized = add_all_values_input(builder).DequantizeLinear(0.1).Relu().QuantizeLinear(0.1)
    assert apply_passes(quantized.Transpose(), build_lookup_tables).ops == ["Transpose"]


def test_second_table_reads_the_first_only_if_derivable_from_it(builder):
    x = add_all_values_input(builder).DequantizeLinear(*X_PARAMS)
    first = x.Abs().QuantizeLinear(*X_PARAMS)
    second = first.DequantizeLinear(*X_PARAMS).Exp().QuantizeLinear(*Y_PARAMS)
    result = apply_passes([first, second, x.Neg()], build_lookup_tables)
    assert [node.inputs[0] for node in result.nodes] == ["input0", first.name, "input0"]


@pytest.mark.parametrize("has_residual", [False, True])
@pytest.mark.parametrize("is_clamp", [False, True])
def test_layer_fuses_a_following_lookup(builder, isa, is_clamp, has_residual):
    x = builder.add_input(builder.make_integers(2, 3, 5, 5))
    quantized = add_integer_conv(x)
    quantized = (
        quantized.QLinearAdd(*Y_PARAMS, x, *X_PARAMS, *Y_PARAMS) if has_residual else quantized
    )
    dequantized = quantized.DequantizeLinear(*Y_PARAMS)
    y = (dequantized.Clip(-1.0, 2.0) if is_clamp else dequantized.HardSwish()).QuantizeLinear(
        *Y_PARAMS
    )
    result = apply_passes(y, build_lookup_tables, fuse_residuals, fuse_lookups)
    assert result.ops == ["Conv"]
    assert [op for op, _ in get_post_ops(result.get_node("Conv"))] == (
        ["QAdd"] * has_residual + ["Lookup"] * (not is_clamp)
    )


@pytest.mark.parametrize("shape", [(2, 3, 5, 5), (3, 1, 1), (4, 2, 3, 5, 5)])
@pytest.mark.parametrize("is_residual_first", [False, True])
def test_layer_adds_an_8_bit_residual_exactly(builder, isa, is_residual_first, shape):
    terms = [
        (add_integer_conv(builder.add_input(builder.make_integers(2, 3, 5, 5))), *Y_PARAMS),
        (builder.add_input(builder.make_integers(*shape)), *X_PARAMS),
    ]
    a, b = terms[::-1] if is_residual_first else terms
    y = builder.add_node("QLinearAdd", *a, *b, np.float32(0.13), np.uint8(77))
    assert apply_passes(y, fuse_residuals).ops == ["Conv"]


def test_sum_with_other_input_parameters_is_not_fused(builder):
    x = builder.add_input(builder.make_integers(2, 3, 5, 5))
    y = add_integer_conv(x).QLinearAdd(*X_PARAMS, x, *X_PARAMS, *Y_PARAMS)
    assert apply_passes(y, fuse_residuals).ops == ["Conv", "QAdd"]


def test_float_layer_applies_its_post_ops_in_graph_order(builder, isa):
    x = builder.add_float_input(5, 6)
    product = x @ builder.make_gaussian(6, 6)
    passes = [fuse_channel_affine, fuse_residuals, fuse_clamps, fuse_layer_activations] * 2
    assert apply_passes((product + x).Relu().Gelu(), *passes).ops == ["Linear"]
    # A fused bias initializes the accumulator, which changes the rounding.
    assert apply_passes(product + builder.make_gaussian(6) + x, *passes, tolerance=2e-6).ops == [
        "Linear"
    ]
    assert apply_passes(product.Relu() + x, *passes).ops == ["Linear"]
    assert apply_passes(product.Tanh().Relu(), *passes).ops == ["Linear"]
    assert apply_passes(product.Relu().Clip(-2.0, -1.0), *passes).ops == ["Linear"]
    assert apply_passes(product + x + x.Neg(), *passes).ops == ["Linear", "Neg", "Add"]
    assert apply_passes(product.Relu() + builder.make_gaussian(6), *passes).ops == ["Linear", "Add"]
    assert apply_passes([product.Relu(), product], *passes).ops == ["Linear", "Relu"]


def test_batch_normalization_folds_into_a_float_convolution(builder):
    features = builder.add_float_input(2, 3, 6, 6).Conv(
        builder.make_gaussian(4, 3, 3, 3), builder.make_gaussian(4)
    )
    y = features.BatchNormalization(
        builder.make_gaussian(4),
        builder.make_gaussian(4),
        builder.make_gaussian(4),
        1 + builder.make_gaussian(4) ** 2,
    )
    assert apply_passes(y, fuse_channel_affine, tolerance=2e-5).ops == ["Conv"]


@pytest.mark.parametrize("shape", [(4,), (4, 1), (1, 1, 4, 1, 1)])
def test_constant_along_another_axis_is_not_fused_as_a_bias(builder, shape):
    y = builder.add_float_input(1, 3, 4, 4).Conv(
        builder.make_gaussian(4, 3, 1, 1)
    ) + builder.make_gaussian(*shape)
    assert apply_passes(y, fuse_channel_affine).ops == ["Conv", "Add"]


@pytest.mark.parametrize(
    ("add_padding", "is_fused"),
    [
        (lambda x: x.Pad([0, 0, 1, 0, 0, 0, 2, 3]), True),
        (lambda x: x.Pad([0, 0, 1, 1] * 2, 1.0), False),
        (lambda x: x.Pad([0, 0, 1, 1] * 2, mode="reflect"), False),
        (lambda x: x.Pad([0, 0, -1, 1] * 2), False),
        (lambda x: x.Pad([1, 0, 0, 0] * 2), False),
    ],
)
def test_zero_padding_folds_into_a_convolution(builder, add_padding, is_fused):
    y = add_padding(builder.add_float_input(1, 2, 6, 6)).Conv(
        builder.make_gaussian(3, 2, 3, 3), pads=[1, 0, 0, 1], strides=[2, 1]
    )
    assert (apply_passes(y, fuse_padding).ops == ["Conv"]) == is_fused


@pytest.mark.parametrize(("fill", "is_fused"), [(X_PARAMS[1], True), (np.uint8(0), False)])
def test_quantized_inputs_must_be_padded_with_their_zero_point(builder, fill, is_fused):
    y = add_integer_conv(
        builder.add_input(builder.make_integers(1, 3, 4, 4)).Pad([0, 0, 1, 1] * 2, fill)
    )
    assert (apply_passes(y, fuse_padding).ops == ["Conv"]) == is_fused


@pytest.mark.parametrize(
    ("op", "build_pattern"),
    [
        ("Gelu", add_gelu),
        ("Gelu", lambda x: (0.5 * x) * (1.0 + (x * 0.70710678).Erf())),
        ("Gelu", lambda x: x * (((x / 1.41421356).Erf() + 1.0) / 2.0)),
        ("Gelu", lambda x: 0.5 * x * (1.0 + (0.79788456 * (x + 0.044715 * x.Pow(3.0))).Tanh())),
        ("Gelu", lambda x: 0.5 * x * (1.0 + (x * 0.79788456 * (1.0 + 0.044715 * x * x)).Tanh())),
        ("Silu", lambda x: x.Sigmoid() * x),
        ("HardSwish", lambda x: x * x.HardSigmoid(alpha=1 / 6)),
        ("HardSwish", lambda x: x * (x + 3.0).Clip(0.0, 6.0) / 6.0),
        (None, lambda x: x * x.HardSigmoid()),
        (None, lambda x: x * (x + 3.0).Clip(0.0, 5.0) / 6.0),
        (None, lambda x: x * ((x / 1.5).Erf() + 1.0) * 0.5),
    ],
)
def test_activations_are_fused(builder, op, build_pattern):
    ops = apply_passes(
        build_pattern(builder.add_float_input(200) * 3.0), fuse_activation_patterns, tolerance=1e-5
    ).ops
    assert ops == ["Mul", op] if op else len(ops) > 2


def add_rms(x, axis=-1):
    return ((x * x).ReduceMean([axis]) + 1e-5).Sqrt()


@pytest.mark.parametrize(
    ("ops", "build_pattern"),
    [
        (
            ["LayerNormalization"],
            lambda builder, x: add_layer_norm(
                x, builder.make_gaussian(6), builder.make_gaussian(1, 6)
            ),
        ),
        (["LayerNormalization"], lambda builder, x: (c := x - x.ReduceMean([2])) / add_rms(c, 2)),
        (
            ["LayerNormalization", "Add"],
            lambda builder, x: add_layer_norm(x, 2.0, builder.make_gaussian(6, 1)),
        ),
        (
            ["RMSNormalization"],
            lambda builder, x: builder.make_gaussian(6) * (x * (1.0 / add_rms(x))),
        ),
        (
            ["RMSNormalization", "Add"],
            lambda builder, x: x * add_rms(x).Reciprocal() + builder.make_gaussian(6),
        ),
        (["Mul", "ReduceMean", "Add", "Sqrt", "Div"], lambda builder, x: x / add_rms(x, 1)),
    ],
)
def test_normalizations_are_fused(builder, ops, build_pattern):
    y = build_pattern(builder, builder.add_float_input(2, 6, 6))
    assert apply_passes(y, fuse_normalization_patterns, tolerance=1e-5).ops == ops


@pytest.mark.parametrize(("scale", "bias"), [(3, 1), (1, 3), (3, 3)])
def test_scale_or_bias_may_widen_a_normalized_axis_of_one(builder, scale, bias):
    y = add_layer_norm(
        builder.add_float_input(2, 1), builder.make_gaussian(scale), builder.make_gaussian(bias)
    )
    assert apply_passes(y, fuse_normalization_patterns).ops == ["LayerNormalization"]


@pytest.mark.parametrize("sum_axis", [1, 2])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax_is_fused_along_one_axis(builder, op, sum_axis):
    x = builder.add_float_input(2, 6, 6)
    shifted = x - x.ReduceMax([1])
    exponentials = shifted.Exp()
    total = exponentials.ReduceSum([sum_axis])
    y = exponentials / total if op == "Softmax" else shifted - total.Log()
    assert (apply_passes(y, fuse_softmax_patterns, tolerance=1e-5).ops == [op]) == (sum_axis == 1)


@pytest.mark.parametrize("add_linear", [add_float_linear, add_dynamic_linear])
def test_linears_with_one_input_merge(builder, isa, add_linear):
    x = builder.add_float_input(2, 5, 12)
    outputs = [
        add_linear(x, builder.make_gaussian(12, width), builder.make_gaussian(width))
        for width in (7, 16, 1)
    ]
    separate = apply_passes(outputs, *SELECT_INTEGER_OPERATORS, fuse_channel_affine, tolerance=1e-5)
    merged = apply_passes(outputs, *SELECT_INTEGER_OPERATORS, *FUSE_POST_OPS, tolerance=1e-5)
    assert merged.ops == ["Linear", "Split"]
    np.testing.assert_equal(merged.outputs, separate.outputs)


def test_linears_with_different_post_ops_do_not_merge(builder):
    x = builder.add_float_input(5, 12)
    outputs = [(x @ builder.make_gaussian(12, 4)).Relu(), x @ builder.make_gaussian(12, 4)]
    assert apply_passes(outputs, fuse_clamps, merge_parallel_linears).ops == ["Linear"] * 2


def add_attention_inputs(builder):
    key_mask = np.array([[1, 1, 1, 1, 1], [0, 1, 0, 1, 0], [0, 0, 0, 0, 0]]).reshape(3, 1, 1, 5)
    return (
        builder.add_float_input(3, 4, 6, 8),
        builder.add_float_input(3, 4, 8, 5),
        builder.add_input(key_mask),
        builder.add_float_input(3, 4, 5, 7),
    )


@pytest.mark.parametrize("pattern_name", ATTENTION_PATTERNS)
def test_attention_fuses_and_keeps_fully_masked_rows(builder, isa, pattern_name):
    q, transposed_k, key_mask, v = add_attention_inputs(builder)
    result = apply_passes(
        ATTENTION_PATTERNS[pattern_name](q, transposed_k, key_mask) @ v,
        fuse_attention,
        tolerance=1e-5,
    )
    assert result.ops[-1] == "Attention"
    assert not {"MatMul", "Softmax", "IsNaN"} & set(result.ops)


@pytest.mark.parametrize(
    ("reason", "build_pattern"),
    [
        ("last axis", lambda scores, mask, v: [scores.Softmax(axis=2) @ v]),
        ("other uses", lambda scores, mask, v: [scores.Softmax() @ v, scores]),
        ("one float MatMul", lambda scores, mask, v: [(p := scores.Softmax()) @ v, p]),
        ("scaled by a scalar", lambda scores, mask, v: [(scores * mask).Softmax() @ v]),
        ("neither additive", lambda scores, mask, v: [((scores + mask) * math.e).Softmax() @ v]),
    ],
)
def test_attention_that_cannot_fuse_reports_the_reason(builder, reason, build_pattern):
    q, transposed_k, key_mask, v = add_attention_inputs(builder)
    result = apply_passes(
        build_pattern(q @ transposed_k, key_mask.Cast(to=FLOAT), v), fuse_attention
    )
    assert "Attention" not in result.ops
    assert reason in result.diagnostics
