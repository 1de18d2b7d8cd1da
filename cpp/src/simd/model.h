// A test-only software model of the 512-bit targets, which runs on any CPU.
//
// It has their vector width, register count and set of primitives, so kernels take the same tile
// shapes and tails as on AVX-512. A masked access touches exactly the selected bytes, where
// AddressSanitizer can check it, and debug assertions check the counts that form each mask.
#pragma once

#include "base/assert.h"
#include "simd/generic.h"

#define QOPS_HAS_PARTIAL_BYTES
#define QOPS_HAS_MASKED_LANES
#define QOPS_HAS_STREAMING

QOPS_TARGET_BEGIN

QOPS_INLINE I16 widen_half(Vector<uint8_t, kVectorBytes / 2> x) {
  return __builtin_convertvector(x, I16);
}
QOPS_INLINE I32 widen_unsigned(Vector<uint8_t, kLanes> x) {
  return __builtin_convertvector(x, I32);
}
QOPS_INLINE I32 widen_signed(Vector<uint8_t, kLanes> x) {
  return __builtin_convertvector((Vector<int8_t, kLanes>)x, I32);
}

QOPS_INLINE Bytes load_first_bytes(const void* source, int byte_count) {
  QOPS_ASSERT(byte_count >= 0 && byte_count <= kVectorBytes);
  Bytes x = {};
  if (byte_count > 0) std::memcpy(&x, source, byte_count);
  return x;
}
QOPS_INLINE void store_first_bytes(void* destination, Bytes x, int byte_count) {
  QOPS_ASSERT(byte_count >= 0 && byte_count <= kVectorBytes);
  if (byte_count > 0) std::memcpy(destination, &x, byte_count);
}

struct LaneMask {
  int begin, end;
};
QOPS_INLINE LaneMask make_lane_mask(int begin, int end) {
  QOPS_ASSERT(begin >= 0 && begin <= kLanes && end >= 0 && end <= kLanes);
  return {begin, end};
}
QOPS_INLINE F32 load_lanes(const float* source, LaneMask mask) {
  F32 x = {};
  if (mask.begin < mask.end) {
    std::memcpy(reinterpret_cast<float*>(&x) + mask.begin, source + mask.begin,
                sizeof(float) * (mask.end - mask.begin));
  }
  return x;
}
QOPS_INLINE void store_first_lanes(float* destination, F32 x, int lane_count) {
  store_first_bytes(destination, (Bytes)x, 4 * lane_count);
}

QOPS_INLINE void store_streaming(void* destination, Bytes x) {
  QOPS_ASSERT(reinterpret_cast<uintptr_t>(destination) % kVectorBytes == 0);
  std::memcpy(destination, &x, sizeof x);
}
QOPS_INLINE void finish_streaming() {}

#ifdef QOPS_BYTE_DOT
using DotActivation = uint8_t;
// As vpdpbusd: unsigned bytes of `a` by signed bytes of `b`, accumulated modulo 2^32.
QOPS_INLINE I32 dot_quads(I32 accumulator, I32 a, I32 b) {
  const I32 even = multiply_pairs((I16)a & 255, (I16)((U16)b << 8) >> 8);
  const I32 odd = multiply_pairs((I16)((U16)a >> 8), (I16)b >> 8);
  return (I32)((U32)accumulator + (U32)(even + odd));
}
#endif

QOPS_TARGET_END
