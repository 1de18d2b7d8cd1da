// Cumulative reductions along one axis, in index order. Results keep x's memory order.
#pragma once

#include "kernels/elementwise/binary.h"
#include "qops/tensor.h"

namespace qops {

// `op` is add, mul or max. An exclusive scan starts from 0 for add and 1 for mul, and is not
// defined for max.
Tensor scan(BinaryOp op, const Tensor& x, int axis, bool is_exclusive, bool is_reverse);

// log(cumsum(exp(x))), without overflow or underflow in exp.
Tensor cumulative_log_sum_exp(const Tensor& x, int axis);

}  // namespace qops
