import math
from fractions import Fraction

import numpy as np
import pytest

import qops
from operators.support import LENGTHS, check_on_all_targets


def round_exactly(value):
    if math.isnan(value):
        return 0
    magnitude = math.floor(Fraction(min(abs(value), 2.0**64)) + Fraction(1, 2))
    return max(-magnitude, -(2**63)) if value < 0 else min(magnitude, 2**63 - 1)


def check_lround(x):
    check_on_all_targets(
        lambda: qops.lround(x), np.int64([round_exactly(value) for value in x.tolist()])
    )


def test_ties_round_away_from_zero(isa):
    x = np.float32([-2.5, -0.5, -0.49999997, 0.49999997, 0.5, 1.5, 2.5, 8388607.5])
    assert qops.lround(x).tolist() == [-3, -1, 0, 0, 1, 2, 3, 8388608]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_every_exponent_and_its_neighbors(dtype):
    with np.errstate(over="ignore"):
        powers = 2.0 ** np.arange(-30, 70)
        x = np.concatenate([powers, powers + 0.5, powers * 1.5, [0, np.inf, np.nan]]).astype(dtype)
        x = np.concatenate([x, np.nextafter(x, dtype(0)), np.nextafter(x, dtype(np.inf))])
    check_lround(np.concatenate([x, -x]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_loop_tail(rng, dtype):
    for length in *LENGTHS, 60_001:
        check_lround((rng.integers(-4000, 4000, length) / 4).astype(dtype))


def test_python_numbers_keep_their_precision():
    assert qops.lround([0.49999999999999994, 16777217.0, -2.5]).tolist() == [0, 16777217, -3]
    assert qops.lround(-2.5) == -3
    assert qops.lround([1, 2]).tolist() == [1, 2]
