"""A concise builder for the sample models."""

import itertools

import numpy as np
from numpy import float32 as f32

from onnx_models.model_helpers import make_model, make_node, make_random_array


class ModelBuilder:
    """Builds a model from calls like `builder.Add(x, 1.0)`. Non-string operands are constants."""

    def __init__(self, opset=21, **feed):
        self.rng = np.random.default_rng(0)
        self._opset, self._feed, self._nodes, self._constants = opset, feed, [], {}
        self._names = (f"v{i}" for i in itertools.count())

    def __getattr__(self, op):
        def add_node(*operands, outputs=1, **attributes):
            names = list(itertools.islice(self._names, outputs))
            self._nodes.append(
                make_node(op, list(map(self._add_operand, operands)), names, **attributes)
            )
            return names[0] if outputs == 1 else names

        return add_node

    def _add_operand(self, operand):
        if isinstance(operand, str):
            return operand
        name, array = next(self._names), np.asarray(operand)
        self._constants[name] = array.astype(f32) if array.dtype == float else array
        return name

    def add_microsoft_node(self, op, *operands, **attributes):
        return getattr(self, f"com.microsoft.{op}")(*operands, **attributes)

    def make_weights(self, *shape, dtype=f32):
        return make_random_array(self.rng, dtype, *shape)

    def build_model(self, *outputs):
        parts = (self._nodes, self._feed, " ".join(outputs), self._constants)
        return make_model(*parts, opset=self._opset), self._feed


def make_image():
    return make_random_array(np.random.default_rng(1), f32, 1, 4, 6, 7)
