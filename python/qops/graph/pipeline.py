"""The phases of the optimizer, and the order of the passes in each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from qops.graph.diagnostic import Diagnostic
from qops.graph.ir import Graph
from qops.graph.passes.activations import fuse_activation_patterns, fuse_layer_activations
from qops.graph.passes.attention import fuse_attention
from qops.graph.passes.block_layers import enable_int8_block_products, select_block_layers
from qops.graph.passes.broadcasts import sink_expand
from qops.graph.passes.channel_affine import fuse_channel_affine
from qops.graph.passes.channel_scales import fold_depthwise_input_scales, fold_output_scales
from qops.graph.passes.clamps import fuse_clamps, remove_redundant_relus
from qops.graph.passes.constant_folding import convert_matmuls_to_linear, fold_constants
from qops.graph.passes.cse import merge_duplicate_nodes, merge_shared_constants, remove_identities
from qops.graph.passes.diagnostics import report_float_nodes, report_unfused_nodes
from qops.graph.passes.dynamic_layers import fuse_dynamic_layers
from qops.graph.passes.expressions import fuse_expressions
from qops.graph.passes.flex_attention import fuse_flex_attention
from qops.graph.passes.horizontal_fusion import merge_parallel_linears
from qops.graph.passes.input_quantization import fuse_input_quantization
from qops.graph.passes.integer_arithmetic import select_integer_arithmetic
from qops.graph.passes.integer_layers import convert_qmatmuls_to_linear, select_integer_layers
from qops.graph.passes.lookup_fusion import fuse_lookups
from qops.graph.passes.lookup_tables import build_lookup_tables
from qops.graph.passes.normalization import fuse_normalization_patterns
from qops.graph.passes.output_quantization import fuse_output_quantization
from qops.graph.passes.padding import fuse_padding
from qops.graph.passes.per_token import enable_per_token_scales, skip_padded_tokens
from qops.graph.passes.qdq_propagation import hoist_quantize, sink_dequantize
from qops.graph.passes.reshapes import simplify_reshapes
from qops.graph.passes.residuals import fuse_residuals
from qops.graph.passes.softmax import fuse_softmax_patterns
from qops.graph.passes.spatial_mean import convert_spatial_means_to_pools
from qops.graph.passes.static_branches import remove_static_branches
from qops.graph.passes.unsigned_activations import convert_activations_to_uint8
from qops.graph.passes.weight_quantization import quantize_weights
from qops.graph.rewriter import Rewriter

Pass = Callable[[Rewriter], None]

# These run even with optimization disabled, so that each weight is stored and packed once.
REQUIRED = (merge_shared_constants, select_block_layers, convert_matmuls_to_linear)

CANONICALIZE = (
    remove_identities,
    *REQUIRED,
    simplify_reshapes,
    sink_expand,
    convert_spatial_means_to_pools,
)

# Afterwards, Q/DQ nodes are adjacent to the nodes that compute.
PROPAGATE_QDQ = (sink_dequantize, remove_redundant_relus, hoist_quantize)

# Constants are folded only after the integer operators have taken their quantized weights.
SELECT_INTEGER_OPERATORS = (
    fold_depthwise_input_scales,
    select_integer_layers,
    convert_qmatmuls_to_linear,
    fuse_dynamic_layers,
    merge_duplicate_nodes,
    select_integer_arithmetic,
    fold_constants,
    convert_matmuls_to_linear,
    fuse_padding,
    convert_activations_to_uint8,
)

# Lookup tables precede the other patterns to keep the file's roundings, but follow normalization,
# whose square they would otherwise replace.
RECOGNIZE_PATTERNS = (
    fuse_normalization_patterns,
    build_lookup_tables,
    fuse_activation_patterns,
    fuse_softmax_patterns,
    remove_static_branches,
    fuse_attention,
    merge_shared_constants,
    merge_duplicate_nodes,
)

# These run in the order in which a layer applies its post-ops.
FUSE_POST_OPS = (
    fuse_channel_affine,
    fuse_clamps,
    fold_output_scales,
    fuse_output_quantization,
    fuse_residuals,
    fuse_clamps,
    fuse_layer_activations,
    fuse_lookups,
    merge_parallel_linears,
    fuse_input_quantization,
)

DIAGNOSE = (report_unfused_nodes, report_float_nodes)

# These change no result and hide the individual operators, so they follow `optimize` and are
# omitted by tools that examine the graph.
GROUP_FOR_EXECUTION = (fuse_expressions,)


def get_passes(*, per_token: bool, quantize: bool) -> list[Pass]:
    mode_passes: list[Pass] = []
    if quantize:
        mode_passes += [quantize_weights, enable_int8_block_products]
    if per_token:
        mode_passes.append(enable_per_token_scales)
    if per_token or quantize:
        mode_passes.append(partial(skip_padded_tokens, is_required=per_token))
    return [
        *CANONICALIZE,
        *PROPAGATE_QDQ,
        *SELECT_INTEGER_OPERATORS,
        *RECOGNIZE_PATTERNS,
        *FUSE_POST_OPS,
        # This needs the output quantization of each QMatMul to be fused.
        fuse_flex_attention,
        *mode_passes,
        *DIAGNOSE,
    ]


def optimize(graph: Graph, *, per_token: bool = False, quantize: bool = False) -> list[Diagnostic]:
    """Rewrite `graph` in place, and return diagnostics for the nodes that stay float or unfused.

    `per_token` gives each token its own activation scale and skips padding, so that a sequence's
    result does not depend on its batch; it raises ModelError if that cannot be guaranteed.
    `quantize` runs float Linear layers in int8 with per-token scales, and skips padding if it can.
    """
    return run_passes(graph, get_passes(per_token=per_token, quantize=quantize))


def run_passes(graph: Graph, passes: Sequence[Pass]) -> list[Diagnostic]:
    """Rewrite `graph` and its nested graphs in place, and return the diagnostics."""
    _, *nested_graphs = graph.iter_graphs()
    root = Rewriter(graph)
    rewriters = [root, *(Rewriter(nested, root) for nested in nested_graphs)]
    # A pass visits all graphs before the next pass frees the derived weights that they share.
    for run_pass in passes:
        for rewriter in rewriters:
            run_pass(rewriter)
            # This frees the weights that the pass has replaced.
            rewriter.commit_edits()
    return [diagnostic for rewriter in rewriters for diagnostic in rewriter.diagnostics.values()]
