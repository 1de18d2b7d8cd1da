// A list of tensors as a value of a running program.
#pragma once

#include <span>
#include <vector>

#include "qops/tensor.h"

namespace qops {

// A sequence is passed between steps as a handle: a Tensor whose owner holds the elements, and
// whose only extent is their count. A handle belongs to one run, and its elements never change.
Tensor make_sequence(std::vector<Tensor> elements);

// Throws TypeError if `sequence` is not a handle. The span is valid until the next append.
std::span<const Tensor> get_sequence_elements(const Tensor& sequence);

// Returns a sequence with one more element. This takes amortized constant time, unless another
// element was appended to `sequence` before.
Tensor append_to_sequence(const Tensor& sequence, Tensor element);

}  // namespace qops
