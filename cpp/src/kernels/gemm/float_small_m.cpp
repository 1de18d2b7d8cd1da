#include "kernels/gemm/dot_policy.h"
#include "kernels/gemm/small_m.h"

QOPS_TARGET_BEGIN
namespace {

// Adds elements [first_k, end_k) of K to kRows x kVectors of the output, from (row, column).
template <int kRows, int kVectors, class Extent>
QOPS_INLINE void accumulate_tile(const FloatSmallMGemm& gemm, int64_t row, int64_t column,
                                 Extent extent, int64_t first_k, int64_t end_k) {
  F32 accumulators[kRows][kVectors];
  const auto for_each_accumulator = [&](const auto& body) QOPS_LAMBDA {
    unroll_loop<kRows * kVectors>([&](int i) QOPS_LAMBDA {
      const int r = i / kVectors, offset = i % kVectors * kLanes;
      body(accumulators[r][i % kVectors],
           gemm.output + (row + r) * gemm.output_row_stride + column + offset,
           slice_extent(extent, offset));
    });
  };
  for_each_accumulator([&](F32& accumulator, const float* output, auto lanes)
                           QOPS_LAMBDA { accumulator = first_k ? load(output, lanes) : F32{}; });
  for (int64_t k = first_k; k < end_k; ++k) {
    const float* const lhs = gemm.lhs + row * gemm.lhs_row_stride + k * gemm.lhs_column_stride;
    unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
      const F32 rhs = load(gemm.rhs + k * gemm.rhs_row_stride + column + v * kLanes,
                           slice_extent(extent, v * kLanes));
      unroll_loop<kRows>([&](int r) QOPS_LAMBDA {
        accumulators[r][v] = fma(splat(lhs[r * gemm.lhs_row_stride]), rhs, accumulators[r][v]);
      });
    });
  }
  for_each_accumulator([](F32 accumulator, float* output, auto lanes)
                           QOPS_LAMBDA { store(output, accumulator, lanes); });
}

template <int kRows, int kVectors>
QOPS_INLINE void accumulate_rows(const FloatSmallMGemm& gemm, int64_t row, int64_t first_k,
                                 int64_t end_k) {
  int64_t column = 0;
  for (; column + kVectors * kLanes <= gemm.column_count; column += kVectors * kLanes)
    accumulate_tile<kRows, kVectors>(gemm, row, column, FullVector{}, first_k, end_k);
  for_each_vector(gemm.column_count - column, [&](int64_t offset, auto extent) QOPS_LAMBDA {
    accumulate_tile<kRows, 1>(gemm, row, column + offset, extent, first_k, end_k);
  });
}

void multiply_small_m(const FloatSmallMGemm& arguments) {
  const FloatSmallMGemm gemm = arguments;
  // Long rows of `rhs` are read 8 at a time, which the hardware prefetcher can follow.
  const int64_t kc = gemm.column_count > 128 ? 8 : 32;
  for (int64_t first_k = 0; first_k < gemm.depth; first_k += kc) {
    const int64_t end_k = std::min(gemm.depth, first_k + kc);
    int64_t row = 0;
    for (; row + 4 <= gemm.row_count; row += 4) accumulate_rows<4, 2>(gemm, row, first_k, end_k);
    for (; row < gemm.row_count; ++row) accumulate_rows<1, 8>(gemm, row, first_k, end_k);
  }
}

}  // namespace

const FloatSmallMKernels kFloatSmallMKernels = {multiply_small_m};

QOPS_TARGET_END
