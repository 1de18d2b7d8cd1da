// An operator's result, with what the profiler reports about it.
#pragma once

#include "qops/tensor.h"

namespace qops {

struct OpResult {
  Tensor y;
  const char* kernel = "";
  int64_t multiply_adds = 0;
};

}  // namespace qops
