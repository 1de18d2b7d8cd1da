// Elementwise arithmetic on quantized tensors, and rounding to integers.
#pragma once

#include "qops/quantization.h"

namespace qops {

struct BinaryOptions {
  Rounding rounding = Rounding::half_even;
  Clamp clamp;
};

// The operands broadcast as in NumPy. All parameters are per tensor, with any mix of uint8 and
// int8. `out` may be one of the operands.
QTensor add(const QTensor& a, const QTensor& b, const QParams& out_params,
            const BinaryOptions& options = {}, const Tensor& out = {});
QTensor mul(const QTensor& a, const QTensor& b, const QParams& out_params,
            const BinaryOptions& options = {}, const Tensor& out = {});

// The nearest int64, with ties away from zero. It saturates, and NaN gives 0.
int64_t lround(double x);
// Applies lround to each element of a float32 tensor.
Tensor lround(const Tensor& x);

}  // namespace qops
