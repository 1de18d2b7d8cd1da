"""Build small ONNX models from Python expressions, and run them with a chosen list of passes."""

from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from qops.graph import pipeline
from qops.graph.evaluate import evaluate_subgraph
from qops.graph.rewriter import Rewriter
from qops.graph.verifier import verify_graph
from qops.onnx.lowering import lower_model
from qops.onnx.reader import read_model
from qops.onnx.source import open_source

FLOAT, BOOL, FLOAT16 = 1, 9, 10


def _make_binary_methods(op):
    return lambda a, b: a.builder.add_node(op, a, b), lambda b, a: b.builder.add_node(op, a, b)


class SymbolicTensor:
    """A value in a GraphBuilder. `x.Relu()` adds a node, as do the arithmetic operators."""

    __array_ufunc__ = None
    __add__, __radd__ = _make_binary_methods("Add")
    __sub__, __rsub__ = _make_binary_methods("Sub")
    __mul__, __rmul__ = _make_binary_methods("Mul")
    __truediv__, __rtruediv__ = _make_binary_methods("Div")
    __matmul__, __rmatmul__ = _make_binary_methods("MatMul")

    def __init__(self, builder, name):
        self.builder, self.name = builder, name

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *inputs, **attrs: self.builder.add_node(op, self, *inputs, **attrs)

    def add_qdq(self, scale=0.05, zero_point=120, dtype=np.uint8):
        params = np.float32(scale), dtype(zero_point)
        return self.QuantizeLinear(*params).DequantizeLinear(*params)


class GraphBuilder:
    """A model under construction, and a feed for it. Python numbers and lists become constants."""

    def __init__(self, seed=0, opset=20):
        self.rng = np.random.default_rng(seed)
        self.feed = {}
        self._opset = opset
        self._nodes, self._inputs, self._constants = [], [], []

    def make_gaussian(self, *shape, stddev=1.0):
        return self.rng.normal(0, stddev, shape).astype(np.float32)

    def make_integers(self, *shape, dtype=np.uint8):
        limits = np.iinfo(dtype)
        return self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    def add_input(self, array, name=None, *, has_rank=True):
        """Add an input with dynamic extents, and store `array` in the feed."""
        name = name or f"input{len(self.feed)}"
        self.feed[name] = array
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        shape = [None] * array.ndim if has_rank else None
        self._inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return SymbolicTensor(self, name)

    def add_float_input(self, *shape):
        return self.add_input(self.make_gaussian(*shape))

    def add_constant(self, contents):
        array = np.asarray(contents)
        name = f"constant{len(self._constants)}"
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self._constants.append(numpy_helper.from_array(array, name))
        return SymbolicTensor(self, name)

    def add_quantized_weight(self, *shape, axis=0):
        """Return a dequantized int8 constant with scales along `axis`, and those scales."""
        fan_in = np.prod(shape) / shape[axis]
        scales = (self.rng.uniform(0.5, 1.5, shape[axis]) / 74 / fan_in**0.5).astype(np.float32)
        weight = self.add_constant(self.make_integers(*shape, dtype=np.int8))
        return weight.DequantizeLinear(scales, np.zeros(shape[axis], np.int8), axis=axis), scales

    def add_node(self, op, *inputs, outputs=None, **attrs):
        operands = [
            x if x is None or isinstance(x, SymbolicTensor) else self.add_constant(x)
            for x in inputs
        ]
        name = f"{op}{len(self._nodes)}"
        results = [SymbolicTensor(self, f"{name}:{index}") for index in range(outputs or 1)]
        domain = "com.microsoft" if op in ("QLinearAdd", "QLinearMul", "QGemm") else ""
        value_names = [x.name if x else "" for x in operands], [y.name for y in results]
        self._nodes.append(helper.make_node(op, *value_names, name, domain=domain, **attrs))
        return results if outputs else results[0]

    def serialize_model(self, outputs):
        output_infos = [helper.make_empty_tensor_value_info(y.name) for y in outputs]
        graph = helper.make_graph(self._nodes, "test", self._inputs, output_infos, self._constants)
        opsets = [helper.make_opsetid("", self._opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()


def make_model(*outputs):
    return outputs[0].builder.serialize_model(outputs)


def load_graph(model):
    return lower_model(read_model(open_source(model)))


def run_graph(graph, feed):
    return list(evaluate_subgraph(graph, feed, [output.name for output in graph.outputs]).values())


class PassResult(NamedTuple):
    nodes: list
    dtypes: dict
    diagnostics: str
    outputs: list

    @property
    def ops(self):
        return [node.op for node in self.nodes]

    def get_node(self, op):
        (node,) = (node for node in self.nodes if node.op == op)
        return node


def apply_passes(outputs, *passes, tolerance=0.0):
    """Run `passes`, and assert that the outputs change by at most `tolerance`."""
    outputs = outputs if isinstance(outputs, list) else [outputs]
    model, feed = make_model(*outputs), outputs[0].builder.feed
    graph = load_graph(model)
    rewriter = Rewriter(graph)
    for run_pass in (*pipeline.REQUIRED, *passes):
        run_pass(rewriter)
        rewriter.commit_edits()
        verify_graph(rewriter)
    actual_outputs = run_graph(graph, feed)
    for actual, expected in zip(actual_outputs, run_graph(load_graph(model), feed), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)
    diagnostics = "\n".join(map(str, rewriter.diagnostics.values()))
    return PassResult(graph.nodes, graph.dtypes, diagnostics, actual_outputs)


def apply_all_passes(outputs, tolerance=0.0):
    passes = pipeline.get_passes(per_token=False, quantize=False)
    return apply_passes(outputs, *passes, tolerance=tolerance)
