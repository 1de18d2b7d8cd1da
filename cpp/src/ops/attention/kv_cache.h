// The key or value cache of a decoder, as tensors that the caller passes from step to step.
#pragma once

#include "qops/tensor.h"

namespace qops {

// Returns float32 [batch, heads, max(total_length, past length), head_size]. Sequence b holds the
// first past_lengths[b] tokens of `past`, then `tokens`, and then zeros. `past` may be undefined,
// and `past_lengths` is int32 or int64.
Tensor append_to_cache(const Tensor& past, const Tensor& tokens, const Tensor& past_lengths,
                       int64_t total_length);

}  // namespace qops
