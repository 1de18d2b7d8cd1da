// How accumulators are initialized, and how they become output elements.
#pragma once

#include "kernels/elementwise/add.h"
#include "kernels/requantize.h"

namespace qops {

enum class EpilogueKind : uint8_t {
  // Stores the accumulators unchanged: int32, or float32 for float operands.
  raw,
  // Scales, adds the bias and the residual, and clamps.
  float32,
  requantize,
  // Requantizes to uint8, and then applies a quantized add of a uint8 residual.
  requantize_add,
  // Requantizes through float64, for sums beyond int32, extreme scales, or a scale per row.
  requantize_f64,
};

// Subtracts row_factors[i] * column_factors[j] from accumulator (i, j), unless row_factors is null.
struct ZeroPointCorrection {
  const int32_t* row_factors = nullptr;
  const int32_t* column_factors = nullptr;
};

// The parameters that all tiles of a call share. Arrays are indexed by output column and padded by
// kColumnPadding.
struct Epilogue {
  EpilogueKind kind = EpilogueKind::raw;
  // int32 or float32. Null for zeros.
  const void* initial_accumulators = nullptr;
  // For integer accumulators.
  ColumnScaling scaling;
  // For EpilogueKind::requantize_f64.
  ScaleParams scales;
  Clamp clamp;
  // For float accumulators, which are multiplied by `scale` and then divided by `divisor`.
  float scale = 1, divisor = 1;
  QuantizedRange range;
  // For EpilogueKind::requantize_add.
  struct {
    AddParams params;
    bool residual_first;
    QuantizedRange range;
  } add = {};
};

// The destination of a block of rows. Pointers address its first row, at column 0.
struct OutputView {
  std::byte* data = nullptr;
  int64_t row_stride_bytes = 0;
  // Has the output's element type.
  const std::byte* residual = nullptr;
  int64_t residual_row_stride_bytes = 0;
  // For EpilogueKind::float32: the output row of each product row, or null if they are equal.
  const int64_t* row_indices = nullptr;
  // The left operand's scale for each row, if the epilogue's multipliers exclude it.
  const float* row_scales = nullptr;
  // For zero points that Epilogue::initial_accumulators cannot include.
  ZeroPointCorrection corrections[2];

  OutputView skip_rows(int64_t count) const {
    OutputView view = *this;
    if (row_indices) {
      view.row_indices += count;
    } else {
      view.data += count * row_stride_bytes;
      if (residual) view.residual += count * residual_row_stride_bytes;
    }
    return view;
  }
};

}  // namespace qops
