// Computes the NormBounds of the weights and of direct activations; see acc16.h.
#pragma once

#include "base/memory.h"
#include "kernels/gemm/acc16.h"
#include "kernels/gemm/dot_policy.h"

QOPS_TARGET_BEGIN

static_assert(kLanes == 8, "the squared norms are reduced over two 16-byte blocks");

// The largest lane of each vector.
QOPS_INLINE SquaredNorms reduce_max_lanes(const I32 (&x)[kSpanLengthCount]) {
  const auto merge_max = [](I32 a, I32 b) QOPS_LAMBDA {
    return max(zip_in_blocks<0>(a, b), zip_in_blocks<1>(a, b));
  };
  const I32 blocks = merge_max(merge_max(x[0], x[2]), merge_max(x[1], x[3]));
  return std::bit_cast<SquaredNorms>(extract_low_bytes<sizeof(SquaredNorms)>(
      (Bytes)max(blocks, shuffle<Butterfly<4>>(blocks, blocks))));
}

inline NormBounds compute_panel_bounds(const std::byte* panel, int64_t segment_count,
                                       int64_t k_group_count, int column_count) {
  const int64_t vector_count = ceil_div(column_count, kLanes);
  I32 max_norms[kSpanLengthCount] = {};
  for (int64_t segment = 0; segment < segment_count; ++segment) {
    for (int64_t v = 0; v < vector_count; ++v) {
      const auto* pairs = reinterpret_cast<const uint16_t*>(panel) +
                          (segment * k_group_count * vector_count + v) * 2 * kLanes;
      // The squared norm of each half of the K groups in a span. K groups beyond `end` count as
      // zeros.
      const auto sum_span_squares = [&](auto& self, auto length, int64_t k_group, auto end)
                                        QOPS_LAMBDA -> std::array<I32, 2> {
        constexpr int kLength = decltype(length)::value;
        if constexpr (kLength == 1) {
          if constexpr (std::is_same_v<decltype(end), PartialVector>) {
            if (k_group % (2 * kLanes) >= end.count) return {};
          }
          const U16 pair = load(pairs + k_group * vector_count * 2 * kLanes);
          const I16 even = (I16)(pair << 8) >> 8, odd = (I16)pair >> 8;
          const U32 packed_squares = (U32)((U16)(even * even) + (U16)(odd * odd));
          return {(I32)(packed_squares & 0xffff), (I32)(packed_squares >> 16)};
        } else {
          const std::integral_constant<int, kLength / 2> half;
          const auto a = self(self, half, k_group, end), b = self(self, half, k_group + half, end);
          I32& max_norm = max_norms[std::countr_zero(unsigned{kLength / kMinSpanLength})];
          max_norm = max(max_norm, max(a[0] + b[0], a[1] + b[1]));
          return {a[0] + b[0], a[1] + b[1]};
        }
      };
      for_each_vector<2 * kLanes>(k_group_count, [&](int64_t k_group, auto extent) QOPS_LAMBDA {
        sum_span_squares(sum_span_squares, std::integral_constant<int, 2 * kLanes>(), k_group,
                         extent);
      });
    }
  }
  NormBounds bounds = {reduce_max_lanes(max_norms)};
  for (int32_t& norm : bounds.squared_norms) norm = INT16_MAX * INT16_MAX / std::max(norm, 1);
  return bounds;
}

struct EvenLanesFirst {
  static constexpr int get_source_index(int i, int) { return i / 4 * 4 + i % 2 * 2 + i / 2 % 2; }
};

// Returns the bounds of rows [row, end_row) of a direct operand.
QOPS_INLINE NormBounds compute_row_bounds(const IndirectLhs& lhs_argument, int64_t row,
                                          int64_t end_row) {
  const IndirectLhs lhs = lhs_argument;
  I32 max_norms[kSpanLengthCount] = {};
  const auto update_max_norm = [&](int length_index, I32 norms) QOPS_LAMBDA {
    max_norms[length_index] = max(max_norms[length_index], norms);
    return norms;
  };
  // The squared norm of each half of each two K groups.
  const auto sum_squares = [&](const std::byte* segment, int64_t k_group, auto extent) QOPS_LAMBDA {
    const I32 k_groups = load(reinterpret_cast<const int32_t*>(segment) + k_group);
    const Bytes x = (Bytes)shuffle<EvenLanesFirst>(fill_tail(k_groups, I32{}, extent), I32{});
    const I16 even = (I16)zip_in_blocks<0>(x, Bytes{}), odd = (I16)zip_in_blocks<1>(x, Bytes{});
    return (Vector<uint64_t>)update_max_norm(0,
                                             multiply_pairs(even, even) + multiply_pairs(odd, odd));
  };
  for (; row < end_row; ++row) {
    for (int64_t s = 0; s < lhs.segment_count; ++s) {
      const std::byte* const segment = lhs.data + lhs.row_offsets[row] + lhs.segment_offsets[s];
      for_each_vector<2 * kLanes>(lhs.k_group_count, [&](int64_t i, auto extent) QOPS_LAMBDA {
        const auto first = sum_squares(segment, i, slice_extent(extent, 0));
        Vector<uint64_t> second = {};
        if (i + kLanes < lhs.k_group_count)
          second = sum_squares(segment, i + kLanes, slice_extent(extent, kLanes));
        I32 norms = update_max_norm(
            1, (I32)zip_in_blocks<0>(first, second) + (I32)zip_in_blocks<1>(first, second));
        norms = update_max_norm(2, norms + shuffle<Butterfly<4>>(norms, norms));
        update_max_norm(3, norms + shuffle<Butterfly<2>>(norms, norms));
      });
    }
  }
  return {reduce_max_lanes(max_norms)};
}

inline NormBounds merge_panel_bounds(const NormBounds& a, const NormBounds& b) {
  NormBounds merged = {};
  for (int i = 0; i < kSpanLengthCount; ++i)
    merged.squared_norms[i] = std::min(a.squared_norms[i], b.squared_norms[i]);
  return merged;
}

QOPS_TARGET_END
