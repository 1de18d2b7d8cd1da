// The microkernel with 16-bit accumulators; see acc16.h.
#pragma once

#include <tuple>

#include "kernels/gemm/acc16.h"
#include "kernels/gemm/microkernel.h"

QOPS_TARGET_BEGIN

static_assert(kMinSpanLength == 2, "K groups are taken in pairs");

// Returns, per lane, the length in bytes of the longest span that the activations' norms allow with
// `weights`, or 0. Doubling the longest measured span at most doubles both squared norms.
template <class GetNorms>
QOPS_INLINE I32 choose_span_bytes(const GetNorms& get_norms, const NormBounds& weights) {
  I32 bytes = {};
  unroll_loop<kSpanLengthCount + 2>([&](int i) QOPS_LAMBDA {
    const int length_index = std::min(i, kSpanLengthCount - 1);
    const I32 fits =
        get_norms(length_index) <= weights.squared_norms[length_index] >> 2 * (i - length_index);
    bytes = max(bytes, fits & (4 * kMinSpanLength << i));
  });
  return bytes;
}

// Each 32-bit lane holds two int16 accumulators, which wrap.
struct Acc16Dot : DotTraits<OperandType::int8, I32> {
  static QOPS_INLINE I32 multiply_accumulate(I32 accumulator, I32 a, I32 w) {
    return add_int16_lanes(accumulator, multiply_byte_pairs(a, w));
  }

  static QOPS_INLINE I32 widen_accumulator(I32 accumulator) {
    return multiply_pairs((I16)accumulator, splat<int16_t>(1));
  }

  template <int kVectors>
  static QOPS_INLINE void prepare_panel(const IndirectLhs& lhs, const PackedRhs& panel) {
    const Acc16Workspace workspace = get_acc16_workspace(lhs);
    const int32_t* const row_bounds = workspace.row_bounds + lhs.first_prepared_row / kRowsPerBound;
    const NormBounds weights = *panel.bounds;
    for (int64_t i = 0; i * kRowsPerBound < lhs.row_count; i += kLanes) {
      const auto load_norms = [&](int length_index) QOPS_LAMBDA {
        return load(row_bounds + length_index * workspace.bound_stride + i);
      };
      store(workspace.span_bytes + i, choose_span_bytes(load_norms, weights));
    }
    if (workspace.is_centered)
      multiply_offset_row<kVectors>(workspace, lhs.k_group_count,
                                    reinterpret_cast<const int32_t*>(panel.data));
  }

  // Adds the products of the outliers of the rows of `lhs` to `buffer`.
  template <int kVectors>
  static QOPS_INLINE void finish_panel(const IndirectLhs& lhs, const PackedRhs& panel,
                                       int32_t* buffer) {
    const Acc16Workspace& workspace = get_acc16_workspace(lhs);
    if (!workspace.is_centered) return;
    const int64_t first_row = lhs.first_prepared_row;
    const int32_t* const offsets = workspace.outlier_offsets + first_row / kRowsPerBound;
    const OutlierKGroup* const end =
        workspace.outliers + offsets[ceil_div(lhs.row_count, kRowsPerBound)];
    const auto* const weights = reinterpret_cast<const int32_t*>(panel.data);
    for (const OutlierKGroup* outlier = workspace.outliers + offsets[0]; outlier != end;
         ++outlier) {
      const I32 even = splat(outlier->even_elements), odd = splat(outlier->odd_elements);
      const int32_t* const k_group_weights =
          weights + int64_t{outlier->k_group} * kVectors * kLanes;
      int32_t* const output = buffer + (outlier->row - first_row) * kBlockColumns;
      unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
        const U16 w = (U16)load(k_group_weights + v * kLanes);
        const I32 product =
            multiply_pairs((I16)even, (I16)(w << 8) >> 8) + multiply_pairs((I16)odd, (I16)w >> 8);
        store(output + v * kLanes, wrapping_add(product, load(output + v * kLanes)));
      });
    }
  }

 private:
  // Fills Acc16Workspace::offset_products for the panel at `weights`.
  template <int kVectors>
  static QOPS_INLINE void multiply_offset_row(const Acc16Workspace& workspace,
                                              int64_t k_group_count, const int32_t* weights) {
    const auto store_vectors = [](int32_t* output, const I32(&accumulators)[kVectors]) QOPS_LAMBDA {
      unroll_loop<kVectors>([&](int v)
                                QOPS_LAMBDA { store(output + v * kLanes, accumulators[v]); });
    };
    I32 products[kVectors] = {}, prefix_sums[kVectors] = {};
    int32_t* buffer = workspace.offset_products + kVectors * kLanes;
    store_vectors(buffer, prefix_sums);
    for (int64_t k_group = 0; k_group < k_group_count; k_group += kMinSpanLength) {
      unroll_loop<kMinSpanLength>([&](int i) QOPS_LAMBDA {
        unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
          const I32 w = load(weights + ((k_group + i) * kVectors + v) * kLanes);
          prefix_sums[v] =
              multiply_accumulate(prefix_sums[v], splat(workspace.bias_row[k_group + i]), w);
          products[v] = dot_pairs(
              products[v], multiply_byte_pairs(splat(workspace.half_offset_row[k_group + i]), w),
              (I32)splat<int16_t>(2));
        });
      });
      store_vectors(buffer += kVectors * kLanes, prefix_sums);
    }
    store_vectors(workspace.offset_products, products);
  }
};

