// Unquantized elementwise operators. They broadcast, and keep their largest input's memory order.
//
//   Block           a rectangle of operands for one kernel call (kernels/elementwise/block.h)
//   Unary           a function of one element, with its parameters (kernels/elementwise/unary.h)
//   BinaryOp        a function of two elements (kernels/elementwise/binary.h)
//   ExpressionStep  one operator of a fused expression (expression.h)
#pragma once

#include "kernels/elementwise/binary.h"
#include "kernels/elementwise/unary.h"
#include "qops/tensor.h"

namespace qops {

// `x` is float32, or float64 if Float64Kernels has `function`.
Tensor unary(const Unary& function, const Tensor& x);

// `a` and `b` must have one type. Integer division by zero throws.
Tensor binary(BinaryOp op, const Tensor& a, const Tensor& b);

// Returns a view of `x` if no conversion is needed.
Tensor cast(const Tensor& x, DType dtype);

// These return float32 that holds the nearest values of the 16-bit type.
Tensor round_to_float16(const Tensor& x);
Tensor round_to_bfloat16(const Tensor& x);

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b);

// table[byte] for each raw byte of an 8-bit x. The table has 256 entries of float32 or 8 bits.
Tensor lookup(const Tensor& x, const Tensor& table);

// Returns `value` as a scalar of `dtype`.
Tensor make_scalar(DType dtype, int64_t value);

}  // namespace qops
