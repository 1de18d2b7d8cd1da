"""Find the graph input that marks padded tokens."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.graph.evaluate import Values, evaluate_node, evaluate_subgraph
from qops.graph.ir import Node
from qops.graph.nodes import get_display_name, get_input
from qops.graph.op_traits import ATTENTION_OPS
from qops.graph.rewriter import Rewriter
from qops.graph.schemas import SCHEMAS, Trait

# A score that is lowered by more than this has a softmax weight of exactly zero.
MASKED_SCORE_THRESHOLD = -1000
# The extent of every dynamic input dimension in a probe run.
_PROBE_EXTENT = 5
_MASK_INPUTS = ("bias", "mask")
# The index of FlexAttention's first input `terms`.
_FIRST_TERM_INPUT = 4


class PaddingDependenceError(Exception):
    """The result for a sequence may depend on its padding or its batch, because of `node`."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node


def make_probe_error(node: Node, error: ValueError) -> PaddingDependenceError:
    return PaddingDependenceError(node, f"a probe run on short sequences fails: {error}")


def make_padding_read_error(node: Node) -> PaddingDependenceError:
    return PaddingDependenceError(node, f"this {node.op} may read padded tokens")


def make_unmasked_attention_error(attention: Node) -> PaddingDependenceError:
    reason = "no [batch, length] input masks the tokens where it is 0 in every attention"
    return PaddingDependenceError(attention, reason)


class InputDependencies:
    """For each value, the graph inputs on whose elements, and not only shapes, it depends."""

    def __init__(self, rewriter: Rewriter) -> None:
        self._inputs = {value.name: frozenset([value.name]) for value in rewriter.graph.inputs}
        for node in rewriter.iter_nodes():
            if not node.has_trait(Trait.READS_SHAPE_ONLY):
                inputs = self.get_inputs(*node.get_read_values())
                self._inputs.update(dict.fromkeys(filter(None, node.outputs), inputs))

    def get_inputs(self, *values: str) -> frozenset[str]:
        return frozenset[str]().union(*(self._inputs.get(value, ()) for value in values))


def find_padding_mask(rewriter: Rewriter, dependencies: InputDependencies) -> str | None:
    """Return the [batch, length] input whose zeros mask keys, or None if no attention is masked.

    Raises PaddingDependenceError if tokens may be masked in another way.
    """
    matrix_inputs = {
        x.name for x in rewriter.graph.inputs if rewriter.get_rank(x.name) in (2, None)
    }
    for softmax in rewriter.iter_nodes("Softmax"):
        diagnostic = rewriter.diagnostics.get((get_display_name(softmax), "unfused"))
        if diagnostic and matrix_inputs:
            raise PaddingDependenceError(softmax, diagnostic.reason)
    attentions = list(rewriter.iter_nodes(*ATTENTION_OPS))
    mask_inputs = [dependencies.get_inputs(*get_mask_values(node)) for node in attentions]
    if not any(mask_inputs):
        # A second [batch, length] input is probably a mask that is applied in an unknown way.
        product = next(rewriter.iter_nodes("Conv", "MatMul", "QMatMul"), None)
        if product and len(matrix_inputs) > 1:
            raise make_padding_read_error(product)
        return None
    for candidate in sorted(matrix_inputs.intersection(*mask_inputs)):
        values = _compute_masks(rewriter, attentions[0], candidate)
        if masks_padding(attentions[0], values, dependencies, candidate):
            return candidate
    raise make_unmasked_attention_error(attentions[0])


def masks_padding(
    attention: Node, values: Mapping[str, NDArray[Any]], dependencies: InputDependencies, mask: str
) -> bool:
    """Whether `attention` masks the last key but not the first, in a run on the probe feeds."""
    if attention.op == "FlexAttention":
        terms = get_mask_values(attention)
        return mask in dependencies.get_inputs(*terms) and _masks_last_key(attention, values)
    for value in get_mask_values(attention):
        if mask not in dependencies.get_inputs(value):
            continue
        offsets = values[value]
        if offsets.dtype == np.bool_:
            is_filled = offsets == bool(attention.get_attribute("fill_where"))
            offsets = np.where(is_filled, attention.get_attribute("fill"), 0)
        if offsets.ndim < 2 or offsets.size == 0:
            continue
        # A causal mask also masks the last key, but not for the last query.
        is_masked = offsets < MASKED_SCORE_THRESHOLD
        if is_masked[..., -1].all() and not is_masked[..., 0, 0].any():
            return True
    return False


def make_probe_feeds(rewriter: Rewriter, mask: str) -> Values:
    """Return zeros for every input, except that `mask` marks only the last token as padding."""
    feeds = {}
    for value in rewriter.graph.inputs:
        shape = (None, None) if value.shape is None else value.shape
        extents = [extent if isinstance(extent, int) else _PROBE_EXTENT for extent in shape]
        feeds[value.name] = np.zeros(extents, value.dtype)
    feeds[mask][:, :-1] = 1
    return feeds


def _masks_last_key(attention: Node, values: Mapping[str, NDArray[Any]]) -> bool:
    """Whether a FlexAttention's operators turn equal scores into a masked last key."""
    (_, product), *ops = attention.attrs["ops"]
    scores = np.asarray(product.get("y_zero_point", np.float32(0))).reshape(1, 1)
    terms = iter(get_mask_values(attention))
    for (op, attrs), score_index in zip(ops, attention.attrs["score_indices"], strict=False):
        if op == "Softmax":
            break
        indices = range(len(SCHEMAS[op].inputs))
        operands = {str(i): scores if i == score_index else values[next(terms)] for i in indices}
        try:
            (scores,) = evaluate_node(Node(op, list(operands), ["scores"], attrs), operands)
        except ValueError as error:
            raise make_probe_error(attention, error) from None
    first_score = scores[..., :1, :1].astype(np.float64)
    return bool(scores.size and (scores[..., -1:] < first_score + MASKED_SCORE_THRESHOLD).all())


def get_mask_values(attention: Node) -> list[str]:
    if attention.op == "FlexAttention":
        return attention.inputs[_FIRST_TERM_INPUT:]
    return [value for name in _MASK_INPUTS if (value := get_input(attention, name))]


def _compute_masks(rewriter: Rewriter, attention: Node, mask: str) -> Values:
    outputs = get_mask_values(attention)
    try:
        return evaluate_subgraph(rewriter.graph, make_probe_feeds(rewriter, mask), outputs)
    except ValueError as error:
        raise make_probe_error(attention, error) from None
