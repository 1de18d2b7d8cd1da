#include "kernels/gemm/float_multiply.h"
#include "kernels/gemm/packing.h"

QOPS_TARGET_BEGIN
namespace {

// Takes kKc source rows at a time across all panels, so that each row is read sequentially.
void pack_row_major(const float* source, int64_t row_stride, int64_t depth, int64_t column_count,
                    std::byte* panels) {
  constexpr int64_t kKc = 8;
  for (int64_t first_k = 0; first_k < depth; first_k += kKc) {
    const int64_t end_k = std::min(depth, first_k + kKc);
    for_each_vector<kNr>(column_count, [&](int64_t column, auto extent) QOPS_LAMBDA {
      const int64_t width = std::min<int64_t>(kNr, round_up(column_count - column, kLanes));
      float* const panel = reinterpret_cast<float*>(panels) + column * depth;
      for (int64_t k = first_k; k < end_k; ++k) {
        const float* const row = source + k * row_stride + column;
        prefetch_ahead(row, 4 * kKc * row_stride);
        unroll_loop<kPanelVectors>([&](int v) QOPS_LAMBDA {
          if (v * kLanes >= width) return;
          store(panel + k * width + v * kLanes,
                load(row + v * kLanes, slice_extent(extent, v * kLanes)));
        });
      }
    });
  }
}

}  // namespace

const FloatGemm kFloatGemm = {{FloatDot::kLayout, multiply_floats<FloatDot>, pack_panel<FloatDot>,
                               nullptr, convert_lhs<FloatDot>, run_peak_benchmark<FloatDot>},
                              pack_row_major};

QOPS_TARGET_END
