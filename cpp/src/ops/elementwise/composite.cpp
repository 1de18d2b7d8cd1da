#include "ops/elementwise/composite.h"

#include "base/visit.h"
#include "ops/elementwise/elementwise.h"

namespace qops {
namespace {

// Computes in float32 if either operand is float32.
Tensor compute_promoted_power(const Tensor& base, const Tensor& exponent) {
  const bool is_float = base.dtype() == DType::float32 || exponent.dtype() == DType::float32;
  const DType dtype = is_float ? DType::float32 : base.dtype();
  const Tensor x = cast(base, dtype), y = cast(exponent, dtype);
  const float constant = is_float && y.size() == 1 && y.rank() <= x.rank() ? *y.data<float>() : 0;
  if (constant != 2 && constant != 3) return binary(BinaryOp::pow, x, y);
  const Tensor square = binary(BinaryOp::mul, x, x);
  return constant == 2 ? square : binary(BinaryOp::mul, square, x);
}

}  // namespace

Tensor clip_integers(const Tensor& x, const Tensor& low, const Tensor& high) {
  const Tensor lower_bounded = low ? binary(BinaryOp::max, x, low) : x;
  return high ? binary(BinaryOp::min, lower_bounded, high) : lower_bounded;
}

Tensor apply_integer_unary(const Unary& function, const Tensor& x) {
  const auto make_constant = [&](int value) { return make_scalar(x.dtype(), value); };
  const bool is_unsigned =
      visit_number_type(x.dtype(), []<class T>(T) { return std::is_unsigned_v<T>; });
  switch (function.function) {
    case UnaryFunction::neg:
      return binary(BinaryOp::sub, make_constant(0), x);
    case UnaryFunction::abs:
      return binary(BinaryOp::prelu, x, make_constant(-1));
    case UnaryFunction::sign:
      return clip_integers(x, is_unsigned ? Tensor() : make_constant(-1), make_constant(1));
    case UnaryFunction::clip:
      return clip_integers(x, make_constant(0), {});  // Relu; Clip calls clip_integers
    default:
      return unary(function, x);
  }
}

Tensor power(const Tensor& base, const Tensor& exponent) {
  if (base.dtype() == DType::float64 || exponent.dtype() == DType::float64) {
    return cast(binary(BinaryOp::pow, cast(base, DType::float64), cast(exponent, DType::float64)),
                base.dtype());
  }
  Tensor y = cast(compute_promoted_power(base, exponent), base.dtype());
  if (base.dtype() != DType::float32 && exponent.dtype() == DType::float32) {
    // Integer powers of an integer are exact, even those that float32 cannot hold.
    const Tensor integer_exponent =
        clip_integers(cast(exponent, base.dtype()), make_scalar(base.dtype(), 0), {});
    y = where(binary(BinaryOp::equal, cast(integer_exponent, DType::float32), exponent),
              compute_promoted_power(base, integer_exponent), y);
  }
  return y;
}

}  // namespace qops
