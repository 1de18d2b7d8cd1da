"""Quantized add, mul and averages against exact arithmetic, at any ratio of scales."""

import numpy as np
import pytest

import qops
from nodes.harness import run_node
from operators.support import QUANTIZED_DTYPES, check_on_all_targets
from qops import QParams, QTensor

RATIOS = [1.3, 90, 255, 300, 1e4, 1e6, 1e9, 1e20, 3e38, 1e42]
OUTPUT_PARAMS = QParams(1e-5, 77)


def make_all_pairs(a_params, b_params):
    rows, columns = np.indices((256, 256))
    a = QTensor(rows.astype(a_params.dtype), a_params)
    return a, QTensor(columns.astype(b_params.dtype), b_params)


def dequantize_exactly(q):
    return (q.data - np.float64(q.params.zero_point)) * np.float64(q.params.scale)


def assert_rounded_to_nearest(actual, exact_result, params):
    """Assert that `actual` is `exact_result` quantized, with a tolerance of 1/64 at ties."""
    expected = np.clip(exact_result / np.float64(params.scale) + params.zero_point, 0, 255)
    assert np.abs(actual - expected).max() <= 0.5 + 1 / 64


def make_node_attributes(**params_by_prefix):
    attributes = {}
    for prefix, params in params_by_prefix.items():
        attributes[f"{prefix}_scale"] = np.array(params.scale, np.float32)
        attributes[f"{prefix}_zero_point"] = np.array(params.zero_point, params.dtype)
    return attributes


@pytest.mark.parametrize("dtype", QUANTIZED_DTYPES)
@pytest.mark.parametrize("are_both_large", [False, True])
@pytest.mark.parametrize("ratio", RATIOS)
def test_add_is_accurate_at_any_ratio(ratio, are_both_large, dtype):
    large_params = QParams(1e-5 * ratio, 255)
    other_params = QParams(large_params.scale if are_both_large else 0.7e-5, 101, dtype)
    for a, b in (
        make_all_pairs(large_params, other_params),
        make_all_pairs(other_params, large_params),
    ):
        exact_result = dequantize_exactly(a) + dequantize_exactly(b)
        for rounding in "half_even", "half_away":
            result = check_on_all_targets(
                lambda a=a, b=b, rounding=rounding: qops.add(a, b, OUTPUT_PARAMS, rounding=rounding)
            )
            assert_rounded_to_nearest(result, exact_result, OUTPUT_PARAMS)
        attributes = make_node_attributes(a=a.params, b=b.params, y=OUTPUT_PARAMS)
        assert_rounded_to_nearest(
            run_node("QAdd", a.data, b.data, **attributes), exact_result, OUTPUT_PARAMS
        )


@pytest.mark.parametrize(
    "scales", [(1e20, 3e18, 3e38), (1e-22, 1.3e-22, 1e-42), (1e30, 1e30, 1e-30), (1e-9, 1e8, 3)]
)
def test_mul_is_accurate_at_any_ratio(scales):
    a, b = make_all_pairs(QParams(scales[0], 200), QParams(scales[1], -3, np.int8))
    out_params = QParams(scales[2], 77)
    result = check_on_all_targets(lambda: qops.mul(a, b, out_params))
    assert_rounded_to_nearest(result, dequantize_exactly(a) * dequantize_exactly(b), out_params)


@pytest.mark.parametrize("scales", [(3e38, 2e38), (1e30, 1e-30), (1e-43, 1e-44), (1e6, 1)])
def test_averages_are_accurate_at_any_ratio(rng, scales):
    x = QTensor(rng.integers(195, 206, (1, 300, 2, 4), np.uint8), QParams(scales[0], 200))
    out_params, exact_result = QParams(scales[1], 77), dequantize_exactly(x)
    result = check_on_all_targets(lambda: qops.global_avg_pool2d(x, out_params=out_params))
    assert_rounded_to_nearest(result, exact_result.mean((2, 3), keepdims=True), out_params)
    result = check_on_all_targets(lambda: qops.avg_pool2d(x, (1, 4), out_params=out_params))
    assert_rounded_to_nearest(result, exact_result.mean(3, keepdims=True), out_params)
