// Converts the public API's arguments to those of the output stage.
#pragma once

#include "base/check.h"
#include "kernels/requantize.h"
#include "ops/arguments.h"
#include "ops/movement/copy.h"

namespace qops {

// Validates `bias` and returns it contiguous, or undefined if it is undefined.
inline Tensor prepare_bias(const Tensor& bias, int64_t column_count) {
  if (!bias) return {};
  require<TypeError>(bias.dtype() == DType::float32 || bias.dtype() == DType::int32,
                     "bias must be float32 or int32, not ", bias.dtype());
  require(bias.shape() == Dims{column_count}, "bias must have shape [", column_count, "], not ",
          bias.shape());
  return make_contiguous(bias);
}

inline ScaleParams make_scale_params(float lhs_scale, const float* rhs_scales,
                                     const std::optional<QParams>& output_params,
                                     const Tensor& bias) {
  const bool is_integer = bias.dtype() == DType::int32;
  return {lhs_scale, output_params ? output_params->scale() : 1, rhs_scales,
          is_integer ? bias.data<int32_t>() : nullptr, is_integer ? nullptr : bias.data<float>()};
}

inline QuantizedRange make_quantized_range(const QParams& params, const Clamp& clamp) {
  const Clamp bounds = quantize_clamp(clamp, params);
  const auto add_zero_point = [&](float offset) {
    return static_cast<uint8_t>(static_cast<int>(offset) + get_unsigned_zero_point(params));
  };
  return {add_zero_point(0), add_zero_point(bounds.min), add_zero_point(bounds.max),
          get_sign_xor_mask(params.dtype())};
}

}  // namespace qops
