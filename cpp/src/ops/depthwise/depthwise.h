// Convolutions in which each output channel depends on one input channel.
#pragma once

#include "ops/layer/algorithm.h"

namespace qops {

struct PackedDepthwise {
  std::unique_ptr<const Algorithm> algorithm;
  // Empty for float weights.
  ColumnSums column_sums;
  GemmLayout layout;
};

// The weights are [channels, 1, height, width]. The algorithm's input has as many channels.
PackedDepthwise pack_integer_depthwise(const RhsSource& source, const ConvGeometry& geometry);
PackedDepthwise pack_float_depthwise(const Tensor& weight, const ConvGeometry& geometry);

}  // namespace qops
