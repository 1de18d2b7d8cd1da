"""The types of ONNX's sequences and optionals, as dtypes with one field that names the kind."""

from __future__ import annotations

from typing import Literal

import numpy as np

from qops.onnx.dtypes import DType
from qops.onnx.four_bit import FOUR_BIT_TYPES

ContainerKind = Literal["sequence", "optional"]


def make_container_dtype(kind: ContainerKind, element_dtype: DType) -> DType:
    return np.dtype([(kind, element_dtype)])


def get_container_kind(dtype: DType) -> str | None:
    """Return "sequence" or "optional", or None for a tensor's dtype."""
    return dtype.names[0] if dtype.names else None


def get_tensor_dtype(dtype: DType) -> DType:
    """Return the dtype of the tensors in a container, or `dtype` itself for a tensor."""
    return get_tensor_dtype(dtype[0]) if dtype.names else dtype


def format_dtype(dtype: DType) -> str:
    if dtype.names and dtype in FOUR_BIT_TYPES:
        return dtype.names[0]
    return f"{dtype.names[0]}({format_dtype(dtype[0])})" if dtype.names else str(dtype)
