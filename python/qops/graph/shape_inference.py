"""Static shape information: the ranks of values, and the element counts of shape vectors.

The passes need these to identify the last axis, and to check that broadcasting a constant adds no
dimensions.
"""

from __future__ import annotations

from qops.graph.ir import Graph, Node
from qops.graph.nodes import get_input
from qops.graph.schemas import SCHEMAS, RankRule, Trait

_FIXED_RANKS = {RankRule.SCALAR: 0, RankRule.VECTOR: 1, RankRule.MATRIX: 2}


class ShapeInference:
    """Ranks and element counts by value name. The getters return None for an unknown one."""

    def __init__(self, graph: Graph) -> None:
        self._constants = graph.constants
        self._ranks = {x.name: len(x.shape) for x in graph.inputs if x.shape is not None}
        self._element_counts = {name: 1 for name, rank in self._ranks.items() if rank == 0}
        for value in graph.inputs:
            if value.shape and len(value.shape) == 1 and isinstance(value.shape[0], int):
                self._element_counts[value.name] = value.shape[0]
        self._min_ranks: dict[str, int] = {}

    def get_rank(self, value: str) -> int | None:
        constant = self._constants.get(value)
        return self._ranks.get(value) if constant is None else constant.ndim

    def get_min_rank(self, value: str) -> int:
        """Return a lower bound on the rank of `value`."""
        rank = self.get_rank(value)
        return self._min_ranks.get(value, 0) if rank is None else rank

    def get_element_count(self, value: str) -> int | None:
        constant = self._constants.get(value)
        return self._element_counts.get(value) if constant is None else constant.size

    def infer_node(self, node: Node) -> None:
        """Record what the inputs of `node` imply for its outputs."""
        if not node.inputs:
            return
        if SCHEMAS[node.op].rank_rule == RankRule.DECLARED:
            ranks = zip(node.outputs, node.attrs.get("output_ranks", ()), strict=False)
            self._ranks.update({output: rank for output, rank in ranks if output and rank >= 0})
            return
        if SCHEMAS[node.op].rank_rule == RankRule.FIRST_INPUT_THEN_SCALARS:
            self._ranks.update(dict.fromkeys(node.outputs[1:], 0))
            self._element_counts.update(dict.fromkeys(node.outputs[1:], 1))
        rank = self._infer_rank(node)
        if rank is None:
            output = node.outputs[0]
            self._min_ranks[output] = max(self.get_min_rank(output), self._infer_min_rank(node))
            return
        for output in filter(None, node.outputs):
            self._ranks.setdefault(output, rank)
        if rank <= 1 and (count := 1 if rank == 0 else self._infer_length(node)) is not None:
            self._element_counts[node.outputs[0]] = count

    def _infer_min_rank(self, node: Node) -> int:
        schema, min_ranks = SCHEMAS[node.op], [self.get_min_rank(value) for value in node.inputs]
        match schema.rank_rule:
            case RankRule.BROADCAST | RankRule.LINEAR:
                min_rank = max(min_ranks[: 2 if schema.rank_rule == RankRule.LINEAR else None])
            case RankRule.FIRST_INPUT | RankRule.FIRST_INPUT_THEN_SCALARS | RankRule.EXPAND:
                min_rank = min_ranks[0]
            case RankRule.MATMUL:
                min_rank = max(min_ranks[:2]) - (min(min_ranks[:2]) < 2)
            case _:
                min_rank = 0
        return max(min_rank, schema.min_rank)

    def _infer_rank(self, node: Node) -> int | None:
        rule = SCHEMAS[node.op].rank_rule
        match rule:
            case RankRule.BROADCAST:
                return self._get_broadcast_rank(node.inputs)
            case RankRule.MATMUL if node.attrs.get("mask_heads"):
                return self._get_broadcast_rank([*node.inputs[:3], get_input(node, "bias")])
            case RankRule.MATMUL:
                rank = self._get_broadcast_rank([*node.inputs[:4], get_input(node, "bias")])
                has_vector = any(self.get_rank(value) == 1 for value in node.inputs[:2])
                return rank - 1 if rank and has_vector else rank
            case RankRule.WEIGHT if "weight" in node.attrs and not get_input(node, "residual"):
                return int(node.attrs["weight"].ndim)
            case RankRule.WEIGHT | RankRule.LINEAR:
                return self._get_broadcast_rank(node.inputs[:2])
            case RankRule.SHAPE_INPUT:
                return self.get_element_count(node.inputs[-1])
            case RankRule.FIRST_INPUT if "perm" in node.attrs:
                return len(node.attrs["perm"])
        input_rank = self.get_rank(node.inputs[0])
        if rule in _FIXED_RANKS or input_rank is None:
            return _FIXED_RANKS.get(rule)
        return self._infer_relative_rank(node, rule, input_rank)

    def _infer_relative_rank(self, node: Node, rule: RankRule, input_rank: int) -> int | None:
        """Apply a `rule` that depends on `input_rank`, the rank of the first input of `node`."""
        operand = node.inputs[1] if len(node.inputs) > 1 else ""
        operand_rank, operand_length = self.get_rank(operand), self.get_element_count(operand)
        match rule:
            case RankRule.FIRST_INPUT | RankRule.FIRST_INPUT_THEN_SCALARS:
                return input_rank
            case RankRule.EXPAND if operand_length is not None:
                return max(input_rank, operand_length)
            case RankRule.GATHER if "weight" in node.attrs:
                return input_rank + 1
            case RankRule.GATHER if operand_rank is not None:
                return input_rank + operand_rank - 1
            case RankRule.UNSQUEEZE if operand_length:
                return input_rank + operand_length
            case RankRule.REDUCE if node.get_attribute("keepdims"):
                return input_rank
            case RankRule.REDUCE if operand in self._constants and operand_length and input_rank:
                # A reduction accepts an axis that is listed twice.
                return input_rank - len(
                    {axis % input_rank for axis in self._constants[operand].flat}
                )
            case RankRule.REDUCE if operand_length == 1:
                return input_rank - 1
            case RankRule.SQUEEZE if operand_length:
                return input_rank - operand_length
            case RankRule.SQUEEZE if self.get_element_count(node.inputs[0]) == 1:
                return 0
        return None

    def _get_broadcast_rank(self, values: list[str]) -> int | None:
        max_rank = 0
        for value in filter(None, values):
            if (rank := self.get_rank(value)) is None:
                return None
            max_rank = max(max_rank, rank)
        return max_rank

    def _infer_length(self, node: Node) -> int | None:
        """Return the element count of the output of `node`, which has rank 1."""
        if node.op == "Shape":
            rank = self.get_rank(node.inputs[0])
            return None if rank is None else len(get_shape_axes(node, rank))
        counts = [self.get_element_count(value) for value in node.inputs if value]
        known_counts = [count for count in counts if count is not None]
        are_all_known = known_counts == counts
        if node.has_trait(Trait.ELEMENTWISE):
            return next((n for n in known_counts if n != 1), 1 if are_all_known else None)
        if node.op == "Concat":
            return sum(known_counts) if are_all_known else None
        if node.has_trait(Trait.REARRANGES):
            return counts[0]
        if node.op == "Gather" and self.get_rank(node.inputs[0]) == 1:
            return counts[1]
        if node.op == "Slice" and counts[0] is not None and not get_input(node, "steps"):
            start, end = (self._constants.get(value) for value in node.inputs[1:3])
            if start is not None and end is not None and start.size == end.size == 1:
                return len(range(counts[0])[start.item() : end.item()])
        return None


def get_shape_axes(shape_node: Node, rank: int) -> range:
    """Return the axes whose extents a Shape node outputs, for an input of rank `rank`."""
    return range(rank)[shape_node.get_attribute("start") : shape_node.get_attribute("end")]
