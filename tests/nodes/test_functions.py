"""Elementwise float32 functions, against float64 references."""

import math

import numpy as np
import pytest

from nodes.harness import TEST_SHAPES, assert_bytes_equal, check_node, make_random, run_node

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EDGE_VALUES = np.float32(
    [0, 1e-45, 1e-38, 0.5, 1, 1.5, 2, 2.5, 3, 88.7, 2**23 + 1, 3e38, np.inf, np.nan]
)
EDGE_VALUES = np.concatenate([EDGE_VALUES, -EDGE_VALUES])
# Samples of every float32 exponent, plus a dense grid on [-20, 20], where curvature is highest.
FINITE_VALUES = np.arange(0, 0x7F800000, 70001, dtype=np.uint32).view(np.float32)
FINITE_VALUES = np.concatenate(
    [FINITE_VALUES, -FINITE_VALUES, np.linspace(-20, 20, 60001, dtype=np.float32)]
)
ALL_VALUES = np.concatenate([FINITE_VALUES, EDGE_VALUES])
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def assert_within_ulps(actual, expected, ulps, atol=0.0):
    rounded = expected.astype(np.float32)
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~is_finite], rounded[~is_finite])
    tolerance = np.maximum(ulps * np.spacing(np.abs(rounded[is_finite])).astype(np.float64), atol)
    assert np.max(np.abs(actual[is_finite] - expected[is_finite]) / tolerance) <= 1


@pytest.mark.parametrize(
    ("op", "reference", "ulps", "atol"),
    [
        ("Exp", np.exp, 3, 0),
        ("Log", np.log, 1.5, 0),
        ("Erf", erf, 1.5, 0),
        ("Tanh", np.tanh, 2, 0),
        ("Sin", np.sin, 2, 1e-11),
        ("Cos", np.cos, 2, 1e-11),
        ("Sigmoid", sigmoid, 4, 2e-38),
        ("Softplus", lambda x: np.logaddexp(0, x), 4, 2e-38),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x), 3, 0),
        ("Celu", lambda x: np.where(x < 0, np.expm1(x), x), 3, 0),
        ("Selu", lambda x: 1.05070102 * np.where(x < 0, 1.67326319 * np.expm1(x), x), 4, 0),
        ("Shrink", lambda x: np.where(np.abs(x) > 0.5, x, 0), 0.5, 0),
        ("ThresholdedRelu", lambda x: np.where(x > 1, x, 0), 0.5, 0),
        ("Softsign", lambda x: x / (1 + np.abs(x)), 2, 0),
        ("Expm1", np.expm1, 4, 0),
        ("Log1p", np.log1p, 2, 0),
        ("Tan", np.tan, 4, 0),
        ("Asin", np.arcsin, 3, 0),
        ("Acos", np.arccos, 2, 0),
        ("Atan", np.arctan, 2, 0),
        ("Sinh", np.sinh, 4, 0),
        ("Cosh", np.cosh, 4, 0),
        ("Asinh", np.arcsinh, 3, 0),
        ("Acosh", np.arccosh, 3, 0),
        ("Atanh", np.arctanh, 3, 0),
    ],
)
def test_accuracy(op, reference, ulps, atol):
    assert_within_ulps(
        run_node(op, ALL_VALUES), reference(ALL_VALUES.astype(np.float64)), ulps, atol
    )


@pytest.mark.parametrize("op", ["Asin", "Asinh", "Atan", "Atanh", "Expm1", "Log1p", "Sinh", "Tan"])
def test_sign_of_zero_is_preserved(op):
    zeros = np.float32([0, -0.0])
    assert_bytes_equal(run_node(op, zeros), zeros)


def test_gelu_accuracy():
    x = FINITE_VALUES.astype(np.float64)
    expected = x * erfc(-x / math.sqrt(2)) / 2
    assert_within_ulps(run_node("Gelu", FINITE_VALUES), expected, 2, 2.5e-7)
    is_small = np.abs(x) < 0.5
    assert_within_ulps(run_node("Gelu", FINITE_VALUES[is_small]), expected[is_small], 12)
    assert_bytes_equal(
        run_node("Gelu", np.float32([-13, -1e30, np.inf, np.nan])),
        np.float32([0, 0, np.inf, np.nan]),
    )


