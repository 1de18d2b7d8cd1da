#include "kernels/elementwise/unary.h"

#include "kernels/elementwise/operand_row.h"
#include "simd/trigonometry.h"

QOPS_TARGET_BEGIN
namespace {

template <class Function>
[[gnu::noinline]] void map_block(const Block& block, Function function) {
  const int64_t columns = block.columns;
  for (int64_t r = 0; r < block.rows; ++r) {
    float* out = block.out.row<float>(r);
    const OperandRow<float> x(block.in[0], r);
    for_each_vector(columns, [&](int64_t i, auto extent)
                                 QOPS_LAMBDA { store(out + i, function(x(i, extent)), extent); });
  }
}

void map_gelu_block(const Block& block) {
  constexpr int kCount = kLanes > 4 ? 4 : 2;
  const int64_t columns = block.columns;
  for (int64_t r = 0; r < block.rows; ++r) {
    float* out = block.out.row<float>(r);
    const OperandRow<float> x(block.in[0], r);
    for_each_vector<kCount * kLanes>(columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      auto y = gelu(map_batch<kCount>(
          [&](int k) QOPS_LAMBDA { return x(i + k * kLanes, slice_extent(extent, k * kLanes)); }));
      QOPS_UNROLL
      for (int k = 0; k < kCount; ++k)
        store(out + i + k * kLanes, y[k], slice_extent(extent, k * kLanes));
    });
  }
}

QOPS_INLINE F32 elu(F32 x, float alpha) { return x < 0.0f ? alpha * expm1_nonpositive(x) : x; }

QOPS_INLINE F32 hard_sigmoid(F32 x, float alpha, float beta) {
  return clamp(x * alpha + beta, F32{}, splat(1.0f));
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
QOPS_INLINE F32 gelu_tanh(F32 x) {
  constexpr double kSlope = 2 * 0.7978845608028654;
  return x * sigmoid(x * evaluate_polynomial(x * x, float(kSlope), float(kSlope * 0.044715)));
}

void apply_unary(const Block& block, const Unary& unary) {
  const float alpha = unary.alpha, beta = unary.beta;
#define QOPS_UNARY(name, result) \
  case UnaryFunction::name:      \
    return map_block(block, [=](F32 x) QOPS_LAMBDA { return result; })
  switch (unary.function) {
    case UnaryFunction::gelu:
      return map_gelu_block(block);
      QOPS_UNARY(abs, abs(x));
      QOPS_UNARY(acos, acos(x));
      QOPS_UNARY(acosh, acosh(x));
      QOPS_UNARY(asin, asin(x));
      QOPS_UNARY(asinh, asinh(x));
      QOPS_UNARY(atan, atan(x));
      QOPS_UNARY(atanh, atanh(x));
      QOPS_UNARY(ceil, -floor(-x));
      QOPS_UNARY(celu, x < 0.0f ? alpha * expm1(x / alpha) : x);
      QOPS_UNARY(clip, clamp(x, splat(alpha), splat(beta)));
      QOPS_UNARY(cos, cos(x));
      QOPS_UNARY(cosh, cosh(x));
      QOPS_UNARY(elu, elu(x, alpha));
      QOPS_UNARY(erf, erf(x));
      QOPS_UNARY(exp, exp(x));
      QOPS_UNARY(expm1, expm1(x));
      QOPS_UNARY(floor, floor(x));
      QOPS_UNARY(gelu_tanh, gelu_tanh(x));
      QOPS_UNARY(hard_sigmoid, hard_sigmoid(x, alpha, beta));
      QOPS_UNARY(hard_swish, x * hard_sigmoid(x, alpha, beta));
      QOPS_UNARY(leaky_relu, x < 0.0f ? alpha * x : x);
      QOPS_UNARY(log, log(x));
      QOPS_UNARY(log1p, log1p_full_range(x));
      QOPS_UNARY(neg, -x);
      QOPS_UNARY(reciprocal, 1.0f / x);
      QOPS_UNARY(round, round(x));
      QOPS_UNARY(round_to_float16, round_to_float16(x));
      QOPS_UNARY(selu, beta * elu(x, alpha));
      QOPS_UNARY(shrink, x < -alpha ? x + beta : x > alpha ? x - beta : F32{});
      QOPS_UNARY(sigmoid, sigmoid(x));
      QOPS_UNARY(sign, abs(x) > 0.0f ? copy_sign(splat(1.0f), x) : abs(x));
      QOPS_UNARY(silu, x * sigmoid(alpha * x));
      QOPS_UNARY(sin, sin(x));
      QOPS_UNARY(sinh, sinh(x));
      QOPS_UNARY(softplus, softplus(x));
      QOPS_UNARY(softsign, x / (1.0f + abs(x)));
      QOPS_UNARY(sqrt, sqrt(x));
      QOPS_UNARY(tan, tan(x));
      QOPS_UNARY(tanh, tanh(x));
      QOPS_UNARY(thresholded_relu, x > alpha ? x : F32{});
  }
#undef QOPS_UNARY
}

}  // namespace

const UnaryKernels kUnaryKernels = {apply_unary};

QOPS_TARGET_END
