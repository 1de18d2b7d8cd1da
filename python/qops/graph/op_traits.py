"""Sets of native operators that the passes match, derived from their schemas."""

from qops.graph.ir import Node
from qops.graph.schemas import SCHEMAS, Trait, find_ops_with_trait

LAYER_OPS = find_ops_with_trait(Trait.LAYER)
ATTENTION_OPS = frozenset({"Attention", "FlexAttention"})
ACTIVATION_OPS = find_ops_with_trait(Trait.ACTIVATION)
ELEMENTWISE_OPS = find_ops_with_trait(Trait.ELEMENTWISE)
REARRANGEMENT_OPS = find_ops_with_trait(Trait.REARRANGES)
# Operators that combine or rank elements along the axes that the node names.
AXIS_OPS = find_ops_with_trait(Trait.REDUCES, Trait.WORKS_ALONG_AXIS)
# The importer does not fold these, so that the passes can keep their weights quantized.
DEQUANTIZING_OPS = frozenset({"DequantizeLinear", "GatherBlocks"})
# The operators whose bounds `get_clamp_bounds` extracts.
CLAMP_OPS = frozenset({"Clip", "Relu"})


def selects_elements(node: Node) -> bool:
    """Whether `node` only copies elements of its first input, or takes the maximum of several.

    Such a node commutes with every non-decreasing elementwise function, dequantization included.
    """
    return node.has_trait(Trait.SELECTS_ELEMENTS) and not any(
        node.get_attribute(name) == choice
        for name, choice in SCHEMAS[node.op].non_selecting_choices
    )
