"""The sliding-window attributes that convolution and pooling share."""

from __future__ import annotations

from typing import Any

from qops.onnx.context import LoweringContext
from qops.onnx.registry import (
    FLAG_OFF,
    NONNEGATIVE_RANGE,
    POSITIVE_RANGE,
    Attribute,
    make_enum,
    make_required,
)

POSITIVE_INTS = Attribute(list, None, POSITIVE_RANGE)
NONNEGATIVE_INTS = Attribute(list, None, NONNEGATIVE_RANGE)
_WINDOW_ATTRIBUTES: dict[str, Any] = {
    "auto_pad": make_enum("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""),
    "dilations": POSITIVE_INTS,
    "kernel_shape": POSITIVE_INTS,
    "pads": NONNEGATIVE_INTS,
    "strides": POSITIVE_INTS,
}
CONV_ATTRIBUTES: dict[str, Any] = _WINDOW_ATTRIBUTES | {"group": Attribute(int, 1, POSITIVE_RANGE)}
POOL_ATTRIBUTES: dict[str, Any] = _WINDOW_ATTRIBUTES | {
    "kernel_shape": make_required(POSITIVE_INTS),
    "ceil_mode": FLAG_OFF,
}


def convert_window_attributes(ctx: LoweringContext, weight: str = "") -> dict[str, Any]:
    """Return the native node's attributes. A convolution passes its `weight`."""
    attrs = {name: value for name, value in ctx.attrs.items() if value not in ([], "")}
    if (auto_pad := attrs.pop("auto_pad", "NOTSET")) != "NOTSET":
        pads = attrs.pop("pads", ())
        ctx.require(not any(pads), f"pads {pads} cannot be combined with auto_pad {auto_pad}")
        if auto_pad != "VALID":
            attrs["auto_pad"] = auto_pad.lower()
    per_axis_names = ("kernel_shape", "strides", "dilations", "output_padding")
    axis_counts: dict[str, float] = {
        name: len(attrs[name]) for name in per_axis_names if name in attrs
    }
    if "pads" in attrs:
        axis_counts["pads"] = len(attrs["pads"]) / 2
    ranks = map(ctx.infer_rank, (weight, ctx.inputs[0]) if weight else ())
    if (rank := next((rank for rank in ranks if rank is not None), None)) is not None:
        axis_counts["weight"] = rank - 2
    summary = ", ".join(f"{name} has {count:g}" for name, count in axis_counts.items())
    distinct_counts = set(axis_counts.values())
    ctx.require(len(distinct_counts) < 2, f"the number of spatial axes is inconsistent: {summary}")
    supported, description = ({1, 2}, "1 or 2") if weight else ({1, 2, 3}, "1 to 3")
    ctx.require(
        distinct_counts <= supported, f"only {description} spatial axes are supported: {summary}"
    )
    return attrs
