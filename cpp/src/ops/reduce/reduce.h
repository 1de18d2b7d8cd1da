// Combining and ranking elements along axes. Results keep x's rank and memory order.
//
//   BinaryOp      the operation that combines two elements (kernels/elementwise/binary.h)
//   UniqueSlices  the groups of equal slices of an array (search.h)
#pragma once

#include "kernels/elementwise/binary.h"
#include "qops/tensor.h"

namespace qops {

// `op` is add, mul, min or max, and `axes` has one bit for each axis to reduce. The order of float
// operations depends only on x's shape and `axes`; see kernels/reduce/reduce.h.
Tensor reduce(BinaryOp op, const Tensor& x, unsigned axes);

// An integer mean is rounded toward zero.
Tensor reduce_mean(const Tensor& x, unsigned axes);

Tensor reduce_l2(const Tensor& x, unsigned axes);

// The int64 index of the first or last element that min or max gives. NaN is more extreme than
// every number.
Tensor find_arg_extreme(BinaryOp op, const Tensor& x, int axis, bool selects_last);

// The int64 indices of the k largest or smallest elements, most extreme first, with ties in index
// order. NaN is larger than every number.
Tensor find_top_k_indices(const Tensor& x, int axis, int64_t k, bool largest);

}  // namespace qops
