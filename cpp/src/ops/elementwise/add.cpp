#include "ops/elementwise/add.h"

#include <cmath>

#include "base/float_mode.h"
#include "ops/arguments.h"
#include "ops/elementwise/blocks.h"
#include "qops/elementwise.h"

namespace qops {
namespace {

constexpr double kNanosecondsPerElement = 0.05;
// The float32 formula folds the zero points into an offset of up to 255 * (ratio_a + ratio_b), and
// its rounding error grows in proportion. Up to this limit it is below 1/64 of the output's scale.
constexpr float kMaxFloat32RatioSum = 256;
// Every nonzero product saturates at this ratio, and still fits int32.
constexpr float kSaturatingMulRatio = 1024;

void require_per_tensor(const QParams& a, const QParams& b, const QParams& y) {
  require_per_tensor(a, "a");
  require_per_tensor(b, "b");
  require_per_tensor(y, "out_params");
}

// `output_offset` is added to the sum before it is rounded.
AddParams make_add_params(const QParams& a, const QParams& b, const QParams& y,
                          int32_t output_offset) {
  require_per_tensor(a, b, y);
  const float ratio_a = a.scale() / y.scale(), ratio_b = b.scale() / y.scale();
  const float zero_point_terms = std::fma(ratio_a, static_cast<float>(a.zero_point()),
                                          ratio_b * static_cast<float>(b.zero_point()));
  return {ratio_a,
          ratio_b,
          static_cast<float>(output_offset) - zero_point_terms,
          ratio_a + ratio_b > kMaxFloat32RatioSum,
          {a.scale(), b.scale(), 1.0 / y.scale(), static_cast<double>(output_offset),
           a.zero_point(), b.zero_point()}};
}

MulParams make_mul_params(const QParams& a, const QParams& b, const QParams& y) {
  require_per_tensor(a, b, y);
  const float product = a.scale() * b.scale();
  // The product of the scales may leave float32's normal range where the ratio does not.
  const double ratio =
      std::isnormal(product) ? product / y.scale() : double{a.scale()} * b.scale() / y.scale();
  return {a.zero_point(), b.zero_point(),
          static_cast<float>(std::min<double>(ratio, kSaturatingMulRatio))};
}

BinaryFormat make_binary_format(const QTensor& a, const QTensor& b, const QParams& y,
                                const BinaryOptions& options) {
  validate_qtensor(a, "a");
  validate_qtensor(b, "b");
  validate_clamp(options.clamp);
  return {a.params.dtype(), b.params.dtype(), y.dtype(), quantize_clamp(options.clamp, y),
          options.rounding, y.zero_point()};
}

template <class Params>
Tensor run_binary_kernel(void (*kernel)(const Block&, const Params&, const BinaryFormat&),
                         const Tensor& a, const Tensor& b, const Params& params,
                         const BinaryFormat& format, const Tensor& out) {
  const Dims shape = broadcast_shapes(a.shape(), b.shape(), "a and b: ");
  if (out) validate_output(out, format.out, shape, {&a, &b}, InPlace::allowed);
  Tensor y = out ? out : Tensor::empty_like(a.size() >= b.size() ? a : b, format.out, shape);
  for_each_block(y, {&a, &b}, kNanosecondsPerElement,
                 [&](const Block& block) { kernel(block, params, format); });
  return y;
}

}  // namespace

AddParams make_qlinear_add_params(const QParams& a, const QParams& b, const QParams& y) {
  return make_add_params(a, b, y, y.zero_point());
}

BinaryFormat make_qlinear_add_format(DType a, DType b, const QParams& y, Clamp clamp) {
  validate_clamp(clamp);
  const Clamp bounds = quantize_clamp(clamp, y);
  const auto zero_point = static_cast<float>(y.zero_point());
  return {a, b, y.dtype(), {bounds.min + zero_point, bounds.max + zero_point}, Rounding::half_even,
          0};
}

Tensor qlinear_add(const QTensor& a, const QTensor& b, const QParams& y, Clamp clamp,
                   const Tensor& out) {
  const AddParams params = make_qlinear_add_params(a.params, b.params, y);
  validate_qtensor(a, "a");
  validate_qtensor(b, "b");
  const BinaryFormat format = make_qlinear_add_format(a.params.dtype(), b.params.dtype(), y, clamp);
  return run_binary_kernel(get_kernels<AddKernels>().add, a.data, b.data, params, format, out);
}

QTensor add(const QTensor& a, const QTensor& b, const QParams& out_params,
            const BinaryOptions& options, const Tensor& out) {
  const StandardFloatMode float_mode;
  const AddParams params = make_add_params(a.params, b.params, out_params, 0);
  const BinaryFormat format = make_binary_format(a, b, out_params, options);
  return {run_binary_kernel(get_kernels<AddKernels>().add, a.data, b.data, params, format, out),
          out_params};
}

QTensor mul(const QTensor& a, const QTensor& b, const QParams& out_params,
            const BinaryOptions& options, const Tensor& out) {
  const StandardFloatMode float_mode;
  const MulParams params = make_mul_params(a.params, b.params, out_params);
  const BinaryFormat format = make_binary_format(a, b, out_params, options);
  return {run_binary_kernel(get_kernels<AddKernels>().mul, a.data, b.data, params, format, out),
          out_params};
}

}  // namespace qops
