"""The rows of benchmarks/operators.py: each operator as qops, torch and ONNX Runtime run it.

Every engine gets the same values in the same layout, prepacks its weights, and allocates its result
in the timed call.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch.nn import functional

import qops
from graph_builder import GraphBuilder
from operator_peers import make_ort_call, make_ort_node_call, to_torch_qtensor
from qops import QParams, QTensor

A_PARAMS, B_PARAMS, Y_PARAMS = QParams(0.02, 120), QParams(0.03, 131), QParams(0.05, 125)
LAYOUTS = ["planar", "channels_last"]
rng = np.random.default_rng(0)
quantized_ops = torch.ops.quantized


@dataclass
class OperatorCase:
    """`calls` maps each engine to its call. `inputs` are the arrays that every call must read."""

    calls: dict[str, Callable[[], object]]
    inputs: list[np.ndarray]
    multiply_adds: int = 0


def make_random(shape, dtype, layout="planar"):
    """Return random values. Large arrays repeat 1,000,003 of them, to shorten the setup."""
    count = min(int(np.prod(shape)), 1_000_003)
    if dtype == np.float32:
        values = rng.standard_normal(count, np.float32)
    else:
        values = rng.integers(0, 256, count, np.uint8).astype(dtype)
    if layout == "channels_last":
        return np.moveaxis(np.resize(values, (shape[0], *shape[2:], shape[1])), -1, 1)
    return np.resize(values, shape)


def make_per_channel_params(count, axis, dtype=np.uint8):
    return QParams(rng.uniform(0.01, 0.03, count), 0 if dtype == np.int8 else 128, dtype, axis)


def make_case(qops_call, torch_call, ort_call, inputs, multiply_adds=0):
    return OperatorCase(
        {"qops": qops_call, "torch": torch_call, "onnxruntime": ort_call}, inputs, multiply_adds
    )


def make_conversion_case(direction, shape, layout="planar", axis=None):
    params = A_PARAMS if axis is None else make_per_channel_params(shape[axis], axis)
    x = make_random(shape, np.float32 if direction == "quantize" else np.uint8, layout)
    # An elementwise node reads channels-last memory as an NHWC tensor.
    contiguous_array, contiguous_axis = (x, 1) if layout == "planar" else (np.moveaxis(x, 1, -1), 3)
    ort_call = make_ort_node_call(
        f"{direction.title()}Linear", [contiguous_array], [params], axis=contiguous_axis
    )
    if direction == "dequantize":
        q = QTensor(x, params)
        return make_case(partial(qops.dequantize, q), to_torch_qtensor(q).dequantize, ort_call, [x])
    torch_result, tensor = to_torch_qtensor(qops.quantize(x, params)), torch.from_numpy(x)
    if axis is None:
        torch_call = partial(
            torch.quantize_per_tensor,
            tensor,
            float(A_PARAMS.scale),
            A_PARAMS.zero_point,
            torch_result.dtype,
        )
    else:
        scales_and_zero_points = (
            torch_result.q_per_channel_scales(),
            torch_result.q_per_channel_zero_points(),
        )
        torch_call = partial(
            torch.quantize_per_channel, tensor, *scales_and_zero_points, axis, torch_result.dtype
        )
    return make_case(partial(qops.quantize, x, params), torch_call, ort_call, [x])


def make_choose_qparams_case(shape):
    x, graph = make_random(shape, np.float32), GraphBuilder()
    source = graph.add_input(x)
    ort_call = make_ort_call(
        graph, graph.add_node("ReduceMin", source), graph.add_node("ReduceMax", source)
    )
    return make_case(partial(qops.choose_qparams, x), torch.from_numpy(x).aminmax, ort_call, [x])


def make_lround_case(shape):
    x, graph = make_random(shape, np.float32), GraphBuilder()
    ort_call = make_ort_call(
        graph, graph.add_node("Cast", graph.add_node("Round", graph.add_input(x)), to=7)
    )
    tensor = torch.from_numpy(x)
    return make_case(partial(qops.lround, x), lambda: tensor.round().long(), ort_call, [x])


def make_binary_case(name, shape, layout="planar", b_shape=None):
    a = QTensor(make_random(shape, np.uint8, layout), A_PARAMS)
    b = QTensor(make_random(b_shape or shape, np.uint8, layout), B_PARAMS)
    graph = GraphBuilder()
    left, right = (
        graph.add_input(q.data if layout == "planar" else np.moveaxis(q.data, 1, -1))
        for q in (a, b)
    )
    ort_call = make_ort_call(
        graph,
        graph.add_node(
            f"com.microsoft.QLinear{name.title()}", left, A_PARAMS, right, B_PARAMS, Y_PARAMS
        ),
    )
    operands = to_torch_qtensor(a), to_torch_qtensor(b), float(Y_PARAMS.scale), Y_PARAMS.zero_point
    torch_call = partial(getattr(quantized_ops, name), *operands)
    return make_case(
        partial(getattr(qops, name), a, b, Y_PARAMS), torch_call, ort_call, [a.data, b.data]
    )


def make_requantize_case(shape, is_quantized_output):
    acc, offsets = make_random(shape, np.int32), make_random(shape[1:], np.int32)
    b_params = make_per_channel_params(shape[1], 1, np.int8)
    bias = make_random(shape[1:], np.float32)
    y = Y_PARAMS if is_quantized_output else None
    # The peers have no such operator, so they get its constants folded into a multiply and an add.
    scale = A_PARAMS.scale * b_params.scale
    shift = bias - np.float32(A_PARAMS.zero_point * offsets) * scale
    graph = GraphBuilder()
    float_result = graph.add_node(
        "Add",
        graph.add_node("Mul", graph.add_node("Cast", graph.add_input(acc), to=1), scale),
        shift,
    )
    ort_call = make_ort_call(
        graph,
        graph.add_node("QuantizeLinear", float_result, Y_PARAMS)
        if is_quantized_output
        else float_result,
    )
    torch_operands = [torch.from_numpy(x) for x in (shift, acc, scale)]

    def run_torch():
        float_result = torch.addcmul(
            torch_operands[0], torch_operands[1].float(), torch_operands[2]
        )
        return (
            torch.quantize_per_tensor(float_result, 0.05, 125, torch.quint8)
            if is_quantized_output
            else float_result
        )

    qops_call = partial(qops.requantize, acc, A_PARAMS, b_params, y, col_offsets=offsets, bias=bias)
    return make_case(qops_call, run_torch, ort_call, [acc])


def make_pool_case(kind, dtype, shape, layout, kernel_size=None, stride=None, padding=0):
    data = make_random(shape, dtype, layout)
    x = data if dtype == np.float32 else QTensor(data, A_PARAMS)
    tensor = torch.from_numpy(data) if dtype == np.float32 else to_torch_qtensor(x)
    if kind == "global_avg":
        qops_call = partial(qops.global_avg_pool2d, x)
        torch_call = partial(functional.adaptive_avg_pool2d, tensor, 1)
        op, window = "GlobalAveragePool", {}
    else:
        qops_call = partial(
            getattr(qops, f"{kind}_pool2d"), x, kernel_size, stride=stride, padding=padding
        )
        torch_call = partial(
            getattr(functional, f"{kind}_pool2d"), tensor, kernel_size, stride, padding
        )
        op = "MaxPool" if kind == "max" else "AveragePool"
        window = {"kernel_shape": [kernel_size] * 2, "strides": [stride] * 2, "pads": [padding] * 4}
        window |= {"count_include_pad": 1} if kind == "avg" else {}
    if dtype == np.float32 or (kind == "max" and layout == "planar"):
        ort_call = make_ort_node_call(op, [data], [], **window)
    else:
        contiguous_array = data if layout == "planar" else np.moveaxis(data, 1, -1)
        if kind == "max":
            ort_call = make_ort_node_call(
                "com.microsoft.NhwcMaxPool", [contiguous_array], [], **window
            )
        else:
            window["channels_last"] = int(layout != "planar")
            ort_call = make_ort_node_call(
                f"com.microsoft.QLinear{op}", [contiguous_array], [A_PARAMS, A_PARAMS], **window
            )
    return make_case(qops_call, torch_call, ort_call, [data])


def make_matmul_int_case(m, k, n):
    a, b = make_random((m, k), np.uint8), make_random((k, n), np.int8)
    torch_call = partial(torch._int_mm, torch.from_numpy(a.view(np.int8)), torch.from_numpy(b))
    ort_call = make_ort_node_call("MatMulInteger", [a, b], [])
    return make_case(partial(qops.matmul_int, a, b), torch_call, ort_call, [a, b], m * k * n)


def make_layer_operands(kind, shape, weight_shape, layout="planar"):
    """Return (input, weight, bias) for qops, and the same three as torch tensors."""
    x = make_random(shape, np.uint8 if kind == "uint8" else np.float32, layout)
    weight = make_random(weight_shape, np.float32)
    if kind != "float":
        weight = qops.quantize(weight, make_per_channel_params(weight_shape[0], 0, np.int8))
    operands = (
        QTensor(x, A_PARAMS) if kind == "uint8" else x,
        weight,
        make_random(weight_shape[:1], np.float32),
    )
    return operands, [
        to_torch_qtensor(v) if isinstance(v, QTensor) else torch.from_numpy(v) for v in operands
    ]


def make_linear_case(kind, m, k, n):
    (x, weight, bias), torch_operands = make_layer_operands(kind, (m, k), (n, k))
    if kind == "float":
        torch_call = partial(functional.linear, *torch_operands)
        ort_call = make_ort_node_call("Gemm", [x], [weight.T, bias])
    elif kind == "dynamic":
        torch_call = partial(
            quantized_ops.linear_dynamic,
            torch_operands[0],
            quantized_ops.linear_prepack(*torch_operands[1:]),
        )
        constants = [weight.data.T, weight.params, bias]
        ort_call = make_ort_node_call("com.microsoft.DynamicQuantizeMatMul", [x], constants)
    else:
        packed_weights = quantized_ops.linear_prepack(*torch_operands[1:])
        torch_call = partial(
            quantized_ops.linear,
            torch_operands[0],
            packed_weights,
            float(Y_PARAMS.scale),
            Y_PARAMS.zero_point,
        )
        ort_call = make_ort_node_call(
            "QLinearMatMul", [x.data], [A_PARAMS, weight.data.T, weight.params, Y_PARAMS]
        )
    qops_call = partial(qops.Linear(weight, bias), x, Y_PARAMS if kind == "uint8" else None)
    return make_case(qops_call, torch_call, ort_call, [], m * k * n)


def make_conv2d_case(kind, shape, layout, output_channels, kernel_size, stride=1, groups=1):
    weight_shape = (output_channels, shape[1] // groups, kernel_size, kernel_size)
    padding = kernel_size // 2
    (x, weight, bias), torch_operands = make_layer_operands(kind, shape, weight_shape, layout)
    options = [stride] * 2, [padding] * 2, [1, 1], groups
    window = {"strides": [stride] * 2, "pads": [padding] * 4, "group": groups}
    if kind == "float":
        torch_call = partial(functional.conv2d, *torch_operands, *options)
        ort_call = make_ort_node_call("Conv", [x], [weight, bias], **window)
    else:
        packed_weights = quantized_ops.conv2d_prepack(*torch_operands[1:], *options)
        torch_call = partial(
            quantized_ops.conv2d,
            torch_operands[0],
            packed_weights,
            float(Y_PARAMS.scale),
            Y_PARAMS.zero_point,
        )
        constants = [
            A_PARAMS,
            weight.data,
            weight.params,
            Y_PARAMS,
            make_random([output_channels], np.int32),
        ]
        ort_call = make_ort_node_call("QLinearConv", [x.data], constants, **window)
    layer = qops.Conv2d(weight, bias, stride=stride, padding=padding, groups=groups)
    qops_call = partial(layer, x, Y_PARAMS if kind == "uint8" else None)
    return make_case(
        qops_call,
        torch_call,
        ort_call,
        [],
        int(np.prod(qops_call().shape) * np.prod(weight_shape[1:])),
    )


def format_case_name(*parts):
    return " ".join("x".join(map(str, p)) if isinstance(p, tuple) else str(p) for p in parts)


def generate_cases() -> Iterator[tuple[str, Callable[[], OperatorCase]]]:
    """Yield each row's name, and a function that builds its OperatorCase."""
    for size in 100, 1000, 10_007, 100_003, 1_000_003, 10_000_019, 100_000_007:
        for direction in "quantize", "dequantize":
            yield (
                format_case_name(direction, size),
                partial(make_conversion_case, direction, (size,)),
            )
        for name in "add", "mul":
            yield format_case_name(name, size), partial(make_binary_case, name, (size,))
        yield format_case_name("choose_qparams", size), partial(make_choose_qparams_case, (size,))
        yield format_case_name("lround", size), partial(make_lround_case, (size,))
    for shape in (10, 100), (33, 1001), (3136, 24), (128, 3072), (10_000, 10_001):
        for kind in "uint8", "float":
            yield (
                format_case_name("requantize", kind, shape),
                partial(make_requantize_case, shape, kind == "uint8"),
            )
    for layout in LAYOUTS:
        yield from generate_image_cases(layout)
    for shape in (1, 1280, 1000), (16, 384, 384), (37, 301, 203), (128, 768, 3072), (3136, 24, 144):
        yield format_case_name("matmul_int", shape), partial(make_matmul_int_case, *shape)
        for kind in "uint8", "dynamic", "float":
            yield format_case_name("Linear", kind, shape), partial(make_linear_case, kind, *shape)


