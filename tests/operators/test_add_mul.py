import numpy as np
import pytest

import qops
from operators import reference
from operators.support import (
    LENGTHS,
    MEMORY_ORDERS,
    QUANTIZED_DTYPES,
    assert_arrays_equal,
    check_on_all_targets,
    copy_channels_last,
    copy_with_layout,
    make_random_params,
    make_random_qtensor,
)
from qops import QParams, QTensor

pytestmark = pytest.mark.parametrize("op_name", ["add", "mul"])


def check_against_reference(op_name, a, b, out_params, **options):
    expected = getattr(reference, op_name)(a, b, out_params, **options)
    return check_on_all_targets(
        lambda: getattr(qops, op_name)(a, b, out_params, **options), expected
    )


def make_all_pairs(a_params, b_params):
    rows, columns = np.indices((256, 256))
    a = QTensor(rows.astype(a_params.dtype), a_params)
    return a, QTensor(columns.astype(b_params.dtype), b_params)


@pytest.mark.parametrize("y_dtype", QUANTIZED_DTYPES)
@pytest.mark.parametrize("b_dtype", QUANTIZED_DTYPES)
@pytest.mark.parametrize("a_dtype", QUANTIZED_DTYPES)
@pytest.mark.parametrize("rounding", ["half_even", "half_away"])
def test_every_pair_of_values(rng, op_name, rounding, a_dtype, b_dtype, y_dtype):
    a, b = make_all_pairs(make_random_params(rng, a_dtype), make_random_params(rng, b_dtype))
    for relu in False, True:
        check_against_reference(
            op_name,
            a,
            b,
            make_random_params(rng, y_dtype, scale=0.04),
            rounding=rounding,
            relu=relu,
        )


def test_ties_round_before_an_odd_zero_point_is_added(op_name):
    a, b = make_all_pairs(QParams(0.5, 101), QParams(1.0, -3, np.int8))
    half_even_result = check_against_reference(op_name, a, b, QParams(1.0, 7, np.int8))
    half_away_result = check_against_reference(
        op_name, a, b, QParams(1.0, 7, np.int8), rounding="half_away"
    )
    left, right = np.float64(qops.dequantize(a)), qops.dequantize(b)
    float_result = left + right if op_name == "add" else left * right
    assert_arrays_equal(
        half_even_result, np.clip(np.rint(float_result) + 7, -128, 127).astype(np.int8)
    )
    assert (half_even_result != half_away_result).any()


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1e9, 1e30])
@pytest.mark.parametrize("rounding", ["half_even", "half_away"])
def test_extreme_scales_saturate(op_name, scale, rounding):
    a, b = make_all_pairs(QParams(1.0, 255), QParams(3.0, -128, np.int8))
    out_params = QParams(scale, 9)
    left, right = np.float64(qops.dequantize(a)), qops.dequantize(b)
    float_result = left + right if op_name == "add" else left * right
    expected = np.clip(np.rint(float_result / scale) + 9, 0, 255).astype(np.uint8)
    check_on_all_targets(
        lambda: getattr(qops, op_name)(a, b, out_params, rounding=rounding), expected
    )


def test_every_loop_tail(rng, op_name):
    for length in *LENGTHS, 400_009:
        a, b = make_random_qtensor(rng, (length,)), make_random_qtensor(rng, (length,), np.int8)
        check_against_reference(op_name, a, b, make_random_params(rng, scale=0.04))


@pytest.mark.parametrize("order", MEMORY_ORDERS)
@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 72, 28, 28), (2, 72, 1, 1)),
        ((3, 5, 9, 40), (5, 1, 1)),
        ((2, 16, 7, 7), (2, 1, 7, 7)),
        ((37, 1), (1, 131)),
        ((70, 3), (3,)),
        ((300,), ()),
        ((), ()),
        ((4, 0, 3), (1, 3)),
        ((2, 1, 3, 1, 5), (4, 1, 6, 1)),
        ((2, 3, 200, 200), (1, 3, 1, 1)),
    ],
    ids=str,
)
def test_broadcasting(rng, op_name, shapes, order):
    a, b = (copy_with_layout(make_random_qtensor(rng, shape), order) for shape in shapes)
    out_params = make_random_params(rng, scale=0.04)
    check_against_reference(op_name, a, b, out_params)
    check_against_reference(op_name, b, a, out_params)


def test_operands_in_different_memory_orders(rng, op_name):
    a, b = (make_random_qtensor(rng, (2, 67, 33, 41)) for _ in range(2))
    check_against_reference(
        op_name, a, copy_with_layout(b, copy_channels_last), make_random_params(rng, scale=0.04)
    )


@pytest.mark.parametrize("operand_index", [0, 1])
def test_out_may_alias_an_operand(rng, isa, threads, op_name, operand_index):
    operands = [make_random_qtensor(rng, (501, 403)) for _ in range(2)]
    out_params = make_random_params(rng, scale=0.04)
    expected = getattr(reference, op_name)(*operands, out_params)
    result = getattr(qops, op_name)(*operands, out_params, out=operands[operand_index].data)
    assert result.data is operands[operand_index].data
    assert_arrays_equal(result, expected)
