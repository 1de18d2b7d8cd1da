#include "ops/attention/kv_cache.h"

#include <algorithm>

#include "base/check.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"

namespace qops {

Tensor append_to_cache(const Tensor& past, const Tensor& tokens, const Tensor& past_lengths,
                       int64_t total_length) {
  require_dtype(tokens, DType::float32, "the new keys or values");
  require(tokens.rank() == 4, "the new keys or values must have rank 4, not shape ",
          tokens.shape());
  Dims shape = tokens.shape();
  const int64_t token_count = shape[2];
  shape[2] = past && past.rank() == 4 ? past.dim(2) : 0;
  if (past) {
    require_dtype(past, DType::float32, "the past keys or values");
    require(past.shape() == shape, "the past keys or values must have shape [", shape[0], ", ",
            shape[1], ", length, ", shape[3], "], not ", past.shape());
  }
  const int64_t past_capacity = shape[2];
  require(total_length >= token_count && total_length - token_count <= past_capacity,
          "total_sequence_length must be from ", token_count, " to ", past_capacity + token_count,
          " for ", past_capacity, " past and ", token_count, " new tokens, not ", total_length);
  require(past_lengths.size() == shape[0], "the sequence lengths must have ", shape[0],
          " elements, one per sequence, not shape ", past_lengths.shape());
  const Tensor lengths = make_contiguous(cast(past_lengths, DType::int64));
  shape[2] = std::max(total_length, past_capacity);
  const Tensor present = Tensor::empty(DType::float32, shape);
  for (int64_t index = 0; index < shape[0]; ++index) {
    const int64_t length = lengths.data<int64_t>()[index];
    require(length >= 0 && length <= total_length - token_count, "sequence ", index, " has ",
            length, " past and ", token_count, " new tokens, but total_sequence_length is ",
            total_length);
    const Tensor sequence = present.selected(0, index);
    const int64_t end = length + token_count;
    if (length) copy(sequence.sliced(1, 0, length), past.selected(0, index).sliced(1, 0, length));
    copy(sequence.sliced(1, length, token_count), tokens.selected(0, index));
    if (end < shape[2]) copy(sequence.sliced(1, end, shape[2] - end), Tensor::scalar(0.0f));
  }
  return present;
}

}  // namespace qops
