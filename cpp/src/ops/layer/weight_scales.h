// Weights with a zero or negative scale, which pruning and constant folding leave in model files.
#pragma once

#include "qops/quantization.h"

namespace qops {

// Rewrites such weights with positive scales. The real values that they represent do not change.
class ScaleSigns {
 public:
  // `scales` has one element, or one for each index of the weight's `axis`. It may be empty.
  ScaleSigns(const std::vector<float>& scales, int axis);

  // The other methods return their argument unchanged if this is true.
  bool are_all_positive() const { return !signs_; }
  Tensor normalize_scales(const Tensor& scales) const;
  Tensor normalize_zero_points(const Tensor& zero_points) const;
  // Negates the weights of a negative scale, and sets those of a zero scale to the zero point.
  // `params` holds the normalized scales and zero points.
  Tensor normalize_weight(const Tensor& weight, const QParams& params) const;
  // Multiplies an int32 bias, whose unit includes the scale, by the signs. Keeps a float32 bias.
  Tensor normalize_bias(const Tensor& bias) const;

 private:
  int axis_;
  // The sign of each scale, as int32. Undefined if all are positive.
  Tensor signs_;
};

}  // namespace qops
