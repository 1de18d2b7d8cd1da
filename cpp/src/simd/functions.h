// Elementary functions, composed of correctly rounded operations so that every target gives the
// same bits. The polynomials are minimax fits. Each function propagates NaN.
#pragma once

#include "simd/math.h"

QOPS_TARGET_BEGIN

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

// Rounds to an integer, ties to even.
QOPS_INLINE F32 round(F32 x) {
  return abs(x) < 0x1p23f ? copy_sign(abs(x) + 0x1p23f - 0x1p23f, x) : x;
}

QOPS_INLINE F32 floor(F32 x) { return round(x) > x ? round(x) - 1.0f : round(x); }

// The nearest float16. Adding 2^13 times x's leading bit drops the 13 bits that float16 lacks.
QOPS_INLINE F32 round_to_float16(F32 x) {
  const F32 shift = clamp((F32)((U32)x & 0x7f800000u), splat(0x1p-14f), splat(0x1p16f)) * 0x1p13f;
  const F32 rounded = abs(x) + shift - shift;
  return copy_sign(rounded > 65504.0f ? splat(kInfinity) : rounded, x);
}

// x = mantissa * 2^exponent, with the mantissa within a factor of sqrt(2) of 1. The exponent is
// infinite for zero and infinity, and NaN for a negative x.
struct LogParts {
  F32 mantissa, exponent;
};

QOPS_INLINE LogParts decompose_log(F32 x) {
  constexpr uint32_t kSqrtHalf = 0x3f3504f3;
  const U32 bits = (U32)(x < 0x1p-126f ? x * 0x1p23f : x) - kSqrtHalf;
  const F32 exponent = to_float((I32)bits >> 23) - (x < 0x1p-126f ? splat(23.0f) : F32{});
  const F32 non_finite = x == 0.0f ? splat(-kInfinity) : splat(kNaN);
  return {(F32)((bits & 0x7fffffu) + kSqrtHalf),
          x > 0.0f ? (x < kInfinity ? exponent : x) : non_finite};
}

QOPS_INLINE F32 log(F32 x) {
  const LogParts parts = decompose_log(x);
  const F32 r = parts.mantissa - 1.0f;
  const F32 correction = evaluate_polynomial(r, -0x1.fffff8p-2f, 0x1.55555p-2f, -0x1.000438p-2f,
                                             0x1.99a428p-3f, -0x1.542402p-3f, 0x1.226b2ap-3f,
                                             -0x1.0f4f0ep-3f, 0x1.087e6p-3f, -0x1.383ebcp-4f);
  return fma(parts.exponent, splat(0x1.62e43p-1f), fma(r * r, correction, r));
}

// As C's powf. The exponent magnifies the logarithm's error, so the logarithm is a double.
QOPS_INLINE F32 pow(F32 x, F32 y) {
  using F64 = Vector<double, 2 * kVectorBytes>;
  const LogParts parts = decompose_log(abs(x));
  const F64 m = __builtin_convertvector(parts.mantissa, F64), s = (m - 1.0) / (m + 1.0);
  F64 atanh = {};
  QOPS_UNROLL
  for (int k = 13; k > 0; k -= 2) atanh = atanh * (s * s) + 1.0 / k;
  const F64 log2 = __builtin_convertvector(parts.exponent, F64) + atanh * s * 0x1.71547652b82fep1;
  const F64 z = log2 * __builtin_convertvector(y, F64);
  constexpr double kShift = 0x1.8p52 + 1023;
  const F64 shifted = z + kShift, r = (z - (shifted - kShift)) * 0x1.62e42fefa39efp-1;
  F64 series = {};
  QOPS_UNROLL
  for (int k = 10; k > 0; --k) series = series * (r * (1.0 / k)) + 1.0;
  const F64 scale = (F64)((Vector<uint64_t, 2 * kVectorBytes>)shifted << 52);
  const F32 z_float32 = __builtin_convertvector(z, F32);
  F32 result = __builtin_convertvector(series * scale, F32);
  result = z_float32 > 200.0f ? splat(kInfinity) : z_float32 < -200.0f ? F32{} : result;
  result = y == 0.0f || x == 1.0f || (x == -1.0f && y == y) ? splat(1.0f) : result;
  const F32 negative_base = x < 0.0f && x > -kInfinity ? splat(kNaN) : result;
  const F32 integer_power = round(y * 0.5f) * 2.0f == y ? result : copy_sign(result, x);
  return round(y) == y ? integer_power : negative_base;
}

