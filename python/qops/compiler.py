"""The compiler driver: the one path from a Model to an Executable.

    Model --import_graph--> Graph --optimize_graph--> Graph --build_executable--> Executable

`compile_model` runs the three stages. Tools that examine the graph between them call the stages.
Each stage runs in the standard float mode, and raises ModelError for a model that it rejects.

- CompilerOptions: the settings that select passes.
- CompiledModel: the Executable, with the inputs, outputs and diagnostics of its graph.
"""

from __future__ import annotations

from typing import NamedTuple

from qops.errors import ModelError, UnsupportedModelError
from qops.float_mode import use_standard_float_mode
from qops.graph import Diagnostic, optimize
from qops.graph.compile import Executable, compile_graph
from qops.graph.float16 import add_float16_conversions
from qops.graph.ir import Graph, ValueInfo
from qops.graph.pipeline import GROUP_FOR_EXECUTION, REQUIRED, run_passes
from qops.onnx.lowering import lower_model
from qops.onnx.model import Model


class CompilerOptions(NamedTuple):
    """`optimize=False` skips most passes. `per_token` and `quantize` are InferenceSession's."""

    optimize: bool = True
    per_token: bool = False
    quantize: bool = False


class CompiledModel(NamedTuple):
    executable: Executable
    inputs: list[ValueInfo]
    outputs: list[ValueInfo]
    diagnostics: list[Diagnostic]


def compile_model(model: Model, options: CompilerOptions) -> CompiledModel:
    """Run all stages. This empties `model.nodes` and `model.initializers`."""
    graph = import_graph(model)
    inputs, outputs = list(graph.inputs), list(graph.outputs)
    diagnostics = optimize_graph(graph, options)
    if options.optimize:
        run_passes(graph, GROUP_FOR_EXECUTION)
    return CompiledModel(build_executable(graph), inputs, outputs, diagnostics)


@use_standard_float_mode
def import_graph(model: Model) -> Graph:
    """Lower `model` to native nodes.

    This empties `model.nodes` and `model.initializers`, so that the graph holds the only reference
    to each weight and a later stage can free it.
    """
    graph = lower_model(model)
    model.nodes.clear()
    model.initializers.clear()
    return graph


@use_standard_float_mode
def optimize_graph(graph: Graph, options: CompilerOptions) -> list[Diagnostic]:
    """Rewrite `graph` in place, and return diagnostics on what stays float or unfused."""
    if not options.optimize:
        assert not options.per_token
        assert not options.quantize
        return run_passes(graph, REQUIRED)
    try:
        return optimize(graph, per_token=options.per_token, quantize=options.quantize)
    except ModelError:
        raise
    except ValueError as error:  # a native node rejected its attributes during constant folding
        raise UnsupportedModelError(str(error)) from error


@use_standard_float_mode
def build_executable(graph: Graph) -> Executable:
    """Prepare every node. This empties `graph`, to free each weight as soon as it is packed."""
    add_float16_conversions(graph)
    return compile_graph(graph)
