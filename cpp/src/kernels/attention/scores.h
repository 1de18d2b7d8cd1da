// Elementwise operations on attention scores that no other kernel family provides in one pass.
#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace qops {

struct AttentionKernels {
  // scores[i] = tanh(scores[i] / cap) * cap, for i < count.
  void (*apply_softcap)(float* scores, int64_t count, float cap);
};

QOPS_KERNEL_FAMILY(AttentionKernels)

}  // namespace qops
