#include "kernels/gemm/float_multiply.h"
#include "kernels/gemm/packing.h"

QOPS_TARGET_BEGIN
namespace {

// FloatDot with float16 panels, which are widened exactly as they are loaded.
struct Float16Dot : FloatDot {
  static constexpr int kRhsKGroupBytes = 2;
  static constexpr GemmLayout kLayout = {OperandType::float32, kMr, kNr, kKr, kLanes, 0,
                                         kRhsKGroupBytes};

  static QOPS_INLINE I32 load_weights(const std::byte* weights) {
    return (I32)load_float16(reinterpret_cast<const uint16_t*>(weights));
  }
};

// Float16Dot for many rows. The conversion competes with the FMA for execution ports, so each
// panel is widened once, into IndirectLhs::workspace, and the float32 microkernel reads that copy.
struct WidenedDot : Float16Dot {};

// With fewer rows, converting in the microkernel is faster.
constexpr int64_t kMinWidenedRows = 9;

template <int kRows, int kVectors, class TileEpilogue, bool kIsPlain>
void run_widened_microkernel(const IndirectLhs& lhs, int64_t row, int64_t tile_count,
                             const PackedRhs& panel, const Epilogue& epilogue,
                             const OutputView& output, WeightPrefetcher& prefetcher) {
  const int64_t depth = lhs.segment_count * lhs.k_group_count;
  // The workspace holds one column block, whose panels are reused for all bands of rows.
  const int64_t panel_index = panel.first_column / kNr % (kBlockColumns / kNr);
  auto* const widened =
      reinterpret_cast<float*>(const_cast<std::byte*>(lhs.workspace)) + panel_index * depth * kNr;
  if (lhs.first_prepared_row + row == 0) {
    const auto* const source = reinterpret_cast<const uint16_t*>(panel.data);
    QOPS_PRAGMA(GCC unroll 4)
    for (int64_t i = 0; i < depth * kVectors * kLanes; i += kLanes)
      store(widened + i, load_float16(source + i));
  }
  run_microkernel<FloatDot, kRows, kVectors, TileEpilogue, kIsPlain>(
      lhs, row, tile_count,
      {reinterpret_cast<std::byte*>(widened), panel.first_column, panel.column_count}, epilogue,
      output, prefetcher);
}

}  // namespace

template <int kRows, int kVectors, class TileEpilogue, bool kIsPlain>
constexpr auto kMicrokernel<WidenedDot, kRows, kVectors, TileEpilogue, kIsPlain> =
    run_widened_microkernel<kRows, kVectors, TileEpilogue, kIsPlain>;

namespace {

void multiply_float16(const IndirectLhs& lhs, const PackedRhs& rhs, const Epilogue& epilogue,
                      const OutputView& output) {
  if (lhs.row_count < kMinWidenedRows || !lhs.workspace || lhs.first_prepared_row != 0) {
    return multiply_floats<Float16Dot>(lhs, rhs, epilogue, output);
  }
  multiply<WidenedDot>(lhs, rhs, epilogue, output);
}

void pack_float16_panel(const PanelSource& arguments, std::byte* panel) {
  const PanelSource source = arguments;
  const int64_t width = round_up(source.column_count, kLanes);
  auto* destination = reinterpret_cast<uint16_t*>(panel);
  for (int64_t k = 0; k < source.k_group_count; ++k, destination += width) {
    const std::byte* const row = source.data + source.k_offsets[k];
    if (source.column_count == kNr) {
      std::memcpy(destination, row, 2 * kNr);
    } else {
      std::fill_n(destination, width, 0);
      std::memcpy(destination, row, 2 * source.column_count);
    }
  }
}

}  // namespace

const Float16Gemm kFloat16Gemm = {{Float16Dot::kLayout, multiply_float16, pack_float16_panel,
                                   nullptr, convert_lhs<FloatDot>, run_peak_benchmark<FloatDot>}};

QOPS_TARGET_END