// For a span's first K group. Its accumulator is zero, or with kHasInitialValue a vector that all
// rows share, which an in-place addition would have to copy.
template <bool kHasInitialValue>
struct InitialAcc16Dot : Acc16Dot {
  static QOPS_INLINE I32 multiply_accumulate(I32 initial_value, I32 a, I32 w) {
    const I32 product = multiply_byte_pairs(a, w);
    return kHasInitialValue ? add_int16_lanes(product, initial_value) : product;
  }
};

constexpr int32_t kPlaneFactors[] = {0x10001, 16 * 0x10001};

// One pass of a tile over one plane of the left operand.
struct Acc16Pass {
  const std::byte* data;
  int64_t span_bytes;
  // The weight of this plane, as a pair of int16.
  const int32_t* factor;
  // The initial accumulators of one row, or null to add to the values in the buffer.
  const I32* initial;
  // The bias row's prefix sums, with Acc16Mode::centered.
  const int32_t* prefix_sums;
};

// The int16 accumulators occupy all free registers, so each span is added to the tile in `buffer`.
template <int kRows, int kVectors, Acc16Mode kMode>
QOPS_INLINE void accumulate_pass(const IndirectLhs& lhs, int64_t row, const std::byte* weights,
                                 Acc16Pass& pass, int32_t* buffer, WeightPrefetcher& prefetcher) {
  constexpr bool kIsCentered = kMode == Acc16Mode::centered;
  const auto for_each_accumulator = [](const auto& body) QOPS_LAMBDA {
    unroll_loop<kRows>(
        [&](int r) QOPS_LAMBDA { unroll_loop<kVectors>([&](int v) QOPS_LAMBDA { body(r, v); }); });
  };
  int64_t row_offsets[kRows];
  unroll_loop<kRows>([&](int r) QOPS_LAMBDA { row_offsets[r] = lhs.row_offsets[row + r]; });
  int64_t segment = 0, end_segment = 1;
  if (!kIsCentered && lhs.segment_count > 1) {
    std::tie(segment, end_segment) = lhs.get_nonzero_segments(row, kRows);
    weights += segment * lhs.k_group_count * kVectors * kVectorBytes;
  }
  const auto* prefix_sums = reinterpret_cast<const uint16_t*>(pass.prefix_sums);
  do {
    const std::byte* data = pass.data + lhs.segment_offsets[segment];
    const std::byte* const segment_end = data + 4 * lhs.k_group_count;
    // Inlined with a constant `bytes`, this has no loop.
    const auto accumulate_span = [&](int64_t bytes) QOPS_LAMBDA {
      const std::byte* const end = data + bytes;
      TileRow<Acc16Dot, kVectors> accumulators[kRows] = {};
      const auto accumulate_pair = [&]<class First>(First) QOPS_LAMBDA {
        // Two nibble planes share the prefetching. A tile of few rows may be the only tile of its
        // panel, and then prefetches twice as many lines.
        prefetcher.prefetch<(kMode != Acc16Mode::nibble_planes && kRows < 6 ? 2 : 1)>(
            kMode == Acc16Mode::nibble_planes ? 1 : 2);
        accumulate_k_group<First>(accumulators, data, row_offsets, weights);
        accumulate_k_group<Acc16Dot>(accumulators, data + 4, row_offsets, weights);
        data += 8;
      };
      if constexpr (kIsCentered) {
        const uint16_t* const span_start_sums = prefix_sums;
        prefix_sums += bytes * (kVectors * 2 * kLanes / (4 * kMinSpanLength));
        for_each_accumulator([&](int r, int v) QOPS_LAMBDA {
          accumulators[r][v] =
              (I32)(load(span_start_sums + v * 2 * kLanes) - load(prefix_sums + v * 2 * kLanes));
        });
      }
      accumulate_pair(InitialAcc16Dot<kIsCentered>());
      while (data != end) accumulate_pair(Acc16Dot());
      pin_accumulators(accumulators);
      const auto flush_span = [&](const auto& load_total) QOPS_LAMBDA {
        // Reloaded for each span, since no register is free to hold it.
        const I16 factor = (I16)splat(*launder_pointer(pass.factor));
        int32_t* const output = launder_pointer(buffer);
        for_each_accumulator([&](int r, int v) QOPS_LAMBDA {
          int32_t* const address = output + r * kBlockColumns + v * kLanes;
          store(address, wrapping_add(multiply_pairs((I16)accumulators[r][v], factor),
                                      load_total(address, v)));
        });
      };
      if (const I32* const initial = std::exchange(pass.initial, nullptr)) {
        flush_span([&](const int32_t*, int v) QOPS_LAMBDA { return initial[v]; });
      } else {
        flush_span([](const int32_t* address, int) QOPS_LAMBDA { return load(address); });
      }
    };
    if constexpr (kIsCentered && kRows == kMr) {
      // The usual span of activations that fill their range, where a loop's overhead is largest.
      constexpr int64_t kSpanBytes = kCenteredSpanLength * kKGroupBytes;
      if (pass.span_bytes == kSpanBytes) {
        while (segment_end - data >= kSpanBytes) accumulate_span(kSpanBytes);
      }
    }
    while (data != segment_end) accumulate_span(std::min(pass.span_bytes, segment_end - data));
  } while (++segment != end_segment);
}

