// Computes the weights' KGroupBounds, and from them the centered form of the left operand and its
// outliers; see acc16.h.
#pragma once

#include "kernels/gemm/acc16_bounds.h"

QOPS_TARGET_BEGIN

inline void extend_k_group_bounds(const PackedRhs& rhs, int64_t k_group_count,
                                  const KGroupBounds& bounds) {
  // The lanes are reduced once for all columns, so a range of K keeps its vectors on the stack.
  constexpr int64_t kRangeLength = 128;
  const auto merge_max = [](I32 a, I32 b) QOPS_LAMBDA { return (I32)max((U16)a, (U16)b); };
  for (int64_t first = 0; first < k_group_count; first += kRangeLength) {
    const int64_t count = std::min(kRangeLength, k_group_count - first);
    U16 pair_sums[kRangeLength] = {}, span_norms[kRangeLength / kCenteredSpanLength] = {};
    for (int64_t column = 0; column < rhs.column_count; column += kLanes) {
      const int64_t panel_column = column / kNr * kNr;
      const int64_t width =
          std::min<int64_t>(kNr, round_up(rhs.column_count - panel_column, kLanes));
      const int32_t* const weights = reinterpret_cast<const int32_t*>(rhs.data) +
                                     panel_column * k_group_count + first * width + column % kNr;
      for (int64_t start = 0; start < count; start += kCenteredSpanLength) {
        U16 norm = {};
        for (int64_t i = start; i < std::min(start + kCenteredSpanLength, count); ++i) {
          const U16 pair = (U16)load(weights + i * width);
          const I16 even = (I16)(pair << 8) >> 8, odd = (I16)pair >> 8;
          pair_sums[i] = max(pair_sums[i], (U16)max(even + odd, -(even + odd)));
          norm += ((U16)(even * even) + (U16)(odd * odd) + 3) >> 2;
        }
        U16& max_norm = span_norms[start / kCenteredSpanLength];
        max_norm = max(max_norm, norm);
      }
    }
    const auto extend_bound = [&](int32_t& bound, U16 values) QOPS_LAMBDA {
      bound = reduce_lanes(merge_max((I32)values, splat(bound)), merge_max)[0];
    };
    for (int64_t i = 0; i < count; ++i) extend_bound(bounds.pair_sums[first + i], pair_sums[i]);
    for (int64_t i = 0; i < round_up(count, kCenteredSpanLength); ++i)
      extend_bound(bounds.span_norms[first + i], span_norms[i / kCenteredSpanLength]);
  }
}

// Fills Acc16Workspace::max_span_norms by the Cauchy-Schwarz inequality.
QOPS_INLINE void compute_max_span_norms(const KGroupBounds& rhs_bounds, int64_t k_group_count,
                                        const Acc16Workspace& workspace) {
  const auto compute_limit = [](U32 quarter_norm) QOPS_LAMBDA {
    // Adding 1 avoids a division by 0, and subtracting 1 covers the division's rounding.
    const F32 limit = splat(float{INT16_MAX} * INT16_MAX / 4) / to_float((I32)quarter_norm + 1);
    return (U32)min(truncate_to_int(limit) - 1, splat<int32_t>(UINT16_MAX));
  };
  for (int64_t k_group = 0; k_group < k_group_count; k_group += kLanes) {
    const U32 norms = (U32)load(rhs_bounds.span_norms + k_group);
    store(workspace.max_span_norms + k_group,
          (I32)(compute_limit(norms & 0xffff) | compute_limit(norms >> 16) << 16));
  }
}

// The product of a pair of unsigned activations with any pair of weights has a magnitude of at most
// 128 * max(pair) + factor * min(pair). Returns that factor.
QOPS_INLINE U16 load_min_element_factor(const KGroupBounds& rhs_bounds, int64_t k_group) {
  return max((U16)load(rhs_bounds.pair_sums + k_group), splat<uint16_t>(128)) - 128;
}

// An outlier takes as long as four dense K groups, so above this count nibble planes are faster.
QOPS_INLINE int64_t get_max_outlier_count(int64_t row_count, int64_t k_group_count) {
  return row_count * k_group_count / 6;
}

// The constant that is subtracted from `row` to make its zero point typical_zero_point.
QOPS_INLINE int16_t get_row_shift(const LhsBuffer& buffer, int64_t row) {
  return static_cast<int16_t>(
      buffer.row_zero_points ? buffer.row_zero_points[row] - buffer.typical_zero_point : 0);
}

