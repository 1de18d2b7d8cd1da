// Convolution as a matrix product whose rows are windows of the input, addressed through offsets.
#pragma once

#include "ops/layer/algorithm.h"

namespace qops {

// Packs `source`, which is [output_channels, input_channels / group_count, height, width].
std::unique_ptr<const PackedMatrix> pack_conv_matrix(RhsSource source,
                                                     const ConvGeometry& geometry);

// `weights` comes from pack_conv_matrix and outlives the result.
std::unique_ptr<const Algorithm> make_conv_algorithm(const PackedMatrix& weights,
                                                     const ConvGeometry& geometry);

}  // namespace qops
