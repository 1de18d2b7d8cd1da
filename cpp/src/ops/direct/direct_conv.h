// Float32 convolution with too few output channels per group to fill the GEMM's vectors. It works
// on planar tiles, and its results are bit-identical to the GEMM's.
//
//   DirectConv  a layer's weights, and the tiled convolution that reads them
#pragma once

#include "ops/layer/algorithm.h"

namespace qops {

class DirectConv {
 public:
  // Whether a layer of `geometry` has unit strides and few enough output channels per group.
  static bool supports(const ConvGeometry& geometry);

  // `weight` is [out, in / groups, h, w], with any strides.
  DirectConv(const Tensor& weight, const ConvGeometry& geometry);

  // Whether run() is faster than the channels-last algorithms, with their layout conversions.
  bool is_profitable(const Tensor& x, const Dims& output_shape) const;

  // `out` and `x` are [N, C, H, W] with any strides. Negative padding crops. `bias` may be null.
  void run(const Tensor& out, const Tensor& x, int64_t pad_top, int64_t pad_left, const float* bias,
           Clamp clamp) const;

 private:
  ConvGeometry geometry_;
  // Contiguous [out, h, w, in / groups].
  Tensor weights_;
};

}  // namespace qops
