// Rounding and elementary functions of float64.
//
// The elementary functions carry about 64 bits and round once. A result that float64 holds, such as
// pow(2, 10), is therefore exact, which matters when a model rounds it down to an extent.
#pragma once

#include "simd/double_double.h"

QOPS_TARGET_BEGIN

constexpr double kFloat64Infinity = std::numeric_limits<double>::infinity();
constexpr double kFloat64Nan = std::numeric_limits<double>::quiet_NaN();
constexpr uint64_t kFloat64SignBit = uint64_t{1} << 63;

QOPS_INLINE F64 abs(F64 x) { return (F64)((U64)x & ~kFloat64SignBit); }

QOPS_INLINE F64 copy_sign(F64 magnitude, F64 sign) {
  return (F64)((U64)abs(magnitude) | ((U64)sign & kFloat64SignBit));
}

// Propagates NaN.
QOPS_INLINE F64 clamp_magnitude(F64 x, double limit) {
  return abs(x) > limit ? copy_sign(splat(limit), x) : x;
}

QOPS_INLINE F64 round_half_even(F64 x) {
  return abs(x) < 0x1p52 ? copy_sign(abs(x) + 0x1p52 - 0x1p52, x) : x;
}

QOPS_INLINE F64 floor(F64 x) {
  const F64 rounded = round_half_even(x);
  return rounded > x ? rounded - 1 : rounded;
}

QOPS_INLINE F64 sqrt(F64 x) {
  QOPS_UNROLL
  for (int i = 0; i < kElementCount<F64>; ++i) x[i] = __builtin_sqrt(x[i]);
  return x;
}

// Taylor coefficients are multiplied by 7!, so that the leading ones are exact integers.
constexpr double kTaylorScale = 5040;

// Coefficient k is kTaylorScale * sign^k / (first_power + k * power_step)!.
template <size_t kCount>
constexpr std::array<double, kCount> make_taylor_coefficients(int first_power, int power_step,
                                                              double sign) {
  std::array<double, kCount> coefficients = {};
  double numerator = kTaylorScale, factorial = 1;
  for (int k = 0, power = 0; k < int{kCount}; ++k, numerator *= sign) {
    while (power < first_power + k * power_step) factorial *= ++power;
    coefficients[k] = numerator / factorial;
  }
  return coefficients;
}

// The polynomial with `coefficients`, divided by the first. The terms of degree kExactTerms and
// above are small enough to be summed in float64.
template <int kExactTerms, size_t kCount>
QOPS_INLINE DoubleDouble sum_series(DoubleDouble x,
                                    const std::array<double, kCount>& coefficients) {
  F64 tail = {};
  for (int k = kCount - 1; k >= kExactTerms; --k) tail = tail * x.high + coefficients[k];
  DoubleDouble sum = {tail};
  QOPS_NO_UNROLL
  for (int k = kExactTerms - 1; k >= 0; --k) sum = sum * x + DoubleDouble{splat(coefficients[k])};
  return sum / DoubleDouble{splat(coefficients[0])};
}

QOPS_INLINE DoubleDouble multiply_by_ln2(F64 x) {
  return DoubleDouble{x} * DoubleDouble{splat(0x1.62e42fefa39efp-1), splat(0x1.abc9e3b39803fp-56)};
}

QOPS_INLINE F64 exp(DoubleDouble x) {
  static constexpr auto kCoefficients = make_taylor_coefficients<17>(0, 1, 1);
  // The result is 0 or infinity well before this magnitude.
  constexpr double kLimit = 800;
  x = {clamp_magnitude(x.high, kLimit), abs(x.high) < kLimit ? x.low : F64{}};
  const F64 exponent = round_half_even(x.high * 0x1.71547652b82fep+0);
  const F64 mantissa = sum_series<5>(x + multiply_by_ln2(-exponent), kCoefficients).high;
  const auto make_power_of_two = [](F64 n) QOPS_LAMBDA {
    return (F64)((U64)(n + (0x1p52 + 1023)) << 52);
  };
  // Two factors reach the subnormals and infinity, which one power of two cannot.
  const F64 half_exponent = round_half_even(exponent * 0.5);
  return mantissa * make_power_of_two(half_exponent) * make_power_of_two(exponent - half_exponent);
}

