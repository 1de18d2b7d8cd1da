// Operators that copy their inputs into a larger or rearranged array. Results keep the input's
// memory order.
//
//   PadMode     how pad() computes the elements outside its input
//   BlockOrder  the channel layout of depth_to_space() and space_to_depth()
#pragma once

#include <span>

#include "qops/tensor.h"

namespace qops {

// The result has the memory order of the largest of `parts`.
Tensor concat(std::span<const Tensor* const> parts, int64_t axis);

Tensor tile(const Tensor& x, const Dims& repeats);

enum class PadMode { constant, edge, reflect, wrap };

// `before` and `after` have an amount for every axis; a negative one crops. `value` is the
// constant mode's single element.
Tensor pad(const Tensor& x, const Dims& before, const Dims& after, PadMode mode,
           const Tensor& value);

// Zeroes each matrix below (`upper`) or above its kth diagonal.
Tensor extract_triangle(const Tensor& x, int64_t k, bool upper);

// How the channel axis nests a block's pixels and the channels: ONNX's modes DCR and CRD.
enum class BlockOrder { pixel_major, channel_major };

// x is [N, C, H, W], and `block_size` is positive.
Tensor depth_to_space(const Tensor& x, int64_t block_size, BlockOrder order);
Tensor space_to_depth(const Tensor& x, int64_t block_size, BlockOrder order);

}  // namespace qops
