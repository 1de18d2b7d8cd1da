"""Grouping elementwise nodes into Expression nodes must not change a result."""

import numpy as np

from graph.builder import apply_passes
from qops.graph.passes.expressions import fuse_expressions


def test_connected_nodes_become_one_expression(builder):
    x, alpha = builder.add_float_input(2, 40, 300), builder.make_gaussian(40, 1)
    shifted = x * (builder.add_float_input(2, 40, 1) + 1.0) + alpha
    y = shifted + (alpha * shifted).Sin().Pow(2.0) / alpha
    assert apply_passes(y.LeakyRelu(alpha=0.2), fuse_expressions).ops == ["Expression"]


def test_value_with_an_outside_use_ends_an_expression(builder):
    x = builder.add_float_input(100, 100)
    output, shared = (x * 2.0).Tanh(), (x + 1.0).Abs()
    y = (output - shared) * shared.Transpose()
    result = apply_passes([y, output], fuse_expressions)
    assert sorted(result.ops) == ["Expression"] * 3 + ["Transpose"]


def test_long_chain_is_split(builder):
    y = builder.add_float_input(9000)
    for _ in range(40):
        y += builder.add_float_input(9000)
    assert apply_passes(y, fuse_expressions).ops == ["Expression"] * 3


def test_integer_nodes_stay_separate(builder):
    x = builder.add_input(np.arange(5))
    assert apply_passes((x + x) * x, fuse_expressions).ops == ["Add", "Mul"]
