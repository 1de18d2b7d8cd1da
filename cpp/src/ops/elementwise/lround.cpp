#include "ops/elementwise/lround.h"

#include "base/float_mode.h"
#include "kernels/elementwise/lround.h"
#include "ops/elementwise/blocks.h"
#include "qops/elementwise.h"

namespace qops {
namespace {

Tensor run_lround_kernel(const Tensor& x, void (*kernel)(const Block&)) {
  const StandardFloatMode float_mode;
  Tensor y = Tensor::empty_like(x, DType::int64);
  for_each_block(y, {&x}, 0.15, [&](const Block& block) { kernel(block); });
  return y;
}

}  // namespace

Tensor lround_float64(const Tensor& bits) {
  return run_lround_kernel(bits, get_kernels<LroundKernels>().from_float64);
}

Tensor lround(const Tensor& x) {
  require_dtype(x, DType::float32, "x");
  return run_lround_kernel(x, get_kernels<LroundKernels>().from_float32);
}

int64_t lround(double x) {
  const StandardFloatMode float_mode;
  int64_t y;
  get_kernels<LroundKernels>().from_float64(
      {1, 1, {reinterpret_cast<std::byte*>(&y)}, {{reinterpret_cast<std::byte*>(&x)}}});
  return y;
}

}  // namespace qops
