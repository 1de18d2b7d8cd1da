// Float32 depthwise convolution of planar images.
#pragma once

#include "kernels/dispatch.h"
#include "qops/quantization.h"

namespace qops {

// Consecutive planes, each with its own square filter and padded by half of the filter size.
// Columns are adjacent, and strides count elements.
struct DepthwisePlanes {
  const float* x;
  float* out;
  const float* weights;
  // May be null.
  const float* bias;
  int64_t plane_count, height, width, out_width;
  int64_t x_plane_stride, x_row_stride, out_plane_stride, out_row_stride;
  // The output rows to compute.
  int64_t first_row, end_row;
  Clamp clamp;
  // The addresses that the whole input tensor spans. The kernel may read any element among them.
  uintptr_t input_begin, input_end;
};

struct PlanarDepthwiseKernels {
  // `kernel` is 3 or 5, and `stride` 1 or 2. Each accumulator starts as the bias and takes one
  // fma per tap, padding included, row by row.
  void (*convolve)(const DepthwisePlanes& planes, int kernel, int stride);
};

QOPS_KERNEL_FAMILY(PlanarDepthwiseKernels)

}  // namespace qops
