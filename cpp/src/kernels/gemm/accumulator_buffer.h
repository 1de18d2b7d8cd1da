// With 16 vector registers the epilogue's constants do not fit beside the accumulators. The
// microkernel stores the accumulators of one column block to a buffer, and the epilogue runs as a
// second loop.
#pragma once

#include "kernels/gemm/dot_policy.h"
#include "kernels/gemm/epilogues.h"

QOPS_TARGET_BEGIN

constexpr bool kBuffersAccumulators = kPanelVectors < kBlockVectors;

// Stores a panel's accumulators to OutputView::data, in rows of kBlockColumns.
template <int kVectors>
class BufferedEpilogue {
 public:
  static constexpr bool kFitsInRegisters = true;

  QOPS_INLINE BufferedEpilogue(const Epilogue&, const OutputView& output, const PackedRhs&)
      : buffer_(reinterpret_cast<int32_t*>(output.data)) {}

  template <class Accumulator>
  QOPS_INLINE void operator()(int64_t row,
                              const std::array<Accumulator, kVectors>& accumulators) const {
    unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
      store(buffer_ + row * kBlockColumns + v * kLanes, (I32)accumulators[v]);
    });
  }

  QOPS_INLINE void prefetch(int64_t) const {}

 private:
  int32_t* buffer_;
};

template <class Accumulator, int kVectors, class TileEpilogue>
[[gnu::noinline]] void write_buffered_rows(const int32_t* accumulators, int64_t row,
                                           int64_t end_row, const PackedRhs& block,
                                           const Epilogue& epilogue, const OutputView& output) {
  const TileEpilogue write_row{epilogue, output, block};
  const bool has_corrections = output.corrections[0].row_factors != nullptr;
  for (; row < end_row; ++row, accumulators += kBlockColumns) {
    std::array<Accumulator, kVectors> values[1];
    unroll_loop<kVectors>(
        [&](int v) QOPS_LAMBDA { values[0][v] = (Accumulator)load(accumulators + v * kLanes); });
    if constexpr (std::is_same_v<Accumulator, I32>) {
      if (has_corrections) subtract_corrections(values, output, row, block.first_column);
    }
    write_row(row, values[0]);
  }
}

// Applies the epilogue to `row_count` buffered rows, the first of which is `row` of `output`.
template <class Accumulator, int kVectors>
QOPS_INLINE void write_buffered_block(const int32_t* accumulators, int64_t row, int64_t row_count,
                                      const PackedRhs& block, const Epilogue& epilogue,
                                      const OutputView& output) {
  dispatch_epilogue<Accumulator, kVectors>(epilogue.kind, [&](auto epilogue_type) QOPS_LAMBDA {
    write_buffered_rows<Accumulator, kVectors, typename decltype(epilogue_type)::type>(
        accumulators, row, row + row_count, block, epilogue, output);
  });
}

QOPS_TARGET_END
