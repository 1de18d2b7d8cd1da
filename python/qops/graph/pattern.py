"""Patterns over the graph, written as the arithmetic that they match.

    x = AnyValue()
    silu = x * Op("Sigmoid", x)
    bindings = match_pattern(rewriter, silu, node)     # bindings[x] is the input's name

A pattern object that appears twice must match one value both times. A number matches a one-element
float32 constant, `a | b` matches either operand, and Add and Mul match their inputs in both orders.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from qops.graph.ir import Node
from qops.graph.rewriter import Rewriter

Bindings = dict["Pattern", str]

# Exporters write a constant such as sqrt(2) with as few as five significant digits.
_RELATIVE_TOLERANCE = 1e-5


class Pattern(ABC):
    def bind_value(self, rewriter: Rewriter, value: str, bindings: Bindings) -> Iterator[Bindings]:
        """Yield every extension of `bindings` in which this pattern matches `value`."""
        if self not in bindings:
            for extended in self._match_value(rewriter, value, bindings):
                yield extended | {self: value}
        elif bindings[self] == value:
            yield bindings

    @abstractmethod
    def _match_value(
        self, rewriter: Rewriter, value: str, bindings: Bindings
    ) -> Iterator[Bindings]: ...

    def __add__(self, other: Pattern | float) -> Pattern:
        return Op("Add", self, other)

    def __sub__(self, other: Pattern | float) -> Pattern:
        return Op("Sub", self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return Op("Mul", self, other)

    def __truediv__(self, other: Pattern | float) -> Pattern:
        return Op("Div", self, other)

    def __or__(self, other: Pattern) -> Pattern:
        return _Alternatives(self, other)


class AnyValue(Pattern):
    """Matches every value."""

    def _match_value(
        self, rewriter: Rewriter, value: str, bindings: Bindings
    ) -> Iterator[Bindings]:
        yield bindings


class Scalar(Pattern):
    """Matches a one-element float32 constant that is near `number`, or any if that is None."""

    def __init__(self, number: float | None = None) -> None:
        self._number = number

    def _match_value(
        self, rewriter: Rewriter, value: str, bindings: Bindings
    ) -> Iterator[Bindings]:
        array = rewriter.constants.get(value)
        if array is None or array.size != 1 or array.dtype != np.float32:
            return
        if self._number is None or matches_number(array.item(), self._number):
            yield bindings


class Op(Pattern):
    """Matches the first output of a node that has no dynamic attributes and satisfies `where`."""

    def __init__(
        self,
        op: str,
        *inputs: Pattern | float,
        where: Callable[[Rewriter, Node], bool] | None = None,
    ) -> None:
        self._op = op
        self._inputs = [p if isinstance(p, Pattern) else Scalar(p) for p in inputs]
        self._predicate = where

    def _match_value(
        self, rewriter: Rewriter, value: str, bindings: Bindings
    ) -> Iterator[Bindings]:
        node = rewriter.get_producer(value, self._op)
        if not node or node.dynamic_attributes or len(node.inputs) != len(self._inputs):
            return
        if self._predicate and not self._predicate(rewriter, node):
            return
        yield from _bind_values(rewriter, self._inputs, node.inputs, bindings)
        if self._op in ("Add", "Mul"):
            yield from _bind_values(rewriter, self._inputs, node.inputs[::-1], bindings)


class _Alternatives(Pattern):
    def __init__(self, *patterns: Pattern) -> None:
        self._patterns = patterns

    def _match_value(
        self, rewriter: Rewriter, value: str, bindings: Bindings
    ) -> Iterator[Bindings]:
        for pattern in self._patterns:
            yield from pattern.bind_value(rewriter, value, bindings)


def matches_number(actual: float, expected: float) -> bool:
    """Compare exactly if float32 represents `expected`, and otherwise within a tolerance."""
    if float(np.float32(expected)) == expected:
        return actual == expected
    return math.isclose(actual, expected, rel_tol=_RELATIVE_TOLERANCE)


def match_pattern(rewriter: Rewriter, pattern: Pattern, root: Node) -> Bindings | None:
    """Return the first match of `pattern` that ends at `root` and that one node can replace.

    That excludes a match whose intermediate values have other uses, and a match whose scalars add
    dimensions to the result.
    """
    for bindings in pattern.bind_value(rewriter, root.outputs[0], {}):
        if _is_replaceable(rewriter, bindings, root):
            return bindings
    return None


def _bind_values(
    rewriter: Rewriter, patterns: list[Pattern], values: list[str], bindings: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield bindings
        return
    for extended in patterns[0].bind_value(rewriter, values[0], bindings):
        yield from _bind_values(rewriter, patterns[1:], values[1:], extended)


def _is_replaceable(rewriter: Rewriter, bindings: Bindings, root: Node) -> bool:
    results = {value for pattern, value in bindings.items() if isinstance(pattern, Op)}
    for value in results - {root.outputs[0]}:
        consumers = rewriter.get_consumers(value)
        if value in rewriter.outputs or any(node.outputs[0] not in results for node in consumers):
            return False
    operands = [value for pattern, value in bindings.items() if isinstance(pattern, AnyValue)]
    return all(
        any(rewriter.preserves_rank(rewriter.constants[value], operand) for operand in operands)
        for pattern, value in bindings.items()
        if isinstance(pattern, Scalar)
    )