def generate_image_cases(layout):
    for shape in (1, 3, 225, 223), (1, 72, 28, 28), (2, 961, 7, 7):
        for direction in "quantize", "dequantize":
            yield (
                format_case_name(direction, "axis", shape, layout),
                partial(make_conversion_case, direction, shape, layout, 1),
            )
        yield (
            format_case_name("mul broadcast", shape, layout),
            partial(make_binary_case, "mul", shape, layout, (*shape[:2], 1, 1)),
        )
    for kind, dtype in ("uint8", np.uint8), ("float", np.float32):
        for shape in (1, 10, 10, 10), (1, 1280, 7, 7), (2, 75, 29, 27), (128, 256, 56, 56):
            name = format_case_name("global_avg_pool2d", kind, shape, layout)
            yield name, partial(make_pool_case, "global_avg", dtype, shape, layout)
        for shape, kernel_size, stride, padding in [
            ((1, 10, 10, 10), 2, 2, 0),
            ((1, 64, 112, 112), 3, 2, 1),
            ((1, 3, 225, 223), 2, 2, 0),
            ((2, 131, 13, 13), 3, 1, 1),
            ((1, 37, 61, 59), 5, 3, 2),
            ((128, 64, 112, 112), 2, 2, 0),
        ]:
            for op in "avg", "max":
                name = format_case_name(
                    f"{op}_pool2d", kind, shape, f"k{kernel_size}s{stride}", layout
                )
                yield (
                    name,
                    partial(make_pool_case, op, dtype, shape, layout, kernel_size, stride, padding),
                )
        for shape, output_channels, kernel_size, stride, groups in [
            ((1, 3, 224, 224), 32, 3, 2, 1),
            ((1, 64, 56, 56), 64, 3, 1, 1),
            ((1, 96, 14, 14), 576, 1, 1, 1),
            ((2, 35, 19, 17), 70, 3, 1, 5),
            ((1, 32, 112, 112), 32, 3, 1, 32),
            ((1, 96, 112, 112), 96, 3, 2, 96),
            ((1, 960, 7, 7), 960, 3, 1, 960),
            ((1, 120, 28, 28), 120, 5, 1, 120),
            ((1, 672, 14, 14), 672, 5, 2, 672),
        ]:
            layer_label = (
                "depthwise" if groups == output_channels else f"to {output_channels} g{groups}"
            )
            name = format_case_name(
                "Conv2d", kind, shape, layer_label, f"k{kernel_size}s{stride}", layout
            )
            yield (
                name,
                partial(
                    make_conv2d_case,
                    kind,
                    shape,
                    layout,
                    output_channels,
                    kernel_size,
                    stride,
                    groups,
                ),
            )
