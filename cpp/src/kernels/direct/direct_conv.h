// Float32 convolution whose vector lanes are adjacent pixels of a planar image.
//
//   DirectConvTile     the operands of one kernel call
//   DirectConvKernels  the kernels of one target
#pragma once

#include <cstdint>

#include "kernels/dispatch.h"
#include "qops/quantization.h"

namespace qops {

// For each of `channel_count` channels c and each pixel i below `pixel_count`:
//
//   out[c * out_stride + i] =
//       clamp(bias[c] + sum(weights[c * depth + k] * x[offsets[k] + i] for k below depth))
struct DirectConvTile {
  // The kernel reads `x` and writes `out` for up to this many pixels beyond `pixel_count`.
  static constexpr int64_t kPixelPadding = 128;

  const float* x;
  const int64_t* offsets;
  const float* weights;
  // May be null.
  const float* bias;
  float* out;
  int64_t depth, channel_count, pixel_count, out_stride;
  Clamp clamp;
};

struct DirectConvKernels {
  // Bit-identical to FloatGemm: one fma for each k, in order, starting from the bias.
  void (*convolve)(const DirectConvTile& tile);
};

QOPS_KERNEL_FAMILY(DirectConvKernels)

}  // namespace qops
