#include "kernels/normalize/normalize.h"

#include "base/assert.h"
#include "kernels/elementwise/combine.h"
#include "simd/functions.h"

// Each pass over a row ends in a long dependency chain. A pass therefore covers a group of rows
// before the next pass starts, which lets the CPU overlap the chains, and one vector holds a
// statistic for each row of the group.

QOPS_TARGET_BEGIN
namespace {

constexpr int64_t kGroupElementCount = 2048;

QOPS_INLINE int64_t round_up_to_vector(int64_t columns) {
  return (std::max<int64_t>(columns, 1) + kLanes - 1) / kLanes * kLanes;
}

// Calls body(group, first row) on groups of at most kLanes rows that stay in L1 between passes.
template <class Body>
QOPS_INLINE void for_each_group(const FloatRows& matrix, const Body& body) {
  const int64_t group_rows =
      std::clamp<int64_t>(kGroupElementCount / round_up_to_vector(matrix.columns), 1, kLanes);
  for (int64_t r = 0; r < matrix.rows; r += group_rows) {
    body(FloatRows{matrix.out + r * matrix.out_stride, matrix.out_stride,
                   matrix.in + r * matrix.in_stride, matrix.in_stride,
                   std::min(group_rows, matrix.rows - r), matrix.columns},
         r);
  }
}

// Calls body(in, out, row) for each row of a group.
template <class Body>
QOPS_INLINE void for_each_row(const FloatRows& group, const Body& body) {
  for (int r = 0; r < group.rows; ++r) {
    body(group.in + r * group.in_stride, group.out + r * group.out_stride, r);
  }
}

// Returns an unspecified element if the row holds NaN.
QOPS_INLINE float find_row_max(const float* x, int64_t count) {
  return reduce_ordered<true>(
      count, splat(-kInfinity), [](F32 a, F32 b) QOPS_LAMBDA { return max(a, b); },
      [=](int64_t i, auto extent) QOPS_LAMBDA { return load(x + i, extent); })[0];
}

QOPS_INLINE float count_equal_elements(const float* x, int64_t count, float value) {
  return sum_ordered(count, [=](int64_t i, auto extent) QOPS_LAMBDA {
    return load(x + i, extent) == value ? splat(1.0f) : F32{};
  })[0];
}

template <bool kLog>
void softmax(const FloatRows& matrix) {
  const int64_t columns = matrix.columns;
  float maxima[kLanes], sums[kLanes] = {};
  // Short rows keep their exponentials in an aligned buffer. In `out`, the partial last vector of a
  // row would overlap the first of the next row, and stall its load.
  alignas(kVectorBytes) float exponential_buffer[kGroupElementCount];
  const auto get_exponential_row = [&](float* out, int r) QOPS_LAMBDA {
    return columns <= kGroupElementCount ? exponential_buffer + r * round_up_to_vector(columns)
                                         : out;
  };
  for_each_group(matrix, [&](const FloatRows& group, int64_t) QOPS_LAMBDA {
    for_each_row(group, [&](const float* x, float*, int r)
                            QOPS_LAMBDA { maxima[r] = find_row_max(x, columns); });
    for_each_row(group, [&](const float* x, float* out, int r) QOPS_LAMBDA {
      const float maximum = maxima[r];
      float* exponentials = get_exponential_row(out, r);
      sums[r] = sum_ordered(columns, [=](int64_t i, auto extent) QOPS_LAMBDA {
        const F32 shifted = load(x + i, extent) - maximum, e = exp_nonpositive(shifted);
        if (!kLog) store(exponentials + i, e, extent);
        return kLog ? (shifted == 0.0f ? F32{} : e) : e;
      })[0];
      // The logarithm's sum omits the 1 of one maximum, which would absorb small terms.
      if (kLog) sums[r] += count_equal_elements(x, columns, maximum) - 1;
    });
    store(sums, kLog ? log1p(load(sums)) : 1.0f / load(sums));
    for_each_row(group, [&](const float* x, float* out, int r) QOPS_LAMBDA {
      const float maximum = maxima[r], total = sums[r], *exponentials = get_exponential_row(out, r);
      for_each_vector(columns, [=](int64_t i, auto extent) QOPS_LAMBDA {
        store(out + i,
              kLog ? load(x + i, extent) - maximum - total : load(exponentials + i, extent) * total,
              extent);
      });
    });
  });
}

void normalize_rows(const FloatRows& matrix, const Normalization& normalization) {
  const int64_t columns = matrix.columns;
  const float *scale = normalization.scale, *bias = normalization.bias;
  const auto count = static_cast<float>(columns);
  float means[kLanes] = {}, inverse_deviations[kLanes] = {};
  for_each_group(matrix, [&](const FloatRows& group, int64_t first) QOPS_LAMBDA {
    if (normalization.is_centered) {
      for_each_row(group, [&](const float* x, float*, int r) QOPS_LAMBDA {
        const auto load_term = [=](int64_t i, auto extent)
                                   QOPS_LAMBDA { return load(x + i, extent); };
        means[r] = reduce_ordered<true>(columns, F32{}, AddOp(), load_term)[0] / count;
      });
    }
    for_each_row(group, [&](const float* x, float* out, int r) QOPS_LAMBDA {
      const F32 squares = reduce_ordered<true>(
          columns, F32{}, AddOp(), [=, mean = means[r]](int64_t i, auto extent) QOPS_LAMBDA {
            prefetch_ahead(x + i, 4 * kGroupElementCount);
            prefetch_ahead<true>(out + i, 4 * kGroupElementCount);
            const F32 deviation = load(x + i, extent) - mean;
            return deviation * deviation;
          });
      inverse_deviations[r] = 1 / __builtin_sqrtf(squares[0] / count + normalization.epsilon);
    });
    for_each_row(group, [&](const float* x, float* out, int r) QOPS_LAMBDA {
      const float mean = means[r], inverse_deviation = inverse_deviations[r];
      for_each_vector(columns, [=](int64_t i, auto extent) QOPS_LAMBDA {
        const F32 normalized = (load(x + i, extent) - mean) * inverse_deviation,
                  column_scale = load(scale + i, extent);
        store(out + i,
              bias ? fma(normalized, column_scale, load(bias + i, extent))
                   : normalized * column_scale,
              extent);
      });
      if (normalization.mean) normalization.mean[first + r] = mean;
      if (normalization.inverse_standard_deviation)
        normalization.inverse_standard_deviation[first + r] = inverse_deviation;
    });
  });
}

// Stores each column's mean of compute_term(elements, column) in `means`. The terms are added in
// the order of reduce_ordered<true>, with one row of `sums` for each of its virtual lanes.
template <class Term>
QOPS_INLINE void average_columns(float* means, const FloatRows& matrix, const Term& compute_term) {
  alignas(kVectorBytes) float sums[kVirtualLanes][kMaxNormalizedColumns];
  const int64_t columns = matrix.columns, padded_columns = round_up_to_vector(columns);
  for (float* lane_sums : sums) std::fill_n(lane_sums, padded_columns, 0.0f);
  const auto add_terms = [&](int64_t row, auto is_pairwise) QOPS_LAMBDA {
    float* const lane_sums = sums[row % kVirtualLanes];
    const float* const x = matrix.in + row * matrix.in_stride;
    const int64_t stride = kVirtualLanes * matrix.in_stride;
    for_each_vector(columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      const auto get_term = [&](int k) QOPS_LAMBDA {
        return compute_term(load(x + k * stride + i, extent), i);
      };
      const F32 total =
          is_pairwise ? (get_term(0) + get_term(1)) + (get_term(2) + get_term(3)) : get_term(0);
      store(lane_sums + i, total + load(lane_sums + i));
    });
  };
  int64_t row = 0;
  for (; row + 4 * kVirtualLanes <= matrix.rows; row += 4 * kVirtualLanes) {
    for (int lane = 0; lane < kVirtualLanes; ++lane) add_terms(row + lane, std::true_type());
  }
  for (; row < matrix.rows; ++row) add_terms(row, std::false_type());
  for (int64_t i = 0; i < columns; i += kLanes) {
    F32 totals[kVirtualLanes];
    for (int lane = 0; lane < kVirtualLanes; ++lane) totals[lane] = load(sums[lane] + i);
    for (int half = kVirtualLanes / 2; half > 0; half /= 2) {
      for (int lane = 0; lane < half; ++lane) totals[lane] += totals[lane + half];
    }
    store(means + i, totals[0] / static_cast<float>(matrix.rows));
  }
}

