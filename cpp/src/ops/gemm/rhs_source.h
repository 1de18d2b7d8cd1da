// The unpacked right operand of a product, and its traversal panel by panel.
#pragma once

#include "base/parallel.h"
#include "kernels/gemm/gemm.h"
#include "ops/gemm/column_array.h"

namespace qops {

// The largest K for which the column sums of an 8-bit operand fit int32.
constexpr int64_t kMaxQuantizedDepth = 1 << 23;

struct RhsSource {
  // [columns, K], or [columns, channels, height, width] with K ordered (height, width, channels).
  // Any strides. The memory is read only during packing.
  Tensor values;
  // For 8-bit values: as int8, or empty if all are 0.
  ColumnArray<int32_t> zero_points;
  // The columns form this many equal groups, each with a left operand of its own.
  int64_t group_count = 1;
  // K is divided into this many segments, each of which is padded to whole K groups.
  int64_t segment_count = 1;
  // For 8-bit values: this many adjacent groups are packed as one block-diagonal group, which must
  // fit one panel.
  int64_t groups_per_block = 1;

  int64_t channel_count() const { return values.dim(1) * groups_per_block; }
  int64_t tap_count() const { return values.rank() == 2 ? 1 : values.dim(2) * values.dim(3); }
  int64_t depth() const { return channel_count() * tap_count(); }
};

// Returns RhsSource::zero_points for `params`, which are per tensor or per column.
ColumnArray<int32_t> make_rhs_zero_points(const QParams& params, int64_t column_count);

// Returns, for each packed element of K, its row-major index in [channels, height, width], or -1
// for padding. Each segment has `segment_length` elements.
std::vector<int64_t> make_k_order(const RhsSource& source, int64_t segment_length);

// Calls body(panel source, first column, scratch) for each panel, from several threads. `scratch`
// has `scratch_bytes`. No more than one panel per thread is copied.
void for_each_panel_source(const RhsSource& source, const GemmLayout& layout,
                           const std::vector<int64_t>& k_order, int64_t scratch_bytes,
                           FunctionRef<void(const PanelSource&, int64_t, std::byte*)> body);

}  // namespace qops
