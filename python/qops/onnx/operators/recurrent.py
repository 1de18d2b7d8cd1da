"""RNN, GRU and LSTM: one Linear for the input projections of all steps, then a Recurrent node."""

from __future__ import annotations

from typing import Any

import numpy as np

from qops.errors import ModelError
from qops.onnx.context import LoweringContext
from qops.onnx.dtypes import EIGHT_BIT_TYPES, FLOAT32
from qops.onnx.registry import (
    FLAG_OFF,
    FLOAT,
    POSITIVE_INT,
    TENSOR,
    Attribute,
    get_native_attribute,
    lowers,
)

# In the order of the native GateFunction, with the defaults of the alpha and beta that each takes.
_ACTIVATIONS: dict[str, tuple[float, ...]] = {
    "sigmoid": (),
    "tanh": (),
    "relu": (),
    "affine": (1, 0),
    "leakyrelu": (0.01,),
    "thresholdedrelu": (1,),
    "scaledtanh": (1, 1),
    "hardsigmoid": (0.2, 0.5),
    "elu": (1,),
    "softsign": (),
    "softplus": (),
}
_DEFAULT_ACTIVATIONS = {
    "rnn": ("tanh",),
    "gru": ("sigmoid", "tanh"),
    "linear_gru": ("sigmoid", "tanh"),
    "lstm": ("sigmoid", "tanh", "tanh"),
}
_ATTRIBUTES: dict[str, Any] = {
    "activation_alpha": TENSOR,
    "activation_beta": TENSOR,
    "activations": Attribute(tuple),
    "clip": FLOAT,
    "direction": get_native_attribute("Recurrent", "direction"),
    "hidden_size": POSITIVE_INT,
}
_RNN_INPUTS = "float32 float32 float32 float32? int32? float32?"


@lowers("RNN", _RNN_INPUTS, outputs=2, layout=FLAG_OFF, **_ATTRIBUTES)
@lowers("GRU", _RNN_INPUTS, outputs=2, layout=FLAG_OFF, linear_before_reset=0, **_ATTRIBUTES)
@lowers(
    "LSTM",
    f"{_RNN_INPUTS} float32? float32?",
    outputs=3,
    layout=FLAG_OFF,
    input_forget=FLAG_OFF,
    **_ATTRIBUTES,
)
def lower_recurrent(ctx: LoweringContext) -> list[str]:
    cell = "linear_gru" if ctx.attrs.get("linear_before_reset") else ctx.op.lower()
    return _emit_layer(ctx, cell, {"weight": ctx.inputs[1]}, {"weight": ctx.inputs[2]})


@lowers(
    "com.microsoft.DynamicQuantizeLSTM",
    "float32 T T float32? int32? float32? float32? float32? float32 T float32 T",
    T=EIGHT_BIT_TYPES,
    outputs=3,
    input_forget=FLAG_OFF,
    **_ATTRIBUTES,
)
def lower_quantized_lstm(ctx: LoweringContext) -> list[str]:
    """Each sequence's hidden state has its own scale."""
    return _emit_layer(
        ctx,
        "lstm",
        _emit_quantized_weight(ctx, ctx.inputs[1], *ctx.inputs[8:10]),
        _emit_quantized_weight(ctx, ctx.inputs[2], *ctx.inputs[10:12]),
    )


def _emit_quantized_weight(
    ctx: LoweringContext, weight: str, scale: str, zero_point: str
) -> dict[str, str]:
    """Return `weight` as [directions, columns, inputs], and parameters for each of its columns."""
    transposed = ctx.emit("Transpose", weight, perm=[0, 2, 1])
    shape = ctx.emit_shape(transposed, end=2)
    params = {"weight": transposed}
    for name, value in (("w_scale", scale), ("w_zero_point", zero_point)):
        params[name] = ctx.emit("Expand", ctx.emit("Flatten", value, axis=1), shape)
    return params


def _emit_layer(
    ctx: LoweringContext, cell: str, input_params: dict[str, str], hidden_params: dict[str, str]
) -> list[str]:
    """The two dictionaries give the tensor attributes of W and of R, by direction."""
    x, _, _, bias, lengths, initial_h, initial_c, peepholes = [*ctx.inputs, "", ""][:8]
    hidden_weight = ctx.get_stored_array(hidden_params["weight"])
    if hidden_weight is not None and "hidden_size" in ctx.attrs:
        ctx.require(
            hidden_weight.shape[2:] == (ctx.attrs["hidden_size"],),
            f"hidden_size is {ctx.attrs['hidden_size']}, but R has shape {hidden_weight.shape}",
        )
    if bias:
        biases = ctx.emit_node("Split", [bias], [FLOAT32] * 2, {"axis": 1})
        input_params["bias"], hidden_params["bias"] = biases
    for name, value in input_params.items():  # the directions' columns form one layer
        input_params[name] = (
            ctx.emit("Flatten", value, axis=2)
            if name == "weight"
            else ctx.emit("Reshape", value, ctx.add_int64([-1]))
        )
    linear_attrs = {"dynamic": "tensor"} if "w_scale" in input_params else {}
    (projected,) = ctx.emit_node("Linear", [x], [FLOAT32], linear_attrs, input_params)

    def swap_batch_axis(value: str) -> str:
        is_batch_first = value and ctx.attrs.get("layout")
        return ctx.emit("Transpose", value, perm=[1, 0, 2]) if is_batch_first else value

    attrs = {
        key: ctx.attrs[key] for key in ("clip", "direction", "input_forget") if key in ctx.attrs
    }
    y, *states = ctx.emit_node(
        "Recurrent",
        [swap_batch_axis(projected), lengths, *map(swap_batch_axis, (initial_h, initial_c))],
        [FLOAT32] * 3,
        attrs | _encode_activations(ctx, cell) | {"cell": cell, "output_ranks": [4, 3, 3]},
        hidden_params | {"peepholes": peepholes},
    )
    if ctx.attrs.get("layout"):
        y = ctx.emit("Transpose", y, perm=[2, 0, 1, 3])
    return [y, *map(swap_batch_axis, states)]


def _encode_activations(ctx: LoweringContext, cell: str) -> dict[str, Any]:
    """Each activation that takes an alpha or a beta consumes the next one that the node lists."""
    defaults = _DEFAULT_ACTIVATIONS[cell] * (2 if ctx.attrs["direction"] == "bidirectional" else 1)
    names = [name.lower() for name in ctx.attrs.get("activations") or defaults]
    if cell == "rnn" and len(names) == 2:  # ONNX's default has two entries for any direction
        del names[len(defaults) :]
    ctx.require(
        len(names) == len(defaults), f"activations has {len(names)} entries, not {len(defaults)}"
    )
    parameter_iterators = [
        iter(np.ravel(ctx.attrs.get(f"activation_{x}", ()))) for x in ("alpha", "beta")
    ]
    parameters = np.zeros((2, len(names)), FLOAT32)
    for index, name in enumerate(names):
        if name not in _ACTIVATIONS:
            raise ModelError(f"activation {name!r} is not one of {', '.join(_ACTIVATIONS)}")
        for row, default in enumerate(_ACTIVATIONS[name]):
            parameters[row, index] = next(parameter_iterators[row], default)
    function_indices = [list(_ACTIVATIONS).index(name) for name in names]
    return {"activations": function_indices, "alphas": parameters[0], "betas": parameters[1]}
