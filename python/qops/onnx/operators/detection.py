"""Operators that select boxes, and that sample images in regions or on grids."""

from __future__ import annotations

from typing import Any

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import INT64
from qops.onnx.registry import NATIVE, lowers, make_enum

_GRID_ATTRIBUTES: dict[str, Any] = dict.fromkeys(("align_corners", "padding_mode"), NATIVE)
_ROI_ATTRIBUTES: dict[str, Any] = dict.fromkeys(
    ("mode", "output_height", "output_width", "sampling_ratio", "spatial_scale"), NATIVE
)


@lowers(
    "NonMaxSuppression",
    "float32 float32 int64? float32? float32?",
    since=10,
    center_point_box=NATIVE,
)
def lower_non_max_suppression(ctx: LoweringContext) -> str:
    """A box whose score is NaN is never selected."""
    return ctx.emit(ctx.op, *ctx.inputs, dtype=INT64, **ctx.attrs)


@lowers(
    "GridSample",
    "float32 float32",
    since=16,
    mode=make_enum("bilinear", "nearest", "bicubic"),
    **_GRID_ATTRIBUTES,
)
@lowers("GridSample", "float32 float32", since=20, mode=NATIVE, **_GRID_ATTRIBUTES)
def lower_grid_sample(ctx: LoweringContext) -> str:
    """One to three spatial axes."""
    ctx.attrs["mode"] = ctx.attrs["mode"].removeprefix("bi")
    return ctx.emit(ctx.op, *ctx.inputs, **ctx.attrs)


@lowers("AffineGrid", "float32 int64", since=20, align_corners=NATIVE)
def lower_affine_grid(ctx: LoweringContext) -> str:
    return ctx.emit(ctx.op, *ctx.inputs, **ctx.attrs)


@lowers("RoiAlign", "float32 float32 int64", since=10, **_ROI_ATTRIBUTES)
@lowers(
    "RoiAlign",
    "float32 float32 int64",
    since=16,
    coordinate_transformation_mode=NATIVE,
    **_ROI_ATTRIBUTES,
)
def lower_roi_align(ctx: LoweringContext) -> str:
    ctx.attrs.setdefault("coordinate_transformation_mode", "output_half_pixel")  # before opset 16
    return ctx.emit(ctx.op, *ctx.inputs, **ctx.attrs)
