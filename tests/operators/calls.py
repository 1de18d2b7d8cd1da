"""One call of each operator, for the tests that apply to every operator."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import qops
from operators.support import (
    make_random_bytes,
    make_random_floats,
    make_random_params,
    make_random_qtensor,
)
from qops import QParams, QTensor


@dataclass
class OperatorCall:
    """`run` takes `arrays` as positional arguments, and also `out=` if `accepts_out`."""

    run: Callable
    arrays: list
    accepts_out: bool = True


def make_calls(shape):
    """Return, by name, calls on [N, C, H, W] images of `shape`, or on their pixels as rows."""
    rng = np.random.default_rng(0)
    batch_size, channels, height, width = shape
    matrix_shape = (batch_size * height * width, channels)
    float_image, image = make_random_floats(rng, shape), make_random_bytes(rng, shape, np.uint8)
    signed_image = make_random_bytes(rng, shape, np.int8)
    input_params, out_params = QParams(0.02, 120), QParams(0.3, 100)
    per_channel_params = make_random_params(rng, np.int8, axis=1, count=channels)
    bias = make_random_floats(rng, channels)

    def make_binary_function(operator):
        return lambda a, b, **out: operator(
            QTensor(a, input_params), QTensor(b, input_params), out_params, **out
        )

    def make_layer_call(layer_class, x, weight_shape, is_weight_quantized=True, **options):
        weight = make_random_qtensor(rng, weight_shape, np.int8, axis=0)

        def run_layer(x, values, bias, **out):
            layer = layer_class(
                QTensor(values, weight.params) if is_weight_quantized else values, bias, **options
            )
            return (
                layer(QTensor(x, input_params), out_params, **out)
                if is_input_quantized
                else layer(x, **out)
            )

        is_input_quantized = x.dtype == np.uint8
        return OperatorCall(
            run_layer,
            [
                x,
                weight.data if is_weight_quantized else make_random_floats(rng, weight_shape),
                bias,
            ],
        )

    def make_pool_call(operator, x, *arguments, **options):
        def run_pool(data):
            return operator(
                QTensor(data, input_params) if x.dtype == np.uint8 else data, *arguments, **options
            )

        return OperatorCall(run_pool, [x], False)

    def run_requantize(acc, row_offsets, col_offsets, bias, **out):
        offsets = {"row_offsets": row_offsets, "col_offsets": col_offsets}
        return qops.requantize(
            acc, input_params, per_channel_params, out_params, **offsets, bias=bias, **out
        )

    accumulator_arrays = [
        rng.integers(-999, 999, size, np.int32)
        for size in (matrix_shape, matrix_shape[0], channels)
    ]
    matrices = [image.reshape(matrix_shape), make_random_bytes(rng, (channels, 5), np.int8)]
    calls_by_name = {
        "choose_qparams": OperatorCall(
            lambda x: np.array(qops.choose_qparams(x).scale), [float_image], False
        ),
        "choose_qparams axis": OperatorCall(
            lambda x: qops.choose_qparams(x, axis=1).scale, [float_image], False
        ),
        "quantize": OperatorCall(
            lambda x, **out: qops.quantize(x, input_params, **out), [float_image]
        ),
        "quantize axis": OperatorCall(
            lambda x, **out: qops.quantize(x, per_channel_params, **out), [float_image]
        ),
        "dequantize": OperatorCall(
            lambda q, **out: qops.dequantize(QTensor(q, input_params), **out), [image]
        ),
        "dequantize axis": OperatorCall(
            lambda q, **out: qops.dequantize(QTensor(q, per_channel_params), **out), [signed_image]
        ),
        "lround": OperatorCall(qops.lround, [9 * float_image], False),
        "add": OperatorCall(make_binary_function(qops.add), [image, signed_image.view(np.uint8)]),
        "mul": OperatorCall(
            make_binary_function(qops.mul),
            [image, make_random_bytes(rng, (batch_size, channels, 1, 1), np.uint8)],
        ),
        "requantize": OperatorCall(run_requantize, [*accumulator_arrays, bias]),
        "matmul_int": OperatorCall(qops.matmul_int, matrices, False),
    }
    for mode, x in ("uint8", image), ("float", float_image):
        calls_by_name[f"avg_pool2d {mode}"] = make_pool_call(
            qops.avg_pool2d, x, 3, stride=1, padding=1
        )
        calls_by_name[f"max_pool2d {mode}"] = make_pool_call(
            qops.max_pool2d, x, 3, stride=2, padding=1
        )
        calls_by_name[f"global_avg_pool2d {mode}"] = make_pool_call(qops.global_avg_pool2d, x)
    for mode, x, is_weight_quantized in (
        ("uint8", image, 1),
        ("dynamic", float_image, 1),
        ("float", float_image, 0),
    ):
        matrix_weight_shape = (channels, channels)
        calls_by_name[f"Linear {mode}"] = make_layer_call(
            qops.Linear, x.reshape(matrix_shape), matrix_weight_shape, is_weight_quantized
        )
        calls_by_name[f"pointwise {mode}"] = make_layer_call(
            qops.Conv2d, x, (*matrix_weight_shape, 1, 1), is_weight_quantized
        )
        calls_by_name[f"3x3 {mode}"] = make_layer_call(
            qops.Conv2d, x, (*matrix_weight_shape, 3, 3), is_weight_quantized, padding=1
        )
        for size, stride in (3, 1), (5, 2):
            options = {"groups": channels, "padding": size // 2, "stride": stride}
            weight_shape = (channels, 1, size, size)
            calls_by_name[f"depthwise {size} {mode}"] = make_layer_call(
                qops.Conv2d, x, weight_shape, is_weight_quantized, **options
            )
    return calls_by_name


CALL_NAMES = list(make_calls((1, 1, 1, 1)))
