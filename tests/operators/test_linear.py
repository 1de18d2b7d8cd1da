import numpy as np
import pytest

import qops
from operators import reference
from operators.support import (
    QUANTIZED_DTYPES,
    assert_arrays_equal,
    check_on_all_targets,
    choose_saturating_params,
    make_random_floats,
    make_random_qtensor,
)
from qops import Linear, QParams, QTensor

SIZES = [*range(1, 11), 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 97, 129]


def quantize_rows(x):
    rows = x.reshape(-1, x.shape[-1])
    scales, zero_points = zip(*map(reference.choose_dynamic_params, rows), strict=True)
    params = QParams(scales, zero_points, axis=0)
    return QTensor(reference.quantize(rows, params), params)


def check_linear(x, weight, bias=None, clamp=None):
    q = x if isinstance(x, QTensor) else quantize_rows(x)
    accumulators = (
        np.float64(reference.subtract_zero_point(q)) @ reference.subtract_zero_point(weight).T
    ).astype(np.int64)
    scale = (
        reference.reshape_for_axis(q.params.scale, q.params.axis, accumulators.ndim)
        * weight.params.scale
    )
    float_result = reference.apply_output_stage(accumulators, scale, bias)
    for out_params in (
        None,
        choose_saturating_params(float_result),
        choose_saturating_params(float_result, np.int8),
    ):
        expected = reference.apply_output_stage(
            accumulators, scale, bias, out_params, clamp
        ).reshape(*x.shape[:-1], -1)
        check_on_all_targets(lambda: Linear(weight, bias)(x, out_params, clamp=clamp), expected)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize("weight_dtype", QUANTIZED_DTYPES)
@pytest.mark.parametrize("x_dtype", QUANTIZED_DTYPES)
def test_all_dtype_combinations(rng, x_dtype, weight_dtype, axis, symmetric):
    for i, (m, k, n) in enumerate(rng.choice(SIZES, (9, 3))):
        weight = make_random_qtensor(rng, (n, k), weight_dtype, axis=axis, symmetric=symmetric)
        bias = [None, make_random_floats(rng, n), rng.integers(-9999, 9999, n, np.int32)][i % 3]
        check_linear(
            make_random_qtensor(rng, (m, k), x_dtype), weight, bias, (-1.5, 6) if i % 2 else None
        )


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    "shape", [(1, 1025, 1001), (2, 768, 770), (131, 390, 600), (2003, 24, 144)]
)
def test_shapes_large_enough_for_threads(rng, shape, symmetric):
    m, k, n = shape
    weight = make_random_qtensor(rng, (n, k), np.int8, axis=0, symmetric=symmetric)
    check_linear(make_random_qtensor(rng, (m, k)), weight, make_random_floats(rng, n))
    check_linear(make_random_floats(rng, (m, k)), weight, make_random_floats(rng, n))


@pytest.mark.parametrize("weight_dtype", QUANTIZED_DTYPES)
@pytest.mark.parametrize("shape", [(33,), (1, 33), (7, 33), (2, 3, 5, 33)], ids=str)
def test_a_float_input_is_quantized_per_row(rng, shape, weight_dtype):
    x = make_random_floats(rng, shape) * np.float32(10.0 ** rng.integers(-3, 3, (*shape[:-1], 1)))
    check_linear(
        x,
        make_random_qtensor(rng, (70, 33), weight_dtype, axis=0),
        make_random_floats(rng, 70),
        (0, 50),
    )


def test_an_input_may_have_per_row_params(rng):
    weight = make_random_qtensor(rng, (19, 33), np.int8, axis=0)
    for shape, axis in ((9, 33), 0), ((2, 9, 33), 0), ((2, 9, 33), 1):
        check_linear(
            make_random_qtensor(rng, shape, np.int8, axis=axis), weight, make_random_floats(rng, 19)
        )


def test_a_non_finite_row_affects_no_other_row(rng, isa):
    layer = Linear(make_random_qtensor(rng, (20, 33), np.int8), make_random_floats(rng, 20))
    x = make_random_floats(rng, (5, 33))
    expected = layer(x)
    x[1, 4], x[2, 32], x[3] = np.nan, np.inf, 0
    expected[1:3], expected[3] = np.nan, layer.bias
    assert_arrays_equal(layer(x), expected)


@pytest.mark.parametrize("row_count", [1, 8])
@pytest.mark.parametrize("zero_point", [0, 255])
@pytest.mark.parametrize("weight_zero_point", [-128, 0, 127])
def test_extreme_operands_with_large_k(row_count, zero_point, weight_zero_point):
    x = QTensor(np.full((row_count, 33_001), 255 - zero_point, np.uint8), QParams(0.5, zero_point))
    values = np.repeat(np.int8([[-128], [127], [0]]), 33_001, axis=1)
    check_linear(x, QTensor(values, QParams(0.25, weight_zero_point, np.int8)))


def test_weights_whose_sum_could_overflow_are_rejected():
    with pytest.raises(ValueError, match="overflows int32"):
        Linear(QTensor(np.full((1, 70_000), -128, np.int8), QParams(1.0, 0, np.int8)))


def test_an_int32_bias_at_its_limits_does_not_wrap(rng):
    bias = np.resize(np.int32([2**31 - 1, -(2**31), 5]), 20)
    check_linear(
        make_random_qtensor(rng, (7, 50)), make_random_qtensor(rng, (20, 50), np.int8), bias
    )


