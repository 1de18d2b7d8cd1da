// Converts both operands to the layout that a dot policy reads.
#pragma once

#include "base/memory.h"
#include "kernels/gemm/dot_policy.h"

QOPS_TARGET_BEGIN

template <class Dot>
void pack_panel(const PanelSource& arguments, std::byte* panel) {
  const PanelSource source = arguments;
  auto* destination = reinterpret_cast<int32_t*>(panel);
  const int vector_count = (source.column_count + kLanes - 1) / kLanes;
  const PartialVector extent = {source.column_count};
  for (int64_t k_group = 0; k_group < source.k_group_count;
       ++k_group, destination += vector_count * kLanes) {
    const int64_t* k_offsets = source.k_offsets + k_group * Dot::kKr;
    std::array<I32, 4> packed = {};
    if constexpr (Dot::kIsFloat) {
      const auto* row = reinterpret_cast<const int32_t*>(source.data + k_offsets[0]);
      QOPS_UNROLL
      for (int v = 0; v < kPanelVectors; ++v)
        packed[v] = load(row + v * kLanes, slice_extent(extent, v * kLanes));
    } else {
      Bytes rows[Dot::kKr] = {};
      QOPS_UNROLL
      for (int i = 0; i < Dot::kKr; ++i) {
        if (k_offsets[i] == PanelSource::kZeroRow) continue;
        // The hardware prefetcher cannot follow distant rows. The next panel reads their next
        // bytes.
        prefetch_ahead<false, 2>(source.data + k_offsets[i], kCacheLineBytes);
        dispatch_extent<kNr>(extent.count, [&](auto extent) QOPS_LAMBDA {
          rows[i] = load_low_bytes<kNr>(
                        reinterpret_cast<const uint8_t*>(source.data) + k_offsets[i], extent) ^
                    source.sign_xor_mask;
        });
      }
      packed = interleave(rows);
    }
    QOPS_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      if (Dot::kIsInt16) packed[v] = (I32)((I16)((U16)packed[v] << 8) >> 8);
      if (v < vector_count) store(destination + v * kLanes, packed[v]);
    }
  }
}

template <class Dot>
void compute_column_sums(const std::byte* panel, int64_t k_group_count, int column_count,
                         const int32_t* zero_points, int32_t* sums, int32_t* positive_sums) {
  using Weights = Vector<std::conditional_t<Dot::kIsInt16, int16_t, int8_t>>;
  constexpr uint32_t kOnes = Dot::kIsInt16 ? 0x10001 : 0x1010101;
  const int64_t width = round_up(column_count, kLanes);
  for (int64_t column = 0; column < width; column += kLanes) {
    const I32 zero_point = load(zero_points + column);
    const auto zero_point_group = (Weights)(((U32)zero_point & ~0u / kOnes) * kOnes);
    I32 sum = {}, clamped_sum = {};
    for (int64_t k_group = 0; k_group < k_group_count; ++k_group) {
      const I32 packed = load(reinterpret_cast<const int32_t*>(panel) + k_group * width + column);
      sum += Dot::widen_accumulator(Dot::multiply_accumulate(I32{}, (I32)splat(kOnes), packed));
      clamped_sum += Dot::widen_accumulator(Dot::multiply_accumulate(
          I32{}, (I32)splat(kOnes), (I32)max((Weights)packed, zero_point_group)));
    }
    store(sums + column, sum);
    store(positive_sums + column,
          clamped_sum - zero_point * static_cast<int32_t>(k_group_count * Dot::kKr));
  }
}

template <class Dot>
void convert_lhs(std::byte* destination, const std::byte* source, int64_t count,
                 uint8_t sign_xor_mask) {
  const uint8_t xor_mask = Dot::kIsFloat ? 0 : sign_xor_mask ^ Dot::kLhsOffset;
  const auto* bytes = reinterpret_cast<const uint8_t*>(source);
  if constexpr (Dot::kIsInt16) {
    for_each_vector<2 * kLanes>(count, [&](int64_t i, auto extent) QOPS_LAMBDA {
      store(reinterpret_cast<int16_t*>(destination) + i,
            load_as_int16(bytes + i, extent) ^ xor_mask, extent);
    });
  } else {
    for_each_vector<kVectorBytes>(count * 4 / Dot::kKr, [&](int64_t i, auto extent) QOPS_LAMBDA {
      store(reinterpret_cast<uint8_t*>(destination) + i, load(bytes + i, extent) ^ xor_mask,
            extent);
    });
  }
}

QOPS_TARGET_END
