// Exact 8-bit products with 16-bit accumulators (acc16), at twice the speed of int16 products, on a
// CPU whose byte multiply-add saturates.
//
// That instruction gives two int16 sums per column, one for each half of a K group. They are
// accumulated in int16 over a span of K groups and then widened, which is exact if the span's true
// sum fits int16. By the Cauchy-Schwarz inequality it does when
//
//   (squared norm of the activations) * (squared norm of the weights) <= 32767^2,
//
// so both operands have NormBounds, and each tile uses the longest span that satisfies them. The
// left operand takes one of three forms (Acc16Mode):
//
//   direct         The unmodified bytes, for activations near 0.
//   centered       Each row minus its zero point, and minus an offset row near the mean row. The
//                  few K groups that would violate the bound are replaced by zeros and listed as
//                  OutlierKGroups, which are multiplied in int32. The instruction needs unsigned
//                  activations, so a bias row is added; a span's accumulators start at minus the
//                  bias row's product, and may wrap. The offset row's product is added once.
//   nibble_planes  The low and the high 4 bits in two passes, for a tile that fits no direct span
//                  in an operand that cannot be centered or has too many outliers.
//
// NormBounds::squared_norms has an entry for spans of 2, 4, 8 and 16 K groups, which start at
// multiples of their length within a segment. For activations it is the largest squared norm, and
// for weights the largest that they allow the activations.
#pragma once

#include "kernels/gemm/gemm.h"

namespace qops {

using SquaredNorms = decltype(NormBounds::squared_norms);
constexpr int kSpanLengthCount = std::tuple_size_v<SquaredNorms>;
// In K groups. A segment's length is a multiple of it.
constexpr int kMinSpanLength = 2;
// The length of the spans that every centered row fits, in K groups: one 16-byte block.
constexpr int kCenteredSpanLength = 4;
// Activations have one NormBounds for this many rows.
constexpr int kRowsPerBound = 6;

enum class Acc16Mode { direct, centered, nibble_planes };

// A K group that the centered operand omits.
struct OutlierKGroup {
  // `row` is an index in the call to GemmKernels::prepare_lhs.
  int32_t row, k_group;
  // The centered elements 0 and 2, and 1 and 3, as pairs of int16.
  int32_t even_elements, odd_elements;
};

// The header of the workspace that IndirectLhs::workspace points to.
struct Acc16Workspace {
  // One array for each entry of the rows' squared_norms, `bound_stride` elements apart.
  int32_t* row_bounds;
  int64_t bound_stride;
  // For the current panel, the span length in bytes that each row bound allows, or 0.
  int32_t* span_bytes;
  // Two planes follow the left operand at this spacing. They hold the centered operand, or the low
  // and the high nibbles if a tile needs them.
  int64_t plane_bytes;

  // The remaining fields are valid only if `is_centered`.
  bool is_centered;
  // One byte for each element of K. The offset row is stored halved, so that it cannot saturate.
  int32_t *bias_row, *half_offset_row;
  // For each half of each K group, as uint16: the largest squared norm of the enclosing span of
  // four.
  int32_t* max_span_norms;
  // The offset row's product with the current panel, followed by the int16 prefix sums of the bias
  // row's product at every multiple of kMinSpanLength.
  int32_t* offset_products;
  // The rows of bound i have outliers [outlier_offsets[i], outlier_offsets[i + 1]).
  OutlierKGroup* outliers;
  int32_t* outlier_offsets;
};

inline const Acc16Workspace& get_acc16_workspace(const IndirectLhs& lhs) {
  return *reinterpret_cast<const Acc16Workspace*>(lhs.workspace);
}

}  // namespace qops
