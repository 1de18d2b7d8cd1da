// Interpolation of [N, C, ...] float32 images at computed coordinates, as ONNX defines it.
//
//   RoiAlignOptions  the output size, sampling density and pooling mode of roi_align()
#pragma once

#include "kernels/detection/sampling.h"
#include "qops/tensor.h"

namespace qops {

// `x` has 1 to kMaxGridAxes spatial axes, and `grid` is [N, ..., spatial axes]. A NaN coordinate
// counts as negative infinity.
Tensor grid_sample(const Tensor& x, const Tensor& grid, GridSampleOptions options);

// Applies the matrices `theta`, [N, spatial axes, spatial axes + 1], to the normalized coordinates
// of each pixel of an image of `shape`.
Tensor make_affine_grid(const Tensor& theta, const Dims& shape, bool aligns_corners);

struct RoiAlignOptions {
  int64_t output_height, output_width;
  // The samples per bin along each axis. 0 means the bin's size in pixels, rounded up.
  int64_t sampling_ratio;
  float spatial_scale;
  bool is_max_mode, is_half_pixel;
};

// `rois` has rows of (x1, y1, x2, y2). The result is channels-last.
Tensor roi_align(const Tensor& x, const Tensor& rois, const Tensor& batch_indices,
                 const RoiAlignOptions& options);

}  // namespace qops
