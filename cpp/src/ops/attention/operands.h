// The views of masks and padding that attention() and try_flex_attention() share.
#pragma once

#include "kernels/elementwise/block.h"
#include "ops/gemm/packed_matrix.h"

namespace qops {

// A mask or bias of one head, as [queries, keys]. Keys are adjacent or broadcast.
struct AttentionMaskView {
  Operand values;
  DType dtype = DType::float32;

  explicit operator bool() const { return values.data != nullptr; }
  // The term from element (row, key) on.
  Operand get_operand(int64_t row, int64_t key) const {
    return {values.row<std::byte>(row) + (values.is_broadcast ? 0 : key * get_element_bytes(dtype)),
            values.row_stride_bytes, values.is_broadcast};
  }
};

// Returns `x`, or a copy if the elements of its last axis are not adjacent.
Tensor make_last_axis_contiguous(const Tensor& x);

// Returns `term` with `score_shape`, and keys that are adjacent or broadcast. It may be undefined.
Tensor broadcast_attention_mask(const Tensor& term, const Dims& score_shape);

// The matrix with index `head` of a result of broadcast_attention_mask().
AttentionMaskView get_head_mask_view(const Tensor& term, const Dims& batch_shape, int64_t head);

// Whether `token_mask` is [batch, length] for self-attention with `score_shape`, whose first axis
// may merge the batch with the heads.
bool can_skip_padding(const Tensor& token_mask, const Dims& score_shape);

// The tokens from the first to the last nonzero element in the row of `token_mask` that `head`,
// one of `head_count` in the whole batch, belongs to.
IndexRange find_unpadded_tokens(const Tensor& token_mask, int64_t head, int64_t head_count);

}  // namespace qops
