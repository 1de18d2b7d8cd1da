"""Every supported ONNX operator, by family. Importing a family registers its operators."""

from qops.onnx.operators import (  # noqa: F401
    attention,
    constants,
    elementwise,
    indexing,
    layers,
    microsoft_quantized,
    normalization,
    pooling,
    quantization,
    reductions,
    resize,
    rotary,
    shapes,
)
