#include "ops/random/random.h"

#include <bit>
#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"
#include "ops/reduce/reduce.h"

namespace qops {

Distribution make_uniform_distribution(float low, float high) {
  require(low <= high && std::isfinite(high - low), "low=", low, " and high=", high,
          " must be the ends of a finite interval");
  return {Distribution::Kind::uniform, high - low, low, std::nextafter(high, low)};
}

Distribution make_normal_distribution(float mean, float standard_deviation) {
  require(std::isfinite(mean) && std::isfinite(standard_deviation), "mean=", mean,
          " and scale=", standard_deviation, " must be finite");
  return {Distribution::Kind::normal, standard_deviation, mean,
          std::numeric_limits<float>::infinity()};
}

Tensor sample_floats(const Dims& shape, const Distribution& distribution, RandomStream stream) {
  Tensor out = Tensor::empty(DType::float32, shape);
  const auto fill = get_kernels<RandomKernels>().fill;
  const auto fill_range = [&](int64_t begin, int64_t end) {
    fill(out.data<float>(), begin, end, stream, distribution);
  };
  parallel_for_ranges(out.size(), 1.0, fill_range, kRandomAlignment);
  return out;
}

Tensor sample_classes(const Tensor& logits, int64_t sample_count, RandomStream stream) {
  require_dtype(logits, DType::float32, "logits");
  require(logits.rank() == 2 && logits.dim(1) > 0, "logits must be [batch, classes] with at least ",
          "one class, not ", logits.shape());
  require(sample_count >= 0, "sample_size must not be negative, but is ", sample_count);
  const int64_t row_count = logits.dim(0), class_count = logits.dim(1);
  Tensor out = Tensor::empty(DType::int64, {row_count, sample_count});
  if (out.size() == 0) return out;
  const Tensor shifted = binary(BinaryOp::sub, logits, reduce(BinaryOp::max, logits, 0b10));
  const Tensor weights = make_contiguous(unary({UnaryFunction::exp}, shifted));
  // The cumulative weights are double, so that a large total does not absorb the rare classes.
  const Tensor storage = Tensor::empty(DType::int64, logits.shape());
  double* const cumulative_weights = storage.data<double>();
  parallel_for_ranges(row_count, 1.0 * class_count, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      double total = 0;
      for (int64_t i = row * class_count; i < (row + 1) * class_count; ++i) {
        cumulative_weights[i] = total += weights.data<float>()[i];
      }
      require(total >= 1, "row ", row, " of logits contains NaN or infinity, or no finite value");
    }
  });
  for (int64_t row = 1; row <= row_count; ++row) {
    const double total = cumulative_weights[row * class_count - 1];
    stream.seed = stream.seed * 0x9e3779b97f4a7c15 + std::bit_cast<uint64_t>(total);
  }
  // Two variates make one of 48 bits.
  const Tensor variates = sample_floats({out.size(), 2}, make_uniform_distribution(0, 1), stream);
  parallel_for_ranges(out.size(), 30, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const double* row = cumulative_weights + i / sample_count * class_count;
      const float* pair = variates.data<float>() + 2 * i;
      const double threshold = (pair[0] + pair[1] * 0x1p-24) * row[class_count - 1];
      out.data<int64_t>()[i] = std::upper_bound(row, row + class_count - 1, threshold) - row;
    }
  });
  return out;
}

}  // namespace qops
