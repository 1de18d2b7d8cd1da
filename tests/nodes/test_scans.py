"""CumProd and LogCumSumExp, against NumPy."""

import numpy as np
import pytest

from nodes.harness import check_node, make_random

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SHAPES_AND_AXES = [((1,), 0), ((0, 3), 1), ((5, 33), -1), ((33, 3), 0), ((3, 19, 2100), 1)]


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
@pytest.mark.parametrize(("shape", "axis"), SHAPES_AND_AXES)
def test_cumulative_product(shape, axis, dtype):
    x = make_random(shape, dtype)
    check_node("CumProd", [x, axis], np.cumprod(x, axis, dtype))
    factors = np.delete(np.insert(np.flip(x, axis), 0, 1, axis), -1, axis)
    expected = np.flip(np.cumprod(factors, axis, dtype), axis)
    check_node("CumProd", [x, axis], expected, exclusive=1, reverse=1)


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize(("shape", "axis"), [*SHAPES_AND_AXES, ((300_000,), 0)])
def test_log_cum_sum_exp(shape, axis, scale):
    x = make_random(shape) * scale
    expected = np.logaddexp.accumulate(x.astype(np.float64), axis)
    check_node("LogCumSumExp", [x], expected, rtol=3e-7, atol=5e-7, axis=axis)


def test_log_cum_sum_exp_of_nonfinite_values():
    x = np.float32([-np.inf, -np.inf, -3e38, 2, -np.inf, np.inf, 1, np.inf, np.nan, np.inf])
    expected = np.float32([-np.inf, -np.inf, -3e38, 2, 2, np.inf, np.inf, np.inf, np.nan, np.nan])
    check_node("LogCumSumExp", [x], expected)
    check_node("LogCumSumExp", [np.tile(x[:, None], 9)], np.tile(expected[:, None], 9))
