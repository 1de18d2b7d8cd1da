"""Fuse MatMul, scaling, masking, Softmax and MatMul into a node that never stores all scores."""

from __future__ import annotations

from qops.graph.extents import match_shape_element
from qops.graph.ir import Node
from qops.graph.nodes import bind_inputs, get_other_input
from qops.graph.operands import find_nan_to_zero
from qops.graph.rewriter import Rewriter
from qops.graph.shape_inference import get_shape_axes

# The longest chain of nodes from the first MatMul to the Softmax that is searched.
_MAX_CHAIN_LENGTH = 6
_MAX_RANK = 8
_SHAPE_ARITHMETIC_OPS = ("Concat", "Gather", "Shape", "Slice", "Squeeze", "Unsqueeze")


def fuse_attention(rewriter: Rewriter) -> None:
    for softmax in rewriter.iter_nodes("Softmax"):
        chain = _find_score_chain(rewriter, softmax.inputs[0], _MAX_CHAIN_LENGTH)
        if chain is not None and (reason := _try_fuse_attention(rewriter, chain, softmax)):
            rewriter.add_diagnostic(softmax, "unfused", f"attention is not fused: {reason}")


def _find_score_chain(rewriter: Rewriter, value: str, max_length: int) -> list[Node] | None:
    """Return the nodes from a MatMul to `value`, if only scaling and masking lie between."""
    node = rewriter.get_producer(value, "MatMul", "Add", "Div", "Mul", "Reshape", "Where")
    if node is None or max_length == 0:
        return None
    if node.op == "MatMul":
        return [node]
    if node.op == "Reshape" and len(_get_batch_extents(rewriter, node)) != 2:
        return None
    operands = {"Div": node.inputs[:1], "Reshape": node.inputs[:1], "Where": node.inputs[1:]}.get(
        node.op, node.inputs
    )
    for operand in operands:
        if chain := _find_score_chain(rewriter, operand, max_length - 1):
            return [*chain, node]
    return None


def _try_fuse_attention(rewriter: Rewriter, chain: list[Node], softmax: Node) -> str | None:
    """Return None after fusing, or the reason why the attention cannot be fused."""
    if not rewriter.is_last_axis(softmax.get_attribute("axis"), softmax.inputs[0]):
        return "the softmax is not known to be over the last axis"
    nan_to_zero = find_nan_to_zero(rewriter, softmax.outputs[0])
    zero_fill = _find_zero_fill(rewriter, chain[-1], softmax)
    weights = (nan_to_zero or zero_fill or softmax).outputs[0]
    # DeBERTa multiplies [batch * heads, L, S], and splits the first axis only for its mask.
    head_split = next((node for node in chain if node.op == "Reshape"), None)
    if head_split:
        head_merge = _find_sole_reshape(rewriter, weights)
        if not head_merge or not _is_split_for_mask(rewriter, chain, head_split, head_merge):
            return "the scores are reshaped, and not only to apply one mask to all heads"
        weights = head_merge.outputs[0]
        chain = [node for node in chain if node is not head_split]
    value_product = rewriter.get_sole_consumer(weights, "MatMul")
    if value_product is None or value_product.inputs[1] == weights:
        return "the weights are not used only as the first operand of one float MatMul"
    score_product, *score_ops = chain
    operands = [*score_product.inputs, value_product.inputs[1]]
    if any(rewriter.get_min_rank(value) < 2 for value in operands):
        return "an operand is not known to have at least two dimensions"
    for node in score_ops:
        _remove_mask_expand(rewriter, node)
    if not all(
        rewriter.has_single_use(value) or (head_split and _find_sole_reshape(rewriter, value))
        for value in (node.outputs[0] for node in chain)
    ):
        return "the scores have other uses"

    fused_node = Node("Attention", operands, value_product.outputs, name=softmax.name)
    if nan_to_zero:
        fused_node.attrs["nan_to_zero"] = 1
    if zero_fill:
        fused_node.attrs["zero_filled_weights"] = 1
    if head_split:
        fused_node.attrs["mask_heads"] = _get_batch_extents(rewriter, head_split)[1]
    scores = score_product.outputs[0]
    if score_ops and score_ops[0].op in ("Mul", "Div"):
        scaling = score_ops.pop(0)
        attribute = "scale" if scaling.op == "Mul" else "divisor"
        if not _bind_scalar(
            rewriter, fused_node, attribute, get_other_input(scaling, scores), scores
        ):
            return "the scores are not scaled by a scalar"
        scores = scaling.outputs[0]
    if len(score_ops) > 2:
        return "more than two masks are applied, and summing them first would change the rounding"
    if not _bind_masks(rewriter, fused_node, score_ops, scores, head_split):
        return "the mask is neither additive nor a scalar fill"
    for index, attribute in enumerate(("q_scale", "k_scale")):
        _bind_operand_scale(rewriter, fused_node, index, attribute)
    rewriter.replace_node(value_product, fused_node)
    return None


