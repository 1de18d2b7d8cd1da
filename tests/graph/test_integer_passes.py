"""The passes that propagate Q/DQ and select integer operators, each in isolation."""

import numpy as np
import pytest
from onnx import TensorProto

from graph.builder import FLOAT, apply_passes
from graph.encoders import add_dynamic_linear
from qops.graph.passes.clamps import fuse_clamps, remove_redundant_relus
from qops.graph.passes.constant_folding import fold_constants
from qops.graph.passes.dynamic_layers import fuse_dynamic_layers
from qops.graph.passes.input_quantization import fuse_input_quantization
from qops.graph.passes.integer_arithmetic import select_integer_arithmetic
from qops.graph.passes.integer_layers import convert_qmatmuls_to_linear, select_integer_layers
from qops.graph.passes.output_quantization import fuse_output_quantization
from qops.graph.passes.qdq_propagation import hoist_quantize, sink_dequantize
from qops.graph.passes.spatial_mean import convert_spatial_means_to_pools
from qops.graph.passes.unsigned_activations import convert_activations_to_uint8

Q, DQ = "QuantizeLinear", "DequantizeLinear"
QUANTIZATION_STEP = 0.0501  # just over add_qdq's default scale

HOISTABLE_OPS = {
    "Reshape": lambda x: x.Reshape([2, -1]),
    "Transpose": lambda x: x.Transpose(perm=[0, 2, 3, 1]),
    "MaxPool": lambda x: x.MaxPool(kernel_shape=[3, 3], pads=[1] * 4),
    "Resize": lambda x: x.Resize(None, [1.0, 1.0, 2.0, 2.0]),
    "Pad": lambda x: x.Pad([0, 0, 1, 2, 0, 0, 2, 1]),
    "Concat": lambda x: x.Concat(x, axis=1),
}
SINKABLE_OPS = {
    "Slice": lambda x: x.Slice([1], [3], [1]),
    "Split": lambda x: x.Split([1, 3], axis=1, outputs=2)[1],
    "Gather": lambda x: x.Gather([3, 0], axis=2),
    "GlobalMaxPool": lambda x: x.GlobalMaxPool(),
}


@pytest.mark.parametrize("op", HOISTABLE_OPS | SINKABLE_OPS)
def test_dequantize_sinks_below_data_movement(builder, op):
    y = (HOISTABLE_OPS | SINKABLE_OPS)[op](builder.add_float_input(2, 4, 5, 6).add_qdq())
    assert apply_passes(y, sink_dequantize).ops == [Q, op, DQ]
    assert apply_passes(y.add_qdq(), sink_dequantize).ops == [Q, op, DQ]


@pytest.mark.parametrize("op", HOISTABLE_OPS)
def test_quantize_is_hoisted_above_data_movement(builder, op):
    y = HOISTABLE_OPS[op](builder.add_float_input(2, 4, 5, 6).add_qdq(0.02).Relu()).add_qdq()
    assert apply_passes(y, hoist_quantize).ops == [Q, DQ, "Relu", Q, op, DQ]


@pytest.mark.parametrize(
    "build_output",
    [
        lambda x: x.Resize(None, [1.0, 1.0, 2.0, 2.0], mode="linear"),
        lambda x: x.Pad([0, 0, 1, 1] * 2, 0.123),
        lambda x: x.MaxPool(kernel_shape=[2, 2]).Neg(),
    ],
)
def test_nodes_that_compute_new_values_stay_float(builder, build_output):
    y = build_output(builder.add_float_input(1, 2, 4, 4).add_qdq()).add_qdq()
    assert apply_passes(y, sink_dequantize, hoist_quantize).ops.count(Q) == 2


def test_negative_scale_keeps_max_pool_in_float(builder):
    y = (
        builder.add_input(builder.make_integers(1, 2, 4, 4))
        .DequantizeLinear(-0.1)
        .MaxPool(kernel_shape=[2, 2])
    )
    assert apply_passes(y, sink_dequantize).ops == [DQ, "MaxPool"]


