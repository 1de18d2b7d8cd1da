// Elementwise addition and multiplication of 8-bit tensors.
#pragma once

#include "kernels/dispatch.h"
#include "kernels/elementwise/block.h"
#include "qops/quantization.h"

namespace qops {

// sum = float(((a - zero_point_a) * scale_a + (b - zero_point_b) * scale_b) * inverse_out_scale +
// offset). Both products are exact in float64, so neither operand can absorb the other.
struct Float64AddParams {
  double scale_a, scale_b, inverse_out_scale, offset;
  int32_t zero_point_a, zero_point_b;
};

// sum = fma(a, ratio_a, fma(b, ratio_b, offset)), where `offset` includes both zero points.
struct AddParams {
  float ratio_a, ratio_b, offset;
  // True if the ratios are too large for that formula. Only `float64` is then valid.
  bool needs_float64 = false;
  Float64AddParams float64 = {};
};

// product = float((a - zero_point_a) * (b - zero_point_b)) * ratio.
struct MulParams {
  int32_t zero_point_a, zero_point_b;
  float ratio;
};

// The operand and output types, and the conversion of each sum or product to 8 bits: it is clamped
// to `bounds`, which are integers, rounded, and added to `zero_point`.
struct BinaryFormat {
  DType a, b, out;
  Clamp bounds;
  Rounding rounding;
  int32_t zero_point;
};

struct AddKernels {
  void (*add)(const Block& block, const AddParams& params, const BinaryFormat& format);
  void (*mul)(const Block& block, const MulParams& params, const BinaryFormat& format);
};

QOPS_KERNEL_FAMILY(AddKernels)

}  // namespace qops
