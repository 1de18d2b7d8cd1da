// The matrix product kernels: output = epilogue(lhs x rhs), on one thread.
//
//   GemmLayout   the operand type and tile dimensions (mr, nr, kr) that a kernel packs for
//   IndirectLhs  the left operand: rows addressed through offset tables, so that a convolution's
//                windows are read in place
//   PanelSource  the strided source of one panel of the right operand
//   PackedRhs    a range of packed columns
//   GemmKernels  the functions of one operand type on one target
//
// A K group is `kr` consecutive elements of K that occupy 32 bits. The right operand is packed in
// panels of `nr` columns, each laid out [K group][column]. The last panel is padded to a multiple
// of `lanes` columns only.
#pragma once

#include <array>
#include <utility>

#include "base/check.h"
#include "kernels/dispatch.h"
#include "kernels/gemm/epilogue_params.h"

namespace qops {

// A common multiple of every microkernel's row count.
constexpr int64_t kRowMultiple = 24;
constexpr int64_t kKGroupBytes = 4;

// The element type of both operands as the microkernel reads them.
enum class OperandType : uint8_t { float32, int16, int8 };

struct GemmLayout {
  OperandType operand_type;
  // The rows and columns of the widest tile, and the elements in a K group.
  int mr, nr, kr;
  int lanes;
  // Subtracted from uint8 activations before they are multiplied: 128 if the CPU needs int8, or 0.
  uint8_t lhs_offset;
  // The size of a K group in a panel: 2 if the panel holds float16, which the kernel widens.
  int rhs_k_group_bytes = kKGroupBytes;

  bool is_float() const { return operand_type == OperandType::float32; }
  int element_bytes() const { return kKGroupBytes / kr; }
  // The size of an element before convert_lhs.
  int source_element_bytes() const { return is_float() ? 4 : 1; }
  int64_t get_packed_bytes(int64_t k_group_count, int64_t column_count) const {
    return rhs_k_group_bytes * k_group_count * round_up(column_count, lanes);
  }
};

// Row i is the concatenation of `segment_count` segments of `k_group_count` K groups. Segment s
// starts at data + row_offsets[i] + segment_offsets[s], with both offsets in bytes.
struct IndirectLhs {
  const std::byte* data;
  const int64_t* row_offsets;
  int64_t row_count;
  const int64_t* segment_offsets;
  int64_t segment_count, k_group_count;
  // Known zeros, which may be skipped: the first `zero_padding_segments` segments of the rows below
  // `top_padding_end`, and as many last segments of the rows from `bottom_padding_begin`.
  int64_t zero_padding_segments = 0, top_padding_end = 0, bottom_padding_begin = 0;
  // The workspace that GemmKernels::prepare_lhs filled, and the index that row 0 had in that call.
  const std::byte* workspace = nullptr;
  int64_t first_prepared_row = 0;

  // `first` must be a multiple of kRowMultiple.
  IndirectLhs slice_rows(int64_t first, int64_t count) const {
    IndirectLhs slice = *this;
    slice.row_offsets += first;
    slice.row_count = count;
    slice.top_padding_end -= first;
    slice.bottom_padding_begin -= first;
    slice.first_prepared_row += first;
    return slice;
  }

  // The half-open range of segments that `count` rows from `row` cannot skip.
  std::pair<int64_t, int64_t> get_nonzero_segments(int64_t row, int64_t count) const {
    if (row + count <= top_padding_end) return {zero_padding_segments, segment_count};
    return {0, row >= bottom_padding_begin ? segment_count - zero_padding_segments : segment_count};
  }
};

// Limits on an operand's magnitude. Only the kernel interprets the fields; see acc16.h.
struct NormBounds {
  std::array<int32_t, 4> squared_norms;
};

// Limits that the weights of each K group put on the activations; see acc16_centering.h. Each
// element is a pair of uint16, one for each half of the K group. The arrays hold whole vectors.
struct KGroupBounds {
  // The largest absolute sum of two adjacent weights.
  int32_t* pair_sums;
  // A quarter of the largest squared norm of the enclosing span of four K groups, rounded up.
  int32_t* span_norms;
};

// Columns [first_column, first_column + column_count). `data` is the start of a panel.
struct PackedRhs {
  const std::byte* data;
  int64_t first_column, column_count;
  // One per panel, if the kernel has compute_panel_bounds.
  const NormBounds* bounds = nullptr;
};

// At most `nr` columns, which are adjacent in memory.
struct PanelSource {
  // In `k_offsets`, marks an element of K that is zero padding.
  static constexpr int64_t kZeroRow = INT64_MIN;

