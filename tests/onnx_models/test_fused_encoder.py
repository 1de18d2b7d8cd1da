"""An encoder made of ONNX Runtime's fused operators runs like a plain export, in every mode."""

import numpy as np
import pytest

from onnx_models.model_helpers import assert_matches, load_session
from onnx_models.oracle import run_onnxruntime
from onnx_models.samples import build_fused_encoder

ATTENTION_OPS = ["Attention", "MultiHeadAttention", "QAttention"]


@pytest.mark.parametrize("attention_op", ATTENTION_OPS)
def test_layers_fuse_and_share_one_mask(attention_op):
    model, feed = build_fused_encoder(attention_op)
    session = load_session(model)
    assert_matches(session.run(None, feed), run_onnxruntime(model, feed), atol=1e-3)
    ops = [step.op for step in session.profile(feed, runs=1)]
    counts = {op: ops.count(op) for op in ("Linear", "Attention", "Add", "Where")}
    assert counts == {"Linear": 4, "Attention": 2, "Add": 1, "Where": 1}
    assert not {"DynamicQuantizeLinear", "Gelu", "MatMul", "QMatMul", "Sqrt"}.intersection(ops)


@pytest.mark.parametrize("attention_op", ATTENTION_OPS)
def test_per_token_result_is_independent_of_batch_and_padding(attention_op):
    model, feed = build_fused_encoder(attention_op)
    session = load_session(model, per_token=True, quantize=True)
    assert not session.notes
    (batched,) = session.run(None, feed)
    length = feed["mask"][1].sum()
    (unbatched,) = session.run(None, {name: array[1:, :length] for name, array in feed.items()})
    assert batched[1, :length].tobytes() == unbatched.tobytes()
    (expected,) = run_onnxruntime(model, feed)
    np.testing.assert_allclose(unbatched[0], expected[1, :length], atol=0.2)
