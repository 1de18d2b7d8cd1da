#include "kernels/elementwise/float64.h"

#include "kernels/elementwise/operand_row.h"
#include "simd/float64_functions.h"

QOPS_TARGET_BEGIN
namespace {

template <UnaryFunction kFunction>
QOPS_INLINE F64 apply_function(F64 x) {
  if constexpr (kFunction == UnaryFunction::abs) return abs(x);
  if constexpr (kFunction == UnaryFunction::ceil) return -floor(-x);
  if constexpr (kFunction == UnaryFunction::cos) return sin_shifted(x, 1);
  if constexpr (kFunction == UnaryFunction::exp) return exp(DoubleDouble{x});
  if constexpr (kFunction == UnaryFunction::floor) return floor(x);
  if constexpr (kFunction == UnaryFunction::log) return log(x);
  if constexpr (kFunction == UnaryFunction::neg) return -x;
  if constexpr (kFunction == UnaryFunction::reciprocal) return 1 / x;
  if constexpr (kFunction == UnaryFunction::round) return round_half_even(x);
  if constexpr (kFunction == UnaryFunction::sign)
    return abs(x) > 0 ? copy_sign(splat(1.0), x) : x + 0.0;
  if constexpr (kFunction == UnaryFunction::sin) return sin_shifted(x, 0);
  if constexpr (kFunction == UnaryFunction::sqrt) return sqrt(x);
}

template <UnaryFunction kFunction>
void run_unary(const Block& block) {
  for (int64_t r = 0; r < block.rows; ++r) {
    double* out = block.out.row<double>(r);
    const OperandRow<double> x(block.in[0], r);
    for_each_vector<kElementCount<F64>>(block.columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      store(out + i, apply_function<kFunction>(x(i, extent)), extent);
    });
  }
}

template <UnaryFunction... kFunctions>
BlockKernel select_unary_kernel(UnaryFunction function) {
  BlockKernel kernel = nullptr;
  ((kernel = function == kFunctions ? run_unary<kFunctions> : kernel), ...);
  return kernel;
}

BlockKernel find_unary(UnaryFunction function) {
  using Function = UnaryFunction;
  return select_unary_kernel<Function::abs, Function::ceil, Function::cos, Function::exp,
                             Function::floor, Function::log, Function::neg, Function::reciprocal,
                             Function::round, Function::sign, Function::sin, Function::sqrt>(
      function);
}

void run_pow(const Block& block) {
  for (int64_t r = 0; r < block.rows; ++r) {
    double* out = block.out.row<double>(r);
    const OperandRow<double> base(block.in[0], r), exponent(block.in[1], r);
    for_each_vector<kElementCount<F64>>(block.columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      store(out + i, pow(base(i, extent), exponent(i, extent)), extent);
    });
  }
}

}  // namespace

const Float64Kernels kFloat64Kernels = {find_unary, run_pow};

QOPS_TARGET_END
