// The float32 product, for float32 and float16 panels.
#pragma once

#include "kernels/gemm/microkernel.h"

QOPS_TARGET_BEGIN

// The number of independent FMAs that fill two pipelines with a latency of four cycles.
constexpr int kMinAccumulators = 8;

// Computes the first kRows rows of `lhs`, for as many of the leading columns of `rhs` as fill whole
// tiles, and returns the other columns. A tile spans several panels, because a panel alone has too
// few accumulators for so few rows. Each column's sum has the order of run_microkernel.
template <class Dot, int kRows>
[[gnu::noinline]] PackedRhs multiply_wide_tiles(const IndirectLhs& lhs, PackedRhs rhs,
                                                const Epilogue& epilogue,
                                                const OutputView& output) {
  constexpr int kVectors = kMinAccumulators / kRows, kColumns = kVectors * kLanes;
  constexpr int kBlockCount = kVectors / kBlockVectors;
  constexpr int kRowBytes = kNr * Dot::kRhsKGroupBytes;
  const int64_t depth = lhs.k_group_count, panel_bytes = lhs.segment_count * depth * kRowBytes;
  const auto [first_segment, end_segment] = lhs.get_nonzero_segments(0, kRows);
  for (; rhs.column_count >= kColumns; rhs.column_count -= kColumns) {
    const auto initial = load_initial_accumulators<F32, kVectors>(epilogue, rhs.first_column);
    std::array<F32, kVectors> accumulators[kRows];
    unroll_loop<kRows * kVectors>([&](int i) QOPS_LAMBDA {
      accumulators[i / kVectors][i % kVectors] = initial[i % kVectors];
    });
    const std::byte* weights = rhs.data + first_segment * depth * kRowBytes;
    for (int64_t segment = first_segment; segment < end_segment; ++segment) {
      const float* rows[kRows];
      unroll_loop<kRows>([&](int r) QOPS_LAMBDA {
        rows[r] = reinterpret_cast<const float*>(lhs.data + lhs.segment_offsets[segment] +
                                                 lhs.row_offsets[r]);
      });
      for (int64_t k = 0; k < depth; ++k, weights += kRowBytes) {
        unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
          const F32 w = (F32)Dot::load_weights(weights + v / kPanelVectors * panel_bytes +
                                               v % kPanelVectors * kLanes * Dot::kRhsKGroupBytes);
          unroll_loop<kRows>([&](int r) QOPS_LAMBDA {
            accumulators[r][v] = fma(splat(rows[r][k]), w, accumulators[r][v]);
          });
        });
      }
    }
    pin_accumulators(accumulators);
    alignas(64) int32_t buffers[kBlockCount][kRows * kBlockColumns];
    unroll_loop<kRows * kVectors>([&](int i) QOPS_LAMBDA {
      const int r = i / kVectors, v = i % kVectors;
      store(buffers[v / kBlockVectors] + r * kBlockColumns + v % kBlockVectors * kLanes,
            (I32)accumulators[r][v]);
    });
    for (int block = 0; block < kBlockCount; ++block, rhs.first_column += kBlockColumns) {
      write_buffered_block<F32, kBlockVectors>(
          buffers[block], 0, kRows, {nullptr, rhs.first_column, kBlockColumns}, epilogue, output);
    }
    rhs.data += kVectors / kPanelVectors * panel_bytes;
  }
  return rhs;
}

template <class Dot>
void multiply_floats(const IndirectLhs& lhs, const PackedRhs& rhs, const Epilogue& epilogue,
                     const OutputView& output) {
  multiply<Dot>(lhs,
                lhs.row_count == 1   ? multiply_wide_tiles<Dot, 1>(lhs, rhs, epilogue, output)
                : lhs.row_count == 2 ? multiply_wide_tiles<Dot, 2>(lhs, rhs, epilogue, output)
                                     : rhs,
                epilogue, output);
}

QOPS_TARGET_END
