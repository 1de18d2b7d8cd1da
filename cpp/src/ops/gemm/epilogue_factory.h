// Derives a product's Epilogue from its scales, zero points and bias.
#pragma once

#include "kernels/gemm/epilogue_params.h"
#include "ops/gemm/column_array.h"

namespace qops {

struct OutputFormat {
  // int32 leaves the sums unscaled.
  DType dtype = DType::float32;
  std::optional<QParams> params;
  Clamp clamp;

  // float32 without `params`.
  static OutputFormat from_params(const std::optional<QParams>& params, const Clamp& clamp = {}) {
    return {params ? params->dtype() : DType::float32, params, clamp};
  }
};

// The policy for a sum that could exceed int32. ONNX's integer operators specify wrapping.
enum class Overflow : bool { error, wrap };

// An Epilogue, and the arrays that it points into besides those of its EpilogueFactory.
struct PreparedEpilogue {
  Epilogue epilogue;
  ColumnArray<int32_t> initial_accumulators;
  ColumnArray<float> multipliers, bias;
};

// The largest magnitude of the column's sum for any 8-bit left operand.
int64_t compute_max_sum(const ColumnSums& sums, int64_t column);

class EpilogueFactory {
 public:
  // For float32 operands. `bias` is undefined or [column_count].
  EpilogueFactory(int64_t column_count, const Tensor& bias);
  // For 8-bit operands. `rhs_params` are per tensor or per column.
  EpilogueFactory(int64_t column_count, const Tensor& bias, const QParams& rhs_params,
                  const ColumnSums& sums, int lhs_offset, Overflow overflow);

  // For 8-bit operands. make_epilogue() then adds floor(bias / (lhs_scale * rhs_scale)), saturated
  // to int32, to the sums. `bias` is float32 [column_count].
  void set_floored_bias(const Tensor& bias);

  bool is_quantized() const { return bool(rhs_scales_); }
  // Null without a float32 bias.
  const float* float_bias() const {
    return bias_.dtype() == DType::float32 ? bias_.data<float>() : nullptr;
  }

  // For a left operand with one scale and one uint8 zero point, which float32 operands ignore.
  PreparedEpilogue make_epilogue(float lhs_scale, int lhs_zero_point,
                                 const OutputFormat& format) const;
  // For a left operand whose rows each have their own parameters.
  PreparedEpilogue make_per_row_epilogue(const OutputFormat& format) const;

 private:
  int64_t column_count_;
  int lhs_offset_ = 0;
  // float32 or int32, followed by kColumnPadding zeros.
  Tensor bias_;
  Tensor floored_bias_;
  ColumnArray<float> rhs_scales_;
  // headroom_ is the largest bias magnitude that each column's sums leave in int32.
  ColumnArray<int32_t> column_sums_, headroom_;
};

}  // namespace qops
