"""The graph passes. Each takes a Rewriter, and rewrites only where that preserves the results.

Passes do not import each other. `qops.graph.pipeline` defines their order.
"""
