"""Declarations of ONNX operators: opsets, input types, attributes and lowering functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from qops.errors import ModelError
from qops.graph.schemas import SCHEMAS, AttributeType
from qops.onnx.container_types import format_dtype
from qops.onnx.dtypes import DType, UnsupportedValue
from qops.onnx.four_bit import FOUR_BIT_TYPES
from qops.onnx.limits import MAX_WINDOW_EXTENT
from qops.onnx.model import OnnxGraph, OnnxNode

if TYPE_CHECKING:
    from qops.onnx.context import LoweringContext

LoweringFunction = Callable[["LoweringContext"], str | Sequence[str]]
_Lowering = TypeVar("_Lowering", bound=LoweringFunction)

_TYPE_DESCRIPTIONS: dict[type, str] = {
    int: "an integer",
    float: "a float",
    str: "a string",
    list: "a list of integers",
    tuple: "a list of strings",
    np.ndarray: "a tensor",
    np.dtype: "a type",
    OnnxGraph: "a graph",
}


class Attribute(NamedTuple):
    """`allowed_values` constrains the attribute's value or, for a list, each of its items."""

    value_type: type
    default: Any = None
    allowed_values: Sequence[Any] | None = None
    is_required: bool = False

    def validate_value(self, value: Any) -> str | None:
        """Return the predicate of an error message if `value` is invalid, and otherwise None."""
        if isinstance(value, UnsupportedValue):
            return f"has {value.description}, which is not supported"
        if isinstance(value, np.ndarray) and value.dtype in FOUR_BIT_TYPES:
            return f"has type {format_dtype(value.dtype)}, which only an initializer may have"
        if not isinstance(value, self.value_type):
            return f"must be {_TYPE_DESCRIPTIONS[self.value_type]}, not {value!r:.80}"
        items = value if isinstance(value, list) else [value]
        if self.allowed_values is None or all(item in self.allowed_values for item in items):
            return None
        return f"is {value!r:.80}; supported: {self.format_allowed_values()}"

    def format_allowed_values(self) -> str:
        if isinstance(self.allowed_values, range):
            return f"{self.allowed_values[0]} to {self.allowed_values[-1]}"
        return ", ".join(str(value) for value in self.allowed_values or () if value != "")


INT, FLOAT, INTS = Attribute(int), Attribute(float), Attribute(list)
TENSOR = Attribute(np.ndarray)
FLAG_OFF, FLAG_ON = Attribute(int, 0, (0, 1)), Attribute(int, 1, (0, 1))  # named by their default
POSITIVE_RANGE, NONNEGATIVE_RANGE = range(1, MAX_WINDOW_EXTENT + 1), range(MAX_WINDOW_EXTENT + 1)
POSITIVE_INT = Attribute(int, None, POSITIVE_RANGE)
NATIVE = object()  # in `@lowers`, stands for `get_native_attribute` of the same operator and name

_VALUE_TYPES: dict[AttributeType, type] = {
    AttributeType.BOOLEAN: int,
    AttributeType.INTEGER: int,
    AttributeType.FLOAT32: float,
    AttributeType.CHOICE: str,
    AttributeType.INTEGER_LIST: list,
    AttributeType.TENSOR: np.ndarray,
}


def get_native_attribute(op: str, name: str) -> Attribute:
    """Return the type, default and choices of attribute `name` of the native operator `op`."""
    schema = SCHEMAS[op].attributes[name]
    allowed_values = (0, 1) if schema.type == AttributeType.BOOLEAN else tuple(schema.choices)
    value_type = _VALUE_TYPES[schema.type]
    return Attribute(value_type, schema.default, allowed_values or None, schema.is_required)


def make_required(attribute: Attribute) -> Attribute:
    return attribute._replace(is_required=True)


def make_enum(*values: float | str) -> Attribute:
    """Declare an attribute that takes one of `values`. The first is the default."""
    return Attribute(type(values[0]), values[0], values)


class Parameter(NamedTuple):
    """One declared input. Inputs with the same `type_name` must have the same dtype.

    An empty `dtypes` allows any type.
    """

    type_name: str
    dtypes: tuple[DType, ...]
    is_optional: bool