// The even and the odd bytes of a vector of K groups, as int16.
struct BytePairs {
  QOPS_INLINE explicit BytePairs(const int32_t* k_groups)
      : even((I16)((U16)load(k_groups) & 255)), odd((I16)((U16)load(k_groups) >> 8)) {}

  I16 even, odd;
};

// The inverse of BytePairs, for values in [0, 255].
QOPS_INLINE I32 merge_bytes(I16 even, I16 odd) { return (I32)((U16)even | (U16)odd << 8); }

QOPS_INLINE const int32_t* get_row_k_groups(const IndirectLhs& lhs, int64_t row) {
  return reinterpret_cast<const int32_t*>(lhs.data + lhs.segment_offsets[0] + lhs.row_offsets[row]);
}

// The offset row is the mean of a sample of the shifted rows. The bias leaves about equal ranges
// below the mean (to 0) and above it (to saturation), but is no larger than the most negative
// centered element needs, which suits skewed activations.
QOPS_INLINE void compute_offset_row(const IndirectLhs& lhs, const LhsBuffer& buffer,
                                    const KGroupBounds& rhs_bounds,
                                    const Acc16Workspace& workspace) {
  constexpr int16_t kSampleCount = 32;
  const int32_t* samples[kSampleCount];
  int16_t shift_sum = 0, max_shift = 0;
  for (int i = 0; i < kSampleCount; ++i) {
    const int64_t row = i * lhs.row_count / kSampleCount;
    samples[i] = get_row_k_groups(lhs, row);
    shift_sum += get_row_shift(buffer, row);
    max_shift = std::max(max_shift, get_row_shift(buffer, row));
  }
  const auto compute_offset = [&](I16 sum) QOPS_LAMBDA {
    return min(max((sum - shift_sum + kSampleCount) / kSampleCount, I16{}), splat<int16_t>(255)) &
           254;
  };
  for (int64_t k_group = 0; k_group < lhs.k_group_count; k_group += kLanes) {
    I16 even_sum = {}, odd_sum = {};
    for (const int32_t* sample : samples) {
      const BytePairs x(sample + k_group);
      even_sum += x.even;
      odd_sum += x.odd;
    }
    const I16 even = compute_offset(even_sum), odd = compute_offset(odd_sum);
    store(workspace.half_offset_row + k_group, merge_bytes(even >> 1, odd >> 1));
    const I16 max_bias = (I16)(128 - load_min_element_factor(rhs_bounds, k_group) * 7 / 16);
    store(workspace.bias_row + k_group,
          merge_bytes(min(even + max_shift, max_bias), min(odd + max_shift, max_bias)));
  }
}

// Combines the four K groups of each 16-byte block, separately for their two halves.
template <class Combine>
QOPS_INLINE U16 reduce_block_halves(U16 x, const Combine& combine) {
  x = combine(x, (U16)shuffle<Butterfly<1>>((I32)x, (I32)x));
  return combine(x, (U16)shuffle<Butterfly<2>>((I32)x, (I32)x));
}

// Extends the K group mask `is_omitted` by the largest K groups, until each span of four has a
// squared norm of at most `max_span_norm`. Returns those norms.
QOPS_INLINE U16 omit_largest_k_groups(U16 pair_norms, U16 max_span_norm, I32& is_omitted) {
  for (;;) {
    pair_norms &= ~(U16)is_omitted;
    const U16 span_norms =
        reduce_block_halves(pair_norms, [](U16 a, U16 b) QOPS_LAMBDA { return a + b; });
    const U16 excess = max(span_norms, max_span_norm) - max_span_norm;
    if (__builtin_expect(!is_any_lane_set((I32)excess), 1)) return span_norms;
    const U16 largest =
        reduce_block_halves(pair_norms, [](U16 a, U16 b) QOPS_LAMBDA { return max(a, b); });
    is_omitted |= (I32)((excess != 0) & (pair_norms == largest)) != 0;
  }
}