def test_concat_requantizes_only_the_parts_that_differ(builder):
    y = (
        builder.add_float_input(1, 3)
        .add_qdq()
        .Concat(builder.add_float_input(1, 4).add_qdq(0.02), axis=1)
        .add_qdq()
    )
    assert apply_passes(y, sink_dequantize, hoist_quantize).ops == [
        Q,
        Q,
        DQ,
        Q,
        "Concat",
        DQ,
    ]


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_embedding_table_stays_8_bit(builder, axis):
    parameter_shape = () if axis is None else [(9,), (6,)][axis]
    table = builder.add_constant(builder.make_integers(9, 6)).DequantizeLinear(
        builder.make_gaussian(*parameter_shape) ** 2,
        builder.make_integers(*parameter_shape),
        axis=axis or 0,
    )
    y = table.Gather(builder.add_input(np.array([[8, 0, -2]])))
    result = apply_passes(y, sink_dequantize, fold_constants)
    assert result.dtypes[result.nodes[0].outputs[0]] == np.uint8


@pytest.mark.parametrize(("scale_ratio", "expected_dtype"), [(1, np.int32), (3, np.float32)])
def test_integer_bias_is_kept_only_with_the_accumulator_scale(builder, scale_ratio, expected_dtype):
    weight, scales = builder.add_quantized_weight(5, 3, 3, 3)
    bias = builder.add_constant(np.int32([-900, 0, 7, 4000, 1])).DequantizeLinear(
        scales * 0.05 * scale_ratio, axis=0
    )
    y = builder.add_float_input(2, 3, 6, 6).add_qdq().Conv(weight, bias)
    result = apply_passes(y, select_integer_layers, fold_constants, tolerance=1e-5)
    assert result.ops == [Q, "Conv"]
    assert result.get_node("Conv").attrs["weight"].dtype == np.int8
    assert result.get_node("Conv").attrs["bias"].dtype == expected_dtype


@pytest.mark.parametrize(
    "build_product",
    [
        lambda builder, x: x @ builder.add_quantized_weight(6, 4, axis=1)[0],
        lambda builder, x: x @ builder.add_quantized_weight(4, 6)[0].Transpose(),
        lambda builder, x: x.Gemm(
            builder.add_quantized_weight(4, 6)[0], builder.make_gaussian(4), transB=1
        ),
        lambda builder, x: x.Gemm(builder.add_quantized_weight(6, 4, axis=-1)[0]),
    ],
)
def test_products_by_a_quantized_constant_become_integer_linears(builder, build_product):
    y = build_product(builder, builder.add_float_input(3, 6).add_qdq())
    result = apply_passes(y, sink_dequantize, select_integer_layers, tolerance=1e-5)
    assert result.ops == [Q, "Linear"]
    assert result.get_node("Linear").attrs["weight"].dtype == np.int8


def test_product_of_two_activations_becomes_qmatmul(builder):
    y = (
        builder.add_float_input(2, 3, 6).add_qdq()
        @ builder.add_float_input(2, 6, 4).add_qdq(0.03, 131)
    ).add_qdq()
    result = apply_passes(
        y, select_integer_layers, fuse_output_quantization, tolerance=QUANTIZATION_STEP
    )
    assert result.ops == [Q, Q, "QMatMul", DQ]


def test_layer_that_stays_float_reports_the_reason(builder):
    along_depth = (
        builder.add_float_input(3, 6).add_qdq() @ builder.add_quantized_weight(6, 6, axis=0)[0]
    )
    assert (
        "not along the output channels"
        in apply_passes(along_depth, select_integer_layers).diagnostics
    )
    unquantized = builder.add_float_input(1, 3, 4, 4).Conv(
        builder.add_quantized_weight(2, 3, 1, 1)[0]
    )
    diagnostics = apply_passes(unquantized, select_integer_layers).diagnostics
    assert diagnostics.startswith(unquantized.name.split(":")[0])
    assert "input is not quantized" in diagnostics


