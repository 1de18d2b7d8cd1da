#include "ops/gemm/small_m.h"

#include "base/parallel.h"
#include "kernels/gemm/gemm.h"
#include "kernels/gemm/small_m.h"
#include "ops/arguments.h"
#include "ops/movement/copy.h"

namespace qops {

bool try_small_m_product(const Tensor& out, const Tensor& a, const QParams& a_params,
                         const Tensor& b, const QParams& b_params) {
  const int64_t depth = b.dim(0), column_count = b.dim(1), row_count = out.size() / column_count;
  const GemmLayout& layout = get_kernels<IntegerGemm>().layout;
  // Packing is profitable with fewer rows on a target whose packed kernel multiplies int8.
  const int64_t max_rows = layout.operand_type == OperandType::int16 ? 16 : 2;
  if (row_count > max_rows || depth == 0 || depth > INT32_MAX / (255 * 255) || b.stride(1) != 1 ||
      (a_params.axis() && a.rank() > 2)) {
    return false;
  }
  const Tensor lhs = flatten_to_rows(a);
  const int64_t stride = round_up(depth, IntegerSmallMGemm::kKc);
  const uint8_t sign_xor_mask = get_sign_xor_mask(a.dtype());
  std::vector<int16_t> centered_lhs(row_count * stride);
  for (int64_t row = 0; row < row_count; ++row) {
    const uint8_t* const source = lhs.data<uint8_t>() + row * lhs.stride(0);
    std::transform(source, source + depth, &centered_lhs[row * stride],
                   [sign_xor_mask, zero_point = get_unsigned_zero_point(a_params, row)](uint8_t x) {
                     return (x ^ sign_xor_mask) - zero_point;
                   });
  }
  std::vector<int32_t> zero_points(column_count, get_unsigned_zero_point(b_params));
  for (int64_t i = 1; i < b_params.count(); ++i)
    zero_points[i] = get_unsigned_zero_point(b_params, i);

  const auto multiply = get_kernels<IntegerSmallMKernels>().multiply;
  parallel_for_ranges(
      column_count, static_cast<double>(depth * (row_count + 2)) / (8 * layout.lanes),
      [&](int64_t begin, int64_t end) {
        multiply({row_count, depth, end - begin, centered_lhs.data(), b.data<uint8_t>() + begin,
                  b.stride(0), get_sign_xor_mask(b.dtype()), &zero_points[begin],
                  out.data<int32_t>() + begin, column_count});
      },
      8 * kCacheLineBytes);
  return true;
}

}  // namespace qops
