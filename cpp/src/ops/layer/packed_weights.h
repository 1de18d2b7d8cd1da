// A layer's weights, packed for every algorithm that may compute it. Immutable, and independent of
// the scales, bias, padding and post-ops, so that many layers can share one copy.
#pragma once

#include "ops/block_quant/block_matrix.h"
#include "ops/direct/direct_conv.h"
#include "ops/layer/algorithm.h"
#include "qops/layers.h"

namespace qops {

// Validates the ranges of the stride, the dilation and the padding.
void validate_conv_options(const ConvOptions& options);

class PackedWeights {
 public:
  // `weight` is [out, in] for a Linear and [out, in / groups, h, w] for a convolution, with any
  // strides. `params` is null for float32; only its zero points are used. options.padding is
  // unused.
  PackedWeights(const Tensor& weight, const QParams* params, const ConvOptions& options = {});
  // A Linear that takes and returns float32. make_block_algorithm() defines `quantizes_input`.
  PackedWeights(std::shared_ptr<const BlockMatrix> matrix, bool quantizes_input);

  bool is_linear() const { return is_linear_; }
  const ConvGeometry& geometry() const { return geometry_; }
  const GemmLayout& layout() const { return layout_; }
  // Empty for float32.
  const ColumnSums& column_sums() const { return column_sums_; }
  // Null for block-quantized weights, and for a depthwise convolution, whose input channels must
  // first be repeated to match the output channels, and whose kernel lacks
  // EpilogueKind::requantize_add.
  const PackedMatrix* matrix() const { return matrix_.get(); }
  // Contiguous. Defined for a float32 depthwise convolution with one output per input channel.
  const Tensor& planar_weights() const { return planar_weights_; }
  // Null unless the layer is a float32 convolution that DirectConv supports.
  const DirectConv* direct_conv() const { return direct_conv_.get(); }

  // For a convolution, or a Linear without a matrix().
  const Algorithm& choose_algorithm(const LayerArguments& arguments) const {
    return alternative_ && alternative_->is_profitable(arguments) ? *alternative_ : *algorithm_;
  }

 private:
  bool is_linear_;
  ConvGeometry geometry_;
  GemmLayout layout_ = {};
  ColumnSums column_sums_;
  std::unique_ptr<const PackedMatrix> matrix_;
  std::unique_ptr<const Algorithm> algorithm_;
  std::unique_ptr<const AlternativeAlgorithm> alternative_;
  Tensor planar_weights_;
  std::unique_ptr<const DirectConv> direct_conv_;
};

}  // namespace qops
