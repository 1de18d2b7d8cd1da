// Softmax and layer normalization of float32. Their results have the normalized axes innermost.
//
//   LayerNormOptions  the attributes of layer or RMS normalization
//   LayerNormResult   the output and its statistics
#pragma once

#include "qops/tensor.h"

namespace qops {

Tensor softmax(const Tensor& x, int64_t axis);
Tensor log_softmax(const Tensor& x, int64_t axis);

struct LayerNormOptions {
  // This axis and all later ones are normalized together.
  int64_t axis;
  float epsilon;
  // False for RMS normalization.
  bool is_centered;
  bool returns_statistics = false;
};

struct LayerNormResult {
  Tensor y, mean, inverse_standard_deviation;
};

// `scale` and the optional `bias` broadcast to x.
LayerNormResult layer_norm(const Tensor& x, const Tensor& scale, const Tensor& bias,
                           const LayerNormOptions& options);

}  // namespace qops
