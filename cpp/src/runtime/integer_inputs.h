// Reading the small integer inputs of a node, such as shapes and axes, without allocating.
#pragma once

#include "qops/tensor.h"

namespace qops {

// `x` lists at most kMaxRank int32 or int64 values, or is undefined, which gives an empty list.
// `name` is for error messages.
Dims to_dims(const Tensor& x, const char* name);

// `x` is an int32 or int64 tensor of one element.
int64_t to_integer(const Tensor& x, const char* name);

}  // namespace qops
