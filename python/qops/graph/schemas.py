"""The native operators' schemas. cpp/src/runtime/schema.h documents each trait and rank rule."""

from __future__ import annotations

from typing import NamedTuple

from qops import _core
from qops._core import AttributeType, RankRule, Trait

__all__ = ["SCHEMAS", "AttributeType", "OpSchema", "RankRule", "Trait", "find_ops_with_trait"]


class InputSchema(NamedTuple):
    name: str
    is_optional: bool
    is_variadic: bool


class AttributeSchema(NamedTuple):
    """`default` is None if there is none. A boolean's default is 0 or 1."""

    type: AttributeType
    default: int | float | str | None
    is_required: bool
    choices: list[str]


class OpSchema(NamedTuple):
    """`max_output_count` is -1 for any number of outputs.

    `non_selecting_choices` lists the (attribute, choice) pairs that unset Trait.SELECTS_ELEMENTS.
    """

    inputs: list[InputSchema]
    attributes: dict[str, AttributeSchema]
    traits: frozenset[Trait]
    rank_rule: RankRule
    min_rank: int
    max_output_count: int
    non_selecting_choices: list[tuple[str, str]]


SCHEMAS = {
    op: OpSchema(
        [InputSchema(*fields) for fields in inputs],
        {name: AttributeSchema(*fields) for name, *fields in attributes},
        frozenset(traits),
        *remaining_fields,
    )
    for op, inputs, attributes, traits, *remaining_fields in _core.get_operator_schemas()
}


def find_ops_with_trait(*traits: Trait) -> frozenset[str]:
    """Return the operators that have any of `traits`."""
    return frozenset(op for op, schema in SCHEMAS.items() if not schema.traits.isdisjoint(traits))
