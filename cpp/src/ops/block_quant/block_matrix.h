// Block-quantized weights.
//
//   BlockQTensor    the weights as files and users store them (qops/block_quantization.h)
//   BlockMatrix     the weights in the kernels' panels, at their own bit width. Immutable.
//   BlockAlgorithm  a Linear's product with a BlockMatrix (block_algorithm.h)
#pragma once

#include "kernels/block_quant/block_quant.h"
#include "qops/block_quantization.h"

namespace qops {

// Validates `bits` and `block_size`.
BlockFormat make_block_format(int64_t bits, int64_t block_size, int64_t depth,
                              ZeroPointType zero_point_type);

// Validates the types, the shapes and the zero points of `weight`, and returns its format.
BlockFormat validate_blocks(const BlockQTensor& weight);

// A row of a BlockQTensor is a column of the product.
class BlockMatrix {
 public:
  // Validates and packs `weight`, which has any strides and may have float32 zero points.
  explicit BlockMatrix(const BlockQTensor& weight);

  const BlockFormat& format() const { return format_; }
  int64_t column_count() const { return column_count_; }
  const std::byte* panels() const { return static_cast<const std::byte*>(panels_.get()); }

  // Returns float32 [*indices.shape, depth]. `indices` are int32 or int64 columns, a negative one
  // counts from the end, and one that is out of range gives zeros. Undefined selects all columns.
  Tensor dequantize_columns(const Tensor& indices = {}) const;

 private:
  // The address of block 0 of the panel that holds `column`.
  std::byte* get_panel(int64_t column) const;
  void pack_column(const BlockQTensor& weight, int64_t column) const;
  void dequantize_column(int64_t column, float* destination) const;

  BlockFormat format_;
  int64_t column_count_;
  std::shared_ptr<void> panels_;
};

}  // namespace qops
