// Products with so few rows that packing the right operand would cost more than multiplying it.
// The right operand is read in place and has adjacent columns. Strides count elements.
#pragma once

#include "kernels/dispatch.h"

namespace qops {

struct IntegerSmallMGemm {
  // The number of elements of K in one pass over the output.
  static constexpr int kKc = 16;

  int64_t row_count, depth, column_count;
  // With its zero points subtracted. Each row is padded with zeros to a multiple of kKc.
  const int16_t* lhs;
  const uint8_t* rhs;
  int64_t rhs_row_stride;
  // XORed into `rhs` to make it uint8.
  uint8_t sign_xor_mask;
  // As uint8, one per column.
  const int32_t* rhs_zero_points;
  int32_t* output;
  int64_t output_row_stride;
};

struct FloatSmallMGemm {
  int64_t row_count, depth, column_count;
  const float* lhs;
  int64_t lhs_row_stride, lhs_column_stride;
  const float* rhs;
  int64_t rhs_row_stride;
  float* output;
  int64_t output_row_stride;
};

struct IntegerSmallMKernels {
  // Requires depth >= 1. Sums wrap modulo 2^32.
  void (*multiply)(const IntegerSmallMGemm& gemm);
};

struct FloatSmallMKernels {
  // Requires depth >= 1. Bit-identical to FloatGemm: one fma per element of K, in order, from 0.
  void (*multiply)(const FloatSmallMGemm& gemm);
};

QOPS_DOT_KERNEL_FAMILY(IntegerSmallMKernels)
QOPS_KERNEL_FAMILY(FloatSmallMKernels)

}  // namespace qops
