// Softmax and layer normalization along rows of adjacent float32 elements.
//
//   FloatRows         the input and output rows of one call
//   Normalization     the parameters and statistics outputs of layer or RMS normalization
//   NormalizeKernels  the kernels of one target
#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace qops {

// Strides count elements from row to row. `out` may be the same memory as `in`.
struct FloatRows {
  float* out;
  int64_t out_stride;
  const float* in;
  int64_t in_stride;
  int64_t rows, columns;
};

struct Normalization {
  // One for each column. The bias may be null.
  const float *scale, *bias;
  float epsilon;
  // Whether the mean is subtracted first, which RMS normalization does not do.
  bool is_centered;
  // Receive each row's statistics, unless null.
  float *mean = nullptr, *inverse_standard_deviation = nullptr;
};

constexpr int64_t kMaxNormalizedColumns = 256;

struct NormalizeKernels {
  // A row that holds NaN, +infinity or only -infinity becomes all NaN.
  void (*softmax)(const FloatRows& rows);
  void (*log_softmax)(const FloatRows& rows);
  void (*normalize)(const FloatRows& rows, const Normalization& normalization);
  // Bit-identical to normalize() on the transposed matrix, without the statistics. The scale and
  // the bias have one entry per row, and matrix.columns is at most kMaxNormalizedColumns.
  void (*normalize_columns)(const FloatRows& matrix, const Normalization& normalization);
};

QOPS_KERNEL_FAMILY(NormalizeKernels)

}  // namespace qops