class OperatorDefinition(NamedTuple):
    """One version of an operator, which applies from opset `since` until the next version."""

    since: int
    signature: str
    type_constraints: dict[str, tuple[DType, ...]]
    parameters: list[Parameter]
    variadic_count: int  # the number of trailing parameters that repeat as a group
    max_outputs: int | None
    attributes: dict[str, Attribute]
    defaults: dict[str, Any]
    lower: LoweringFunction

    def validate_node(self, node: OnnxNode, input_dtypes: list[DType | None]) -> Iterator[str]:
        """Yield a message for each violation of this definition. An unknown dtype is None."""
        for name, value in node.attrs.items():
            if name not in self.attributes:
                yield f"attribute {name!r} is not supported"
            elif error := self.attributes[name].validate_value(value):
                yield f"attribute {name!r} {error}"
        for name, attribute in self.attributes.items():
            if attribute.is_required and name not in node.attrs:
                yield f"attribute {name!r} is missing"
        if not any(node.outputs):
            yield "the node has no output"
        if self.max_outputs and (
            extra_output := next(filter(None, node.outputs[self.max_outputs :]), "")
        ):
            yield f"only {self.max_outputs} of its outputs can be computed, not {extra_output!r}"
        yield from self._validate_inputs(node.inputs, input_dtypes)

    def _validate_inputs(self, inputs: list[str], dtypes: list[DType | None]) -> Iterator[str]:
        parameters = self.parameters
        if not self.variadic_count and any(inputs[len(parameters) :]):
            yield f"the node has {len(inputs)} inputs; at most {len(parameters)} are supported"
            return
        if self.variadic_count and len(inputs) > len(parameters):
            repeat_count = -((len(parameters) - len(inputs)) // self.variadic_count)
            parameters = parameters + parameters[-self.variadic_count :] * repeat_count
        bound_types: dict[str, DType] = {}
        for index, (type_name, allowed_dtypes, is_optional) in enumerate(parameters):
            if index >= len(inputs) or not inputs[index]:
                if not is_optional:
                    yield f"input {index} is missing"
            elif allowed_dtypes and (dtype := dtypes[index]) is not None:
                expected = (bound_types[type_name],) if type_name in bound_types else allowed_dtypes
                if dtype in expected:
                    bound_types[type_name] = dtype
                else:
                    expected_names = " or ".join(map(format_dtype, expected))
                    yield f"input {inputs[index]!r} is {format_dtype(dtype)}, not {expected_names}"
            elif (dtype := dtypes[index]) is not None and dtype in FOUR_BIT_TYPES:
                yield f"input {inputs[index]!r} is {format_dtype(dtype)}, which must be dequantized"


# Keyed by domain and operator name. Each list has the newest version first.
OPERATORS: dict[tuple[str, str], list[OperatorDefinition]] = {}


def find_definition(node: OnnxNode) -> OperatorDefinition:
    """Return the version of the operator that applies at `node.opset`, or raise ModelError."""
    versions = OPERATORS.get((node.domain, node.op))
    if versions is None:
        raise ModelError("the operator is not supported")
    if node.opset == 0:
        raise ModelError(f"the model imports no opset for domain {node.domain or 'ai.onnx'!r}")
    for definition in versions:
        if definition.since <= node.opset:
            return definition
    raise ModelError(f"the operator requires opset {versions[-1].since}, not {node.opset}")


def lowers(
    names: str, signature: str, *, since: int = 1, outputs: int | None = 1, **declarations: Any
) -> Callable[[_Lowering], _Lowering]:
    """Register the decorated function as the lowering of the operators `names`.

    `names` is separated by spaces, and a name may start with its domain. `signature` has one type
    for each input: a dtype name, `any`, or a type variable such as `T` whose keyword argument lists
    its dtypes. `?` marks an optional input, and `*` the trailing inputs that repeat as a group.
    `outputs` is the maximum output count. Every other keyword declares an attribute, as
    NATIVE, as an Attribute, or as the default of a number.
    """
    tokens = signature.split()
    type_names = [token.rstrip("?*") for token in tokens]
    variables = sorted({name for name in type_names if name[0].isupper()})
    constraints = {variable: tuple(declarations.pop(variable)) for variable in variables}
    parameters = [
        Parameter(
            name, () if name == "any" else constraints.get(name) or (np.dtype(name),), "?" in token
        )
        for name, token in zip(type_names, tokens, strict=True)
    ]

    def register_lowering(lower: _Lowering) -> _Lowering:
        inputs = (signature, constraints, parameters, signature.count("*"))
        for qualified_name in names.split():
            domain, _, op = qualified_name.rpartition(".")
            attributes = {key: _resolve_attribute(op, key, x) for key, x in declarations.items()}
            defaults = {key: x.default for key, x in attributes.items() if x.default is not None}
            versions = OPERATORS.setdefault((domain, op), [])
            versions.append(
                OperatorDefinition(since, *inputs, outputs, attributes, defaults, lower)
            )
            versions.sort(key=lambda version: -version.since)
        return lower

    return register_lowering


def _resolve_attribute(op: str, name: str, declaration: Any) -> Attribute:
    if declaration is NATIVE:
        return get_native_attribute(op, name)
    if isinstance(declaration, Attribute):
        return declaration
    assert isinstance(declaration, int | float), f"{op}: {name}={declaration!r} is not a default"
    return Attribute(type(declaration), declaration)
