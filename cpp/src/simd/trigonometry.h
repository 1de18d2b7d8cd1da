// The tangent, and the inverse trigonometric and hyperbolic functions. Like simd/functions.h, they
// use only correctly rounded operations and minimax polynomials, and they propagate NaN.
#pragma once

#include "simd/functions.h"

QOPS_TARGET_BEGIN

constexpr float kHalfPi = 0x1.921fb6p+0f, kLogOfTwo = 0x1.62e43p-1f;

QOPS_INLINE F32 tan(F32 x) { return sin(x) / cos(x); }

QOPS_INLINE F32 atan(F32 x) {
  const F32 t = abs(x), reduced = t > 1.0f ? 1.0f / t : t, square = reduced * reduced;
  const F32 series =
      evaluate_polynomial(square, -0x1.5554e6p-2f, 0x1.997adcp-3f, -0x1.231b64p-3f, 0x1.b568ccp-4f,
                          -0x1.36801ap-4f, 0x1.64ca58p-5f, -0x1.0faa76p-6f, 0x1.85e29p-9f);
  const F32 angle = fma(reduced * square, series, reduced);
  return copy_sign(t > 1.0f ? kHalfPi - angle : angle, x);
}

// Returns asin(t) for t in [0, 0.5], and acos(t) for t in (0.5, 1].
QOPS_INLINE F32 compute_reduced_arcsine(F32 t) {
  const F32 square = t > 0.5f ? (1.0f - t) * 0.5f : t * t;
  const F32 reduced = t > 0.5f ? 2.0f * sqrt(square) : t;
  const F32 series = evaluate_polynomial(square, 0x1.5555cap-3f, 0x1.33014ep-4f, 0x1.748c64p-5f,
                                         0x1.8ba262p-6f, 0x1.59dacp-5f);
  return fma(reduced * square, series, reduced);
}

QOPS_INLINE F32 asin(F32 x) {
  const F32 angle = compute_reduced_arcsine(abs(x));
  return copy_sign(abs(x) > 0.5f ? kHalfPi - angle : angle, x);
}

QOPS_INLINE F32 acos(F32 x) {
  const F32 angle = compute_reduced_arcsine(abs(x));
  return x > 0.5f ? angle : x < -0.5f ? 2 * kHalfPi - angle : kHalfPi - copy_sign(angle, x);
}

// e^x - 1, for any x.
QOPS_INLINE F32 expm1(F32 x) {
  const F32 series =
      evaluate_polynomial(x, 0.5f, 0x1.555556p-3f, 0x1.555594p-5f, 0x1.1110a4p-7f, 0x1.6bf91ap-10f,
                          0x1.a03c7ep-13f, 0x1.aa5868p-16f, 0x1.720b9cp-19f);
  return copy_sign(abs(x) < 1.0f ? fma(x * x, series, x) : exp(x) - 1.0f, x);
}

// Extends log1p() to negative and infinite x.
QOPS_INLINE F32 log1p_full_range(F32 x) {
  const F32 limit = x == -1.0f ? splat(-kInfinity) : x;
  return x == -1.0f || x == 0.0f || x == kInfinity ? limit : log1p(x);
}

// Returns e^t / 2 for t >= 0, without overflow in e^t.
QOPS_INLINE F32 compute_half_exp(F32 t) {
  const ExpParts parts = decompose_exp(min(splat(89.5f), t));
  return parts.mantissa * (F32)(parts.exponent - (2u << 23)) * 2.0f;
}

QOPS_INLINE F32 sinh(F32 x) {
  const F32 t = abs(x), square = t * t, half_exp = compute_half_exp(t);
  const F32 series =
      evaluate_polynomial(square, 0x1.555556p-3f, 0x1.111136p-7f, 0x1.9ffe12p-13f, 0x1.7a267cp-19f);
  return copy_sign(t < 1.0f ? fma(t * square, series, t) : half_exp - 0.25f / half_exp, x);
}

QOPS_INLINE F32 cosh(F32 x) {
  const F32 half_exp = compute_half_exp(abs(x));
  return half_exp + 0.25f / half_exp;
}

// Returns log1p(argument), which equals log(2t) to float32 precision for t above 2^28. There,
// `argument` is ignored, because it may have overflowed.
QOPS_INLINE F32 compute_hyperbolic_logarithm(F32 t, F32 argument) {
  const I32 is_large = t > 0x1p28f;
  return log1p_full_range(is_large ? t : argument) + (is_large ? splat(kLogOfTwo) : F32{});
}

QOPS_INLINE F32 asinh(F32 x) {
  const F32 t = abs(x), argument = t + t * t / (1.0f + sqrt(fma(t, t, splat(1.0f))));
  return copy_sign(compute_hyperbolic_logarithm(t, argument), x);
}

QOPS_INLINE F32 acosh(F32 x) {
  const F32 excess = x - 1.0f, argument = excess + sqrt(fma(excess, excess, 2.0f * excess));
  return x < 1.0f ? splat(kNaN) : compute_hyperbolic_logarithm(x, argument);
}

QOPS_INLINE F32 atanh(F32 x) {
  const F32 t = abs(x);
  return copy_sign(t > 1.0f ? splat(kNaN) : 0.5f * log1p_full_range(2.0f * t / (1.0f - t)), x);
}

QOPS_TARGET_END
