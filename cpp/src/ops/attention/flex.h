// Attention with float32 or 8-bit products, and any chain of row-wise operators between them. It
// runs one block of queries at a time, and is bit-identical to the separate operators.
//
//   FlexProduct  the quantization of one of the two matrix products
//   ScoreOp      one operator between the products, as a kernel on a Block
//   FlexPlan     the two products and the operators of one node
//   FlexInputs   the tensors of one call
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "kernels/elementwise/block.h"
#include "ops/gemm/epilogue_factory.h"
#include "ops/op_result.h"

namespace qops {

struct FlexProduct {
  // Per tensor. Both are empty for a float32 product.
  std::optional<QParams> lhs_params, rhs_params;
  OutputFormat format;

  DType lhs_dtype() const { return lhs_params ? lhs_params->dtype() : DType::float32; }
  DType rhs_dtype() const { return rhs_params ? rhs_params->dtype() : DType::float32; }
};

struct ScoreOp {
  std::vector<DType> input_dtypes;
  DType output_dtype;
  std::function<void(Block)> run;
  // The input that receives the previous result. The others are the next FlexInputs::terms.
  int64_t score_index = 0;
};

struct FlexPlan {
  FlexProduct score_product, value_product;
  std::vector<ScoreOp> ops;
};

struct FlexInputs {
  // [..., L, d], [..., d, S] and [..., S, e]. The leading axes broadcast.
  Tensor q, k_transposed, v;
  // As AttentionInputs::token_mask. Skipped tokens give the output's zero point.
  Tensor token_mask;
  // Each is broadcast to [..., L, S].
  std::vector<Tensor> terms;
};

// Returns nothing unless the inputs have the plan's dtypes and the shapes above, are not empty, and
// are too short for an int32 accumulator to overflow. The result has the memory order of q.
std::optional<OpResult> try_flex_attention(const FlexInputs& inputs, const FlexPlan& plan);

}  // namespace qops
