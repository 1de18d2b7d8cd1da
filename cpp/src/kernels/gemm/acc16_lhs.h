// Chooses the form of the left operand and fills the workspace; see acc16.h.
#pragma once

#include <new>

#include "base/assert.h"
#include "kernels/gemm/acc16_centering.h"

QOPS_TARGET_BEGIN

// The sizes of the workspace's parts, in bytes. Each array can be accessed in whole vectors.
struct Acc16Sizes {
  QOPS_INLINE Acc16Sizes(int64_t row_count, int64_t k_group_count)
      : offset_row(round_up(kKGroupBytes * k_group_count, kCacheLineBytes)),
        offset_products(4 * kNr * (k_group_count / kMinSpanLength + 2)),
        // The count is checked only after each call to center_rows.
        outliers(sizeof(OutlierKGroup) *
                 (get_max_outlier_count(row_count, k_group_count) +
                  std::min<int64_t>(row_count, kRowsPerBound) * k_group_count)),
        bound_array(4 * ceil_div(row_count, kRowsPerBound) + kCacheLineBytes) {}

  static constexpr int64_t kHeader = 2 * kCacheLineBytes;
  static_assert(sizeof(Acc16Workspace) <= kHeader);
  int64_t offset_row, offset_products, outliers, bound_array;
};

inline int64_t get_acc16_workspace_bytes(int64_t row_count, int64_t k_group_count,
                                         int64_t lhs_bytes) {
  const Acc16Sizes sizes(row_count, k_group_count);
  return 2 * lhs_bytes + sizes.kHeader + 3 * sizes.offset_row + sizes.offset_products +
         sizes.outliers + (kSpanLengthCount + 2) * sizes.bound_array;
}

inline Acc16Workspace& create_acc16_workspace(const IndirectLhs& lhs, const LhsBuffer& buffer) {
  const Acc16Sizes sizes(lhs.row_count, lhs.k_group_count);
  std::byte* cursor = buffer.data + 3 * buffer.bytes;
  const auto reserve_bytes = [&](int64_t bytes) QOPS_LAMBDA {
    return reinterpret_cast<int32_t*>(std::exchange(cursor, cursor + bytes));
  };
  Acc16Workspace& workspace = *new (reserve_bytes(sizes.kHeader)) Acc16Workspace;
  workspace.plane_bytes = buffer.bytes;
  workspace.bias_row = reserve_bytes(sizes.offset_row);
  workspace.half_offset_row = reserve_bytes(sizes.offset_row);
  workspace.max_span_norms = reserve_bytes(sizes.offset_row);
  workspace.offset_products = reserve_bytes(sizes.offset_products);
  workspace.span_bytes = reserve_bytes(sizes.bound_array);
  workspace.row_bounds = reserve_bytes(kSpanLengthCount * sizes.bound_array);
  workspace.bound_stride = sizes.bound_array / 4;
  workspace.outlier_offsets = reserve_bytes(sizes.bound_array);
  workspace.outliers = reinterpret_cast<OutlierKGroup*>(reserve_bytes(sizes.outliers));
  return workspace;
}

QOPS_INLINE void store_row_bounds(const Acc16Workspace& workspace, int64_t first_row,
                                  const NormBounds& bounds) {
  for (int i = 0; i < kSpanLengthCount; ++i)
    workspace.row_bounds[i * workspace.bound_stride + first_row / kRowsPerBound] =
        bounds.squared_norms[i];
}

