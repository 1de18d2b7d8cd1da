#include "ops/attention/operands.h"

#include "ops/gemm/matrix_batch.h"
#include "ops/movement/copy.h"

namespace qops {

Tensor make_last_axis_contiguous(const Tensor& x) {
  return x.dim(-1) <= 1 || x.stride(-1) == 1 ? x : clone(x);
}

Tensor broadcast_attention_mask(const Tensor& term, const Dims& score_shape) {
  if (!term) return {};
  return (term.rank() && term.stride(-1) != 0 ? make_last_axis_contiguous(term) : term)
      .broadcast_to(score_shape);
}

AttentionMaskView get_head_mask_view(const Tensor& term, const Dims& batch_shape, int64_t head) {
  if (!term) return {};
  return {{term.data() + MatrixBatch(term, batch_shape).get_offset(head) * term.item_size(),
           term.stride(-2) * term.item_size(), term.stride(-1) == 0},
          term.dtype()};
}

bool can_skip_padding(const Tensor& token_mask, const Dims& score_shape) {
  const int rank = score_shape.size();
  return token_mask && token_mask.rank() == 2 && token_mask.dim(0) > 0 && rank > 2 &&
         score_shape[0] % token_mask.dim(0) == 0 && score_shape[rank - 2] == token_mask.dim(1) &&
         score_shape[rank - 1] == token_mask.dim(1);
}

IndexRange find_unpadded_tokens(const Tensor& token_mask, int64_t head, int64_t head_count) {
  int64_t first = 0, end = token_mask.dim(1);
  const uint8_t* const flags =
      token_mask.data<uint8_t>() + head / (head_count / token_mask.dim(0)) * end;
  while (end > 0 && !flags[end - 1]) --end;
  while (first < end && !flags[first]) ++first;
  return {first, end - first};
}

}  // namespace qops
