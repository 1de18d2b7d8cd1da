// Float32 depthwise convolution of channels-last images, which reads the input in place.
//
//   DepthwiseRow    one output row, its weights and its workspace
//   FloatDepthwise  the kernel of one target
//
// The kernel computes kGroupPixels adjacent outputs at a time, for all channels. It reads their
// input through a table of pixel addresses, in which padding is the address of a pixel of zeros.
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/image.h"
#include "kernels/window_geometry.h"

namespace qops {

struct DepthwiseRow {
  static constexpr int kGroupPixels = 8;

  Image image;
  WindowAxis vertical, horizontal;
  // The input position of the first output pixel's first tap.
  int64_t top, left;
  // The number of output pixels, and of channels.
  int64_t width, channel_count;
  // [kernel row][kernel column][channel].
  const float* weights;
  // `channel_count` zeros.
  const float* padding_pixel;
  // Workspace with a capacity of kGroupPixels addresses per tap.
  const float** pixel_table;
};

struct FloatDepthwise {
  // Each accumulator starts as the bias and takes one fma per tap, padding included, row by row.
  // `output` addresses the row's first pixel.
  void (*convolve_row)(const DepthwiseRow& row, const Epilogue& epilogue, const OutputView& output);
};

QOPS_KERNEL_FAMILY(FloatDepthwise)

}  // namespace qops