void normalize_columns(const FloatRows& shared_matrix, const Normalization& normalization) {
  const FloatRows matrix = shared_matrix;
  QOPS_ASSERT(matrix.columns <= kMaxNormalizedColumns);
  alignas(kVectorBytes) float means[kMaxNormalizedColumns] = {};
  alignas(kVectorBytes) float inverse_deviations[kMaxNormalizedColumns];
  if (normalization.is_centered)
    average_columns(means, matrix, [](F32 x, int64_t) QOPS_LAMBDA { return x; });
  average_columns(inverse_deviations, matrix, [&](F32 x, int64_t i) QOPS_LAMBDA {
    const F32 deviation = x - load(means + i);
    return deviation * deviation;
  });
  for (int64_t i = 0; i < matrix.columns; i += kLanes) {
    store(inverse_deviations + i,
          1.0f / sqrt(load(inverse_deviations + i) + normalization.epsilon));
  }
  const float* const bias = normalization.bias;
  for (int64_t r = 0; r < matrix.rows; ++r) {
    const float* const x = matrix.in + r * matrix.in_stride;
    float* const out = matrix.out + r * matrix.out_stride;
    const F32 row_scale = splat(normalization.scale[r]), row_bias = splat(bias ? bias[r] : 0.0f);
    for_each_vector(matrix.columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      const F32 normalized = (load(x + i, extent) - load(means + i)) * load(inverse_deviations + i);
      store(out + i, bias ? fma(normalized, row_scale, row_bias) : normalized * row_scale, extent);
    });
  }
}

}  // namespace

const NormalizeKernels kNormalizeKernels = {softmax<false>, softmax<true>, normalize_rows,
                                            normalize_columns};

QOPS_TARGET_END
