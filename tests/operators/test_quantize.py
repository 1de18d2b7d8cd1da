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
    copy_with_layout,
    make_random_floats,
    make_random_params,
    make_random_qtensor,
)
from qops import QParams, QTensor

ROUNDINGS = ["half_even", "half_away"]
AXIS_CASES = [
    ((5, 7), 0),
    ((5, 7), -1),
    ((2, 3, 40, 33), 1),
    ((3, 70, 5, 5), 1),
    ((2, 35, 9, 17), 2),
    ((300, 2), 1),
    ((4, 1, 3), 1),
    ((40, 3001), 0),
    ((3001, 40), 1),
]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("dtype", QUANTIZED_DTYPES)
def test_quantize_every_loop_tail(rng, dtype, rounding):
    for length in *LENGTHS, 200_003:
        x, params = 2 * make_random_floats(rng, length), make_random_params(rng, dtype)
        expected = reference.quantize(x, params, rounding)
        check_on_all_targets(lambda: qops.quantize(x, params, rounding=rounding), expected)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("scale", [1, 0.25, 0.1, 0.3, 7e-3, 1 / 3, 1e-38, 1e-44, 1e35])
@pytest.mark.parametrize("axis", [None, 1])
def test_quantize_at_and_near_ties(scale, rounding, axis):
    ties = ((np.arange(-300, 300) + 0.5) * np.float32(scale)).astype(np.float32)
    x = np.stack([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    params = QParams(scale if axis is None else [scale] * 600, 3, np.int8, axis)
    expected = reference.quantize(x, params, rounding)
    check_on_all_targets(lambda: qops.quantize(x, params, rounding=rounding), expected)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_an_isolated_tie_takes_the_division_path(rng, rounding):
    """Blocks with no value near a tie skip the division, so each block here has only one tie."""
    for scale in np.float32([*10 ** rng.uniform(-6, 3, 12), 1e-39, 2e30, 1e36]):
        ties = np.float32(np.arange(-128, 128) + 0.5) * scale
        x = np.zeros((7, 256, 384), np.float32)
        x[:, :, 7] = (ties.view(np.int32) + np.arange(-3, 4, dtype=np.int32)[:, None]).view(
            np.float32
        )
        params = QParams(scale, 128)
        expected = reference.quantize(x, params, rounding)
        check_on_all_targets(lambda: qops.quantize(x, params, rounding=rounding), expected)


def test_an_isolated_large_value_saturates(isa):
    powers = np.float32([np.inf, *1.5 ** np.arange(14, 218)])
    x = np.zeros((2 * len(powers) + 1, 384), np.float32)
    x[:, 70] = [*powers, *-powers, np.nan]
    assert_arrays_equal(qops.quantize(x, QParams(0.7, 9)), reference.quantize(x, QParams(0.7, 9)))


def test_streaming_stores(rng):
    q = make_random_qtensor(rng, (2, 4_200_003))
    x, out = reference.dequantize(q), np.empty((2, 4_200_010), np.float32)[:, 3:-4]
    rounded = np.int64(reference.round_to_integer(x[0], "half_away"))
    qops.set_num_threads(2)
    for isa in qops.available_isas():
        qops.set_isa(isa)
        out[...] = np.nan
        assert np.array_equal(qops.dequantize(q, out=out), x)
        assert np.array_equal(qops.lround(x[0]), rounded)


def test_rounding_modes_on_known_values(isa):
    x, params = [-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5], QParams(1.0, 1, np.int8)
    assert qops.quantize(x, params).data.tolist() == [-1, -1, 1, 1, 1, 3, 3]
    assert qops.quantize(x, params, rounding="half_away").data.tolist() == [-2, -1, 0, 1, 2, 3, 4]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("axis", [None, 0])
def test_quantize_saturates_and_nan_gives_the_zero_point(isa, rounding, axis):
    x = np.float32([np.nan, -np.nan, np.inf, -np.inf, 3e38, -3e38, 3e9, -3e9, 4e4, -4e4, -0.0])
    params = QParams(0.5 if axis is None else [0.5] * len(x), 7, axis=axis)
    assert qops.quantize(x, params, rounding=rounding).data.tolist() == [7, 7, *[255, 0] * 4, 7]


@pytest.mark.parametrize("order", MEMORY_ORDERS)
@pytest.mark.parametrize(("shape", "axis"), AXIS_CASES)
@pytest.mark.parametrize("dtype", QUANTIZED_DTYPES)
def test_per_axis(rng, dtype, shape, axis, order):
    x = order(2 * make_random_floats(rng, shape))
    q = copy_with_layout(make_random_qtensor(rng, shape, dtype, axis=axis), order)
    check_on_all_targets(lambda: qops.quantize(x, q.params), reference.quantize(x, q.params))
    check_on_all_targets(lambda: qops.dequantize(q), reference.dequantize(q))


@pytest.mark.parametrize("dtype", QUANTIZED_DTYPES)
def test_dequantize_every_loop_tail(rng, dtype):
    for length in *LENGTHS, 300_007:
        q = make_random_qtensor(rng, (length,), dtype)
        check_on_all_targets(lambda: qops.dequantize(q), reference.dequantize(q))


@pytest.mark.parametrize("dtype", QUANTIZED_DTYPES)
def test_round_trip_preserves_every_value(rng, isa, dtype):
    q = QTensor(np.arange(256).astype(dtype), make_random_params(rng, dtype))
    assert_arrays_equal(qops.quantize(qops.dequantize(q), q.params), q)


@pytest.mark.parametrize("shift", [0, 10, -10])
def test_choose_qparams_covers_zero_and_the_data(rng, isa, threads, shift):
    for length in *LENGTHS, 400_001:
        x = make_random_floats(rng, length) + np.float32(shift)
        scale, zero_point = reference.choose_dynamic_params(x)
        assert qops.choose_qparams(x) == QParams(scale, zero_point)
        assert qops.choose_qparams(x, np.int8) == QParams(scale, zero_point - 128, np.int8)


@pytest.mark.parametrize("order", MEMORY_ORDERS)
def test_choose_qparams_per_axis(rng, isa, threads, order):
    for shape, axis in AXIS_CASES:
        x = order(make_random_floats(rng, shape))
        slices = np.moveaxis(x, axis, 0).reshape(shape[axis], -1)
        scales, zero_points = zip(*map(reference.choose_dynamic_params, slices), strict=True)
        assert qops.choose_qparams(x, axis=axis) == QParams(scales, zero_points, axis=axis)
        symmetric = QParams(np.abs(slices).max(axis=1) / np.float32(127), 0, np.int8, axis)
        assert qops.choose_qparams(x, np.int8, axis=axis, symmetric=True) == symmetric


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("x", [[], [0.0, -0.0], [1e-45], [-3.4e38, 3.4e38]])
def test_choose_qparams_gives_a_usable_scale_for_extreme_ranges(x, symmetric):
    params = qops.choose_qparams(x, symmetric=symmetric)
    assert 0 < params.scale < np.inf
    assert qops.dequantize(qops.quantize(0.0, params)) == 0


@pytest.mark.parametrize("non_finite", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_choose_qparams_rejects_non_finite_values(rng, isa, non_finite, axis):
    for position in (0, 0), (2, 17), (4, 70):
        x = make_random_floats(rng, (5, 71))
        x[position] = non_finite
        with pytest.raises(ValueError, match="x holds NaN or infinity"):
            qops.choose_qparams(x, axis=axis)
