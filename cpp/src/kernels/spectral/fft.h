// The passes of a Stockham fast Fourier transform. Real and imaginary parts are separate arrays,
// and a batch of signals is interleaved as [length, batch]. Each lane computes one element, so the
// results depend on neither the vector width nor the batch size.
//
//   Complex       one complex value
//   SplitComplex  the real and imaginary arrays of a batch of signals
//   FftPass       the arguments of one pass
//   FftKernels    the kernels of one target
#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace qops {

struct Complex {
  float real, imaginary;
};

struct SplitComplex {
  float *real, *imaginary;
};

// In the order of their passes. With the odd radices first, the Nyquist bin of a real signal has
// only real twiddle factors, so its imaginary part is exactly 0.
inline constexpr int kFftRadices[] = {7, 5, 3, 4, 2};

// Reads `in` as [radix, row_count, column_count], transforms along its first axis, multiplies by
// twiddle factors, and writes `out` as [row_count, radix, column_count].
struct FftPass {
  SplitComplex in, out;
  int radix;
  int64_t row_count, column_count;
  // roots[k * root_stride] is exp(-2 pi i k / (radix * row_count)).
  const Complex* roots;
  int64_t root_stride;
};

struct FftKernels {
  void (*run_pass)(const FftPass& pass);
  // Multiplies each row of `data`, which is [row_count, column_count], by factors[row].
  void (*scale_rows)(SplitComplex data, const Complex* factors, int64_t row_count,
                     int64_t column_count);
};

QOPS_KERNEL_FAMILY(FftKernels)

}  // namespace qops
