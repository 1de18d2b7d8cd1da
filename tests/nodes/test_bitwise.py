"""The bitwise nodes, against NumPy."""

import numpy as np
import pytest

from nodes.harness import check_node, make_random, run_node

REFERENCES = {
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "ShiftLeft": np.left_shift,
    "ShiftRight": np.right_shift,
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.int64])
@pytest.mark.parametrize("op", REFERENCES)
def test_every_shift_count_and_random_bits(op, dtype):
    a = make_random((5, 1), dtype)
    b = np.concatenate([np.arange(-66, 67).astype(dtype), make_random(30, dtype, seed=1)])
    check_node(op, [a, b], REFERENCES[op](a, b))


@pytest.mark.parametrize("dtype", [np.float32, np.bool_])
@pytest.mark.parametrize("op", REFERENCES)
def test_other_dtypes_are_rejected(op, dtype):
    with pytest.raises(TypeError, match=f"not {np.dtype(dtype)}"):
        run_node(op, np.ones(2, dtype), np.ones(2, dtype))
