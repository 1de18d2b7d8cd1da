"""Make the arithmetic done at load independent of the caller's floating-point environment."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numpy as np

from qops import _core

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def use_standard_float_mode(
    function: Callable[_Parameters, _Result],
) -> Callable[_Parameters, _Result]:
    """Decorate `function` to round to nearest, keep subnormals and overflow silently.

    The kernels compute in this mode. NumPy and protobuf would otherwise follow the calling
    thread's rounding mode, flush-to-zero flags and `np.errstate`.
    """

    @functools.wraps(function)
    def call_function(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        bound_function = cast("Callable[[], None]", lambda: function(*args, **kwargs))
        with np.errstate(all="ignore"):
            return cast("_Result", _core.in_standard_float_mode(bound_function))

    return call_function
