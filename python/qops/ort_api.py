"""Errors for the parts of ONNX Runtime's API that qops lacks.

They name qops, because the caller may be a library that uses qops as ONNX Runtime.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn


def describe_missing_name(qualified_name: str) -> str:
    return f"qops does not provide ONNX Runtime's {qualified_name}"


class OrtApiObject:
    """The base of the classes that have ONNX Runtime's names."""

    __slots__ = ()

    if not TYPE_CHECKING:  # a type checker would accept every attribute

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(describe_missing_name(f"{type(self).__name__}.{name}"))
