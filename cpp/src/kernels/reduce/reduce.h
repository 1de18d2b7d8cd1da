// Sums, products and extremes along one axis of a dense array.
//
// Floats are added and multiplied in even-odd pairwise order: reduce(x) combines reduce(x[0::2])
// with reduce(x[1::2]). The order depends on no stride, vector width or thread count, and its error
// grows with log(n). Leading or trailing zeros at most swap the two operands of an addition, so
// they do not change a sum. The other reductions are associative and commutative.
//
//   MatrixView        the input of one call
//   ReductionKernel   the row and column kernels of one reduction and element type
//   ArgExtreme        the selection rule of ArgMax or ArgMin
//   ArgExtremeKernel  the row and column kernels of ArgMax and ArgMin
#pragma once

#include "kernels/elementwise/binary.h"

namespace qops {

// The maximum bytes of a row that one call of reduce_columns or locate_in_columns accepts.
constexpr int64_t kMaxStripBytes = 8192;

// The shortest row, other than an empty one, that reduce_rows accepts.
constexpr int64_t kMinReducedRowLength = 16;

// The workspace for reducing `extent` terms.
constexpr int64_t get_reduction_workspace_bytes(int64_t extent) {
  int64_t buffer_count = 2;
  for (; extent > 8; extent = (extent + 7) / 8) buffer_count += 8;
  return buffer_count * (kMaxStripBytes + 64);
}

// `rows` rows of `columns` adjacent elements. `row_stride` counts elements.
struct MatrixView {
  const std::byte* data;
  int64_t rows, columns, row_stride;
};

struct ReductionKernel {
  // Writes one result per row. A row with no columns gives the identity.
  void (*reduce_rows)(std::byte* out, const MatrixView& in, std::byte* workspace);
  // Writes one result per column. in.rows must be positive.
  void (*reduce_columns)(std::byte* out, const MatrixView& in, std::byte* workspace);
};

// Which element ArgMax or ArgMin selects. NaN is more extreme than every number.
struct ArgExtreme {
  bool is_max, selects_last;
};

struct ArgExtremeKernel {
  // Writes the index of extremes[row] within each row.
  void (*locate_in_rows)(int64_t* out, const MatrixView& in, const std::byte* extremes,
                         bool selects_last);
  // Writes the row index of each column's extreme. in.rows is in [1, INT32_MAX], and in.columns is
  // at most kMaxStripBytes / 8.
  void (*locate_in_columns)(int64_t* out, const MatrixView& in, ArgExtreme selection);
};

struct ReduceKernels {
  // `op` is add, mul, min or max.
  ReductionKernel (*find_reduction)(BinaryOp op, DType dtype);
};

struct ArgExtremeKernels {
  ArgExtremeKernel (*find_kernel)(DType dtype);
};

QOPS_KERNEL_FAMILY(ReduceKernels)
QOPS_KERNEL_FAMILY(ArgExtremeKernels)

}  // namespace qops
