// exp, composed of correctly rounded operations so that every target gives the same bits.
#pragma once

#include "simd/simd.h"

QOPS_TARGET_BEGIN

// c0 + x * (c1 + x * (...)).
template <class... Rest>
QOPS_INLINE F32 evaluate_polynomial(F32 x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(c0);
  } else {
    return fma(evaluate_polynomial(x, rest...), x, splat(c0));
  }
}

// e^x = mantissa * 2^n, with (n + 127) << 23 in `exponent`, for |x| < 170.
struct ExpParts {
  F32 mantissa;
  U32 exponent;
};

QOPS_INLINE ExpParts decompose_exp(F32 x) {
  constexpr float kShift = 0x1.8p23f + 127;
  const F32 shifted = fma(x, splat(0x1.715476p+0f), splat(kShift));
  const F32 n = shifted - kShift;
  const F32 r = fma(n, splat(-0x1.7f7d1cp-20f), fma(n, splat(-0x1.62e4p-1f), x));
  return {evaluate_polynomial(r, 1.0f, 0x1.fffff6p-1f, 0x1.fffdc6p-2f, 0x1.555a7cp-3f,
                              0x1.573a22p-5f, 0x1.0fa206p-7f),
          (U32)shifted << 23};
}

// e^x for any x, to within 3 units in the last place.
QOPS_INLINE F32 exp(F32 x) {
  const ExpParts parts = decompose_exp(clamp(x, splat(-104.0f), splat(89.0f)));
  // Two factors reach the subnormals and infinity, which one power of two cannot.
  const U32 exponent_shift = x < 0.0f ? splat(uint32_t(-64) << 23) : splat(uint32_t{64} << 23);
  constexpr uint32_t kOne = 127 << 23;
  return parts.mantissa * (F32)(parts.exponent - exponent_shift) * (F32)(exponent_shift + kOne);
}

// e^x for x <= 0, in fewer instructions than exp(). The result is exactly 0 for x < -87.7.
QOPS_INLINE F32 exp_nonpositive(F32 x) {
  const ExpParts parts = decompose_exp(max(splat(-88.0f), x));
  return parts.mantissa * (F32)parts.exponent;
}

QOPS_TARGET_END
