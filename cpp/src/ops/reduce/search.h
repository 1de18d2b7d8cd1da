// Operators whose output size depends on the input's values. Every index is int64.
#pragma once

#include "qops/tensor.h"

namespace qops {

// Returns [x.rank(), count]: the coordinates of the nonzero elements, in row-major order.
Tensor find_nonzero(const Tensor& x);

// Groups of equal slices of an array. The two zeros are equal, and so are all NaNs.
struct UniqueSlices {
  // The index of each group's first slice, each slice's group, and each group's size.
  Tensor first_indices, group_indices, counts;
};

// Groups the slices of `x` along `axis`. The groups are in ascending lexicographic order if
// `is_sorted`, and otherwise in order of first occurrence.
UniqueSlices find_unique_slices(const Tensor& x, int axis, bool is_sorted);

}  // namespace qops
