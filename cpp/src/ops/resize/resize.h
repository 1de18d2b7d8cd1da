// ONNX's Resize, one axis at a time.
//
//   ResizeOptions  the Interpolation, NearestRule and CoordinateRule of a node
//   ResizedAxis    the output extent, scale and crop of one axis
#pragma once

#include <vector>

#include "qops/tensor.h"

namespace qops {

enum class Interpolation { nearest, linear, cubic };

enum class NearestRule { round_prefer_floor, round_prefer_ceil, floor, ceil };

enum class CoordinateRule {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  align_corners,
  asymmetric,
  tf_half_pixel_for_nn,
  tf_crop_and_resize,
};

struct ResizeOptions {
  Interpolation interpolation;
  NearestRule nearest;
  CoordinateRule coordinates;
  bool antialias, exclude_outside;
  float cubic_a, extrapolation_value;
};

struct ResizedAxis {
  int axis;
  int64_t extent;
  // `extent` before it was rounded to an integer.
  float length;
  float scale;
  // The crop, as fractions of the input.
  float start = 0, end = 1;
};

// Keeps x's memory order. Integers are interpolated as float32, then rounded and saturated.
Tensor resize(const Tensor& x, std::vector<ResizedAxis> axes, const ResizeOptions& options);

}  // namespace qops