// For finite x > 0: log(m * 2^e) = e * log(2) + 2 * atanh((m - 1) / (m + 1)).
QOPS_INLINE DoubleDouble log_positive(F64 x) {
  static constexpr auto kCoefficients = [] {
    std::array<double, 15> coefficients = {};
    for (int k = 0; k < 15; ++k) coefficients[k] = 105.0 / (2 * k + 1);
    return coefficients;
  }();
  const auto is_subnormal = x < 0x1p-1022;
  const U64 bits = (U64)(is_subnormal ? x * 0x1p54 : x);
  // The addend carries a mantissa of sqrt(2) or more into the next exponent.
  const U64 biased_exponent = (bits + uint64_t{0x95f619980c433}) >> 52;
  const F64 mantissa = (F64)(bits - ((biased_exponent - 1023) << 52));
  const F64 exponent = (F64)(biased_exponent | (U64)splat(0x1p52)) - (0x1p52 + 1023) -
                       (is_subnormal ? splat(54.0) : F64{});
  const DoubleDouble ratio = DoubleDouble{mantissa - 1} / add_exactly(mantissa, splat(1.0));
  const DoubleDouble half_log = ratio * sum_series<4>(ratio * ratio, kCoefficients);
  return multiply_by_ln2(exponent) + DoubleDouble{2 * half_log.high, 2 * half_log.low};
}

QOPS_INLINE F64 log(F64 x) {
  const F64 special = x == 0 ? splat(-kFloat64Infinity) : x < 0 ? splat(kFloat64Nan) : x;
  return ((x > 0) & (x < kFloat64Infinity)) ? log_positive(x).high : special;
}

// The special cases are those of C's pow.
QOPS_INLINE F64 pow(F64 base, F64 exponent) {
  // With an exponent of 2^70, every base but 1 gives 0 or infinity.
  const F64 magnitude = abs(base), y = clamp_magnitude(exponent, 0x1p70);
  const F64 limit = (magnitude == 0) == (y < 0) ? splat(kFloat64Infinity) : F64{};
  const auto is_regular = (magnitude > 0) & (magnitude < kFloat64Infinity);
  F64 result = is_regular ? exp(log_positive(magnitude) * DoubleDouble{y}) : limit;
  const auto is_integer = round_half_even(y) == y;
  result = (is_integer & (round_half_even(y * 0.5) * 2 != y)) ? copy_sign(result, base) : result;
  const auto is_nan = (base != base) | (y != y) | (is_regular & (base < 0) & ~is_integer);
  return ((base == 1) | (y == 0)) ? splat(1.0) : is_nan ? splat(kFloat64Nan) : result;
}

// sin(x + quarter_turns * pi / 2), for |x| <= kMaxFloat64Angle (kernels/elementwise/float64.h),
// infinity or NaN.
QOPS_INLINE F64 sin_shifted(F64 x, uint64_t quarter_turns) {
  static constexpr auto kSinCoefficients = make_taylor_coefficients<11>(1, 2, -1);
  static constexpr auto kCosCoefficients = make_taylor_coefficients<11>(0, 2, -1);
  const F64 shifted = x * 0x1.45f306dc9c883p-1 + 0x1.8p52, multiple = shifted - 0x1.8p52;
  DoubleDouble angle = {x};
  for (double half_pi_part :
       {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110}) {
    const DoubleDouble product = multiply_exactly(multiple, splat(-half_pi_part));
    angle = angle + DoubleDouble{product.high} + DoubleDouble{product.low};
  }
  const DoubleDouble square = angle * angle;
  const F64 sine = x == 0 ? x : (angle * sum_series<4>(square, kSinCoefficients)).high;
  const F64 cosine = sum_series<4>(square, kCosCoefficients).high;
  const U64 quadrant = (U64)shifted + quarter_turns;
  return (F64)((U64)((quadrant & 1) != 0 ? cosine : sine) ^ (quadrant & 2) << 62);
}

QOPS_TARGET_END
