// Requantization of one block of accumulators, typed as FBGEMM's output stage is.
#pragma once

#include "qops/quantization.h"

namespace qops {

// How many columns share one scale and zero point of B.
enum class Granularity : uint8_t { TENSOR, GROUP, OUT_CHANNEL };

// Validated operands. The matrices have adjacent columns, and the other tensors are contiguous.
struct RequantizeBlock {
  Tensor accumulators, output;
  QParams a_params, b_params;
  std::optional<QParams> out_params;
  Tensor row_offsets, col_offsets, bias;
  int64_t group_count = 1;
};

// The five properties that select a variant of the output stage.
struct RequantizeVariant {
  Granularity granularity;
  bool is_a_symmetric, is_b_symmetric, has_bias, has_relu;
};

// Ignores the operands that `variant` does not use. All variants are expanded into per-column
// tables once per call, so they share six kernels.
void requantize_block(const RequantizeBlock& block, const RequantizeVariant& variant);

template <Granularity Q_GRAN, bool A_SYMMETRIC, bool B_SYMMETRIC, bool HAS_BIAS, bool FUSE_RELU>
void requantize_block(const RequantizeBlock& block) {
  requantize_block(block, {Q_GRAN, A_SYMMETRIC, B_SYMMETRIC, HAS_BIAS, FUSE_RELU});
}

}  // namespace qops
