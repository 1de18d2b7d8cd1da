// The inner loops of non-maximum suppression.
//
//   Box, BoxList  one axis-aligned box, and many as a structure of arrays
//   BoxKernels    the kernels of one target
#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace qops {

struct Box {
  float top, left, bottom, right;
};

// `count` boxes, with one array for each coordinate.
struct BoxList {
  float *top, *left, *bottom, *right;
  int64_t count;
};

struct BoxKernels {
  // Writes the index of each score that is at least `min_score`, and returns their number.
  int64_t (*filter_scores)(uint64_t* indices, const float* scores, int64_t count, float min_score);
  // Whether the intersection over union of `box` and any of `boxes` exceeds `threshold`, which is
  // not negative.
  bool (*has_overlap)(const BoxList& boxes, Box box, float threshold);
};

QOPS_KERNEL_FAMILY(BoxKernels)

}  // namespace qops
