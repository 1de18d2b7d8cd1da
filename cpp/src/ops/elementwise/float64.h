// The float64 cases of the elementwise operators and the reductions.
#pragma once

#include "kernels/elementwise/binary.h"
#include "kernels/elementwise/unary.h"

namespace qops {

// Throws TypeError if `function` has no float64 kernel, and std::invalid_argument for the sine or
// cosine of a finite value beyond kMaxFloat64Angle.
Tensor apply_float64_unary(UnaryFunction function, const Tensor& x);

// As reduce(). Each axis is halved repeatedly, so the order depends only on the shape.
Tensor reduce_float64(BinaryOp op, const Tensor& x, unsigned axes);

}  // namespace qops
