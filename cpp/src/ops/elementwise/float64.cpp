#include "ops/elementwise/float64.h"

#include <cmath>

#include "base/check.h"
#include "kernels/elementwise/float64.h"
#include "ops/elementwise/blocks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"
#include "ops/reduce/reduce.h"

namespace qops {
namespace {

constexpr double kNanosecondsPerElement = 4;

void validate_angles(const Block& block) {
  const int64_t count = block.in[0].is_broadcast ? 1 : block.columns;
  for (int64_t r = 0; r < block.rows; ++r) {
    const double* angles = block.in[0].row<double>(r);
    for (int64_t i = 0; i < count; ++i) {
      require(std::abs(angles[i]) <= kMaxFloat64Angle || !std::isfinite(angles[i]),
              "the float64 angle ", angles[i], " is over the limit of 2^45");
    }
  }
}

}  // namespace

Tensor apply_float64_unary(UnaryFunction function, const Tensor& x) {
  const BlockKernel kernel = get_kernels<Float64Kernels>().find_unary(function);
  require<TypeError>(kernel != nullptr, "the input must be float32, not ", x.dtype());
  Tensor out = Tensor::empty_like(x, DType::float64);
  for_each_block(out, {&x}, kNanosecondsPerElement, [&](const Block& block) {
    if (function == UnaryFunction::sin || function == UnaryFunction::cos) validate_angles(block);
    kernel(block);
  });
  return out;
}

Tensor reduce_float64(BinaryOp op, const Tensor& x, unsigned axes) {
  // Both float types have the same identities.
  if (x.size() == 0) return cast(reduce(op, cast(x, DType::float32), axes), DType::float64);
  Tensor result = x;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    while (axes >> axis & 1 && result.dim(axis) > 1) {
      const int64_t half = result.dim(axis) / 2;
      Tensor pairs = binary(op, result.sliced(axis, 0, half), result.sliced(axis, half, half));
      if (result.dim(axis) % 2) {
        const Tensor last = pairs.sliced(axis, half - 1, 1);
        copy(last, binary(op, last, result.sliced(axis, 2 * half, 1)));
      }
      result = std::move(pairs);
    }
  }
  return result;
}

}  // namespace qops
