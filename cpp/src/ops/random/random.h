// Random tensors. Each result is a function of its arguments alone; see kernels/random/random.h.
//
//   Distribution  the kind and parameters of a float distribution
//   RandomStream  the seed and stream index that determine a sequence of variates
#pragma once

#include "kernels/random/random.h"
#include "qops/tensor.h"

namespace qops {

// Uniform on [low, high), or the constant `low` if the two are equal.
Distribution make_uniform_distribution(float low, float high);

Distribution make_normal_distribution(float mean, float standard_deviation);

Tensor sample_floats(const Dims& shape, const Distribution& distribution, RandomStream stream);

// Returns int64 [batch, sample_count] class indices, drawn with the probabilities softmax(logits)
// of each row of [batch, classes]. Different logits select different streams, so that the steps of
// a sampling loop that calls this with one `stream` are independent.
Tensor sample_classes(const Tensor& logits, int64_t sample_count, RandomStream stream);

}  // namespace qops