@pytest.mark.parametrize("special_scale", [0.0, -0.01])
def test_pruned_and_negated_channels_stay_integer(builder, special_scale):
    x, quantized, scales = (
        builder.add_float_input(3, 6),
        builder.make_integers(6, 2, dtype=np.int8),
        [0.01, special_scale],
    )
    static = x.add_qdq() @ builder.add_constant(quantized).DequantizeLinear(scales, np.int8([0, 0]))
    assert apply_passes(static, select_integer_layers, tolerance=1e-5).ops == [
        "QuantizeLinear",
        "Linear",
    ]
    rows, scale, zero_point = x.DynamicQuantizeLinear(outputs=3)
    dynamic = rows.MatMulInteger(quantized, zero_point).Cast(to=FLOAT) * (scale * scales)
    assert apply_passes(dynamic, convert_qmatmuls_to_linear, fuse_dynamic_layers).ops == ["Linear"]


def test_infinite_weight_scales_stay_float(builder):
    weight = builder.add_constant(builder.make_integers(6, 2, dtype=np.int8)).DequantizeLinear(
        [0.01, np.inf]
    )
    assert (
        "not finite"
        in apply_passes(
            builder.add_float_input(3, 6).add_qdq() @ weight, select_integer_layers
        ).diagnostics
    )


def test_matmul_integer_is_a_linear_unless_its_zero_point_is_per_row(builder):
    a, b = (
        builder.add_input(builder.make_integers(3, 5)),
        builder.make_integers(5, 4, dtype=np.int8),
    )
    per_column = a.MatMulInteger(b, np.uint8(7), builder.make_integers(4, dtype=np.int8))
    assert apply_passes(per_column, convert_qmatmuls_to_linear).ops == ["Linear"]
    assert apply_passes(
        a.MatMulInteger(b, builder.make_integers(3)), convert_qmatmuls_to_linear
    ).ops == ["QMatMul"]


def test_layer_fuses_a_clamp_and_input_and_output_quantization(builder):
    y = (
        builder.add_float_input(2, 3, 6, 6)
        .add_qdq()
        .Conv(builder.add_quantized_weight(5, 3, 3, 3)[0])
        .Clip(-0.3, 0.8)
        .add_qdq()
    )
    passes = select_integer_layers, fuse_clamps, fuse_output_quantization, fuse_input_quantization
    assert apply_passes(y, *passes, tolerance=QUANTIZATION_STEP).ops == ["Conv", DQ]


@pytest.mark.parametrize(
    ("zero_point", "dtype", "is_redundant"),
    [(0, np.uint8, True), (-128, np.int8, True), (0, np.int8, False), (1, np.uint8, False)],
)
def test_relu_is_removed_if_quantization_implies_it(builder, zero_point, dtype, is_redundant):
    y = builder.add_float_input(50).Relu().add_qdq(0.01, zero_point, dtype)
    assert (apply_passes(y, remove_redundant_relus).ops == [Q, DQ]) == is_redundant


def test_input_quantized_for_two_consumers_is_quantized_once(builder):
    x = builder.add_float_input(2, 3, 4, 4).add_qdq()
    y = x.Conv(builder.add_quantized_weight(3, 3, 1, 1)[0]) + x
    assert (
        apply_passes(y, select_integer_layers, fuse_input_quantization, tolerance=1e-5).ops[0] == Q
    )


@pytest.mark.parametrize(
    ("op", "build_output"),
    [
        ("QAdd", lambda a, b: a + b),
        ("QAdd", lambda a, b: (a + b).Relu()),
        ("QMul", lambda a, b: (a * b).Clip(-1.0, 0.5)),
        ("AveragePool", lambda a, _: a.AveragePool(kernel_shape=[2, 3], pads=[1] * 4)),
        ("GlobalAveragePool", lambda a, _: a.GlobalAveragePool()),
    ],
)
def test_arithmetic_runs_on_quantized_values(builder, op, build_output):
    y = build_output(
        builder.add_float_input(2, 3, 4, 5).add_qdq(0.03),
        builder.add_float_input(2, 3, 1, 1).add_qdq(0.02, 100),
    ).add_qdq()
    ops = apply_passes(y, select_integer_arithmetic, tolerance=QUANTIZATION_STEP).ops
    assert [name for name in ops if name != Q] == [op, DQ]


