// ONNX's Range.
#pragma once

#include "qops/tensor.h"

namespace qops {

// Returns start, start + delta, ... up to but excluding `limit`. Each argument is one element, and
// all have one number type of at least 16 bits.
Tensor make_range(const Tensor& start, const Tensor& limit, const Tensor& delta);

}  // namespace qops
