// The primitives of simd/primitives.h for AArch64 with the dot-product extension.
#pragma once

#include "simd/types.h"

#define QOPS_HAS_FLOAT16
#define QOPS_HAS_LOOKUP

QOPS_TARGET_BEGIN

constexpr int kRegisters = 32;

// NEON's own minimum and maximum treat NaN and signed zeros differently from x86's.
QOPS_INLINE F32 min(F32 a, F32 b) { return a < b ? a : b; }
QOPS_INLINE F32 max(F32 a, F32 b) { return a > b ? a : b; }
QOPS_INLINE F32 sqrt(F32 x) { return vsqrtq_f32(x); }
QOPS_INLINE F32 fma(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }
QOPS_INLINE I32 round_to_int(F32 x) { return vcvtnq_s32_f32(x); }

QOPS_INLINE I32 multiply_pairs(I16 a, I16 b) {
  return vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
}

QOPS_INLINE Bytes pack_blocks(I32 a, I32 b, I32 c, I32 d, I16 offset) {
  const I16 low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(a), b), offset);
  const I16 high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(c), d), offset);
  return vqmovun_high_s16(vqmovun_s16(low), high);
}

QOPS_INLINE I32 widen_unsigned(Bytes x) {
  return (I32)vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8(x))));
}
QOPS_INLINE I32 widen_signed(Bytes x) {
  return vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8((int8x16_t)x))));
}

QOPS_INLINE F32 widen_float16(Bytes x) { return vcvt_f32_f16(vreinterpret_f16_u8(vget_low_u8(x))); }
QOPS_INLINE Bytes narrow_to_float16(F32 x) {
  return vcombine_u8(vreinterpret_u8_f16(vcvt_f16_f32(x)), vdup_n_u8(0));
}

// Each TBX reads 64 table entries, and leaves a byte unchanged if its index is out of that range.
QOPS_INLINE Bytes lookup(const uint8_t* table, Bytes index) {
  Bytes result = {};
  QOPS_UNROLL
  for (int first = 0; first < 256; first += 64) {
    result = vqtbx4q_u8(result, vld1q_u8_x4(table + first), index - static_cast<uint8_t>(first));
  }
  return result;
}

using DotActivation = int8_t;
QOPS_INLINE I32 dot_quads(I32 accumulator, I32 a, I32 b) {
  // Assembly, because Clang 14 hides the intrinsic unless the whole file may use the extension.
  asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(accumulator) : "w"(a), "w"(b));
  return accumulator;
}

template <class V>
QOPS_INLINE void keep_in_register(V& x) {
  asm("" : "+w"(x));
}

QOPS_TARGET_END
