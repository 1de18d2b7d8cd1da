// Vectors of float64, and arithmetic with about 104 significant bits on pairs of them. Only
// correctly rounded additions, multiplications and divisions are used, so all targets agree.
#pragma once

#include "simd/simd.h"

QOPS_TARGET_BEGIN

using F64 = Vector<double>;
using U64 = Vector<uint64_t>;

// The unevaluated sum high + low, where `high` is that sum rounded to float64.
struct DoubleDouble {
  F64 high, low = {};
};

// Knuth's TwoSum.
QOPS_INLINE DoubleDouble add_exactly(F64 a, F64 b) {
  const F64 sum = a + b, rounded_b = sum - a;
  return {sum, (a - (sum - rounded_b)) + (b - rounded_b)};
}

// Dekker's product, which needs no FMA. Requires magnitudes below 2^996.
QOPS_INLINE DoubleDouble multiply_exactly(F64 a, F64 b) {
  const auto get_high_bits = [](F64 x) QOPS_LAMBDA {
    const F64 scaled = x * (0x1p27 + 1);
    return scaled - (scaled - x);
  };
  const F64 a_high = get_high_bits(a), a_low = a - a_high;
  const F64 b_high = get_high_bits(b), b_low = b - b_high, product = a * b;
  return {product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low};
}

// Requires |high| >= |low|, or high == 0.
QOPS_INLINE DoubleDouble renormalize_sum(F64 high, F64 low) {
  const F64 sum = high + low;
  return {sum, low - (sum - high)};
}

QOPS_INLINE DoubleDouble operator+(DoubleDouble a, DoubleDouble b) {
  const DoubleDouble sum = add_exactly(a.high, b.high);
  return add_exactly(sum.high, sum.low + (a.low + b.low));
}

QOPS_INLINE DoubleDouble operator*(DoubleDouble a, DoubleDouble b) {
  const DoubleDouble product = multiply_exactly(a.high, b.high);
  return renormalize_sum(product.high, product.low + (a.high * b.low + a.low * b.high));
}

QOPS_INLINE DoubleDouble operator/(DoubleDouble a, DoubleDouble b) {
  const F64 quotient = a.high / b.high;
  const DoubleDouble product = multiply_exactly(quotient, b.high);
  const F64 remainder = a.high - product.high - product.low + a.low - quotient * b.low;
  return renormalize_sum(quotient, remainder / b.high);
}

QOPS_TARGET_END
