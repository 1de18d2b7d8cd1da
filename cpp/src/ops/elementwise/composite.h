// Elementwise operators that are composed of those in ops/elementwise/elementwise.h.
#pragma once

#include "kernels/elementwise/unary.h"
#include "qops/tensor.h"

namespace qops {

// `low` and `high` have x's type. An undefined bound is not applied.
Tensor clip_integers(const Tensor& x, const Tensor& low, const Tensor& high);

// Applies neg, abs, sign or Relu's clip to an integer x. Other functions throw TypeError.
Tensor apply_integer_unary(const Unary& function, const Tensor& x);

// The result has the type of `base`. `exponent` may have another type.
Tensor power(const Tensor& base, const Tensor& exponent);

}  // namespace qops
