// A kernel family that exposes simd/'s float16 conversions to simd_cases.cpp.
#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace qops {

struct Float16Test {
  void (*widen)(const uint16_t* input, float* output, int64_t count);
  void (*narrow)(const float* input, uint16_t* output, int64_t count);
};
QOPS_KERNEL_FAMILY(Float16Test)

}  // namespace qops
