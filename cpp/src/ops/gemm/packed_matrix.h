// The right operand of a product, in the layout of one kernel on one target. Immutable.
#pragma once

#include "ops/gemm/rhs_source.h"

namespace qops {

// The indices [first, first + count).
struct IndexRange {
  int64_t first, count;

  int64_t end() const { return first + count; }
};

// Strides count elements.
struct FloatMatrix {
  const float* data;
  int64_t row_count, column_count, row_stride, column_stride;

  const float* get_row(int64_t row) const { return data + row * row_stride; }
  FloatMatrix slice_rows(IndexRange rows) const {
    return {get_row(rows.first), rows.count, column_count, row_stride, column_stride};
  }
  FloatMatrix slice_columns(IndexRange columns) const {
    return {data + columns.first * column_stride, row_count, columns.count, row_stride,
            column_stride};
  }
};

class PackedMatrix {
 public:
  // Chooses the kernel, allocates the panels, and packs them on the thread pool.
  explicit PackedMatrix(const RhsSource& source);

  // Packs a [K, columns] matrix on this thread, without allocating. `storage` has
  // get_float_storage_bytes() and outlives the object.
  PackedMatrix(const FloatMatrix& source, std::byte* storage);
  static int64_t get_float_storage_bytes(int64_t depth, int64_t column_count);

  const GemmKernels& kernels() const { return kernels_; }
  const GemmLayout& layout() const { return kernels_.layout; }
  int64_t depth() const { return depth_; }
  int64_t column_count() const { return group_count_ * group_width_; }
  // After RhsSource::groups_per_block has merged groups.
  int64_t group_count() const { return group_count_; }
  int64_t group_width() const { return group_width_; }
  int64_t segment_count() const { return segment_count_; }
  // Per segment.
  int64_t k_group_count() const { return k_group_count_; }
  int64_t size_bytes() const { return group_count_ * group_bytes_; }

  // These five are meaningful for 8-bit operands only.
  const ColumnSums& column_sums() const { return column_sums_; }
  const ColumnArray<int32_t>& zero_points() const { return zero_points_; }
  // The bounds that hold for every panel.
  const NormBounds& bounds() const { return merged_bounds_; }
  // Null unless there is one segment.
  const KGroupBounds& k_group_bounds() const { return k_group_bounds_; }
  // With zero_points(): a column of ones, whose product is each row's sum of the left operand.
  PackedRhs ones_column() const { return {data_ + size_bytes(), 0, 1, &ones_bounds_}; }

  // `columns` lies within one group and starts at a panel.
  PackedRhs get_columns(IndexRange columns) const;

 private:
  int64_t get_panel_index(int64_t column) const;
  std::byte* get_panel(int64_t column) const;
  void store_column_sums(const PanelSource& source, int64_t first_column);
  void compute_k_group_bounds();
  void pack_ones_column(const std::vector<int64_t>& k_order);

  const GemmKernels& kernels_;
  int64_t depth_, group_count_, group_width_, segment_count_, k_group_count_, group_bytes_;
  std::shared_ptr<void> owner_;
  std::byte* data_ = nullptr;
  ColumnArray<int32_t> zero_points_;
  ColumnSums column_sums_;
  std::vector<NormBounds> panel_bounds_;
  NormBounds ones_bounds_ = {}, merged_bounds_ = {};
  std::unique_ptr<int32_t[]> k_group_bounds_storage_;
  KGroupBounds k_group_bounds_ = {};
};

}  // namespace qops
