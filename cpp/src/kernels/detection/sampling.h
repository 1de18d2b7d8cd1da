// Interpolation of float32 images at computed coordinates. A tap is one pixel with its weight.
//
//   GridSampling     the operands of GridSample for one image, with their GridSampleOptions
//   RoiBin           one output pixel of RoiAlign, with an AxisTap for each row and column
//   SamplingKernels  the kernels of one target
#pragma once

#include <cstdint>
#include <span>

#include "kernels/dispatch.h"

namespace qops {

enum class GridInterpolation : uint8_t { linear, nearest, cubic };
enum class GridPadding : uint8_t { zeros, border, reflection };

struct GridSampleOptions {
  GridInterpolation interpolation;
  GridPadding padding;
  bool aligns_corners;
};

constexpr int kMaxGridAxes = 3;
// Pixel indices along one axis are computed exactly in float32 up to this extent.
constexpr int64_t kMaxGridExtent = 1 << 22;

// One image of at most INT32_MAX pixels, and its output. Strides count elements.
struct GridSampling {
  GridSampleOptions options;
  int axis_count;
  // Innermost first, which is the order of a point's coordinates.
  int32_t extents[kMaxGridAxes];
  // [points, axis_count]
  const float* grid;
  const float* image;
  float* out;
  int64_t channel_count;
  // If set, `image` is [pixels, channels] and `out` is [points, channels]. Otherwise the channels
  // are the outer axis of each, with the strides below.
  bool is_channels_last;
  int64_t image_channel_stride, out_channel_stride;
};

// A row or column of a channels-last image, as an offset in elements.
struct AxisTap {
  int64_t offset;
  float weight;
};

// One output pixel of RoiAlign, whose taps are all pairs of a row and a column.
struct RoiBin {
  const float* image;
  float* out;
  int64_t channel_count;
  std::span<const AxisTap> rows, columns;
};

struct SamplingKernels {
  void (*sample_grid)(const GridSampling& sampling, int64_t first_point, int64_t end_point);
  // These two write the sum, or the maximum with `initial`, of weight * pixel over the taps.
  void (*sum_bin)(const RoiBin& bin);
  void (*maximize_bin)(const RoiBin& bin, float initial);
};

QOPS_KERNEL_FAMILY(SamplingKernels)

}  // namespace qops
