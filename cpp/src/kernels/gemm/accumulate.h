// The inner loop of every matrix product and convolution.
#pragma once

#include "kernels/gemm/dot_policy.h"

QOPS_TARGET_BEGIN

// Prefetches the weights after the current panel into L2, spread evenly over the panel's tiles.
struct WeightPrefetcher {
  const std::byte* next;
  int64_t bytes_per_k_group;

  template <int kLines>
  QOPS_INLINE void prefetch(int k_group_count = 1) {
    unroll_loop<kLines>([&](int line) QOPS_LAMBDA { __builtin_prefetch(next + 64 * line, 0, 2); });
    next += k_group_count * bytes_per_k_group;
  }
};

// Accumulates the K group at data + row_offsets[r] for each row r, and advances `weights`.
template <class Dot, int kRows, size_t kVectors>
QOPS_INLINE void accumulate_k_group(
    std::array<typename Dot::Accumulator, kVectors> (&accumulators)[kRows], const std::byte* data,
    const int64_t (&row_offsets)[kRows], const std::byte*& weights) {
  I32 weight_vectors[kVectors];
  unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
    I32 loaded = Dot::load_weights(weights + v * kLanes * Dot::kRhsKGroupBytes);
    keep_in_register(loaded);
    weight_vectors[v] = loaded;
  });
  weights += kVectors * kLanes * Dot::kRhsKGroupBytes;
  unroll_loop<kRows>([&](int r) QOPS_LAMBDA {
    int32_t k_group;
    std::memcpy(&k_group, data + row_offsets[r], sizeof k_group);
    unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
      accumulators[r][v] =
          Dot::multiply_accumulate(accumulators[r][v], splat(k_group), weight_vectors[v]);
    });
  });
}

// Accumulates the product of rows [row, row + kRows) of `lhs` and the panel at `weights`.
template <class Dot, int kRows, size_t kVectors>
QOPS_INLINE void accumulate(std::array<typename Dot::Accumulator, kVectors> (&accumulators)[kRows],
                            const IndirectLhs& lhs, int64_t row, const std::byte* weights,
                            WeightPrefetcher& prefetcher) {
  int64_t row_offsets[kRows];
  unroll_loop<kRows>([&](int r) QOPS_LAMBDA { row_offsets[r] = lhs.row_offsets[row + r]; });
  if (lhs.k_group_count == 0) return;
  const auto [first, last] = lhs.get_nonzero_segments(row, kRows);
  constexpr int kPanelKGroupBytes = kVectors * kLanes * Dot::kRhsKGroupBytes;
  weights += first * lhs.k_group_count * kPanelKGroupBytes;
  const int64_t* segment = lhs.segment_offsets + first;
  const int64_t* const end = lhs.segment_offsets + last;
  do {
    const std::byte* data = lhs.data + *segment;
    const std::byte* const data_end = data + 4 * lhs.k_group_count;
    do {
      prefetcher.prefetch<(kPanelKGroupBytes > 128 ? 2 : 1)>();
      accumulate_k_group<Dot>(accumulators, data, row_offsets, weights);
    } while ((data += 4) != data_end);
  } while (++segment != end);
  pin_accumulators(accumulators);
}

QOPS_TARGET_END
