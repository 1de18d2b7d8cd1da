#include "ops/elementwise/scalar_binary.h"

#include <cmath>

#include "base/check.h"
#include "base/visit.h"

namespace qops {
namespace {

// Throws if `divisor` is 0. Returns false for a signed -1, since INT_MIN / -1 traps.
template <class T>
bool is_safe_divisor(T divisor) {
  require(divisor != 0, "integer division by zero");
  return std::is_unsigned_v<T> || divisor != T(-1);
}

template <class T>
T divide(T a, T b) {
  return is_safe_divisor(b) ? T(a / b) : T(-static_cast<uint64_t>(a));
}

template <class T>
T compute_remainder(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    // Below this quotient, float64 gives the exact integer part and the exact remainder.
    constexpr double kMaxExactQuotient = 0x1p27;
    const double quotient = double{a} / b;
    if (sizeof(T) == 4 && std::abs(quotient) < kMaxExactQuotient && std::isfinite(b))
      return std::copysign(static_cast<T>(a - static_cast<int32_t>(quotient) * double{b}), a);
    return std::fmod(a, b);  // exact, so equal in every C library
  } else {
    return is_safe_divisor(b) ? T(a % b) : T(0);
  }
}

template <class T>
T compute_modulo(T a, T b) {
  const T remainder = compute_remainder(a, b);
  if (remainder == 0) return b < T(0) ? T(-T(0)) : T(0);
  return (remainder < T(0)) != (b < T(0)) ? T(remainder + b) : remainder;
}

// A negative power is the reciprocal, rounded toward zero.
template <class T>
T compute_power(T base, T exponent) {
  uint64_t result = 1, square = base, exponent_bits = exponent;
  if (exponent < T(0)) {
    square = divide(T(1), base);
    exponent_bits = -exponent_bits;
  }
  for (; exponent_bits; exponent_bits /= 2, square *= square)
    result *= exponent_bits % 2 ? square : 1;
  return static_cast<T>(result);
}

template <class T, T (*kFunction)(T, T)>
void apply_to_block(const Block& block) {
  const int64_t a_stride = !block.in[0].is_broadcast, b_stride = !block.in[1].is_broadcast;
  for (int64_t r = 0; r < block.rows; ++r) {
    T* out = block.out.row<T>(r);
    const T *a = block.in[0].row<T>(r), *b = block.in[1].row<T>(r);
    for (int64_t i = 0; i < block.columns; ++i)
      out[i] = kFunction(a[i * a_stride], b[i * b_stride]);
  }
}

}  // namespace

BlockKernel find_scalar_binary(BinaryOp op, DType dtype) {
  return visit_number_type(dtype, [=]<class T>(T) -> BlockKernel {
    if constexpr (std::is_integral_v<T>) {
      if (op == BinaryOp::div) return apply_to_block<T, divide<T>>;
      if (op == BinaryOp::pow) return apply_to_block<T, compute_power<T>>;
    }
    return op == BinaryOp::mod ? apply_to_block<T, compute_modulo<T>>
                               : apply_to_block<T, compute_remainder<T>>;
  });
}

}  // namespace qops
