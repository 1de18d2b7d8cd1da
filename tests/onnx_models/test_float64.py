"""float64 is computed in float64: shape arithmetic, positional tables and elementary functions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from onnx import TensorProto, helper

import qops
from onnx_models.model_helpers import (
    assert_matches,
    load_session,
    make_model,
    make_node,
    make_single_node_model,
)
from onnx_models.oracle import run_onnxruntime

MAGNITUDES = [0, 5e-324, 1e-310, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 709.7, 745.1, 2**52 - 0.5, 2**53 - 1]
MAGNITUDES += [2**53 + 2, 1e300, np.finfo(np.float64).max, np.inf, np.nan]
SPECIAL_VALUES = np.float64([sign * x for x in MAGNITUDES for sign in (1.0, -1.0)])


def run_operator(op, *arrays, **attributes):
    model, feed = make_single_node_model(op, arrays, feed_count=len(arrays), **attributes)
    return load_session(model).run(None, feed)[0]


def assert_within_ulps(actual, expected, max_ulps):
    """Zeros and infinities must match exactly, signs included."""
    assert (actual.dtype, actual.shape) == (np.float64, expected.shape)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    actual, expected = (x[~np.isnan(expected)] for x in (actual, expected))
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))
    np.testing.assert_array_equal(np.isinf(actual), np.isinf(expected))
    assert np.abs(actual.view(np.int64) - expected.view(np.int64)).max() <= max_ulps


def test_gathered_table_is_cast():
    table, feed = np.linspace(-1, 1, 20).reshape(5, 4), {"indices": np.int64([4, 0, 2])}
    nodes = [
        make_node("Gather", "table indices", "rows"),
        make_node("Cast", "rows", "y", to=TensorProto.FLOAT),
    ]
    model = make_model(nodes, feed, constants={"table": table})
    np.testing.assert_array_equal(
        load_session(model).run(None, feed)[0], np.float32(table[[4, 0, 2]])
    )


def test_double_data_field_is_read():
    model = make_model([make_node("Identity", "values", "y")], {})
    model.graph.initializer.append(
        helper.make_tensor("values", TensorProto.DOUBLE, [2], [0.1, 1e300])
    )
    assert load_session(model).run(None, {})[0].tolist() == [0.1, 1e300]


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("op", "operand", "compute_extent"),
    [
        ("Div", 3, lambda n: n // 3),
        ("Mul", 0.7, lambda n: math.floor(n * 0.7)),
        ("Pow", 0.5, math.isqrt),
        ("Sqrt", None, math.isqrt),
    ],
)
def test_extents_beyond_float32_are_exact(op, operand, compute_extent, fused, isa):
    extents = [0, 10, 49, 2**24 + 1, 2**25 - 3, 4097**2 - 1, 4097**2, 2**40 - 1, 3 * 10**12 + 2]
    nodes = [
        make_node("Cast", "extents", "real", to=TensorProto.DOUBLE),
        make_node(op, "real" if operand is None else "real operand", "result"),
        make_node("Floor", "result", "floored"),
        make_node("Cast", "floored", "y", to=TensorProto.INT64),
    ]
    feed = {"extents": np.int64(extents)}
    model = make_model(nodes, feed, constants={"operand": np.float64(operand or 0)})
    assert load_session(model, fused=fused).run(None, feed)[0].tolist() == list(
        map(compute_extent, extents)
    )


@pytest.mark.parametrize(
    "product_node",
    [make_node("Einsum", "positions frequencies", "angles", equation="i,j->ij"), None],
)
def test_positional_table_matches_onnxruntime(product_node, isa):
    nodes = [
        make_node("Cast", "length", "limit", to=TensorProto.DOUBLE),
        make_node("Range", "start limit one", "positions"),
        make_node("Pow", "base exponents", "periods"),
        make_node("Reciprocal", "periods", "frequencies"),
        make_node("Unsqueeze", "positions axes", "column"),
        product_node or make_node("Mul", "column frequencies", "angles"),
        make_node("Sin", "angles", "sines"),
        make_node("Cast", "sines", "y", to=TensorProto.FLOAT),
    ]
    constants = {
        "start": 1e6,
        "one": 1.0,
        "base": 1e4,
        "exponents": np.arange(16) / 16,
        "axes": [1],
    }
    feed = {"length": np.array(10**6 + 37)}
    model = make_model(nodes, feed, constants=constants)
    assert_matches(
        load_session(model).run(None, feed), run_onnxruntime(model, feed), rtol=0, atol=1e-7
    )


@pytest.mark.parametrize(
    ("op", "function", "max_ulps"),
    [
        *[
            (op, getattr(np, op.lower()), 0)
            for op in ("Abs", "Ceil", "Floor", "Reciprocal", "Round", "Sign", "Sqrt")
        ],
        ("Neg", np.negative, 0),
        *[(op, getattr(np, op.lower()), 1) for op in ("Cos", "Exp", "Log", "Sin")],
    ],
)
def test_unary_functions(op, function, max_ulps, isa):
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [
            SPECIAL_VALUES,
            rng.uniform(-750, 750, 3001),
            rng.uniform(0.5, 2, 1000),
            rng.standard_normal(3000) * 10.0 ** rng.integers(-300, 300, 3000),
            rng.integers(1, 2**44, 1000) * (math.pi / 2),
        ]
    )
    if op in ("Sin", "Cos"):
        x = x[~np.isfinite(x) | (np.abs(x) <= 2**45)]
    with np.errstate(all="ignore"):
        assert_within_ulps(
            run_operator(op, x),
            np.float64(function(np.longdouble(x))) if max_ulps else function(x),
            max_ulps,
        )


def test_angle_over_the_limit_is_rejected():
    with pytest.raises(ValueError, match=r"angle .* is over the limit of 2\^45"):
        run_operator("Sin", np.float64([1, 2**46]))


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Add", np.add),
        ("Sub", np.subtract),
        ("Mul", np.multiply),
        ("Div", np.divide),
        ("Pow", np.power),
    ],
)
def test_binary_special_values(op, function, isa):
    a, b = SPECIAL_VALUES[:, None], SPECIAL_VALUES
    with np.errstate(all="ignore"):
        expected = np.float64(function(np.longdouble(a), b)) if op == "Pow" else function(a, b)
    assert_within_ulps(run_operator(op, a, b), expected, op == "Pow")


@pytest.mark.parametrize(
    ("op", "function"),
    [("Min", np.minimum), ("Max", np.maximum), ("Less", np.less), ("Equal", np.equal)],
)
def test_comparisons_of_special_values(op, function, isa):
    a, b = SPECIAL_VALUES[:, None], SPECIAL_VALUES
    np.testing.assert_array_equal(run_operator(op, a, b), function(a, b), strict=True)


def test_powers_are_rounded_once(isa):
    rng = np.random.default_rng(1)
    bases, exponents = rng.uniform(0.1, 30, 500), rng.integers(-60, 60, 500)
    expected = [float(Fraction(x) ** int(n)) for x, n in zip(bases, exponents, strict=True)]
    assert np.mean(run_operator("Pow", bases, exponents) == expected) > 0.99
    bases, exponents = np.arange(1, 40)[:, None], np.arange(10)
    np.testing.assert_array_equal(
        run_operator("Pow", np.float64(bases), exponents), bases**exponents
    )


def test_clip_keeps_float64_bounds():
    x = np.float64([-np.inf, 0.1, 0.1 + 1e-12, 1e300, np.inf, np.nan])
    expected = np.clip(x, 0.1 + 1e-13, np.finfo(np.float64).max)
    np.testing.assert_array_equal(run_operator("Clip", x, np.float64(0.1 + 1e-13)), expected)


def test_constant_of_shape_keeps_a_float64_value():
    value = helper.make_tensor("value", TensorProto.DOUBLE, [1], [0.1])
    assert run_operator("ConstantOfShape", np.int64([2]), value=value).tolist() == [0.1, 0.1]


@pytest.mark.parametrize("op", ["Sum", "Mean", "Prod", "Max", "Min"])
@pytest.mark.parametrize("axes", [[0], [2], [1, 2]])
def test_reductions_do_not_depend_on_memory_order(op, axes, isa):
    x = np.random.default_rng(2).uniform(0.5, 1.5, (3, 10, 21))
    result, fortran_result = (
        run_operator(f"Reduce{op}", y, np.int64(axes)) for y in (x, np.asfortranarray(x))
    )
    assert_matches(
        [result], [getattr(x, op.lower())(tuple(axes), keepdims=True)], rtol=1e-13, atol=0
    )
    assert result.tobytes() == fortran_result.tobytes()


def test_float32_patterns_leave_float64_unfused():
    x, constants = np.random.default_rng(3).standard_normal((2, 9)), {"axes": [-1], "epsilon": 1e-5}
    nodes = [
        make_node("Mul", "x x", "square"),
        make_node("ReduceMean", "square axes", "mean"),
        make_node("Add", "mean epsilon", "variance"),
        make_node("Sqrt", "variance", "rms"),
        make_node("Div", "x rms", "y"),
        make_node("ReduceMax", "x axes", "max"),
        make_node("Sub", "x max", "shifted"),
        make_node("Exp", "shifted", "exp"),
        make_node("ReduceSum", "exp axes", "sum"),
        make_node("Div", "exp sum", "z"),
    ]
    model = make_model(nodes, {"x": x}, "y z", constants)
    expected = [
        x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5),
        np.exp(x) / np.exp(x).sum(1, keepdims=True),
    ]
    assert_matches(load_session(model).run(None, {"x": x}), expected, rtol=1e-14, atol=0)


@pytest.mark.parametrize(("op", "input_count"), [("Tanh", 1), ("Softmax", 1), ("MatMul", 2)])
def test_operator_without_a_float64_kernel_is_rejected_at_load(op, input_count):
    with pytest.raises(qops.ModelError, match="is float64, not float32"):
        load_session(make_single_node_model(op, [np.eye(2)] * input_count)[0])