// Returns false, with the operand and its zero points unchanged, if there are too many outliers.
inline bool try_center_lhs(const IndirectLhs& lhs, const LhsBuffer& buffer,
                           const KGroupBounds& rhs_bounds) {
  const Acc16Workspace& workspace = get_acc16_workspace(lhs);
  compute_offset_row(lhs, buffer, rhs_bounds, workspace);
  compute_max_span_norms(rhs_bounds, lhs.k_group_count, workspace);
  OutlierKGroup* cursor = workspace.outliers;
  workspace.outlier_offsets[0] = 0;
  for (int64_t row = 0; row < lhs.row_count; row += kRowsPerBound) {
    store_row_bounds(workspace, row, center_rows(lhs, buffer, rhs_bounds, row, cursor));
    const int64_t outlier_count = cursor - workspace.outliers;
    // Exits early. The limit counts the rows processed so far and the next kRowsPerBound rows.
    if (outlier_count >
        get_max_outlier_count(std::min(row + 2 * kRowsPerBound, lhs.row_count), lhs.k_group_count))
      return false;
    workspace.outlier_offsets[row / kRowsPerBound + 1] = static_cast<int32_t>(outlier_count);
  }
  if (buffer.row_zero_points)
    std::fill_n(buffer.row_zero_points, lhs.row_count, buffer.typical_zero_point);
  return true;
}

// Writes the low and then the high nibbles of the `bytes` at `data` directly after them.
inline void split_nibble_planes(std::byte* data, int64_t bytes) {
  auto* const values = reinterpret_cast<uint8_t*>(data);
  for (int64_t i = 0; i < bytes; i += kVectorBytes) {
    const Bytes x = load(values + i);
    store(values + bytes + i, x & 15);
    store(values + 2 * bytes + i, x >> 4);
  }
}

// Stores the direct form's bounds, and the nibble planes if any rows fit no span.
inline void prepare_direct_lhs(const IndirectLhs& lhs, const LhsBuffer& buffer,
                               const NormBounds& rhs_bounds) {
  bool needs_planes = false;
  for (int64_t row = 0; row < lhs.row_count; row += kRowsPerBound) {
    const NormBounds bounds =
        compute_row_bounds(lhs, row, std::min(row + kRowsPerBound, lhs.row_count));
    store_row_bounds(get_acc16_workspace(lhs), row, bounds);
    needs_planes |= bounds.squared_norms[0] > rhs_bounds.squared_norms[0];
  }
  if (needs_planes) split_nibble_planes(buffer.data, buffer.bytes);
}

// Whether the centered form is possible and likely to be faster than the direct form.
inline bool should_center_lhs(const IndirectLhs& lhs, const LhsBuffer& buffer,
                              const NormBounds& rhs_bounds) {
  // The offset row and the bias row cost as much as three rows.
  constexpr int kMinRowCount = 4;
  // Below this zero point, the direct form is faster unless it needs nibble planes.
  constexpr int kMinZeroPoint = 16;
  if (buffer.rows_overlap || lhs.segment_count > 1 || lhs.row_count < kMinRowCount) return false;
  if (buffer.typical_zero_point >= kMinZeroPoint) return true;
  const int64_t sample_row = (lhs.row_count - kMinRowCount) / 2;
  const NormBounds sample = compute_row_bounds(lhs, sample_row, sample_row + kMinRowCount);
  return sample.squared_norms[0] > rhs_bounds.squared_norms[0];
}

inline const std::byte* prepare_acc16_lhs(const IndirectLhs& lhs_argument, const LhsBuffer& buffer,
                                          const NormBounds& rhs_bounds,
                                          const KGroupBounds& k_group_bounds) {
  IndirectLhs lhs = lhs_argument;
  QOPS_ASSERT(buffer.bytes % kCacheLineBytes == 0 && lhs.k_group_count % kMinSpanLength == 0);
  Acc16Workspace& workspace = create_acc16_workspace(lhs, buffer);
  lhs.workspace = reinterpret_cast<const std::byte*>(&workspace);
  workspace.is_centered =
      should_center_lhs(lhs, buffer, rhs_bounds) && try_center_lhs(lhs, buffer, k_group_bounds);
  if (!workspace.is_centered) prepare_direct_lhs(lhs, buffer, rhs_bounds);
  return lhs.workspace;
}

QOPS_TARGET_END
