"""Give each token its own activation scale, and skip padded tokens."""

from __future__ import annotations

import numpy as np

from qops.errors import ModelError
from qops.graph.ir import Node
from qops.graph.nodes import bind_inputs
from qops.graph.op_traits import ATTENTION_OPS, LAYER_OPS
from qops.graph.padding_mask import InputDependencies, PaddingDependenceError, find_padding_mask
from qops.graph.padding_probe import PaddingProbe
from qops.graph.rewriter import Rewriter
from qops.graph.schemas import Trait, find_ops_with_trait

_UNSUPPORTED_NESTED_OPS = find_ops_with_trait(Trait.COMPUTE_BOUND) | {
    "DynamicQuantizeLinear",
    "Loop",
}


def enable_per_token_scales(rewriter: Rewriter) -> None:
    for layer in rewriter.iter_nodes(*LAYER_OPS):
        if layer.attrs.get("dynamic") == "tensor":
            layer.attrs["dynamic"] = "row"


def skip_padded_tokens(rewriter: Rewriter, *, is_required: bool) -> None:
    """If results may depend on the batch, raise ModelError if `is_required`, and else report it."""
    if rewriter.is_nested:
        return
    dependencies = InputDependencies(rewriter)
    try:
        _validate_control_flow(rewriter)
        _validate_scales(rewriter)
        mask = find_padding_mask(rewriter, dependencies)
        if mask is None:
            return
        probe = PaddingProbe(rewriter, dependencies, mask)
        layers = probe.find_tokenwise_layers()
        nan_producer = probe.find_nan_output(layers)
    except PaddingDependenceError as error:
        if is_required:
            raise ModelError(
                "per_token cannot make this model independent of its batch and padding: "
                f"node '{error.node.name}': {error}"
            ) from None
        _report_unskipped_padding(rewriter, error.node, str(error))
        return
    if nan_producer:
        _report_unskipped_padding(rewriter, nan_producer, "zeros for padded tokens would give NaN")
        return
    for node in rewriter.iter_nodes("Transpose"):
        # A [length, batch] tensor can have the mask's shape, and the wrong rows would be skipped.
        permutation = node.get_attribute("perm")
        if dependencies.get_inputs(node.inputs[0]) - {mask} and (not permutation or permutation[0]):
            _report_unskipped_padding(rewriter, node, "the batch does not stay the first axis")
            return
    for node in layers:
        # A Linear layer skips rows only between float32 values.
        dtypes = [rewriter.dtypes[value] for value in (node.inputs[0], node.outputs[0])]
        if node.op in ATTENTION_OPS or all(dtype == np.float32 for dtype in dtypes):
            rewriter.update_node(node, inputs=bind_inputs(node, token_mask=mask))


def _validate_control_flow(rewriter: Rewriter) -> None:
    """The probe run does not analyze nested graphs, and a Loop may not terminate on its feeds."""
    for node in rewriter.iter_nodes():
        graphs = [graph for x in node.get_subgraphs().values() for graph in x.iter_graphs()]
        nested_ops = {nested.op for graph in graphs for nested in graph.nodes}
        if node.op == "Loop" or not nested_ops.isdisjoint(_UNSUPPORTED_NESTED_OPS):
            reason = "qops cannot skip padding in a model with a Loop, or with layers inside an If"
            raise PaddingDependenceError(node, reason)


def _validate_scales(rewriter: Rewriter) -> None:
    for node in rewriter.iter_nodes("DynamicQuantizeLinear", *LAYER_OPS):
        if node.op not in LAYER_OPS or node.attrs.get("dynamic") == "tensor":
            raise PaddingDependenceError(
                node, f"this {node.op} takes one scale from the whole batch"
            )


def _report_unskipped_padding(rewriter: Rewriter, node: Node, cause: str) -> None:
    rewriter.add_diagnostic(node, "unfused", f"padding is not skipped: {cause}")
