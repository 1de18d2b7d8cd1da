// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.
#include "ops/quantize/quantize.h"

#include "base/check.h"
#include "ops/elementwise/elementwise.h"
#include "runtime/operator.h"

namespace qops {
namespace {

BroadcastParams read_params(const Attributes& attributes, const std::string& prefix) {
  return {attributes.get_tensor(prefix + "_scale"), attributes.get_tensor(prefix + "_zero_point"),
          attributes.get_integer("axis")};
}

bool is_quantized_type(DType dtype) {
  return is_8bit(dtype) || dtype == DType::uint16 || dtype == DType::int16;
}

Operator create_quantize(const Attributes& attributes) {
  const BroadcastParams params = read_params(attributes, "y");
  require<TypeError>(is_quantized_type(params.dtype()),
                     "y_zero_point must be uint8, int8, uint16 or int16, not ", params.dtype());
  return [params](OpContext& context) {
    const Tensor x = cast(context.get_input(0), DType::float32);
    Tensor y = Tensor::empty_like(x, params.dtype());
    quantize_into(y, x, params.get_scales(x), params.get_zero_points(x));
    context.set_output(std::move(y));
  };
}

const Registration kQuantize({.name = "QuantizeLinear",
                              .inputs = {"x"},
                              .attributes = attribute::qparams("y", true) +
                                            AttributeSchemas{attribute::integer("axis", 1)},
                              .traits = {Trait::elementwise},
                              .rank_rule = RankRule::broadcast},
                             create_quantize);

Operator create_dequantize(const Attributes& attributes) {
  const BroadcastParams params = read_params(attributes, "x");
  require<TypeError>(is_quantized_type(params.dtype()) || params.dtype() == DType::int32,
                     "x_zero_point must be uint8, int8, uint16, int16 or int32, not ",
                     params.dtype());
  return [params](OpContext& context) {
    const Tensor& x = context.get_input(0);
    require_dtype(x, params.dtype(), "x");
    Tensor y = Tensor::empty_like(x, DType::float32);
    dequantize_into(y, x, params.get_scales(x), params.get_zero_points(x));
    context.set_output(std::move(y));
  };
}

const Registration kDequantize({.name = "DequantizeLinear",
                                .inputs = {"x"},
                                .attributes = attribute::qparams("x", true) +
                                              AttributeSchemas{attribute::integer("axis", 1)},
                                .traits = {Trait::elementwise},
                                .rank_rule = RankRule::broadcast},
                               create_dequantize);

Operator create_dynamic_quantize(const Attributes&) {
  return [](OpContext& context) {
    const Tensor& x = context.get_input(0);
    require_dtype(x, DType::float32, "x");
    const DynamicParams params = choose_dynamic_params(compute_value_range(x));
    context.set_output(quantize_dynamic(x, params), 0);
    context.set_output(Tensor::scalar(params.scale), 1);
    context.set_output(Tensor::scalar(static_cast<uint8_t>(params.zero_point)), 2);
  };
}

const Registration kDynamicQuantize({.name = "DynamicQuantizeLinear",
                                     .inputs = {"x"},
                                     .rank_rule = RankRule::first_input_then_scalars,
                                     .max_output_count = 3},
                                    create_dynamic_quantize);

}  // namespace
}  // namespace qops