def _find_zero_fill(rewriter: Rewriter, mask_op: Node, softmax: Node) -> Node | None:
    """Return the Where that sets the weights to 0 wherever `mask_op` fills the scores."""
    where = rewriter.get_sole_consumer(softmax.outputs[0], "Where")
    if not where or mask_op.op != "Where" or where.inputs[0] != mask_op.inputs[0]:
        return None
    fill_index = 2 if where.inputs[1] == softmax.outputs[0] else 1
    zero = rewriter.constants.get(where.inputs[fill_index])
    if zero is None or mask_op.inputs[fill_index] not in rewriter.constants:
        return None
    is_zero = zero.tobytes() == bytes(4) and rewriter.preserves_rank(zero, softmax.outputs[0])
    return where if is_zero else None


def _get_batch_extents(rewriter: Rewriter, reshape: Node) -> list[int]:
    """Return the constant leading extents if `reshape` keeps the last two axes, and else []."""
    concat = rewriter.get_producer(reshape.inputs[1], "Concat")
    if concat is None:
        return []
    matrix_extents = [match_shape_element(rewriter, value) for value in concat.inputs[-2:]]
    if matrix_extents != [(reshape.inputs[0], -2), (reshape.inputs[0], -1)]:
        return []
    if not all(value in rewriter.constants for value in concat.inputs[:-2]):
        return []
    return [int(x) for value in concat.inputs[:-2] for x in rewriter.constants[value].flat]


def _find_sole_reshape(rewriter: Rewriter, value: str) -> Node | None:
    """Return the Reshape of `value`, if its other uses only compute that node's target shape."""
    consumers = rewriter.get_consumers(value)
    reshape = next((node for node in consumers if node.op == "Reshape"), None)
    visited = {reshape}
    while consumers:
        if (node := consumers.pop()) not in visited:
            if node.op not in _SHAPE_ARITHMETIC_OPS or node.outputs[0] in rewriter.outputs:
                return None
            visited.add(node)
            consumers += rewriter.get_consumers(node.outputs[0])
    return None if value in rewriter.outputs else reshape


def _is_split_for_mask(rewriter: Rewriter, chain: list[Node], split: Node, merge: Node) -> bool:
    """Whether `split` gives [-1, heads, L, S] to one last mask, and `merge` restores rank 3."""
    batch_size, head_count = _get_batch_extents(rewriter, split)
    return (
        [node for node in chain if node.op == "Reshape"] == [chain[-2]]
        and chain[-1].op in ("Add", "Where")
        and batch_size == -1
        and head_count > 0
        and _get_batch_extents(rewriter, merge) == [-1]
        and rewriter.get_rank(split.inputs[0]) == 3
        and rewriter.get_rank(merge.inputs[0]) == 4
    )


def _remove_mask_expand(rewriter: Rewriter, node: Node) -> None:
    """Remove an Expand of one input of `node` to the shape of another, which is implicit."""
    for value in node.inputs:
        expand = rewriter.get_single_use_producer(value, "Expand")
        shape = rewriter.get_producer(expand.inputs[1], "Shape") if expand else None
        if not expand or not shape or shape.inputs[0] not in node.inputs:
            continue
        if len(get_shape_axes(shape, _MAX_RANK)) == _MAX_RANK:
            rewriter.bypass_node(expand, expand.inputs[0])


def _bind_scalar(
    rewriter: Rewriter, fused_node: Node, attribute: str, value: str, operand: str
) -> bool:
    """Bind `attribute` to `value`, if that has one element and adds no dimension to `operand`."""
    rank = rewriter.get_rank(value)
    if rewriter.get_element_count(value) != 1 or rank is None:
        return False
    if rank > rewriter.get_min_rank(operand):
        return False
    if value in rewriter.constants:
        fused_node.attrs[attribute] = rewriter.constants[value].item()
    else:
        fused_node.dynamic_attributes[attribute] = value
    return True


def _bind_operand_scale(rewriter: Rewriter, fused_node: Node, index: int, attribute: str) -> None:
    product = rewriter.get_single_use_producer(fused_node.inputs[index], "Mul")
    for operand, factor in (product.inputs, product.inputs[::-1]) if product else ():
        if _bind_scalar(rewriter, fused_node, attribute, factor, operand):
            fused_node.inputs[index] = operand
            return


def _bind_masks(
    rewriter: Rewriter, fused_node: Node, mask_ops: list[Node], scores: str, head_split: Node | None
) -> bool:
    """Bind the last of `mask_ops` to the input `mask`, and an Add before it to the input `bias`."""
    for node in mask_ops:
        if head_split and scores == head_split.inputs[0]:
            scores = head_split.outputs[0]
        input_name = "mask" if node is mask_ops[-1] else "bias"
        if node.op == "Add" and (term := get_other_input(node, scores)) != scores:
            fused_node.inputs = bind_inputs(fused_node, **{input_name: term})
        elif node.op == "Where" and input_name == "mask":
            condition, if_true, if_false = node.inputs
            fused_node.inputs = bind_inputs(fused_node, mask=condition)
            fused_node.attrs["fill_where"] = int(if_false == scores)
            fill = if_true if if_false == scores else if_false
            return _bind_scalar(rewriter, fused_node, "fill", fill, scores)
        else:
            return False
        scores = node.outputs[0]
    return True
