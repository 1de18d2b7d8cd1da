"""Einsum, against NumPy."""

import random

import numpy as np
import pytest

import qops
from onnx_models.model_helpers import (
    assert_matches,
    load_session,
    make_model,
    make_node,
    make_single_node_model,
)

EXTENTS = dict(zip("abcdeZ", (2, 3, 4, 1, 5, 2), strict=True))


def make_operands(shapes, dtype=np.float32):
    """Return small integers, whose products and sums are exact in any order."""
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, shape).astype(dtype) for shape in shapes]


def check_einsum(equation, operands):
    expected = np.einsum(equation, *operands)
    for feed_count in {1, len(operands)}:
        model, feed = make_single_node_model(
            "Einsum", operands, feed_count=feed_count, equation=equation
        )
        assert_matches(load_session(model).run(None, feed), [expected], rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(150))
def test_random_equations(seed):
    rng = random.Random(seed)
    terms = ["".join(rng.choices([*EXTENTS], k=rng.randrange(5))) for _ in range(rng.randint(1, 3))]
    labels = sorted(set("".join(terms)))
    output = "->" + "".join(rng.sample(labels, rng.randint(0, len(labels))))
    shapes = [[EXTENTS[label] for label in term] for term in terms]
    operands = make_operands(shapes, np.float32 if seed % 5 else np.int64)
    check_einsum(",".join(terms) + (output if seed % 4 else ""), operands)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ij, ...jk -> ...ik", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...j,j", [(2, 3, 4, 5), (5,)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("bij,bjk->bik", [(1, 2, 3), (4, 3, 2)]),
        ("ijk,jkl->il", [(0, 2, 3), (2, 3, 4)]),
        ("ijk,jkl->il", [(2, 0, 3), (0, 3, 4)]),
    ],
)
def test_ellipses_broadcasting_and_empty_axes(equation, shapes):
    check_einsum(equation, make_operands(shapes))


@pytest.mark.parametrize("is_weight_first", [False, True])
def test_a_constant_operand_is_packed_and_the_input_shape_may_be_unknown(is_weight_first):
    x, weight = make_operands([(2, 3, 4, 5), (5, 6, 4, 2)])
    inputs, terms = ("w x", "dehf,bshd") if is_weight_first else ("x w", "bshd,dehf")
    nodes = [make_node("Einsum", inputs, "y", equation=f"{terms}->bsef")]
    session = load_session(make_model(nodes, {"x": (np.float32, None)}, constants={"w": weight}))
    assert_matches(session.run(None, {"x": x}), [np.einsum("bshd,dehf->bsef", x, weight)])
    ops = [layer.op for layer in session.profile({"x": x}, runs=1)]
    assert "Linear" in ops
    assert "MatMul" not in ops


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij", "1 terms for 2 inputs"),
        ("i1,jk", "must consist of letters"),
        ("...i...,jk", "at most one ellipsis"),
        ("ijk,jk", "term 'ijk' does not fit input 'in0' of rank 2"),
        ("ij,jk->ii", "must be unique"),
        ("ij,jk->z", "occur in an input term"),
    ],
)
def test_invalid_equations(equation, message):
    with pytest.raises(qops.ModelError, match=message):
        load_session(
            make_single_node_model("Einsum", make_operands([(2, 2)] * 2), equation=equation)[0]
        )
