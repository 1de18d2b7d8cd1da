"""Run a float graph one node at a time, so that any node can be replaced or observed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from qops.compiler import import_graph
from qops.graph.compile import compile_graph
from qops.graph.ir import Graph, Node, ValueInfo
from qops.graph.nodes import copy_node
from qops.graph.passes.channel_affine import fuse_channel_affine
from qops.graph.pipeline import CANONICALIZE, RECOGNIZE_PATTERNS, run_passes
from qops.onnx.reader import read_model
from qops.quantizer.editor import ModelEditor
from qops.quantizer.samples import Values

# Computes the outputs of a step from its inputs.
Kernel = Callable[[Sequence[NDArray[Any]]], list[NDArray[Any]]]
# Replacement kernels, by step index.
Overrides = Mapping[int, Kernel]


class Step(NamedTuple):
    """No later step reads `dead_values`."""

    node: Node
    inputs: list[str]
    kernel: Kernel
    dead_values: list[str]


class Simulator:
    """`step_indices` maps each computed value to its step. `observed_names` are never fused."""

    def __init__(self, editor: ModelEditor, observed_names: Iterable[str]) -> None:
        graph = self._graph = import_graph(read_model(editor.create_source()))
        self.inputs = list(graph.inputs)
        self.output_names = [value.name for value in graph.outputs]
        computed_names = {name for node in graph.nodes for name in node.outputs}
        graph.outputs += [
            ValueInfo(name, graph.dtypes[name], None)
            for name in dict.fromkeys(observed_names)
            if name in computed_names and name not in self.output_names
        ]
        run_passes(graph, [*CANONICALIZE, *RECOGNIZE_PATTERNS, fuse_channel_affine])
        self.steps: list[Step] = []
        self.step_indices: dict[str, int] = {}
        last_uses = {}
        for index, node in enumerate(graph.nodes):
            self.steps.append(Step(node, self._get_inputs(node), self.compile_node(node), []))
            self.step_indices.update(dict.fromkeys(filter(None, node.outputs), index))
            last_uses.update(dict.fromkeys([*self.steps[-1].inputs, *node.outputs], index))
        for name, index in last_uses.items():
            if name and name not in self.output_names:
                self.steps[index].dead_values.append(name)

    def compile_node(self, node: Node) -> Kernel:
        constants, dtypes = self._graph.constants, self._graph.dtypes
        graph = Graph(
            [copy_node(node)],
            [ValueInfo(name, dtypes[name], None) for name in self._get_inputs(node)],
            [ValueInfo(name, dtypes[name], None) for name in node.outputs if name],
            {name: constants[name] for name in node.get_read_values() if name in constants},
            dtypes,
        )
        return compile_graph(graph).native.run

    def run_step(self, index: int, values: Values, overrides: Overrides) -> None:
        """Add the outputs of step `index` to `values`, and remove the values that are then dead."""
        step = self.steps[index]
        results = overrides.get(index, step.kernel)([values[name] for name in step.inputs])
        values.update(zip(filter(None, step.node.outputs), results, strict=True))
        for name in step.dead_values:
            del values[name]

    def compute_outputs(self, values: Values, overrides: Overrides, first_index: int = 0) -> Values:
        """Run the steps from `first_index` on. `values`, their live inputs, is not modified."""
        values = dict(values)
        for index in range(first_index, len(self.steps)):
            self.run_step(index, values, overrides)
        return self.get_outputs(values)

    def get_outputs(self, values: Values) -> Values:
        """Return the model's computed outputs from `values`, which every step has updated."""
        return {name: values[name] for name in self.output_names if name in self.step_indices}

    def _get_inputs(self, node: Node) -> list[str]:
        names = dict.fromkeys(node.get_read_values())
        return [name for name in names if name not in self._graph.constants]
