// The primitives of simd/primitives.h in plain C++, for an architecture with no header.
#pragma once

#include "simd/types.h"

QOPS_TARGET_BEGIN

constexpr int kRegisters = kVectorBytes == 64 ? 32 : 16;

QOPS_INLINE F32 min(F32 a, F32 b) { return a < b ? a : b; }
QOPS_INLINE F32 max(F32 a, F32 b) { return a > b ? a : b; }

QOPS_INLINE F32 sqrt(F32 x) {
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

QOPS_INLINE F32 fma(F32 a, F32 b, F32 c) {
  for (int i = 0; i < kLanes; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
}

QOPS_INLINE I32 round_to_int(F32 x) {
  x = max(x, splat(-0x1p31f));
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_rintf(x[i]);
  return truncate_to_int(x);
}

QOPS_INLINE I32 multiply_pairs(I16 a, I16 b) {
  const auto extend_low = [](I16 x) QOPS_LAMBDA { return (I32)((U32)x << 16) >> 16; };
  return (I32)((U32)(extend_low(a) * extend_low(b)) + (U32)(((I32)a >> 16) * ((I32)b >> 16)));
}

QOPS_INLINE Bytes pack_blocks(I32 a, I32 b, I32 c, I32 d, I16 offset) {
  const auto saturate_to_uint8 = [zero_point = int32_t{offset[0]}](I32 x) QOPS_LAMBDA {
    x = x < -zero_point ? splat(-zero_point) : x;
    return (U16)((x > 255 - zero_point ? splat(255 - zero_point) : x) + zero_point);
  };
  return unzip_in_blocks<0>((Bytes)unzip_in_blocks<0>(saturate_to_uint8(a), saturate_to_uint8(b)),
                            (Bytes)unzip_in_blocks<0>(saturate_to_uint8(c), saturate_to_uint8(d)));
}

#if QOPS_VECTOR_BYTES == 16
QOPS_INLINE I32 widen_unsigned(Bytes x) { return (I32)zip<0>((U16)zip<0>(x, Bytes{}), U16{}); }
QOPS_INLINE I32 widen_signed(Bytes x) { return (I32)((U32)widen_unsigned(x) << 24) >> 24; }
#endif

template <class V>
QOPS_INLINE void keep_in_register(V&) {}

QOPS_TARGET_END
