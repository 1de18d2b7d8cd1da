// Rounding to int64, with ties away from zero.
#pragma once

#include "kernels/dispatch.h"
#include "kernels/elementwise/block.h"

namespace qops {

// The Block has one input. Results saturate, and NaN gives 0.
struct LroundKernels {
  void (*from_float32)(const Block& block);
  void (*from_float64)(const Block& block);
};

QOPS_KERNEL_FAMILY(LroundKernels)

}  // namespace qops
