"""Quantized CPU operators and an int8 ONNX runtime.

- QParams, QTensor: quantization parameters, and an 8-bit array that carries them.
- BlockQTensor: a weight of 2, 4 or 8 bits with a scale for each block of a row.
- Linear, Conv2d: layers whose weights are packed once. The other operators are functions.
- InferenceSession: a compiled ONNX model, configured by SessionOptions and RunOptions.
- quantize_model: writes the int8 version of a float ONNX model.
- ModelError and its subclasses: what loading a model raises.
"""

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from qops.accumulators import matmul_int, requantize
from qops.blocks import BlockQTensor, quantize_blocks
from qops.cpu import available_isas, get_isa, get_num_threads, set_isa, set_num_threads
from qops.elementwise import add, choose_qparams, dequantize, lround, mul, quantize
from qops.layers import Conv2d, Linear
from qops.pooling import avg_pool2d, global_avg_pool2d, max_pool2d
from qops.tensors import QParams, QTensor

__version__ = "0.1.0"

with suppress(ImportError):  # threadpoolctl is optional
    import_module("qops._threadpoolctl")

__all__ = [
    "BlockQTensor",
    "Conv2d",
    "DamagedModelError",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "Linear",
    "ModelError",
    "OrtValue",
    "QParams",
    "QTensor",
    "RunOptions",
    "RunTerminatedError",
    "SessionOptions",
    "UnsupportedModelError",
    "add",
    "available_isas",
    "avg_pool2d",
    "choose_qparams",
    "dequantize",
    "get_available_providers",
    "get_device",
    "get_isa",
    "get_num_threads",
    "global_avg_pool2d",
    "lround",
    "matmul_int",
    "max_pool2d",
    "mul",
    "quantize",
    "quantize_blocks",
    "quantize_model",
    "replace_onnxruntime",
    "requantize",
    "set_isa",
    "set_num_threads",
]

# The model runtime loads on first use, so that the operators do not import protobuf.
_LAZY_MODULES = {
    "DamagedModelError": "qops.errors",
    "ExecutionMode": "qops.options",
    "GraphOptimizationLevel": "qops.options",
    "IOBinding": "qops.io_binding",
    "InferenceSession": "qops.session",
    "ModelError": "qops.errors",
    "OrtValue": "qops.ort_value",
    "RunOptions": "qops.options",
    "RunTerminatedError": "qops.errors",
    "SessionOptions": "qops.options",
    "UnsupportedModelError": "qops.errors",
    "get_available_providers": "qops.options",
    "get_device": "qops.options",
    "quantize_model": "qops.quantizer.driver",
    "replace_onnxruntime": "qops.drop_in",
}

if TYPE_CHECKING:
    from qops.drop_in import replace_onnxruntime
    from qops.errors import DamagedModelError, ModelError, RunTerminatedError, UnsupportedModelError
    from qops.io_binding import IOBinding
    from qops.options import (
        ExecutionMode,
        GraphOptimizationLevel,
        RunOptions,
        SessionOptions,
        get_available_providers,
        get_device,
    )
    from qops.ort_value import OrtValue
    from qops.quantizer.driver import quantize_model
    from qops.session import InferenceSession
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'qops' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_LAZY_MODULES[name]), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