// Computes tiles from `row` to `end`, or to the first tile that needs nibble planes when kMode does
// not use them or the reverse. Returns the row at which it stopped.
template <int kRows, int kVectors, Acc16Mode kMode>
[[gnu::noinline]] int64_t run_acc16_tiles(const IndirectLhs& lhs_argument, int64_t row, int64_t end,
                                          const PackedRhs& panel, const Epilogue& epilogue,
                                          int32_t* buffer, WeightPrefetcher& shared_prefetcher) {
  constexpr bool kIsCentered = kMode == Acc16Mode::centered,
                 kUsesPlanes = kMode == Acc16Mode::nibble_planes;
  const IndirectLhs lhs = lhs_argument;
  const Acc16Workspace workspace = get_acc16_workspace(lhs);
  const std::byte* const weights = panel.data;
  WeightPrefetcher prefetcher = shared_prefetcher;
  I32 initial[kVectors];
  unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
    initial[v] = load_initial_accumulators<I32, kVectors>(epilogue, panel.first_column)[v];
    if (kIsCentered)
      initial[v] = wrapping_add(initial[v], load(workspace.offset_products + v * kLanes));
  });
  const auto get_nibble_norms = [](int i) QOPS_LAMBDA {
    return splat(2 * kMinSpanLength * 15 * 15 << i);
  };
  const int64_t plane_span_bytes =
      kUsesPlanes ? choose_span_bytes(get_nibble_norms, *panel.bounds)[0] : 0;
  const std::byte* const data = lhs.data + (kMode != Acc16Mode::direct) * workspace.plane_bytes;
  for (; row < end; row += kRows) {
    const auto get_span_bytes = [&](int r) QOPS_LAMBDA {
      return workspace.span_bytes[uint32_t(row + r) / kRowsPerBound];
    };
    const int64_t tile_span_bytes =
        std::min({get_span_bytes(0), get_span_bytes(kRows > kRowsPerBound ? kRows / 2 : 0),
                  get_span_bytes(kRows - 1)});
    if ((tile_span_bytes == 0) != kUsesPlanes) break;
    Acc16Pass pass = {data, kUsesPlanes ? plane_span_bytes : tile_span_bytes, kPlaneFactors,
                      initial, workspace.offset_products + kVectors * kLanes};
    QOPS_NO_UNROLL
    for (int plane = 0; plane <= kUsesPlanes; ++plane) {
      accumulate_pass<kRows, kVectors, kMode>(lhs, row, weights, pass, buffer + row * kBlockColumns,
                                              prefetcher);
      pass.data += workspace.plane_bytes;
      ++pass.factor;
    }
  }
  shared_prefetcher = prefetcher;
  return row;
}

// Has the contract of run_microkernel with a BufferedEpilogue.
template <int kRows, int kVectors>
void run_acc16_microkernel(const IndirectLhs& lhs, int64_t row, int64_t tile_count,
                           const PackedRhs& panel, const Epilogue& epilogue,
                           const OutputView& output, WeightPrefetcher& prefetcher) {
  const auto run_unsplit_tiles = get_acc16_workspace(lhs).is_centered
                                     ? run_acc16_tiles<kRows, kVectors, Acc16Mode::centered>
                                     : run_acc16_tiles<kRows, kVectors, Acc16Mode::direct>;
  auto* const buffer = reinterpret_cast<int32_t*>(output.data);
  const int64_t end = row + tile_count * kRows;
  for (bool uses_planes = false; row < end; uses_planes = !uses_planes) {
    row = (uses_planes ? run_acc16_tiles<kRows, kVectors, Acc16Mode::nibble_planes>
                       : run_unsplit_tiles)(lhs, row, end, panel, epilogue, buffer, prefetcher);
  }
}

template <int kRows, int kVectors>
constexpr auto kMicrokernel<Acc16Dot, kRows, kVectors, BufferedEpilogue<kVectors>, false> =
    run_acc16_microkernel<kRows, kVectors>;

QOPS_TARGET_END