def test_sigmoid_gated_activations():
    x = FINITE_VALUES.astype(np.float64)
    gate = sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    assert_within_ulps(run_node("Gelu", FINITE_VALUES, approximate="tanh"), x * gate, 3, 1e-7)
    assert_within_ulps(run_node("Silu", FINITE_VALUES), x * sigmoid(x), 5, 2e-36)
    assert_within_ulps(run_node("Silu", FINITE_VALUES, alpha=2.0), x * sigmoid(2 * x), 5, 2e-36)


def hard_sigmoid(x, alpha, beta):
    return np.clip(x * np.float32(alpha) + np.float32(beta), 0, 1)


@pytest.mark.parametrize(
    ("op", "attrs", "reference"),
    [
        ("Abs", {}, np.abs),
        ("Neg", {}, np.negative),
        ("Floor", {}, np.floor),
        ("Ceil", {}, np.ceil),
        ("Round", {}, np.rint),
        ("Sign", {}, np.sign),
        ("Sqrt", {}, np.sqrt),
        ("Reciprocal", {}, np.reciprocal),
        ("IsNaN", {}, np.isnan),
        ("Relu", {}, lambda x: np.where(x < 0, 0, x)),
        ("Clip", {"min": -1.0, "max": 2.5}, lambda x: np.clip(x, -1, 2.5)),
        ("Clip", {"max": 2.5}, lambda x: np.minimum(x, 2.5)),
        ("Clip", {"min": 3.0, "max": 2.0}, lambda x: np.where(np.isnan(x), x, 2)),
        ("LeakyRelu", {"alpha": 0.3}, lambda x: np.where(x < 0, x * np.float32(0.3), x)),
        ("HardSigmoid", {}, lambda x: hard_sigmoid(x, 0.2, 0.5)),
        ("HardSigmoid", {"alpha": 0.7, "beta": 0.1}, lambda x: hard_sigmoid(x, 0.7, 0.1)),
        ("HardSwish", {}, lambda x: x * hard_sigmoid(x, 1 / 6, 0.5)),
        ("Cast", {"to": "nearest_float16"}, lambda x: x.astype(np.float16).astype(np.float32)),
    ],
)
def test_exact_functions(op, attrs, reference):
    assert_bytes_equal(run_node(op, ALL_VALUES, **attrs), reference(ALL_VALUES))


def test_float16_ties_round_to_even():
    float16_values = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (float16_values + np.append(float16_values[1:], np.float32(65536))) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    assert_bytes_equal(
        run_node("Cast", x, to="nearest_float16"), x.astype(np.float16).astype(np.float32)
    )


@pytest.mark.parametrize("shape", TEST_SHAPES)
def test_every_shape_and_layout(shape):
    x = make_random(shape)
    check_node("Neg", [x], -x)


def test_pow_accuracy():
    x = np.abs(FINITE_VALUES[FINITE_VALUES != 0])
    # x**y spans 2**-160 to 2**140, which includes float32 underflow and overflow.
    y = (np.random.default_rng(0).uniform(-160, 140, x.size) / np.log2(x)).astype(np.float32)
    assert_within_ulps(run_node("Pow", x, y), x.astype(np.float64) ** y, 0.51)


def test_pow_special_cases():
    x, y = EDGE_VALUES[:, None], EDGE_VALUES[None, :]
    assert_bytes_equal(run_node("Pow", x, y), (x.astype(np.float64) ** y).astype(np.float32))


@pytest.mark.parametrize("exponent", [np.float32(2), np.float32(3), np.int64(3), np.int32(-2)])
def test_pow_by_a_constant(exponent):
    x = make_random((3, 50))
    check_node("Pow", [x, exponent], x.astype(np.float64) ** exponent, rtol=2e-7)
    check_node(
        "Pow", [x, np.full((1, 1, 1), exponent)], x[None].astype(np.float64) ** exponent, rtol=2e-7
    )
