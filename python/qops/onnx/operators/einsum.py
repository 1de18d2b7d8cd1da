"""Einsum, as a sequence of transposes, reductions and products of two operands.

A label names one axis: a letter of the equation, or a digit for an axis under the ellipsis.
"""

from __future__ import annotations

import functools
import re
import string
from collections.abc import Sequence
from typing import NamedTuple

from qops.errors import ModelError
from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import FLOAT32, FLOAT_TYPES, INT32, INT64
from qops.onnx.limits import MAX_RANK
from qops.onnx.operators.layers import transpose_matrix
from qops.onnx.registry import Attribute, lowers, make_required

_ELLIPSIS = "..."
_TERM_PATTERN = re.compile(r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?")
_MAX_OPERANDS = 64


class _Operand(NamedTuple):
    value: str
    labels: str


@lowers(
    "Einsum", "T*", T=(*FLOAT_TYPES, INT32, INT64), since=12, equation=make_required(Attribute(str))
)
def lower_einsum(ctx: LoweringContext) -> str:
    """At most 64 inputs. An input with an ellipsis must have a rank that is known at load."""
    operands, output_labels = _parse_equation(ctx)
    result, *remaining_operands = (_extract_diagonals(ctx, operand) for operand in operands)
    while remaining_operands:
        # Contracting the operand with the most shared labels next avoids outer products.
        shared_counts = [
            len(set(result.labels) & set(operand.labels)) for operand in remaining_operands
        ]
        factor = remaining_operands.pop(shared_counts.index(max(shared_counts)))
        kept_labels = output_labels + "".join(operand.labels for operand in remaining_operands)
        result = _contract_pair(ctx, result, factor, kept_labels)
    return _arrange_axes(ctx, _sum_other_axes(ctx, result, output_labels), output_labels)


def _parse_equation(ctx: LoweringContext) -> tuple[list[_Operand], str]:
    """Return the labeled inputs and the output's labels, with each ellipsis expanded."""
    equation = ctx.attrs["equation"]
    description = f"equation {equation!r:.80}"
    left_side, arrow, output_term = equation.replace(" ", "").partition("->")
    terms, input_count = left_side.split(","), len(ctx.inputs)
    ctx.require(
        all(map(_TERM_PATTERN.fullmatch, [*terms, output_term])),
        f"each term of {description} must consist of letters and at most one ellipsis",
    )
    ctx.require(
        len(terms) == input_count <= _MAX_OPERANDS,
        f"{description} has {len(terms)} terms for {input_count} inputs; "
        f"the counts must be equal and at most {_MAX_OPERANDS}",
    )
    operands = [_label_axes(ctx, *pair) for pair in zip(ctx.inputs, terms, strict=True)]
    input_labels = "".join(operand.labels for operand in operands)
    if not arrow:
        letters = (x for x in sorted(string.ascii_letters) if input_labels.count(x) == 1)
        output_term = _ELLIPSIS + "".join(letters)
    output_labels = output_term.replace(_ELLIPSIS, _select_labels(string.digits, input_labels))
    ctx.require(
        len(set(output_labels) & set(input_labels)) == len(output_labels),
        f"each output label of {description} must be unique and occur in an input term",
    )
    return operands, output_labels


def _label_axes(ctx: LoweringContext, value: str, term: str) -> _Operand:
    rank, labels = ctx.infer_rank(value), term
    if _ELLIPSIS in term:
        rank = ctx.require_rank(value, range(MAX_RANK + 1))
        axis_count = max(rank - len(term) + len(_ELLIPSIS), 0)
        labels = term.replace(_ELLIPSIS, string.digits[MAX_RANK - axis_count : MAX_RANK])
    if len(labels) > MAX_RANK or rank not in (None, len(labels)):
        raise ModelError(f"term {term!r:.80} does not fit input {value!r} of rank {rank}")
    if rank is None and labels:  # a Transpose checks the rank at run time
        value = ctx.emit("Transpose", value, perm=list(range(len(labels))))
    return _Operand(value, labels)


def _select_labels(labels: str, included: str) -> str:
    return "".join(label for label in labels if label in included)


def _exclude_labels(labels: str, excluded: str) -> str:
    return "".join(label for label in labels if label not in excluded)


def _emit_transpose(ctx: LoweringContext, value: str, permutation: list[int]) -> str:
    if permutation == sorted(permutation):
        return value
    if len(permutation) == 2:
        return transpose_matrix(ctx, value)
    return ctx.emit("Transpose", value, perm=permutation)


def _arrange_axes(ctx: LoweringContext, operand: _Operand, labels: str) -> str:
    """Order the axes as `labels`, with an axis of extent 1 for each label that `operand` lacks."""
    permutation = list(map(operand.labels.index, _select_labels(labels, operand.labels)))
    value = _emit_transpose(ctx, operand.value, permutation)
    new_axes = [axis for axis, label in enumerate(labels) if label not in operand.labels]
    return ctx.emit("Unsqueeze", value, ctx.add_int64(new_axes)) if new_axes else value


def _emit_extents(ctx: LoweringContext, operand: _Operand, labels: str) -> list[str]:
    """Emit a one-element vector with the extent of each of `labels`."""
    axes = map(operand.labels.index, labels)
    return [ctx.emit_shape(operand.value, start=axis, end=axis + 1) for axis in axes]


def _emit_reshape(ctx: LoweringContext, value: str, kept_count: int, extents: list[str]) -> str:
    """Replace the axes after the first `kept_count` by axes of `extents`."""
    shape = ctx.emit("Concat", ctx.emit_shape(value, end=kept_count), *extents, axis=0)
    return ctx.emit("Reshape", value, shape, allowzero=1)


def _extract_diagonals(ctx: LoweringContext, operand: _Operand) -> _Operand:
    value, labels = operand
    while label := next((x for x in labels if labels.count(x) > 1), ""):
        pair = [labels.index(label), labels.rindex(label)]
        other_axes = [axis for axis in range(len(labels)) if axis not in pair]
        (extent,) = _emit_extents(ctx, _Operand(value, labels), label)
        square_size = ctx.emit("Mul", extent, extent)
        value = _emit_transpose(ctx, value, other_axes + pair)
        value = _emit_reshape(ctx, value, len(other_axes), [square_size])
        step = ctx.emit("Add", extent, ctx.add_int64(1))
        value = ctx.emit("Slice", value, ctx.add_int64([0]), square_size, ctx.add_int64([-1]), step)
        labels = "".join(labels[axis] for axis in other_axes) + label
    return _Operand(value, labels)


def _sum_other_axes(ctx: LoweringContext, operand: _Operand, kept_labels: str) -> _Operand:
    axes = [axis for axis, label in enumerate(operand.labels) if label not in kept_labels]
    if not axes:
        return operand
    total = ctx.emit("ReduceSum", operand.value, ctx.add_int64(axes), keepdims=0)
    return _Operand(total, _select_labels(operand.labels, kept_labels))


def _merge_axes(
    ctx: LoweringContext, operand: _Operand, kept_labels: str, groups: Sequence[str]
) -> str:
    """Arrange `operand` as the labels `kept_labels`, followed by one axis for each of `groups`."""
    value = _arrange_axes(ctx, operand, kept_labels + "".join(groups))
    if all(len(group) == 1 for group in groups):
        return value
    multiply_extents = functools.partial(ctx.emit, "Mul")
    extents = [
        functools.reduce(multiply_extents, _emit_extents(ctx, operand, group), ctx.add_int64([1]))
        for group in groups
    ]
    return _emit_reshape(ctx, value, len(kept_labels), extents)


def _contract_pair(ctx: LoweringContext, a: _Operand, b: _Operand, kept_labels: str) -> _Operand:
    """Multiply `a` by `b`, and sum over the labels that are not in `kept_labels`."""
    a = _sum_other_axes(ctx, a, kept_labels + b.labels)
    b = _sum_other_axes(ctx, b, kept_labels + a.labels)
    if ctx.get_stored_array(a.value) is not None:
        a, b = b, a  # a layer packs its second operand
    rows, columns = _exclude_labels(a.labels, b.labels), _exclude_labels(b.labels, a.labels)
    summed_labels = _exclude_labels(a.labels, kept_labels)
    batch = _exclude_labels(a.labels, rows + summed_labels)
    if not summed_labels or ctx.get_dtype(a.value) != FLOAT32:  # MatMul takes only float32
        labels = a.labels + columns
        _require_supported_rank(ctx, labels)
        product = ctx.emit("Mul", _arrange_axes(ctx, a, labels), _arrange_axes(ctx, b, labels))
        return _sum_other_axes(ctx, _Operand(product, labels), kept_labels)
    _require_supported_rank(ctx, batch + rows + columns)
    weight = "" if batch else _merge_axes(ctx, b, "", [columns, summed_labels])
    if weight and ctx.get_stored_array(weight) is not None:
        lhs = _merge_axes(ctx, a, rows, [summed_labels])
        product = ctx.emit("Linear", lhs, params={"weight": weight})
        kept_count, groups = len(rows), [(b, columns)]
    else:
        lhs = _merge_axes(ctx, a, batch, [rows, summed_labels])
        product = ctx.emit("MatMul", lhs, _merge_axes(ctx, b, batch, [summed_labels, columns]))
        kept_count, groups = len(batch), [(a, rows), (b, columns)]
    if any(len(labels) != 1 for _, labels in groups):
        extents = [extent for group in groups for extent in _emit_extents(ctx, *group)]
        product = _emit_reshape(ctx, product, kept_count, extents)
    return _Operand(product, batch + rows + columns)


def _require_supported_rank(ctx: LoweringContext, labels: str) -> None:
    message = f"an intermediate result has rank {len(labels)}; the limit is {MAX_RANK}"
    ctx.require(len(labels) <= MAX_RANK, message)
