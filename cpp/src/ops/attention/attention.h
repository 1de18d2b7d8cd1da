// softmax(q x k_transposed) x v, one block of queries at a time, so that memory is linear in the
// sequence length. For finite values the result is bit-identical to the separate operators'.
//
//   AttentionInputs   the tensors of one call
//   AttentionOptions  the attributes of one node
//   AttentionHead     one matrix of each operand (head.h)
//   HeadWorkspace     one thread's packed keys and values, and its block of scores (head.h)
//   AttentionMaskView         one head's matrix of a mask or a bias (operands.h)
#pragma once

#include <optional>

#include "ops/op_result.h"

namespace qops {

// The leading axes broadcast. All tensors after `v` are optional.
struct AttentionInputs {
  // [..., L, d], [..., d, S] and [..., S, e].
  Tensor q, k_transposed, v;
  // float32 or bool, broadcast to [..., L, S].
  Tensor mask;
  // Contiguous bool [batch, L]. The padding before a sequence's first true and after its last is
  // neither attended to nor computed, and gives zeros.
  Tensor token_mask;
  // int32 or int64, scalar or [batch]. Keys from index `key_lengths` on are masked, and query i is
  // at position i + query_offset.
  Tensor key_lengths, query_offset;
  // float32, broadcast to [..., L, S], and added before the mask.
  Tensor bias;
};

// The operations on the scores apply in the order of these fields.
struct AttentionOptions {
  std::optional<float> q_scale, k_scale;
  float scale = 1, divisor = 1;
  // If positive, scores become tanh(score / softcap) * softcap.
  float softcap = 0;
  // A float32 mask is added. A bool mask writes `fill` wherever it equals `fill_where`.
  float fill = 0;
  bool fill_where = false;
  // A query attends to keys from `left_window` before its position to `right_window` after it. -1
  // is unlimited, and a causal node has a right_window of 0. An empty window gives zeros.
  int64_t left_window = -1, right_window = -1;
  // A query gives zeros if the mask or the bias makes every score in its window -infinity.
  bool zero_masked_rows = false;
  // Every NaN weight becomes 0, as after IsNaN and Where.
  bool nan_to_zero = false;
  // The weights become 0 wherever a bool mask wrote `fill`.
  bool zero_filled_weights = false;
  // If not 0, the scores are [batch * mask_heads, L, S], and the mask is broadcast to
  // [batch, mask_heads, L, S].
  int64_t mask_heads = 0;
  // If not 0, axis -3 of k_transposed and v has this many heads (-1 for any number), each shared by
  // consecutive heads of q.
  int64_t kv_heads = 0;
};

// The result has the memory order of q.
OpResult attention(const AttentionInputs& inputs, const AttentionOptions& options);

}  // namespace qops
