// Functions of two elements of one type.
#pragma once

#include "kernels/dispatch.h"
#include "kernels/elementwise/block.h"
#include "qops/tensor.h"

namespace qops {

enum class BinaryOp : uint8_t {
  // Arithmetic keeps the type, and integers wrap.
  add,
  sub,
  mul,
  div,        // integers round toward zero
  mod,        // with the divisor's sign
  remainder,  // with the dividend's sign
  pow,
  min,
  max,
  prelu,  // a * b where a is negative, and otherwise a
  // These five take only integers. A shift by a negative count, or by the type's width or more,
  // shifts out every bit.
  bitwise_and,
  bitwise_or,
  bitwise_xor,
  shift_left,
  shift_right,  // arithmetic for a signed type
  // The remaining operations return bool.
  equal,
  equal_or_nan,
  less,
  less_equal,
  logical_and,
  logical_or,
  logical_xor,
};

struct BinaryKernels {
  // Returns null for mod and remainder, and for integer div and pow, which have no vector
  // instructions; see ops/elementwise/scalar_binary.h. The pow of float64 is in
  // kernels/elementwise/float64.h.
  BlockKernel (*find_kernel)(BinaryOp op, DType dtype);
};

QOPS_KERNEL_FAMILY(BinaryKernels)

}  // namespace qops
