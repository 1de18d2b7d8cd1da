// 8-bit depthwise convolution of channels-last images.
//
//   DepthwiseTile    up to kMaxRows output rows of one image, and their workspace
//   DepthwiseKernel  the kernel of one operand type on one target
//
// The kernel interleaves each row group (`kr` input rows) into the workspace, so that one K group
// holds a channel's taps from `kr` rows. The tile's output rows share those K groups. An output row
// whose window starts inside a row group uses weights shifted to match, so the weights are packed
// as [panel][shift][row group][kernel column][channel].
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/image.h"

namespace qops {

struct DepthwiseTile {
  static constexpr int kMaxRows = 4;

  Image image;
  // The input position of the first output pixel's first tap.
  int64_t top, left;
  int64_t row_dilation, row_group_count;
  // In pixels: the width of this tile, and of the whole output.
  int64_t width, output_width;
  // The input columns to interleave: `span_count` spans of `span_width` pixels, whose starts are
  // `span_stride` pixels apart in the image and `packed_span_stride` K groups apart in the
  // workspace.
  int64_t span_count, span_width, span_stride, packed_span_stride;
  int64_t row_count;
  struct {
    int64_t first_row_group, shift_index;
  } rows[kMaxRows];
  int64_t shift_count, tap_count;
  // In K groups of `packed_input`, where each input pixel takes DepthwiseKernel::block_columns.
  int64_t packed_pixel_stride, row_group_stride;
  const int64_t* tap_offsets;
  int32_t* packed_input;
  // With DepthwiseKernel::buffers_accumulators, `block_columns` elements for each output pixel.
  int32_t* accumulators;
};

struct DepthwiseKernel {
  GemmLayout layout;
  // The number of channels that are interleaved together.
  int block_columns;
  bool buffers_accumulators;
  void (*convolve)(const DepthwiseTile& tile, const PackedRhs& weights, const Epilogue& epilogue,
                   const OutputView& output);
};

struct IntegerDepthwise {
  // Selected by the type that holds the weights minus their zero points.
  DepthwiseKernel int8_weights, int16_weights;
};

QOPS_DOT_KERNEL_FAMILY(IntegerDepthwise)

}  // namespace qops
