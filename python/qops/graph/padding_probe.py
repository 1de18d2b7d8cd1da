"""Check that padding reaches no real token, and find the layers whose rows are tokens.

The graph does not declare its token axis. Operator traits reject the nodes that combine elements
along any axis but the last. A probe run on short sequences then locates the token axis: padded
tokens hold NaN as a taint marker, and placeholders replace the layers' arithmetic. 8-bit
activations are held as float32 in that run, so that they carry the taint too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qops.graph.evaluate import Values, evaluate_node
from qops.graph.ir import Node
from qops.graph.nodes import get_input
from qops.graph.op_traits import ATTENTION_OPS, AXIS_OPS, ELEMENTWISE_OPS, selects_elements
from qops.graph.operands import get_axes
from qops.graph.padding_mask import (
    MASKED_SCORE_THRESHOLD,
    InputDependencies,
    get_mask_values,
    make_padding_read_error,
    make_probe_error,
    make_probe_feeds,
    make_unmasked_attention_error,
    masks_padding,
)
from qops.graph.quantization import is_8_bit
from qops.graph.rewriter import Rewriter
from qops.graph.schemas import SCHEMAS, Trait, find_ops_with_trait

# The operators that accept a token mask, and skip the rows where it is 0.
_ROW_SKIPPING_OPS = frozenset(
    op for op, schema in SCHEMAS.items() if any(x.name == "token_mask" for x in schema.inputs)
)
# The probe run tracks the taint through these operators, which combine no two tokens.
_TOKENWISE_OPS = _ROW_SKIPPING_OPS | find_ops_with_trait(
    Trait.ELEMENTWISE, Trait.COPIES_ELEMENTS, Trait.READS_SHAPE_ONLY
)
_UNDEFINED_AT_ZERO_OPS = find_ops_with_trait(Trait.UNDEFINED_AT_ZERO)


class PaddingProbe:
    """Analyzes one graph, in which the input `mask` is 0 at padded tokens."""

    def __init__(self, rewriter: Rewriter, dependencies: InputDependencies, mask: str) -> None:
        self._rewriter = rewriter
        self._dependencies = dependencies
        self._mask = mask
        self._feeds = make_probe_feeds(rewriter, mask)
        self._is_padding = self._feeds[mask] == 0

    def find_tokenwise_layers(self) -> list[Node]:
        """Return the Attention and Linear nodes that may skip the rows of padded tokens.

        Raises PaddingDependenceError if a padded token may affect another token's result.
        """
        for node in self._rewriter.iter_nodes():
            if self._may_combine_tokens(node):
                raise make_padding_read_error(node)
        feeds = {k: _taint_last_token(x, self._is_padding.shape) for k, x in self._feeds.items()}
        layers = []
        for node, input_taint, output_taint in self._run_graph(feeds, self._propagate_taint):
            if not input_taint.any() or self._is_masked_pooling(node):
                continue
            if node.op in ("Linear", "MatMul") or node.op in AXIS_OPS:
                if input_taint.ndim and (input_taint != input_taint[..., :1]).any():
                    raise make_padding_read_error(node)
            elif selects_elements(node) and _selects_only_padding(input_taint, output_taint):
                raise make_padding_read_error(node)
            if node.op in _ROW_SKIPPING_OPS and _are_rows_tokens(
                node, input_taint, self._is_padding
            ):
                layers.append(node)
        return layers

    def find_nan_output(self, layers: list[Node]) -> Node | None:
        """Return the producer of an output that holds NaN if `layers` write 0 for padded tokens.

        Dividing each token by its norm has that effect, and multiplying by the mask keeps the NaN.
        """
        if not self._rewriter.contains_op(*_UNDEFINED_AT_ZERO_OPS):
            return None

        def compute_outputs(node: Node, values: Values) -> list[NDArray[Any]]:
            if node.op not in _ROW_SKIPPING_OPS:
                return evaluate_node(node, values)
            row_factors = np.ones(values[node.inputs[0]].shape[:-1])
            if node in layers:
                row_factors = np.resize(~self._is_padding, row_factors.shape)
            dtype = self._rewriter.dtypes[node.outputs[0]]
            return [self._make_placeholder(node, values, row_factors[..., None], dtype)]

        for node, _, is_nan in self._run_graph(self._feeds, compute_outputs):
            if node.outputs[0] in self._rewriter.outputs and is_nan.any():
                return node
        return None

    def _may_combine_tokens(self, node: Node) -> bool:
        """Whether `node` combines elements along an axis other than the last, without the mask."""
        is_interpolation = node.op == "Resize" and not selects_elements(node)
        if node.op in _TOKENWISE_OPS and not is_interpolation:
            return False
        if self._dependencies.get_inputs(*node.inputs) <= {self._mask}:
            return False
        if node.get_subgraphs():  # the probe run does not track the taint through a branch
            return True
        # The probe run checks a product with a position table as it checks a Linear layer.
        if node.op == "MatMul" and not self._dependencies.get_inputs(node.inputs[1]):
            return False
        # Integer arithmetic on token ids, such as counting positions, involves no activation.
        x = node.inputs[0]
        dtype = self._rewriter.dtypes[x]
        if not (dtype == np.float32 or is_8_bit(dtype)) or self._is_masked_pooling(node):
            return False
        if node.op in AXIS_OPS:
            axes = get_axes(self._rewriter, node)
            return axes is None or len(axes) != 1 or not self._rewriter.is_last_axis(axes[0], x)
        return True

    def _depends_only_on_mask(self, value: str) -> bool:
        return self._dependencies.get_inputs(value) == {self._mask}

    def _is_masked_pooling(self, node: Node) -> bool:
        return self._find_masking_node(node) is not None

    def _find_masking_node(self, pooling: Node) -> Node | None:
        """Return the node that applies the mask to the tokens that `pooling` combines, if any."""
        masking_node: Node | None = None
        if pooling.op == "MatMul":
            masking_node = pooling
        elif pooling.op in ("ReduceSum", "ReduceMax"):
            masking_node = self._rewriter.get_producer(pooling.inputs[0], *ELEMENTWISE_OPS)
        elif pooling.op in ("LogSoftmax", "Softmax"):
            masking_node = self._rewriter.get_producer(pooling.inputs[0], "Add", "Sub", "Where")
        return (
            masking_node
            if masking_node and any(map(self._depends_only_on_mask, masking_node.inputs))
            else None
        )

    def _validate_masking(self, node: Node, values: Values) -> None:
        """Check that `node` sets padded tokens to 0 before a sum, or masks them for a maximum."""
        for pooling in (node, *self._rewriter.get_consumers(node.outputs[0])):
            if self._find_masking_node(pooling) is not node:
                continue
            taints = {name: np.isnan(values[name]) for name in node.inputs}
            indicators = {name: x.astype(np.float32) for name, x in taints.items() if x.any()}
            padded_results = evaluate_node(node, values | indicators)[0]
            if node.op != "MatMul":
                padded_results = padded_results[
                    _merge_taints(taints.values(), padded_results.shape)
                ]
            is_sum = pooling.op in ("MatMul", "ReduceSum")
            is_neutral = padded_results == 0 if is_sum else padded_results < MASKED_SCORE_THRESHOLD
            if indicators and not is_neutral.all():
                raise make_padding_read_error(pooling)

    def _run_graph(
        self, feeds: Values, compute_outputs: Callable[[Node, Values], list[NDArray[Any]]]
    ) -> Iterator[tuple[Node, NDArray[Any], NDArray[Any]]]:
        """Yield each node, with the NaN masks of its first input and its first output."""
        nodes = list(self._rewriter.iter_nodes())
        values = feeds | self._rewriter.constants
        use_counts = Counter(value for node in nodes for value in node.get_read_values())
        for node in nodes:
            try:
                results = compute_outputs(node, values)
            except ValueError as error:
                raise make_probe_error(node, error) from None
            first_input = values[node.inputs[0]] if node.inputs else np.zeros(())
            yield node, np.isnan(first_input), np.isnan(results[0])
            values.update(zip(filter(None, node.outputs), results, strict=True))
            for value in node.get_read_values():
                use_counts[value] -= 1
                if not use_counts[value]:
                    del values[value]

    def _propagate_taint(self, node: Node, values: Values) -> list[NDArray[Any]]:
        if node.op in ATTENTION_OPS:
            self._validate_attention(node, values)
        is_quantized = is_8_bit(self._rewriter.dtypes.get(node.outputs[0], np.dtype(np.void)))
        is_activation = bool(self._dependencies.get_inputs(*node.inputs) - {self._mask})
        if node.op in _ROW_SKIPPING_OPS:
            row_taint = np.isnan(values[node.inputs[0]]).any(-1, keepdims=True)
            dtype = np.dtype(np.float32) if is_quantized else self._rewriter.dtypes[node.outputs[0]]
            results = [self._make_placeholder(node, values, np.where(row_taint, np.nan, 1), dtype)]
        elif is_activation and (
            node.op == "QuantizeLinear" or self._has_widened_input(node, values)
        ):
            results = self._evaluate_widened(node, values)
        else:
            self._validate_masking(node, values)
            results = evaluate_node(node, values)
            if is_quantized and is_activation and results[0].shape[:-1] == self._is_padding.shape:
                results[0] = results[0].astype(np.float32)
        if node.op == "Where" and results[0].dtype == np.float32:
            # A value that replaces a padded token still contributes to a mean or a maximum.
            taint = _merge_taints((np.isnan(values[v]) for v in node.inputs), results[0].shape)
            results[0] = np.where(taint, np.float32(np.nan), results[0])
        sources = [value for value in node.inputs if self._dependencies.get_inputs(value)]
        if self._is_masked_pooling(node):
            results[0] = np.ones_like(results[0])
        elif not all(map(self._depends_only_on_mask, sources)) and any(
            values[value].dtype != np.float32 for value in sources
        ):
            # Integers cannot hold NaN, so the taint starts where floats are computed from them.
            results[0] = _taint_last_token(results[0], self._is_padding.shape)
        return results

    def _validate_attention(self, attention: Node, values: Values) -> None:
        """Check that the last key is masked, and that no other key or score has its taint."""
        if not masks_padding(attention, values, self._dependencies, self._mask):
            raise make_unmasked_attention_error(attention)
        keys, value_matrix = (np.atleast_2d(values[value]) for value in attention.inputs[1:3])
        unmasked = [keys[..., :-1], value_matrix[..., :-1, :]]
        for value in get_mask_values(attention):
            term = np.atleast_2d(values[value])
            unmasked.append(term[..., : max(term.shape[-2] - 1, 1), : max(term.shape[-1] - 1, 1)])
        if any(np.isnan(array).any() for array in unmasked):
            raise make_padding_read_error(attention)

    def _has_widened_input(self, node: Node, values: Values) -> bool:
        """Whether an 8-bit input of `node` is held as float32."""
        return any(
            is_8_bit(self._rewriter.dtypes[value]) and values[value].dtype == np.float32
            for value in filter(None, node.inputs)
        )

    def _evaluate_widened(self, node: Node, values: Values) -> list[NDArray[Any]]:
        """Evaluate `node` with float32 for 8 bits. Arithmetic only propagates the taint."""
        operands = {value: values[value] for value in node.get_read_values()}
        if node.op not in ELEMENTWISE_OPS:
            widened = {k: x.astype(np.float32) for k, x in operands.items() if is_8_bit(x.dtype)}
            return evaluate_node(node, operands | widened)
        self._validate_masking(node, values)
        shape = np.broadcast_shapes(*(operands[value].shape for value in node.inputs))
        taint = _merge_taints((np.isnan(operands[value]) for value in node.inputs), shape)
        dtype = self._rewriter.dtypes[node.outputs[0]]
        if dtype == np.float32 or is_8_bit(dtype):
            return [np.where(taint, np.nan, 1).astype(np.float32)]
        return [np.ones(shape, dtype)]

    def _make_placeholder(
        self, layer: Node, values: Values, row_factors: NDArray[Any], dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        """Return an array of the output shape of `layer`: positive numbers times `row_factors`."""
        if layer.op in ATTENTION_OPS:
            q, _, v = operands = [values[value] for value in layer.inputs[:3]]
            # Shared key and value heads do not broadcast with the query's heads.
            batch_end = -3 if layer.attrs.get("kv_heads") else -2
            batch_shape = np.broadcast_shapes(*(x.shape[:batch_end] for x in operands))
            shapes = [(*batch_shape, *q.shape[batch_end:-2], 1, v.shape[-1])]
        else:
            dynamic_weight = layer.dynamic_attributes.get("weight")
            weight = values[dynamic_weight] if dynamic_weight else layer.attrs["weight"]
            shapes = [weight.shape[:1], np.shape(values.get(get_input(layer, "residual"), 0))]
        shape = np.broadcast_shapes(row_factors.shape, *shapes)
        result = row_factors * np.linspace(1, 2, shape[-1]) if dtype == np.float32 else 1
        return np.broadcast_to(np.asarray(result, dtype), shape)


def _selects_only_padding(input_taint: NDArray[Any], output_taint: NDArray[Any]) -> bool:
    return bool(output_taint.size and output_taint.all() and not input_taint.all())


def _merge_taints(taints: Iterable[NDArray[Any]], shape: tuple[int, ...]) -> NDArray[Any]:
    return reduce(np.logical_or, taints, np.zeros(shape, np.bool_))


def _taint_last_token(array: NDArray[Any], mask_shape: tuple[int, ...]) -> NDArray[Any]:
    """Return `array` with NaN in each last token, if it is float32 [*mask_shape, features]."""
    if array.dtype != np.float32 or array.shape[:-1] != mask_shape:
        return array
    array = array.copy()
    array[:, -1] = np.nan
    return array


def _are_rows_tokens(layer: Node, input_taint: NDArray[Any], is_padding: NDArray[Any]) -> bool:
    row_taint = input_taint.any(-1)
    if layer.op in ATTENTION_OPS:
        has_token_count = row_taint.shape[-1] == is_padding.shape[-1]
        return has_token_count and bool((row_taint == is_padding[0]).all())
    return np.array_equal(row_taint, is_padding) or np.array_equal(row_taint, is_padding.ravel())
