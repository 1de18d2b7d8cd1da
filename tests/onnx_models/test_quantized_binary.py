"""QLinearAdd and QLinearMul on every pair of values."""

import numpy as np
import pytest

from onnx_models.model_helpers import assert_matches, load_session, make_single_node_model
from onnx_models.oracle import run_onnxruntime
from operators import reference
from operators.support import make_random_params
from qops import QParams


def make_exhaustive_case(op, a, b, y):
    """Return a model, and a feed with every pair of values. `a`, `b` and `y` are QParams."""
    left, right = np.indices((256, 256)).astype(y.dtype)
    a, b, y = ([params.scale, params.dtype.type(params.zero_point)] for params in (a, b, y))
    return make_single_node_model(f"com.microsoft.{op}", [left, *a, right, *b, *y])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_add_adds_the_zero_point_before_rounding(isa, dtype):
    rng = np.random.default_rng(0)
    tie_params = QParams(0.5, 3, dtype), QParams(0.5, 100, dtype), QParams(1.0, 77, dtype)
    for a, b, y in tie_params, [make_random_params(rng, dtype) for _ in range(3)]:
        model, feed = make_exhaustive_case("QLinearAdd", a, b, y)
        ratio_a, ratio_b, values = a.scale / y.scale, b.scale / y.scale, feed["in0"]
        offset = y.zero_point - reference.fma(ratio_a, a.zero_point, ratio_b * b.zero_point)
        unrounded = reference.fma(values, ratio_a, reference.fma(values.T, ratio_b, offset))
        result = load_session(model, fused=False).run(None, feed)
        assert_matches(result, [reference.saturate(np.rint(unrounded), dtype)])


@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_differs_from_onnxruntime_by_at_most_one(op, dtype):
    rng = np.random.default_rng(1)
    model, feed = make_exhaustive_case(op, *(make_random_params(rng, dtype) for _ in range(3)))
    assert_matches(
        load_session(model).run(None, feed), run_onnxruntime(model, feed), integer_atol=1
    )
