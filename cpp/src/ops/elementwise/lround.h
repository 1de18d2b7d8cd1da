// lround on float64 values that are passed as their bit patterns.
#pragma once

#include "qops/tensor.h"

namespace qops {

// `bits` is an int64 tensor over the memory of float64 values.
Tensor lround_float64(const Tensor& bits);

}  // namespace qops
