// The microkernel of every matrix product and convolution, and the loops that call it.
#pragma once

#include "kernels/gemm/accumulate.h"
#include "kernels/gemm/accumulator_buffer.h"

QOPS_TARGET_BEGIN

template <class Dot, int kVectors>
using TileRow = std::array<typename Dot::Accumulator, kVectors>;

// Computes `tile_count` tiles of kRows rows for one panel, from `row`. With kIsPlain the
// accumulators start at zero and have no zero point corrections.
template <class Dot, int kRows, int kVectors, class TileEpilogue, bool kIsPlain>
[[gnu::noinline]] void run_microkernel(const IndirectLhs& lhs_argument, int64_t row,
                                       int64_t tile_count, const PackedRhs& panel,
                                       const Epilogue& epilogue, const OutputView& output,
                                       WeightPrefetcher& shared_prefetcher) {
  WeightPrefetcher prefetcher = shared_prefetcher;
  using Accumulator = typename Dot::Accumulator;
  const IndirectLhs lhs = lhs_argument;
  const std::byte* const weights = panel.data;
  const TileEpilogue shared_epilogue{epilogue, output, panel};
  const auto initial =
      kIsPlain ? TileRow<Dot, kVectors>()
               : load_initial_accumulators<Accumulator, kVectors>(epilogue, panel.first_column);
  // In tiles. A cache line that another core owns takes longer to arrive than a tile of small K
  // takes.
  constexpr int kPrefetchDistance = kRows < 6 ? 0 : 4;
  for (int64_t r = 0; r < std::min<int64_t>(tile_count, kPrefetchDistance) * kRows; ++r)
    shared_epilogue.prefetch(row + r);
  for (; tile_count > 0; --tile_count, row += kRows) {
    TileRow<Dot, kVectors> accumulators[kRows];
    unroll_loop<kRows>([&](int r) QOPS_LAMBDA {
      unroll_loop<kVectors>([&](int v) QOPS_LAMBDA { accumulators[r][v] = initial[v]; });
    });

    if (tile_count > kPrefetchDistance)
      unroll_loop<kRows>([&](int r) QOPS_LAMBDA {
        shared_epilogue.prefetch(row + kPrefetchDistance * kRows + r);
      });
    accumulate<Dot>(accumulators, lhs, row, weights, prefetcher);
    if constexpr (!kIsPlain && !Dot::kIsFloat) {
      if (__builtin_expect(output.corrections[0].row_factors != nullptr, 0))
        subtract_corrections(accumulators, output, row, panel.first_column);
    }
    // Reloads the constants: live across the loop above, they would spill its operands.
    const TileEpilogue write_row = TileEpilogue::kFitsInRegisters
                                       ? shared_epilogue
                                       : TileEpilogue{*launder_pointer(&epilogue), output, panel};
    write_tile(write_row, row, accumulators);
  }
  shared_prefetcher = prefetcher;
}

// A dot policy may specialize this.
template <class Dot, int kRows, int kVectors, class TileEpilogue, bool kIsPlain>
constexpr auto kMicrokernel = run_microkernel<Dot, kRows, kVectors, TileEpilogue, kIsPlain>;

