"""The recipe in docs/torch.md, on modules quantized by torch.ao.quantization."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


@pytest.fixture
def recipe():
    page = (Path(__file__).parents[2] / "docs" / "torch.md").read_text(encoding="utf-8")
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    torch.manual_seed(0)
    return namespace["from_torch"], namespace["layer_from_torch"]


def build_fused_model(layer, relu):
    model = nn.Sequential(quantization.QuantStub(), layer, *[nn.ReLU()] * relu).eval()
    return quantization.fuse_modules(model, ["1", "2"]) if relu else model


def quantize_statically(model, x):
    """Calibrate `model` on `x`, and return its quantized layer and the quantized `x`."""
    model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    model = quantization.prepare(model)
    model(x)
    model = quantization.convert(model)
    return model[1], model[0](x)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("is_conv", [False, True])
def test_static_layers_differ_from_torch_by_at_most_one(recipe, is_conv, relu):
    from_torch, layer_from_torch = recipe
    layer = nn.Conv2d(4, 8, 3, padding=(1, 2), groups=2) if is_conv else nn.Linear(9, 8, False)
    module, x = quantize_statically(build_fused_model(layer, relu), torch.randn(2, 4, 9, 9))
    module.zero_point = 50  # at 0, saturation would mask a missing ReLU
    actual = pickle.loads(pickle.dumps(layer_from_torch(module)))(from_torch(x))
    assert np.abs(actual.data.astype(int) - module(x).int_repr().numpy()).max() <= 1


@pytest.mark.parametrize("relu", [False, True])
def test_a_dynamic_layer_returns_floats(recipe, relu):
    model, x = build_fused_model(nn.Linear(9, 8), relu), torch.randn(3, 9)
    module = quantization.quantize_dynamic(model, {type(model[1])})[1]
    np.testing.assert_allclose(recipe[1](module)(x), module(x), atol=0.05)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"), (1, 4, 9, 9)),
        (nn.Conv1d(4, 4, 3), (1, 4, 9)),
    ],
)
def test_unsupported_layers_are_rejected(recipe, layer, shape):
    module, _ = quantize_statically(build_fused_model(layer, False), torch.randn(shape))
    with pytest.raises(ValueError, match="no layer for"):
        recipe[1](module)
