// Batched float32 products whose right operands are not packed in advance.
#pragma once

#include "ops/gemm/packed_matrix.h"

namespace qops {

// `y` is contiguous and not empty, and the leading axes of `a` and `b` broadcast to its own.
void multiply_float_matrices(const Tensor& y, const Tensor& a, const Tensor& b);

// Multiplies on this thread without packing. `b` has adjacent columns and at least one row.
void multiply_unpacked(const FloatMatrix& a, const FloatMatrix& b, float* y, int64_t y_row_stride);

}  // namespace qops