// Vectors whose operations are interleaved, which hides the latency of each dependency chain.
// Do not declare a Batch const: GCC then keeps it in memory.
template <size_t kCount>
struct Batch {
  F32 vectors[kCount];

  QOPS_INLINE F32& operator[](size_t k) { return vectors[k]; }
  QOPS_INLINE F32 operator[](size_t k) const { return vectors[k]; }
};

// Batch{compute(0), compute(1), ...}, computed in that order.
template <size_t kCount, class Compute>
QOPS_INLINE Batch<kCount> map_batch(const Compute& compute) {
  Batch<kCount> results;
  QOPS_UNROLL
  for (size_t k = 0; k < kCount; ++k) {
    results[k] = compute(k);
    keep_in_register(results[k]);
  }
  return results;
}

template <size_t kCount, class... Rest>
QOPS_INLINE Batch<kCount> evaluate_polynomial(const Batch<kCount>& x, float c0, float c1,
                                              Rest... rest) {
  Batch<kCount> higher_terms;
  if constexpr (sizeof...(rest) == 0) {
    QOPS_UNROLL
    for (size_t k = 0; k < kCount; ++k) higher_terms[k] = splat(c1);
  } else {
    higher_terms = evaluate_polynomial(x, c1, rest...);
  }
  return map_batch<kCount>([&](size_t k)
                               QOPS_LAMBDA { return fma(higher_terms[k], x[k], splat(c0)); });
}

// c - d * 2^(a * b - 1), for a * b from -126 to 1. At a * b = -126 the power is exactly 0.
template <size_t kCount>
QOPS_INLINE Batch<kCount> subtract_scaled_exp2(const Batch<kCount>& c, const Batch<kCount>& d,
                                               const Batch<kCount>& a, const Batch<kCount>& b) {
  constexpr float kShift = 0x1.8p23f + 126;
  auto shifted =
      map_batch<kCount>([&](size_t k) QOPS_LAMBDA { return fma(a[k], b[k], splat(kShift)); });
  auto r =
      map_batch<kCount>([&](size_t k) QOPS_LAMBDA { return fma(a[k], b[k], kShift - shifted[k]); });
  auto mantissa = evaluate_polynomial(r, 1.0f, 0x1.62e42ap-1f, 0x1.ebf9c2p-3f, 0x1.c6b6dap-5f,
                                      0x1.3ce8b2p-7f, 0x1.5bd97ap-10f);
  return map_batch<kCount>([&](size_t k) QOPS_LAMBDA {
    return fma(-(d[k] * (F32)((U32)shifted[k] << 23)), mantissa[k], c[k]);
  });
}

// max(x, 0) - t * Q(t) with t = |x|, where the logarithm of the normal tail Q is nearly a
// polynomial. At t = 13 the tail reaches exactly 0.
template <size_t kCount>
QOPS_INLINE Batch<kCount> gelu(const Batch<kCount>& x) {
  auto t = map_batch<kCount>([&](size_t k) QOPS_LAMBDA { return min(splat(13.0f), abs(x[k])); });
  auto relu = map_batch<kCount>([&](size_t k) QOPS_LAMBDA { return max(x[k], F32{}); });
  return subtract_scaled_exp2(
      relu, t, t,
      evaluate_polynomial(t, -0x1.26afecp+0f, -0x1.d60ef8p-2f, -0x1.b26734p-5f, 0x1.005caap-7f,
                          -0x1.696bap-11f, 0x1.905b96p-16f));
}

QOPS_INLINE F32 erf(F32 x) {
  const F32 t = min(splat(4.0f), abs(x));
  const F32 small_series =
      evaluate_polynomial(t * t, 0x1.06eba8p-3f, -0x1.81274p-2f, 0x1.ce2d5p-4f, -0x1.b7fe9p-6f,
                          0x1.542e1p-8f, -0x1.a50b0ep-11f, 0x1.4c344ep-14f);
  const F32 log_tail =
      evaluate_polynomial(t, -0x1.0b8e1ap-11f, -0x1.a03fe6p+0f, -0x1.d76e88p-1f, -0x1.30701ap-3f,
                          0x1.01b4d6p-5f, -0x1.15eec2p-8f, 0x1.18b9f8p-12f);
  const F32 large_result =
      subtract_scaled_exp2<1>({{splat(1.0f)}}, {{splat(2.0f)}}, {{log_tail}}, {{splat(1.0f)}})[0];
  return copy_sign(t < 1.0f ? fma(small_series, t, t) : large_result, x);
}

QOPS_INLINE F32 sigmoid(F32 x) {
  const F32 e = exp_nonpositive(-abs(x));
  return (x < 0.0f ? e : splat(1.0f)) / (e + 1.0f);
}

