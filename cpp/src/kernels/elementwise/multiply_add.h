// A float32 product followed by a sum, in one pass.
#pragma once

#include "kernels/dispatch.h"
#include "kernels/elementwise/block.h"

namespace qops {

struct MultiplyAddKernels {
  // out = in[0] * in[1] + in[2]. The product is rounded before the addition.
  BlockKernel multiply_add;
};

QOPS_KERNEL_FAMILY(MultiplyAddKernels)

}  // namespace qops
