// Products of two arrays that both change between calls. They broadcast as numpy.matmul does.
#pragma once

#include "ops/gemm/epilogue_factory.h"
#include "ops/op_result.h"

namespace qops {

// The uninitialized result of multiplying two batches of matrices, with its multiply-add count.
OpResult allocate_product(const Tensor& a, const Tensor& b, DType dtype);

OpResult matmul(const Tensor& a, const Tensor& b);

// `a` may have parameters for each row, and `b` for each column. `overflow` applies to an int32
// result. Any other result is computed in float32 if its sums could exceed int32.
OpResult matmul(const QTensor& a, const QTensor& b, const OutputFormat& format, Overflow overflow);

}  // namespace qops
