// Weighted sums of rows, for linear and cubic interpolation.
//
//   FilterTaps          the input indices and weights of each output row
//   InterpolateKernels  the kernels of one target
#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace qops {

// Output row r sums an even `count` of input rows, whose indices and weights start at r * count.
struct FilterTaps {
  const int64_t* indices;
  const float* weights;
  int64_t count;
};

struct InterpolateKernels {
  // Rows are `columns` long, and contiguous.
  void (*blend_rows)(float* out, const float* in, FilterTaps taps, int64_t rows, int64_t columns);
};

QOPS_KERNEL_FAMILY(InterpolateKernels)

}  // namespace qops
