// Float32 depthwise convolution that keeps planar images planar.
#pragma once

#include <array>

#include "kernels/window_geometry.h"
#include "qops/quantization.h"

namespace qops {

// True for 3x3 with padding 1 and 5x5 with padding 2, at stride 1 or 2 and without dilation.
bool supports_planar_depthwise(const std::array<WindowAxis, 2>& axes,
                               const std::array<int64_t, 4>& padding);

// `x` and `out` are [N, C, H, W] with adjacent columns, and `weights` is dense [C, kernel, kernel].
// `bias` may be null. The caller has checked the shapes.
void run_planar_depthwise(const Tensor& out, const Tensor& x, const float* weights,
                          const float* bias, int kernel, int stride, Clamp clamp);

}  // namespace qops
