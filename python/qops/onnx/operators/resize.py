"""Resize, and its deprecated predecessor Upsample."""

from __future__ import annotations

from typing import Any

from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import (
    COMMON_TYPES,
    FLOAT32,
    INT8,
    UINT8,
)
from qops.onnx.registry import (
    NATIVE,
    TENSOR,
    lowers,
    make_enum,
    make_required,
)

_INTERPOLATED_TYPES = (FLOAT32, UINT8, INT8)
_UPSAMPLE_MODE = make_enum("nearest", "linear")


@lowers(
    "Resize",
    "T float32? float32? int64?",
    T=COMMON_TYPES,
    since=11,
    mode=NATIVE,
    coordinate_transformation_mode=NATIVE,
    nearest_mode=NATIVE,
    keep_aspect_ratio_policy=NATIVE,
    antialias=NATIVE,
    axes=NATIVE,
    cubic_coeff_a=NATIVE,
    exclude_outside=NATIVE,
    extrapolation_value=NATIVE,
)
def lower_resize(ctx: LoweringContext) -> str:
    def omit_if_empty(value: str) -> str:
        array = ctx.get_constant(value)  # before opset 13, an empty tensor marks an omitted input
        return "" if array is not None and array.size == 0 else value

    roi, scales, sizes = map(omit_if_empty, ctx.inputs[1:])
    _validate_input_dtype(ctx)
    ctx.require(scales or sizes, "one of the inputs 'scales' and 'sizes' is required")
    uses_roi = ctx.attrs["coordinate_transformation_mode"] == "tf_crop_and_resize"
    return ctx.emit("Resize", ctx.inputs[0], roi if uses_roi else "", scales, sizes, **ctx.attrs)


@lowers("Upsample", "T", T=COMMON_TYPES, since=7, mode=_UPSAMPLE_MODE, scales=make_required(TENSOR))
@lowers("Upsample", "T float32", T=COMMON_TYPES, since=9, mode=_UPSAMPLE_MODE)
@lowers("Resize", "T float32", T=COMMON_TYPES, since=10, mode=_UPSAMPLE_MODE)
def lower_upsample(ctx: LoweringContext) -> str:
    _validate_input_dtype(ctx)
    x = ctx.inputs[0]
    scales = ctx.inputs[1] if len(ctx.inputs) > 1 else ctx.add_float32(ctx.attrs.pop("scales"))
    attrs: dict[str, Any] = ctx.attrs | {"coordinate_transformation_mode": "asymmetric"}
    if attrs["mode"] == "linear":
        return ctx.emit("Resize", x, "", scales, **attrs)
    # Coordinates are rounded up along axes with a scale below 1, and down along the others.
    for clamp_op, nearest_mode in ("Min", "ceil"), ("Max", "floor"):
        clamped_scales = ctx.emit(clamp_op, scales, ctx.add_float32(1))
        if (constant := ctx.get_constant(clamped_scales)) is None or (constant != 1).any():
            x = ctx.emit("Resize", x, "", clamped_scales, nearest_mode=nearest_mode, **attrs)
    return x


def _validate_input_dtype(ctx: LoweringContext) -> None:
    mode, dtype = ctx.attrs["mode"], ctx.get_dtype(ctx.inputs[0])
    ctx.require(
        mode == "nearest" or dtype in _INTERPOLATED_TYPES,
        f"an input of type {dtype} requires mode 'nearest', not {mode!r}",
    )