// Computes all rows of one panel. The remaining rows use the smallest tile that covers them, which
// may recompute one row. The one-row tile is the matrix-vector kernel.
template <class Dot, int kVectors, class TileEpilogue, bool kIsPlain = false>
QOPS_INLINE void multiply_panel(const IndirectLhs& lhs, const PackedRhs& panel,
                                const Epilogue& epilogue, const OutputView& output) {
  // The float64 epilogue is rare and slow, so it is instantiated for two tile heights only.
  constexpr bool kIsSlowPath = std::is_same_v<TileEpilogue, RequantizeF64Epilogue<I32, kVectors>>;
  constexpr int kMaxRows = kIsSlowPath                 ? 2
                           : kVectors == kPanelVectors ? kMr
                                                       : 8,
                kMidRows = std::min(kMaxRows, 4);
  constexpr std::array kTileRows = {1, 2, kMidRows, kMaxRows};
  constexpr std::array kMicrokernels = {
      kMicrokernel<Dot, 1, kVectors, TileEpilogue, kIsPlain>,
      kMicrokernel<Dot, 2, kVectors, TileEpilogue, kIsPlain>,
      kMicrokernel<Dot, kMidRows, kVectors, TileEpilogue, kIsPlain>,
      kMicrokernel<Dot, kMaxRows, kVectors, TileEpilogue, kIsPlain>};
  constexpr int kPanelKGroupBytes = kVectors * kLanes * Dot::kRhsKGroupBytes;
  const int64_t tile_count = (lhs.row_count + kMaxRows - 1) / kMaxRows;
  WeightPrefetcher prefetcher = {
      panel.data + lhs.segment_count * lhs.k_group_count * kPanelKGroupBytes,
      (kPanelKGroupBytes + tile_count - 1) / tile_count};
  if (lhs.row_count >= kMaxRows)
    kMicrokernels[3](lhs, 0, lhs.row_count / kMaxRows, panel, epilogue, output, prefetcher);
  for (int64_t remaining_rows = lhs.row_count % kMaxRows; remaining_rows > 0;) {
    int index = 3;
    while (kTileRows[index] > std::min(remaining_rows + (remaining_rows > 1), lhs.row_count))
      --index;
    remaining_rows = std::max<int64_t>(remaining_rows - kTileRows[index], 0);
    kMicrokernels[index](lhs, lhs.row_count - remaining_rows - kTileRows[index], 1, panel, epilogue,
                         output, prefetcher);
  }
}

template <class Dot>
QOPS_INLINE void multiply_buffered(const IndirectLhs& lhs, const PackedRhs& rhs,
                                   const Epilogue& epilogue, const OutputView& output) {
  constexpr int64_t kMaxBandRows = 5 * kRowMultiple;
  alignas(64) int32_t accumulators[kMaxBandRows * kBlockColumns];
  const int64_t column_bytes = lhs.segment_count * lhs.k_group_count * Dot::kRhsKGroupBytes;
  const int64_t band_count = std::max<int64_t>(ceil_div(lhs.row_count, kMaxBandRows), 1);
  const int64_t band_rows = round_up(ceil_div(lhs.row_count, band_count), kRowMultiple);
  for_each_panel<kBlockVectors>(
      rhs, column_bytes, [&](const PackedRhs& block, auto width) QOPS_LAMBDA {
        for (int64_t row = 0; row < lhs.row_count; row += band_rows) {
          const IndirectLhs band = lhs.slice_rows(row, std::min(band_rows, lhs.row_count - row));
          for_each_panel(
              block, column_bytes, [&](const PackedRhs& panel, auto vectors) QOPS_LAMBDA {
                constexpr int kVectors = decltype(vectors)::value;
                int32_t* const buffer = accumulators + (panel.first_column - block.first_column);
                Dot::template prepare_panel<kVectors>(band, panel);
                multiply_panel<Dot, kVectors, BufferedEpilogue<kVectors>>(
                    band, panel, epilogue, {reinterpret_cast<std::byte*>(buffer)});
                Dot::template finish_panel<kVectors>(band, panel, buffer);
              });
          write_buffered_block<typename Dot::Accumulator, decltype(width)::value>(
              accumulators, row, band.row_count, block, epilogue, output);
        }
      });
}

template <class Dot>
void multiply(const IndirectLhs& lhs, const PackedRhs& rhs, const Epilogue& epilogue,
              const OutputView& output) {
  if constexpr (kBuffersAccumulators) {
    multiply_buffered<Dot>(lhs, rhs, epilogue, output);
  } else {
    for_each_panel(rhs, lhs.segment_count * lhs.k_group_count * Dot::kRhsKGroupBytes,
                   [&](const PackedRhs& panel, auto vectors) QOPS_LAMBDA {
                     constexpr int kVectors = decltype(vectors)::value;
                     dispatch_epilogue<typename Dot::Accumulator, kVectors>(
                         epilogue.kind, [&](auto epilogue_type) QOPS_LAMBDA {
                           multiply_panel<Dot, kVectors, typename decltype(epilogue_type)::type>(
                               lhs, panel, epilogue, output);
                         });
                   });
  }
}

QOPS_TARGET_END