  const std::byte* data;
  // The byte offset of each of the k_group_count * kr elements of K.
  const int64_t* k_offsets;
  int64_t k_group_count;
  int column_count;
  // XORed into 8-bit elements to make them int8.
  uint8_t sign_xor_mask;
};

// Describes the buffer that holds a left operand to GemmKernels::prepare_lhs.
struct LhsBuffer {
  // The operand occupies the first `bytes`, a multiple of the cache line size that extends at least
  // one cache line past the last row. The kernel's workspace follows it.
  std::byte* data;
  int64_t bytes;
  // A representative zero point of the rows, as uint8.
  int typical_zero_point;
  bool rows_overlap;
  // Each row's zero point, or null if all are equal. The kernel may subtract a constant from all
  // elements of a row, and then subtracts it from that row's zero point too.
  int32_t* row_zero_points;
};

struct GemmKernels {
  GemmLayout layout;
  void (*multiply)(const IndirectLhs& lhs, const PackedRhs& rhs, const Epilogue& epilogue,
                   const OutputView& output);
  void (*pack_panel)(const PanelSource& source, std::byte* panel);
  // Integers only. Writes each column's sum, and its sum of max(weight - zero point, 0), padding
  // included. The three arrays hold whole vectors.
  void (*compute_column_sums)(const std::byte* panel, int64_t k_group_count, int column_count,
                              const int32_t* zero_points, int32_t* sums, int32_t* positive_sums);
  // Converts `count` elements to the operand type. 8-bit elements are first XORed with
  // `sign_xor_mask` to make them uint8. `source` may be the last bytes of `destination`.
  void (*convert_lhs)(std::byte* destination, const std::byte* source, int64_t count,
                      uint8_t sign_xor_mask);
  // Runs the multiply instruction on registers only. Returns the number of multiply-adds.
  int64_t (*run_peak_benchmark)(int64_t iteration_count);

  // IndirectLhs::k_group_count must be a multiple of this.
  int k_group_multiple = 1;
  // The remaining functions are null unless the kernel analyzes its operands before multiplying.
  NormBounds (*compute_panel_bounds)(const std::byte* panel, int64_t segment_count,
                                     int64_t k_group_count, int column_count) = nullptr;
  // Returns the bounds that hold for both panels.
  NormBounds (*merge_panel_bounds)(const NormBounds& a, const NormBounds& b) = nullptr;
  // Raises `bounds` to cover `rhs`, which has one segment.
  void (*extend_k_group_bounds)(const PackedRhs& rhs, int64_t k_group_count,
                                const KGroupBounds& bounds) = nullptr;
  // The size of the workspace that follows an LhsBuffer of `lhs_bytes`.
  int64_t (*get_workspace_bytes)(int64_t row_count, int64_t k_group_count,
                                 int64_t lhs_bytes) = nullptr;
  // Fills the workspace for panels within both bounds, and returns IndirectLhs::workspace.
  const std::byte* (*prepare_lhs)(const IndirectLhs& lhs, const LhsBuffer& buffer,
                                  const NormBounds& rhs_bounds,
                                  const KGroupBounds& k_group_bounds) = nullptr;
};

struct IntegerGemm : GemmKernels {
  // The kernels with 16-bit accumulators, or null on a target where they are no faster.
  const GemmKernels* acc16 = nullptr;
};

struct FloatGemm : GemmKernels {
  // Packs all panels of a [depth, column_count] matrix whose columns are adjacent.
  void (*pack_row_major)(const float* source, int64_t row_stride, int64_t depth,
                         int64_t column_count, std::byte* panels);
};

// Gives the bytes of FloatGemm on the widened right operand.
struct Float16Gemm : GemmKernels {};

QOPS_DOT_KERNEL_FAMILY(IntegerGemm)
QOPS_KERNEL_FAMILY(FloatGemm)
QOPS_KERNEL_FAMILY(Float16Gemm)

}  // namespace qops
