// The exact arithmetic that has no vector instructions, and so needs no copy for each target.
#pragma once

#include "kernels/elementwise/binary.h"

namespace qops {

// Returns the kernel for an `op` and `dtype` that BinaryKernels lacks. The kernel throws on integer
// division by zero.
BlockKernel find_scalar_binary(BinaryOp op, DType dtype);

}  // namespace qops
