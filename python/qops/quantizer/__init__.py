"""Post-training quantization: from a float ONNX file to a standard int8 one.

- ModelEditor (editor): the ONNX graph that is rewritten and saved.
- Layer (layers): a Conv, Gemm or MatMul with a constant weight.
- SampleSet (samples): the bounded sets of calibration and held-out feeds.
- Simulator: runs the float graph node by node, with any nodes replaced by quantized ones.
- ChannelStatistics (statistics): the range, mean and variance of each channel of a tensor.
- ActivationParams (activation_params): an activation's smoothing multipliers, scale and zero point.
- NoiseMeter (noise): the noise-to-signal ratios of the outputs and of their channels.
- Plan, PlanSearch (search): the tensors to quantize, chosen by their noise at the outputs.
- QuantizationReport (report): what `quantize_model` (driver) returns.

Values that reach the file come only from qops's kernels and from NumPy's correctly rounded
arithmetic in a fixed order. BLAS and libm results vary among machines, so neither is used.
"""