@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("axes", [[2, 3], [-1, -2], [1, 2], [1, 3], [3]])
def test_only_spatial_means_become_pools(builder, axes, keepdims):
    y = builder.add_float_input(2, 3, 4, 5).ReduceMean(axes, keepdims=keepdims)
    ops = apply_passes(y, convert_spatial_means_to_pools, tolerance=1e-6).ops
    assert ("GlobalAveragePool" in ops) == (axes not in ([1, 3], [3]))


def test_internal_activations_become_unsigned(builder):
    params = np.float32(0.05), np.int8(-9)
    quantized = (
        builder.add_float_input(1, 2, 4, 4)
        .QuantizeLinear(*params)
        .Pad([0, 0, 1, 1] * 2, np.int8(-100))
    )
    quantized = quantized.Concat(builder.make_integers(1, 1, 6, 6, dtype=np.int8), axis=1).MaxPool(
        kernel_shape=[2, 2]
    )
    weight = builder.make_integers(4, 3, 1, 1, dtype=np.int8), np.float32(0.01), np.int8(0)
    quantized = quantized.QLinearConv(*params, *weight, *params)
    result = apply_passes(quantized.DequantizeLinear(*params), convert_activations_to_uint8)
    assert all(result.dtypes[node.outputs[0]] == np.uint8 for node in result.nodes[:-1])


@pytest.mark.parametrize(
    "build_consumer", [lambda q: q, lambda q: q.Cast(to=FLOAT), lambda q: q.Flatten()]
)
def test_int8_values_used_without_a_zero_point_stay_signed(builder, build_consumer):
    quantized = builder.add_float_input(3, 4).QuantizeLinear(0.05, np.int8(3))
    result = apply_passes(
        [build_consumer(quantized), quantized.DequantizeLinear(0.05)], convert_activations_to_uint8
    )
    assert result.dtypes[result.nodes[0].outputs[0]] == np.int8


def test_dynamic_linear_is_one_node(builder):
    y = add_dynamic_linear(
        builder.add_float_input(2, 5, 12), builder.make_gaussian(12, 7), builder.make_gaussian(7)
    )
    assert apply_passes(y, convert_qmatmuls_to_linear, fuse_dynamic_layers).ops == ["Linear", "Add"]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("scales", "is_fused"), [((), True), ((4, 1), True), ((4,), False)])
def test_dynamic_convolution_is_one_node_if_scaled_by_channel(builder, dtype, scales, is_fused):
    quantized, scale, zero_point = builder.add_float_input(2, 3, 6).DynamicQuantizeLinear(outputs=3)
    accumulators = quantized.ConvInteger(
        builder.make_integers(4, 3, 3, dtype=dtype), zero_point, dtype(5)
    )
    y = (np.abs(builder.make_gaussian(*scales)) * scale) * accumulators.Cast(to=FLOAT)
    result = apply_passes(y, fuse_dynamic_layers)
    assert (result.ops == ["Conv"]) == is_fused
    assert bool(result.diagnostics) != is_fused


@pytest.mark.parametrize(
    ("bias_stddev", "bias_scale", "shape", "is_fused"),
    [
        (1, 0.01, [1, -1, 1], True),
        (1e9, 0.01, [1, 4, 1], True),
        (1, 0.02, [1, -1, 1], False),
        (1, 0.01, [1, 1, -1], False),
    ],
)
def test_dynamic_convolution_fuses_a_floored_bias(
    builder, bias_stddev, bias_scale, shape, is_fused
):
    quantized, scale, zero_point = builder.add_float_input(2, 3, 6).DynamicQuantizeLinear(outputs=3)
    accumulators = quantized.ConvInteger(builder.make_integers(4, 3, 3), zero_point, np.uint8(5))
    bias = builder.make_gaussian(4, stddev=bias_stddev) / (scale * bias_scale)
    accumulators += bias.Floor().Cast(to=TensorProto.INT32).Reshape(shape)
    result = apply_passes(accumulators.Cast(to=FLOAT) * (scale * 0.01), fuse_dynamic_layers)
    assert (result.ops == ["Conv"]) == is_fused
