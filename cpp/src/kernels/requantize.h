// Conversion of int32 accumulators to float32 or 8 bits.
//
//   ScaleParams     the scales and bias that the caller provides
//   ColumnScaling   the per-column multipliers and bias that are derived from them
//   QuantizedRange  the zero point and bounds of an 8-bit result
//   RequantizeJob   a block of accumulators in memory, for the standalone operator
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/dispatch.h"
#include "qops/quantization.h"

namespace qops {

// Kernels may read this many elements past the end of a per-column array.
constexpr int64_t kColumnPadding = 64;

// All values are uint8. `sign_xor_mask` is XORed into each result afterwards.
struct QuantizedRange {
  uint8_t zero_point = 0, min = 0, max = 255, sign_xor_mask = 0;
};

// Arrays have one element per column. At most one bias is not null.
struct ScaleParams {
  float lhs_scale = 1, output_scale = 1;
  const float* rhs_scales = nullptr;
  const int32_t* integer_bias = nullptr;
  const float* float_bias = nullptr;
};

// A float32 result is float(sum) * multiplier + bias. An 8-bit result is rounded from
// fma(float(sum), multiplier, bias), where `sum` includes any int32 bias.
struct ColumnScaling {
  const float* multipliers = nullptr;
  const float* bias = nullptr;
  // With BiasMode::split_int32: `bias` is the part of an int32 bias that the accumulators have no
  // headroom for, and the result is rounded from (float(sum) + bias) * multiplier. Both terms are
  // exact, so their sum is rounded as the whole integer would be.
  bool adds_bias_first = false;
};

enum class BiasMode {
  // An int32 bias fits the accumulators, and a float bias is added after scaling.
  direct,
  split_int32,
  // Only the float64 path is correct: a sum exceeds int32, or a scaled value could reach 2^31.
  float64,
};

// sum(i, j) = accumulators(i, j) + column_offsets[j] - rhs_zero_points[j] * row_offsets[i][group]
struct RequantizeJob {
  const int32_t* accumulators;
  std::byte* output;
  int64_t row_count, column_count, accumulator_row_stride, output_row_stride_bytes;
  // Dense [row_count, group_count], or null if every element of rhs_zero_points is 0.
  const int32_t* row_offsets;
  int64_t group_count;
  const int32_t* rhs_zero_points;
  // Null for zeros.
  const int32_t* column_offsets;
  ColumnScaling scaling;
  // For requantize_f64, which uses these three instead of `column_offsets` and `scaling`.
  int32_t lhs_zero_point;
  const int32_t* column_sums;
  ScaleParams scales;
  bool is_8bit;
  // A float32 result is at least `float_min`, and an 8-bit result is within `range`.
  float float_min;
  QuantizedRange range;
};

// Two values below this magnitude can be added in int32.
constexpr int32_t kHalfInt32 = 1 << 30;

struct RequantizeKernels {
  // Returns false if the job has offsets and any abs(accumulator) >= kHalfInt32. job.output is then
  // unspecified; call requantize_f64.
  bool (*requantize)(const RequantizeJob& job);
  // The slow path, which is correct for all values.
  void (*requantize_f64)(const RequantizeJob& job);
  // Fills the arrays of ColumnScaling for a float32 result.
  void (*compute_float_scaling)(const ScaleParams& scales, int64_t column_count, float* multipliers,
                                float* bias);
  // Fills the arrays of ColumnScaling for an 8-bit result, and `initial_accumulators` with the
  // int32 bias. headroom[j] is INT32_MAX minus the largest magnitude of column j's sum.
  BiasMode (*compute_quantized_scaling)(const ScaleParams& scales, int64_t column_count,
                                        const int32_t* headroom, float* multipliers, float* bias,
                                        int32_t* initial_accumulators);
  // values[j] -= zero_point * column_sums[j], modulo 2^32.
  void (*subtract_zero_point)(int32_t* values, int32_t zero_point, const int32_t* column_sums,
                              int64_t column_count);
};

QOPS_KERNEL_FAMILY(RequantizeKernels)

}  // namespace qops
