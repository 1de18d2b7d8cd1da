#include "qops/layers.h"

#include "base/float_mode.h"
#include "ops/arguments.h"
#include "ops/layer/layer_plan.h"

namespace qops {
namespace {

std::shared_ptr<const LayerDefinition> make_definition(const Tensor& weight, const QParams* params,
                                                       const Tensor& bias,
                                                       const ConvOptions* options) {
  const StandardFloatMode float_mode;
  require(bool(weight), "weight is missing");
  require(weight.rank() == (options ? 4 : 2), "weight must have shape ",
          options ? "[out, in / groups, h, w]" : "[out, in]", ", not ", weight.shape());
  const ConvOptions conv_options = options ? *options : ConvOptions();
  return std::make_shared<const LayerDefinition>(
      std::make_shared<const PackedWeights>(weight, params, conv_options), params, bias,
      conv_options.padding);
}

std::shared_ptr<const LayerDefinition> make_block_definition(const BlockQTensor& weight,
                                                             const Tensor& bias) {
  return std::make_shared<const LayerDefinition>(
      std::make_shared<const PackedWeights>(std::make_shared<const BlockMatrix>(weight), true),
      nullptr, bias);
}

Tensor run_layer(const LayerDefinition& layer, const Tensor& x,
                 const std::optional<QParams>& params, const LayerOutput& output) {
  const StandardFloatMode float_mode;
  if (output.params) require_per_tensor(*output.params, "out_params");
  // With output.params, a float layer's result is quantized in a separate pass.
  const bool quantizes_output = !layer.is_quantized() && output.params;
  const LayerPlan plan(
      layer, {params},
      OutputFormat::from_params(quantizes_output ? std::nullopt : output.params, output.clamp));
  const Dims shape = plan.compute_output_shape(x);
  if (output.out)
    validate_output(output.out, OutputFormat::from_params(output.params).dtype, shape, {&x});
  LayerCall call = {quantizes_output ? Tensor() : output.out};
  if (!call.out && !layer.is_quantized() && !layer.weights->is_linear() &&
      (x.is_contiguous() || x.stride(1) != 1)) {
    call.out = Tensor::empty(DType::float32, shape);
  }
  const Tensor y = plan.run(x, call).y;
  return quantizes_output ? quantize(y, *output.params, Rounding::half_even, output.out).data : y;
}

}  // namespace

Tensor Layer::operator()(const Tensor& x, const LayerOutput& output) const {
  return run_layer(*definition_, x, std::nullopt, output);
}

Tensor Layer::operator()(const QTensor& x, const LayerOutput& output) const {
  validate_qtensor(x, "x");
  return run_layer(*definition_, x.data, x.params, output);
}

Linear::Linear(const Tensor& weight, const Tensor& bias)
    : Layer(make_definition(weight, nullptr, bias, nullptr)) {}

Linear::Linear(const QTensor& weight, const Tensor& bias)
    : Layer(make_definition(weight.data, &weight.params, bias, nullptr)) {}

Linear::Linear(const BlockQTensor& weight, const Tensor& bias)
    : Layer(make_block_definition(weight, bias)) {}

Conv2d::Conv2d(const Tensor& weight, const Tensor& bias, const ConvOptions& options)
    : Layer(make_definition(weight, nullptr, bias, &options)) {}

Conv2d::Conv2d(const QTensor& weight, const Tensor& bias, const ConvOptions& options)
    : Layer(make_definition(weight.data, &weight.params, bias, &options)) {}

}  // namespace qops
