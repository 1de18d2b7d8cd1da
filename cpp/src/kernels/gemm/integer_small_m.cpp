#include "kernels/gemm/small_m.h"

#include "kernels/gemm/dot_policy.h"

QOPS_TARGET_BEGIN
namespace {

constexpr int kKGroupCount = IntegerSmallMGemm::kKc / 2;

// Reads `rhs` once, kKc rows at a time, and adds those rows' products to the output.
void multiply_small_m(const IntegerSmallMGemm& arguments) {
  const IntegerSmallMGemm gemm = arguments;
  const int64_t lhs_row_stride = round_up(gemm.depth, IntegerSmallMGemm::kKc);
  for (int64_t first_k = 0; first_k < gemm.depth; first_k += IntegerSmallMGemm::kKc) {
    for_each_vector<kBlockColumns>(gemm.column_count, [&](int64_t column, auto extent) QOPS_LAMBDA {
      const auto for_each_block_vector = [&](const auto& body) QOPS_LAMBDA {
        unroll_loop<kBlockVectors>([&](int v) QOPS_LAMBDA {
          body(v, column + v * kLanes, slice_extent(extent, v * kLanes));
        });
      };
      I16 zero_points[kBlockVectors];
      for_each_block_vector([&](int v, int64_t index, auto lanes) QOPS_LAMBDA {
        const I32 zero_point = load(gemm.rhs_zero_points + index, lanes);
        zero_points[v] = (I16)(zero_point | zero_point << 16);
      });
      I32 packed[kKGroupCount][kBlockVectors];
      QOPS_NO_UNROLL
      for (int k_group = 0; k_group < kKGroupCount; ++k_group) {
        const auto load_row = [&](int k) QOPS_LAMBDA {
          // `lhs` is zero beyond `depth`, so any valid row can be read there.
          const uint8_t* source =
              gemm.rhs + std::min(first_k + k, gemm.depth - 1) * gemm.rhs_row_stride + column;
          prefetch_ahead(source, IntegerSmallMGemm::kKc * gemm.rhs_row_stride);
          return load(source, extent) ^ gemm.sign_xor_mask;
        };
        const auto pairs = interleave<2>({load_row(2 * k_group), load_row(2 * k_group + 1)});
        unroll_loop<kBlockVectors>(
            [&](int v) QOPS_LAMBDA { packed[k_group][v] = (I32)((I16)pairs[v] - zero_points[v]); });
      }
      for (int64_t row = 0; row < gemm.row_count; ++row) {
        int32_t* const output = gemm.output + row * gemm.output_row_stride;
        // Otherwise GCC copies all of `packed` before this loop.
        const auto* const packed_rows = launder_pointer(packed);
        I32 accumulators[kBlockVectors];
        for_each_block_vector([&](int v, int64_t index, auto lanes) QOPS_LAMBDA {
          accumulators[v] = first_k ? load(output + index, lanes) : I32{};
        });
        unroll_loop<kKGroupCount>([&](int k_group) QOPS_LAMBDA {
          int32_t pair;
          std::memcpy(&pair, gemm.lhs + row * lhs_row_stride + first_k + 2 * k_group, sizeof pair);
          unroll_loop<kBlockVectors>([&](int v) QOPS_LAMBDA {
            accumulators[v] = dot_pairs(accumulators[v], splat(pair), packed_rows[k_group][v]);
          });
        });
        for_each_block_vector([&](int v, int64_t index, auto lanes)
                                  QOPS_LAMBDA { store(output + index, accumulators[v], lanes); });
      }
    });
  }
}

}  // namespace

const IntegerSmallMKernels kIntegerSmallMKernels = {multiply_small_m};

QOPS_TARGET_END
