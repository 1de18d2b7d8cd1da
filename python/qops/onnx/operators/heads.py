"""Conversions between the two layouts of a multi-head tensor.

The merged layout is [batch, length, head_count * head_size]. The split layout is
[batch, head_count, length, head_size].
"""

from __future__ import annotations

from qops.onnx.context import LoweringContext

_SWAP_HEAD_AND_TOKEN_AXES = [0, 2, 1, 3]


def has_merged_heads(ctx: LoweringContext, *count_names: str) -> bool:
    """Whether input 0 has the merged layout, which needs the attributes `count_names`."""
    x, names = ctx.inputs[0], " and ".join(count_names)
    rank, has_counts = ctx.infer_rank(x), all(ctx.attrs.get(name) for name in count_names)
    ctx.require(rank in (None, 3, 4), f"input {x!r} has rank {rank}, not 3 or 4")
    ctx.require(rank != 3 or has_counts, f"input {x!r} has rank 3, which needs {names}")
    ctx.require(rank or not has_counts, f"with {names}, the rank of input {x!r} must be known")
    return rank == 3


def split_heads(ctx: LoweringContext, x: str, head_count: int) -> str:
    reshaped = ctx.emit("Reshape", x, ctx.add_int64([0, 0, head_count, -1]))
    return ctx.emit("Transpose", reshaped, perm=_SWAP_HEAD_AND_TOKEN_AXES)


def split_heads_by_size(ctx: LoweringContext, x: str, head_size: str) -> str:
    """`head_size` is an int64 vector of one element."""
    shape = ctx.emit("Concat", ctx.add_int64([0, 0, -1]), head_size, axis=0)
    return ctx.emit("Transpose", ctx.emit("Reshape", x, shape), perm=_SWAP_HEAD_AND_TOKEN_AXES)


def merge_heads(ctx: LoweringContext, x: str) -> str:
    transposed = ctx.emit("Transpose", x, perm=_SWAP_HEAD_AND_TOKEN_AXES)
    return ctx.emit("Reshape", transposed, ctx.add_int64([0, 0, -1]))
