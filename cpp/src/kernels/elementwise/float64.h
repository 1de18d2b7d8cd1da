// The functions of float64 that exporters use for shape arithmetic and positional tables. The
// basic arithmetic is in kernels/elementwise/binary.h.
#pragma once

#include "kernels/elementwise/unary.h"

namespace qops {

// The largest finite magnitude that sin and cos accept.
constexpr double kMaxFloat64Angle = 0x1p45;

struct Float64Kernels {
  // Returns null if `function` has no float64 kernel.
  BlockKernel (*find_unary)(UnaryFunction function);
  BlockKernel pow;
};

QOPS_KERNEL_FAMILY(Float64Kernels)

}  // namespace qops