QOPS_INLINE F32 tanh(F32 x) {
  const F32 t = abs(x), square = t * t, e = exp_nonpositive(t * -2.0f);
  const F32 correction = evaluate_polynomial(square, -0x1.555534p-2f, 0x1.11076p-3f,
                                             -0x1.b8433cp-5f, 0x1.525072p-6f, -0x1.769138p-8f);
  return copy_sign(t < 0.625f ? fma(t * square, correction, t) : (1.0f - e) / (1.0f + e), x);
}

// e^x - 1, for x <= 0.
QOPS_INLINE F32 expm1_nonpositive(F32 x) {
  const F32 correction = evaluate_polynomial(x, 0x1.fffff8p-2f, 0x1.55538p-3f, 0x1.551018p-5f,
                                             0x1.0c98fep-7f, 0x1.27ea34p-10f);
  return x > -0.5f ? fma(x * x, correction, x) : exp_nonpositive(x) - 1.0f;
}

// log(1 + x) for finite x >= 0. The last term corrects the rounding error of 1 + x.
QOPS_INLINE F32 log1p(F32 x) {
  const F32 sum = x + 1.0f;
  return log(sum) + (x - (sum - 1.0f)) / sum;
}

// log(1 + e^x).
QOPS_INLINE F32 softplus(F32 x) { return max(x, F32{}) + log1p(exp_nonpositive(-abs(x))); }

// t = quadrant * pi/2 + remainder. Only the two low bits of `quadrant` are meaningful.
struct ReducedAngle {
  U32 quadrant;
  F32 remainder;
};

// Above this angle, a three-float approximation of pi/2 is too imprecise for range reduction.
constexpr float kLargeAngle = 0x1p17f;

// Payne-Hanek reduction of each t > kLargeAngle, by the 64 bits of 2/pi that determine t mod 2 pi.
[[gnu::cold, gnu::noinline]] inline ReducedAngle reduce_large_angles(F32 t, ReducedAngle angle) {
  constexpr uint64_t kTwoOverPi[] = {0, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041};
  for (int i = 0; i < kLanes; ++i) {
    if (!(t[i] > kLargeAngle && t[i] < kInfinity)) continue;
    const uint32_t bits = ((U32)t)[i], first_bit = (bits >> 23) - 88, shift = first_bit % 64;
    const uint64_t* word = kTwoOverPi + first_bit / 64;
    const uint64_t window = word[0] << shift | word[1] >> 1 >> (63 - shift);
    const uint64_t phase = window * ((bits & 0x7fffff) | 0x800000);
    angle.quadrant[i] = static_cast<uint32_t>((phase + (uint64_t{1} << 61)) >> 62);
    const auto remainder = static_cast<double>(static_cast<int64_t>(phase << 2));
    angle.remainder[i] = static_cast<float>(remainder * 0x1.921fb54442d18p-64);
  }
  return angle;
}

// sin(t + quadrant_offset * pi/2), for t >= 0.
QOPS_INLINE F32 compute_shifted_sine(F32 t, uint32_t quadrant_offset) {
  const F32 shifted = fma(t, splat(0x1.45f306p-1f), splat(0x1.8p23f)), n = shifted - 0x1.8p23f;
  const F32 partial_remainder = fma(n, splat(0x1.777a5cp-25f), fma(n, splat(-0x1.921fb6p+0f), t));
  ReducedAngle angle = {(U32)shifted, fma(n, splat(0x1.ee59dap-50f), partial_remainder)};
  if (is_any_lane_set(t > kLargeAngle)) angle = reduce_large_angles(t, angle);
  const F32 r = angle.remainder, square = r * r;
  const F32 sine =
      fma(r * square,
          evaluate_polynomial(square, -0x1.555544p-3f, 0x1.1106b4p-7f, -0x1.99122ap-13f), r);
  const F32 cosine =
      evaluate_polynomial(square, 1.0f, -0.5f, 0x1.55554ap-5f, -0x1.6c0c08p-10f, 0x1.99d83cp-16f);
  const U32 quadrant = angle.quadrant + quadrant_offset;
  return (F32)((U32)((quadrant & 1) != 0 ? cosine : sine) ^ (quadrant & 2) << 30);
}

QOPS_INLINE F32 sin(F32 x) { return compute_shifted_sine(abs(x), 0) * copy_sign(splat(1.0f), x); }
QOPS_INLINE F32 cos(F32 x) { return compute_shifted_sine(abs(x), 1); }

QOPS_TARGET_END
