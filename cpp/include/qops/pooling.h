// Average and max pooling of [N, C, H, W] images. Planar and channels-last memory give the same
// values, and the result has the memory order of the input.
#pragma once

#include <array>

#include "qops/quantization.h"

namespace qops {

struct PoolWindow {
  std::array<int64_t, 2> kernel;
  // The default is the kernel's size.
  std::optional<std::array<int64_t, 2>> stride = std::nullopt;
  // Top, left, bottom, right. Each is smaller than the window.
  std::array<int64_t, 4> padding = {0, 0, 0, 0};
  std::array<int64_t, 2> dilation = {1, 1};
  // Keeps a last window that overhangs the padding, unless it would start beyond the image.
  bool ceil_mode = false;
};

struct AverageOptions {
  // Whether padding counts in the divisor. An overhang from ceil_mode never does.
  bool count_include_pad = true;
  Clamp clamp;
};

// Quantized averages take per-tensor parameters, and keep them unless given `out_params`.
Tensor avg_pool2d(const Tensor& x, const PoolWindow& window, const AverageOptions& options = {});
QTensor avg_pool2d(const QTensor& x, const PoolWindow& window, const AverageOptions& options = {},
                   const std::optional<QParams>& out_params = std::nullopt);

// Returns [N, C, 1, 1].
Tensor global_avg_pool2d(const Tensor& x, Clamp clamp = {});
QTensor global_avg_pool2d(const QTensor& x, Clamp clamp = {},
                          const std::optional<QParams>& out_params = std::nullopt);

// float32, uint8 or int8. Padding is ignored, and NaN propagates.
Tensor max_pool2d(const Tensor& x, const PoolWindow& window);
// The parameters may be per image or per channel.
QTensor max_pool2d(const QTensor& x, const PoolWindow& window);

}  // namespace qops
