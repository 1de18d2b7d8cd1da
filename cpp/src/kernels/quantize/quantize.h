// Conversion between float32 and quantized integers.
//
//   ValueRange       the minimum and maximum of an array
//   QuantizeKernels  the kernels of one target
#pragma once

#include "kernels/dispatch.h"
#include "kernels/elementwise/block.h"
#include "qops/quantization.h"

namespace qops {

// Always includes zero. Both ends are NaN if any element was.
struct ValueRange {
  float min = 0, max = 0;
};

struct QuantizeKernels {
  // The Block's inputs are the data, float32 scales and int32 zero points. `dtype` is an 8-bit or
  // 16-bit integer type, or int32 for dequantize. A 16-bit result always rounds ties to even.
  void (*quantize)(const Block& block, DType dtype, Rounding rounding);
  void (*dequantize)(const Block& block, DType dtype);
  // Quantizes one row to uint8. A NaN `scale` gives `zero_point`.
  void (*quantize_row)(const float* x, uint8_t* out, int64_t count, float scale, int zero_point);
  // Widens `range` to cover x.
  ValueRange (*extend_range)(ValueRange range, const float* x, int64_t count);
  // Widens each range [min[i], max[i]] to cover x[i]. NaN propagates to max[i].
  void (*extend_ranges)(float* min, float* max, const float* x, int64_t count);
};

QOPS_KERNEL_FAMILY(QuantizeKernels)

}  // namespace qops
