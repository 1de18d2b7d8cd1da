"""One-node RNN, GRU and LSTM models. Each builder returns a model and its feed."""

import numpy as np

from onnx_models.model_helpers import make_model, make_node, make_random_array

GATE_COUNTS = {"RNN": 1, "GRU": 3, "LSTM": 4}
INPUT_SIZE = 7


def build_recurrent_model(
    op,
    *,
    step_count=5,
    batch_size=3,
    hidden_size=11,
    omit="",
    lengths=None,
    weight_dtype=None,
    per_column=True,
    **attributes,
):
    """`omit` names optional inputs. A `weight_dtype` makes the LSTM a DynamicQuantizeLSTM."""
    rng = np.random.default_rng(0)
    direction_count = 2 if attributes.get("direction") == "bidirectional" else 1
    column_count = GATE_COUNTS[op] * hidden_size

    def make_floats(*shape):
        return make_random_array(rng, np.float32, *shape)

    feed = {
        "x": make_floats(step_count, batch_size, INPUT_SIZE),
        "h": make_floats(direction_count, batch_size, hidden_size),
        "c": make_floats(direction_count, batch_size, hidden_size),
        "lengths": np.array(lengths or [], np.int32),
    }
    constants = {
        "w": make_floats(direction_count, column_count, INPUT_SIZE) / 3,
        "r": make_floats(direction_count, column_count, hidden_size) / hidden_size**0.5 / 2,
        "b": make_floats(direction_count, 2 * column_count) / 3,
        "p": make_floats(direction_count, 3 * hidden_size) / 3,
    }
    names = ["x", "w", "r", "b", "lengths", "h"] + ["c", "p"] * (op == "LSTM")
    outputs = "y y_h y_c" if op == "LSTM" else "y y_h"
    if weight_dtype:
        op = "com.microsoft.DynamicQuantizeLSTM"
        shape = (direction_count, column_count) if per_column else (direction_count,)
        for name in "wr":
            # 7-bit weights, whose products ONNX Runtime computes exactly on every CPU.
            zero_point = 0 if weight_dtype == np.int8 else 70
            values = rng.integers(-63, 64, constants[name].swapaxes(1, 2).shape) + zero_point
            constants[name] = values.astype(weight_dtype)
            constants[f"{name}_scale"] = rng.uniform(0.002, 0.005, shape).astype(np.float32)
            constants[f"{name}_zero_point"] = np.full(shape, zero_point, weight_dtype)
            names += [f"{name}_scale", f"{name}_zero_point"]
    omitted_names = omit.split() + ["lengths"] * (lengths is None)
    names = ["" if name in omitted_names else name for name in names]
    feed, constants = (
        {k: x for k, x in arrays.items() if k in names} for arrays in (feed, constants)
    )
    nodes = [make_node(op, names, outputs, hidden_size=hidden_size, **attributes)]
    return make_model(nodes, feed, outputs, constants), feed


def build_recurrent_samples():
    return [
        build_recurrent_model("LSTM", direction="bidirectional", lengths=[5, 1, 3], clip=2.0),
        build_recurrent_model("GRU", direction="reverse"),
        build_recurrent_model("LSTM", batch_size=1, weight_dtype=np.uint8),
    ]
