"""The graph of native nodes, and the passes that optimize it.

- Graph, Node and ValueInfo (ir): the intermediate representation.
- OpSchema (schemas): the inputs, attributes, traits and rank rule of a native operator.
- Rewriter: a producer and consumer index, through which every pass edits a Graph.
- Pattern: an expression that matches a group of nodes.
- ShapeInference: the ranks and element counts that are known at load time.
- QuantParams and QuantizedConstant (quantization): per-tensor and per-axis parameters.
- PostOp (post_ops): a step that a layer applies to its own result.
- ConstantFolder (folding): computes nodes with constant inputs, within a memory budget.
- DerivedArrayCache (array_cache): shares folded, merged and quantized weights among their users.
- PaddingProbe: finds the layers that may skip padded tokens.
- Diagnostic: why a node runs in float32 or is not fused.
- Executable (compile): the native program that a Graph compiles to.

`pipeline` orders the passes, `op_traits` classifies operators, `subgraph` and `evaluate` slice and
run graphs, and `verifier` checks the invariants of the representation.
"""

from qops.graph.diagnostic import Diagnostic
from qops.graph.pipeline import optimize

__all__ = ["Diagnostic", "optimize"]