// Writes the centered form of up to kRowsPerBound rows from `first_row`, appends their outliers at
// `cursor`, and returns their bounds, which are 0 for spans up to kCenteredSpanLength.
QOPS_INLINE NormBounds center_rows(const IndirectLhs& lhs, const LhsBuffer& buffer,
                                   const KGroupBounds& rhs_bounds, int64_t first_row,
                                   OutlierKGroup*& cursor) {
  const Acc16Workspace workspace = get_acc16_workspace(lhs);
  const int row_count =
      static_cast<int>(std::min<int64_t>(kRowsPerBound, lhs.row_count - first_row));
  struct {
    const int32_t* k_groups;
    I16 shift;
    // The norms of the following eight K groups, if they belong to the same span of 16.
    I32 next_norms;
    // The centered elements of the current K groups.
    I32 even, odd;
  } rows[kRowsPerBound];
  for (int r = 0; r < row_count; ++r) {
    rows[r].k_groups = get_row_k_groups(lhs, first_row + r);
    rows[r].shift = splat(get_row_shift(buffer, first_row + r));
    rows[r].next_norms = I32{};
  }
  I32 max_norms[kSpanLengthCount] = {};
  // Descending, because a row's last vector may extend over the next row's first elements.
  for (int64_t k_group = (lhs.k_group_count - 1) / kLanes * kLanes; k_group >= 0;
       k_group -= kLanes) {
    const BytePairs bias(workspace.bias_row + k_group),
        half_offset(workspace.half_offset_row + k_group);
    const I16 even_offset = half_offset.even * 2, odd_offset = half_offset.odd * 2;
    const U16 max_span_norm = (U16)load(workspace.max_span_norms + k_group);
    const U16 min_factor = load_min_element_factor(rhs_bounds, k_group);
    const I32 is_padding = ~make_lane_mask(
        0, static_cast<int>(std::min<int64_t>(lhs.k_group_count - k_group, kLanes)));
    const I32 continues_span = splat<int32_t>(k_group / kLanes % 2 ? -1 : 0);
    // Bit i of a lane is set if its K group is an outlier in row row_count - 1 - i.
    I32 outlier_bits = {};
    for (int r = 0; r < row_count; ++r) {
      auto& row = rows[r];
      const BytePairs x(row.k_groups + k_group);
      const I16 even = x.even - even_offset - row.shift, odd = x.odd - odd_offset - row.shift;
      row.even = (I32)even;
      row.odd = (I32)odd;
      const I16 biased_even = even + bias.even, biased_odd = odd + bias.odd;
      const U16 pair_max = max((U16)biased_even, (U16)biased_odd),
                pair_min = min((U16)biased_even, (U16)biased_odd);
      const U16 even_square = (U16)even * (U16)even, odd_square = (U16)odd * (U16)odd;
      const U16 pair_norms = even_square + odd_square;
      // Biased elements must fit 8 bits and their product 15. Limiting a pair's squared norm to 14
      // bits keeps a span's within 16.
      const U16 excess_bits = pair_max >> 8 | (pair_max * 128 + pair_min * min_factor) >> 15 |
                              (even_square | odd_square | pair_norms) >> 14;
      I32 is_omitted = ((I32)excess_bits != 0) | is_padding;
      const U16 span_norms = omit_largest_k_groups(pair_norms, max_span_norm, is_omitted);
      store(const_cast<int32_t*>(row.k_groups) + workspace.plane_bytes / kKGroupBytes + k_group,
            is_omitted ? load(workspace.bias_row + k_group) : merge_bytes(biased_even, biased_odd));
      outlier_bits += outlier_bits - is_omitted;

      const I32 norms_of_4 = (I32)zip_in_blocks<0>(span_norms, U16{});
      const I32 norms_of_8 = norms_of_4 + shuffle<Butterfly<4>>(norms_of_4, norms_of_4);
      max_norms[2] = max(max_norms[2], norms_of_8);
      max_norms[3] = max(max_norms[3], norms_of_8 + row.next_norms);
      row.next_norms = norms_of_8 & continues_span;
    }
    auto bits = std::bit_cast<uint64_t>(
        extract_low_bytes<kLanes>(pack_bytes(outlier_bits & ~is_padding, I32{}, I32{}, I32{})));
    for (; bits != 0; bits &= bits - 1) {
      const unsigned bit = std::countr_zero(bits), lane = bit / 8, r = row_count - 1 - bit % 8;
      *cursor++ = {static_cast<int32_t>(first_row + r), static_cast<int32_t>(k_group + lane),
                   rows[r].even[lane], rows[r].odd[lane]};
    }
  }
  return {reduce_max_lanes(max_norms)};
}

QOPS_TARGET_END
