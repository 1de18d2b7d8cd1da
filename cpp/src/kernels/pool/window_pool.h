// Pooling over a sliding window: first down each column of the window, and then across the columns.
#pragma once

#include <algorithm>

#include "kernels/dispatch.h"
#include "kernels/pool/pool_format.h"
#include "kernels/window_geometry.h"

namespace qops {

// The taps [begin, end) of one window along one axis.
struct TapRange {
  int64_t begin, end;

  int64_t size() const { return std::max<int64_t>(end - begin, 0); }
};

// A WindowAxis together with the extents and the padding of one call.
struct PoolAxis : WindowAxis {
  int64_t input = 1, output = 1;
  AxisPadding padding;

  // The result is outside [0, input) if the tap reads padding.
  int64_t get_input_index(int64_t output_index, int64_t tap) const {
    return output_index * stride - padding.before + tap * dilation;
  }
  // Counts the taps of window `output_index` whose input index is below `limit`.
  int64_t count_taps_below(int64_t output_index, int64_t limit) const {
    const int64_t distance =
        std::clamp<int64_t>(limit - get_input_index(output_index, 0), 0, get_input_span());
    return dilation > 1 ? (distance + dilation - 1) / dilation : distance;
  }
  // Returns the taps of window `output_index` that do not read padding.
  TapRange get_valid_taps(int64_t output_index) const {
    return {count_taps_below(output_index, 0), count_taps_below(output_index, input)};
  }
  // Returns this axis's factor of the divisor of an average.
  float get_divisor(int64_t output_index, bool counts_padding) const {
    const int64_t count = counts_padding ? count_taps_below(output_index, input + padding.after)
                                         : get_valid_taps(output_index).size();
    return static_cast<float>(std::max<int64_t>(count, 1));
  }
};

// The input is [images, planes, depth, height, width x inner] with dense rows, and the output is
// dense. Planar memory has one plane per channel and inner = 1; channels-last has one plane, and
// inner = channels. Strides count elements.
struct WindowPool {
  const std::byte* x;
  std::byte* out;
  PoolAxis depth, height, width;
  int64_t planes, inner;
  int64_t image_stride, plane_stride, depth_stride, row_stride;
  bool counts_padding;
  PoolFormat format;
};

// A rectangle of the output, whose rows are numbered through all images, planes and depths.
struct PoolTile {
  int64_t first_row, end_row, first_column, end_column;
  // line_count + 2 line buffers of `line_bytes`. Each holds the input columns under the tile's
  // windows, as int32 for 8-bit averages, followed by kPoolLinePaddingBytes.
  std::byte* scratch;
  int64_t line_count, line_bytes;
};

constexpr int64_t kPoolLinePaddingBytes = 128;
constexpr int64_t kMaxPoolLines = 16;

struct WindowPoolKernels {
  void (*pool_tile)(const WindowPool& pool, const PoolTile& tile);
};

QOPS_KERNEL_FAMILY(WindowPoolKernels)

}  // namespace qops
