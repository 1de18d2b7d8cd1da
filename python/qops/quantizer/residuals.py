"""Find the chains of residual adds that could run in 8 bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from qops.quantizer.editor import ModelEditor, is_op
from qops.quantizer.layers import Layer


class ResidualAdd(NamedTuple):
    """`result` is `output` after any clamp. `quantized_operands` are read in 8 bits."""

    output: str
    result: str
    quantized_operands: tuple[str, ...]


def find_residual_chains(editor: ModelEditor, layers: Sequence[Layer]) -> list[list[ResidualAdd]]:
    """Group the adds that share tensors, and whose operands a fused kernel can store in 8 bits.

    Such an operand is the input of a layer, or the output of a layer if a layer reads the sum.
    """
    layer_inputs = {layer.input for layer in layers}
    layer_outputs = {layer.output for layer in layers}
    chains: list[list[ResidualAdd]] = []
    chains_by_tensor: dict[str, list[ResidualAdd]] = {}
    for node in editor.nodes:
        if not is_op(node, "Add") or node.input[0] == node.input[1]:
            continue
        skip_inputs = [name for name in node.input if name in layer_inputs]
        branch_outputs = [
            n for n in node.input if n in layer_outputs and editor.get_sole_consumer(n)
        ]
        if not branch_outputs or len(skip_inputs) + len(branch_outputs) != 2:
            continue
        clamp = editor.get_sole_consumer(node.output[0])
        result = (clamp if clamp and is_op(clamp, "Relu", "Clip") else node).output[0]
        operands = skip_inputs + branch_outputs if result in layer_inputs else skip_inputs
        if not operands:
            continue
        chain = chains_by_tensor.get(skip_inputs[0], []) if skip_inputs else []
        if not chain:
            chains.append(chain)
        chain.append(ResidualAdd(node.output[0], result, tuple(operands)))
        chains_by_tensor.update(dict.fromkeys([*skip_inputs, result], chain))
    return chains
