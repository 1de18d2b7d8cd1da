// Strided copies and transposes.
//
//   Plane        a strided 2-D array
//   CopyKernels  the kernels of one target
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/dispatch.h"

namespace qops {

// Element (row, column) is at data + row * row_stride_bytes + column * column_stride_bytes.
struct Plane {
  std::byte* data;
  int64_t row_stride_bytes, column_stride_bytes;
};

struct CopyKernels {
  // Copies rows x columns elements of 1, 2, 4 or 8 bytes. It is vectorized when `destination` has
  // adjacent columns and `source` has adjacent, repeated, reversed or alternate columns, or
  // adjacent rows.
  void (*copy)(Plane destination, Plane source, int64_t rows, int64_t columns, int item_size);
};

QOPS_KERNEL_FAMILY(CopyKernels)

}  // namespace qops
