"""The Expression node must be bit-identical to its separate steps."""

import numpy as np
import pytest

from nodes.harness import check_node, make_random, run_node

# |a * b| + (c - 3 * |a * b|) / (b * b + 3), with a reused intermediate and a step on b alone.
ATTRIBUTES = {
    "steps": [(op, {}) for op in ("Mul", "Abs", "Mul", "Sub", "Mul", "Add", "Div", "Add")],
    "operands": [0, 1, 4, 4, 5, 3, 2, 6, 1, 1, 8, 3, 7, 9, 5, 10],
    "input_count": 4,
}


@pytest.mark.parametrize(
    "shapes",
    [
        [(), (), ()],
        [(0, 9000), (9000,), (1, 1)],
        [(3, 5), (5,), (3, 1)],
        [(3, 37, 71, 73)] * 3,
        [(2, 40, 3001), (40, 1), (2, 1, 3001)],
        [(9001, 3), (3,), (9001, 1)],
        [(700, 1), (1, 130), (130,)],
        [(5, 300, 2, 33), (300, 1, 33), (5, 1, 2, 1)],
        [(1, 1, 20011), (20011,), (1, 1, 1, 1)],
    ],
    ids=str,
)
def test_expression_matches_numpy(shapes):
    a, b, c = (make_random(shape, seed=seed) for seed, shape in enumerate(shapes))
    three = np.float32(3)
    expected = np.abs(a * b) + (c - np.abs(a * b) * three) / (b * b + three)
    check_node("Expression", [a, b, c, three], expected, **ATTRIBUTES)


@pytest.mark.parametrize("shape", [(5001, 2), (3, 2000, 2), (300, 2, 32)], ids=str)
def test_expression_reads_a_reversed_axis(shape):
    x = make_random(shape)
    reversed_x = np.flip(x, shape.index(2))
    attrs = {"steps": [("Neg", {}), ("Max", {})], "operands": [1, 1, 0, 2], "input_count": 2}
    check_node("Expression", [x, reversed_x], np.maximum(x, -reversed_x), **attrs)


@pytest.mark.parametrize(
    ("ops", "operands", "message"),
    [
        ([], [], "steps must have 1 to 15"),
        (["Neg"], [0], "operands must have 2"),
        (["Add"], [0, 1], "cannot read operands 0 and 1"),
        (["Neg", "Neg"], [0, 0, 0, 0], "no step reads the result of step 0"),
        (["Less"], [0, 0], "Less is not a unary function"),
    ],
)
def test_invalid_expression_is_rejected(ops, operands, message):
    attrs = {"steps": [(op, {}) for op in ops], "operands": np.array(operands, np.int64)}
    with pytest.raises(ValueError, match=message):
        run_node("Expression", make_random(3), input_count=1, **attrs)


@pytest.mark.parametrize("broadcast_mask", range(7))
@pytest.mark.parametrize("column_count", [5, 301])
def test_product_is_rounded_before_the_addition(broadcast_mask, column_count):
    a, b, c = (
        make_random((2000, 1 if broadcast_mask >> k & 1 else column_count), seed=k)
        for k in range(3)
    )
    attrs = {"steps": [("Mul", {}), ("Add", {})], "operands": [0, 1, 2, 3], "input_count": 3}
    check_node("Expression", [a, b, c], c + a * b, **attrs)