@pytest.mark.parametrize("depth", [8, 4000])
def test_a_large_int32_bias_is_added_before_rounding(rng, depth):
    # Each bias is at a rounding tie, so the output depends on the last bit of the float32 sum.
    bias = (np.resize([1, -1], 70) * (2**31 - 2**15 + rng.integers(-200, 200, 70))).astype(np.int32)
    weight = QTensor(rng.integers(-128, 128, (70, depth), np.int8), QParams(2.0**-16, 0, np.int8))
    x = np.full((50, depth), 128, np.uint8)
    x[:, :2] = rng.integers(126, 131, (50, 2))
    x, out_params = QTensor(x, QParams(1, 128)), QParams((2**15 - 0.5) / 100.5, 128)
    accumulators = reference.subtract_zero_point(x) @ reference.subtract_zero_point(weight).T
    expected = reference.apply_output_stage(accumulators, weight.params.scale, bias, out_params)
    assert set(np.unique(expected)) == {27, 28, 228, 229}
    check_on_all_targets(lambda: Linear(weight, bias)(x, out_params), expected)


@pytest.mark.parametrize("row_count", [1, 9])
@pytest.mark.parametrize("tiny_scale", [1e-9, 1e-25, 1e-45])
def test_a_pruned_channel_keeps_its_bias(rng, tiny_scale, row_count):
    weight = QTensor(
        np.int8([[0, 0], [10, 0], [0, 0]]), QParams([tiny_scale, 0.1, tiny_scale], 0, np.int8, 0)
    )
    x, out_params = (
        QTensor(np.full((row_count, 2), 20, np.uint8), QParams(0.1, 10)),
        QParams(0.05, 100),
    )
    expected = np.tile(np.uint8([160, 130, 60]), (row_count, 1))
    for source in x, qops.dequantize(x):
        check_on_all_targets(lambda: Linear(weight, [3.0, 0.5, -2.0])(source, out_params), expected)


@pytest.mark.parametrize("row_count", [1, 9])
@pytest.mark.parametrize("weight_scale", [1e-30, 1.0, 1e6, 1e30])
def test_a_float_bias_is_exact_for_any_weight_scale(weight_scale, row_count):
    weight = QTensor(np.zeros((3, 2), np.int8), QParams(weight_scale, 0, np.int8))
    x, out_params = QTensor(np.ones((row_count, 2), np.uint8), QParams(1.0)), QParams(0.01, 100)
    expected = np.tile(np.uint8([140, 93, 255]), (row_count, 1))
    for source in x, qops.dequantize(x):
        check_on_all_targets(
            lambda: Linear(weight, [0.4, -0.07, 3e38])(source, out_params), expected
        )


def test_a_product_and_a_bias_that_both_overflow_keep_the_sign_of_their_sum():
    weight = QTensor(np.int8([[2], [2], [2]]), QParams(2.0**60, 0, np.int8))
    x, out_params = QTensor(np.uint8([[1]]), QParams(1.0)), QParams(2.0**-80, 100)
    bias = np.float32([-1, -2, -3]) * np.float32(2.0**60)
    check_on_all_targets(lambda: Linear(weight, bias)(x, out_params), np.uint8([[255, 100, 0]]))


def test_ties_round_to_even():
    x = QTensor(np.arange(256, dtype=np.uint8)[:, None], QParams(0.5, 128))
    weight = QTensor(np.int8([[1], [-1], [3]]), QParams(0.5, 0, np.int8))
    unrounded = (np.arange(256)[:, None] - 128) * [1, -1, 3] / 2
    expected = reference.saturate(np.rint(unrounded) + 101, np.uint8)
    check_on_all_targets(lambda: Linear(weight)(x, QParams(0.5, 101)), expected)


def test_relu_and_clamp_combine(rng):
    layer, x = Linear(make_random_floats(rng, (9, 5))), make_random_floats(rng, (4, 5))
    assert_arrays_equal(layer(x, relu=True), np.maximum(layer(x), 0))
    assert_arrays_equal(layer(x, relu=True, clamp=(-1, 0.5)), layer(x, clamp=(0, 0.5)))
    assert_arrays_equal(layer(x, clamp=(None, 0.5)), np.minimum(layer(x), 0.5))


def test_float_layers(rng):
    for m, k, n in [*rng.choice(SIZES, (20, 3)), (1, 700, 513), (100, 300, 200), (3, 0, 4)]:
        x, weight, bias = (make_random_floats(rng, shape) for shape in ((m, k), (n, k), n))
        y = check_on_all_targets(lambda: Linear(weight, bias)(x, relu=True))
        np.testing.assert_allclose(y, np.maximum(np.float64(x) @ weight.T + bias, 0), atol=2e-4)
        params = choose_saturating_params(y)
        assert_arrays_equal(
            Linear(weight, bias)(x, params, relu=True), reference.quantize(y, params)
        )


def test_a_layer_keeps_its_target_when_the_default_changes(rng, isa):
    weight, x = make_random_qtensor(rng, (70, 33), np.int8), make_random_floats(rng, (9, 33))
    layer = Linear(weight)
    check_on_all_targets(lambda: layer(x), Linear(weight)(x))
