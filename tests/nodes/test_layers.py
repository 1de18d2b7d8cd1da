"""A layer with post-ops must give the bytes of the separate nodes. MatMul must give Linear's."""

import itertools

import numpy as np
import pytest

from nodes.harness import assert_bytes_equal, make_random, run_node, to_channels_last, to_strided
from qops import _core


def make_params(prefix, scale, zero_point):
    return {f"{prefix}_scale": np.float32(scale), f"{prefix}_zero_point": np.asarray(zero_point)}


@pytest.mark.parametrize("residual_first", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("weight_shape", "group"),
    [*(((n, 48, 1, 1), 1) for n in (16, 32, 83)), ((83, 48, 3, 3), 1), ((48, 1, 3, 3), 48)],
    ids=str,
)
def test_quantized_add_and_lookup(isa, weight_shape, group, dtype, residual_first):
    x = to_channels_last(make_random((2, 48, 18, 19), np.uint8))
    residual = make_random((2, weight_shape[0], 18, 19), dtype, seed=1)
    layer_params = (np.prod(weight_shape[1:]) ** 0.5 / 90, dtype(99))
    layer_attrs = {
        "weight": make_random(weight_shape, np.int8),
        "bias": make_random(weight_shape[0]),
    }
    layer_attrs |= {"group": group, "pads": [weight_shape[2] // 2] * 4, "min": -3.0}
    layer_attrs |= make_params("x", 0.02, np.uint8(120)) | make_params("w", 0.01, np.int8(0))
    layer_attrs |= make_params("y", *layer_params)
    lookup_attrs = {"table": make_random(256, np.uint8, seed=2)}

    operands = [(run_node("Conv", x, **layer_attrs), layer_params), (residual, (0.04, dtype(3)))]
    (a, a_params), (b, b_params) = operands[::-1] if residual_first else operands
    add_attrs = make_params("a", *a_params) | make_params("b", *b_params)
    add_attrs |= make_params("y", 0.3, dtype(40)) | {"min": 0.0}
    expected = run_node("Lookup", run_node("QAdd", a, b, **add_attrs), **lookup_attrs)
    assert len(np.unique(expected)) > 20
    layer_attrs |= {
        "post_ops": [("QAdd", add_attrs), ("Lookup", lookup_attrs)],
        "residual_first": residual_first,
    }
    assert_bytes_equal(run_node("Conv", x, residual, **layer_attrs), expected)


@pytest.mark.parametrize("residual_scale", [300.0, 1e5, 1e9 / 255])
def test_quantized_add_keeps_the_small_operand(isa, residual_scale):
    x, residual = make_random((9, 48), np.uint8), np.full((9, 40), 77, np.uint8)
    layer_attrs = {"weight": make_random((40, 48), np.int8)} | make_params("y", 0.3, np.uint8(99))
    layer_attrs |= make_params("x", 0.02, np.uint8(120)) | make_params("w", 0.01, np.int8(0))
    add_attrs = make_params("a", 0.3, np.uint8(99)) | make_params("b", residual_scale, np.uint8(77))
    add_attrs |= make_params("y", 0.3, np.uint8(99))
    actual = run_node("Linear", x, residual, **layer_attrs, post_ops=[("QAdd", add_attrs)])
    assert_bytes_equal(actual, run_node("Linear", x, **layer_attrs))


FLOAT_POST_OPS = [
    ("Add", {}),
    ("Clip", {"min": np.float32(-1), "max": np.float32(2)}),
    ("Tanh", {}),
]


@pytest.mark.parametrize("residual_shape", [(50, 70), (70,)])
@pytest.mark.parametrize("clamp", [{}, {"max": 1.5}])
@pytest.mark.parametrize("post_ops", list(itertools.permutations(FLOAT_POST_OPS)))
def test_float_post_ops_apply_in_order(post_ops, clamp, residual_shape):
    x, residual = make_random((50, 9)), make_random(residual_shape, seed=1)
    layer_attrs = {"weight": make_random((70, 9)), **clamp}
    expected = run_node("Linear", x, **layer_attrs)
    for op, attrs in post_ops:
        expected = run_node(op, expected, *[residual] * (op == "Add"), **attrs)
    assert_bytes_equal(
        run_node("Linear", x, residual, **layer_attrs, post_ops=list(post_ops)), expected
    )


@pytest.mark.parametrize(
    ("dtype", "existing_ops", "op", "expected"),
    [
        ("float32", ["Gelu"], "Add", True),
        ("float32", ["Add"], "Add", False),
        ("float32", [], "Lookup", False),
        ("float32", [], "Softmax", False),
        ("int8", ["Lookup"], "QAdd", True),
        ("uint8", [], "Gelu", False),
        ("int32", [], "Clip", False),
    ],
)
def test_can_append_post_op(dtype, existing_ops, op, expected):
    assert _core.can_append_post_op(dtype, existing_ops, op) == expected


def test_a_second_add_is_rejected():
    x = make_random((2, 2))
    with pytest.raises(ValueError, match=r"post_ops\[1\]"):
        run_node("Linear", x, x, weight=x, post_ops=[("Add", {})] * 2)


def test_masked_tokens_are_skipped_and_give_zeros(isa):
    x, residual = make_random((3, 50, 70)), make_random((3, 50, 90), seed=1)
    token_mask = np.random.default_rng(0).random((3, 50)) < 0.6
    common_attrs = {"post_ops": [("Add", {}), ("Gelu", {})]}
    quantized_attrs = {"weight": make_random((90, 70), np.int8), "dynamic": "row"}
    for layer_attrs in (
        {"weight": make_random((90, 70))},
        quantized_attrs | make_params("w", 0.01, np.int8(3)),
    ):
        unmasked = run_node("Linear", x, residual, **layer_attrs, **common_attrs)
        nan_padded = np.where(token_mask[..., None], x, np.float32(np.nan))
        actual = run_node("Linear", nan_padded, residual, token_mask, **layer_attrs, **common_attrs)
        assert_bytes_equal(actual, np.where(token_mask[..., None], unmasked, np.float32(0)))


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1), (3, 5, 7), (1, 70, 2100), (4, 41, 131), (9, 8, 9), (7, 600, 90), (410, 70, 37)],
)
@pytest.mark.parametrize("convert_layout", [np.asarray, to_channels_last, to_strided])
def test_matmul_gives_the_bytes_of_linear(shape, convert_layout):
    row_count, depth, column_count = shape
    a, b = make_random((3, row_count, depth)), make_random((3, depth, column_count), seed=1)
    expected = np.stack([run_node("Linear", x, weight=w.T) for x, w in zip(a, b, strict=True)])
    np.testing.assert_allclose(expected, np.float64(a) @ b, atol=3e-4)
    assert_bytes_equal(run_node("MatMul", convert_layout(a), convert_layout(b)), expected)


def test_a_scaled_product_whose_sums_exceed_int32_runs():
    a, b = np.full((2, 65536), 255, np.uint8), np.full((65536, 3), 255, np.uint8)
    params = make_params("a", 1 / 255, np.uint8(0)) | make_params("b", 1 / 255, np.uint8(0))
    np.testing.assert_allclose(run_node("QMatMul", a, b, **params), 65536, rtol=1e-3)
