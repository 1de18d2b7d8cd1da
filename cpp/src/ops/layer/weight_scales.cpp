#include "ops/layer/weight_scales.h"

#include <algorithm>

#include "ops/arguments.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"
#include "ops/quantize/quantize.h"

namespace qops {
namespace {

// Replaces a scale of 0. Those weights are all zero, so the value only has to be positive and to
// keep the multiplier finite.
constexpr float kPrunedScale = 0x1p-60f;

Tensor make_sign_mask(const Tensor& signs, int32_t sign) {
  return binary(BinaryOp::equal, signs, Tensor::scalar(sign));
}

// Inverting every bit of two integers negates their difference.
Tensor negate_where_scale_is_negative(const Tensor& values, const Tensor& signs) {
  return where(make_sign_mask(signs, -1),
               binary(BinaryOp::sub, make_scalar(values.dtype(), -1), values), values);
}

Tensor flatten_tensor(const Tensor& x) { return reshape(x, {x.size()}); }

}  // namespace

ScaleSigns::ScaleSigns(const std::vector<float>& scales, int axis) : axis_(axis) {
  if (std::ranges::none_of(scales, [](float scale) { return scale <= 0; })) return;
  signs_ = Tensor::empty(DType::int32, {std::ssize(scales)});
  std::ranges::transform(scales, signs_.data<int32_t>(),
                         [](float scale) { return (scale > 0) - (scale < 0); });
}

Tensor ScaleSigns::normalize_scales(const Tensor& scales) const {
  if (!signs_) return scales;
  return where(make_sign_mask(signs_, 0), Tensor::scalar(kPrunedScale),
               unary({UnaryFunction::abs}, flatten_tensor(scales)));
}

Tensor ScaleSigns::normalize_zero_points(const Tensor& zero_points) const {
  return signs_ ? negate_where_scale_is_negative(flatten_tensor(zero_points), signs_) : zero_points;
}

Tensor ScaleSigns::normalize_weight(const Tensor& weight, const QParams& params) const {
  if (!signs_) return weight;
  validate_qtensor({weight, params}, "weight");
  const Tensor signs = broadcast_along_axis(signs_, axis_, weight.shape());
  const Tensor zero_points = cast({params.zero_points(), {params.count()}}, weight.dtype());
  return where(make_sign_mask(signs, 0), broadcast_along_axis(zero_points, axis_, weight.shape()),
               negate_where_scale_is_negative(weight, signs));
}

Tensor ScaleSigns::normalize_bias(const Tensor& bias) const {
  return signs_ && bias && bias.dtype() == DType::int32 ? binary(BinaryOp::mul, bias, signs_)
                                                        : bias;
}

}  // namespace qops
