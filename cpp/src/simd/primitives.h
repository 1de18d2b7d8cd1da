// The operations that depend on the instruction set. Each architecture's header defines:
//
//   kRegisters                      the number of vector registers
//   min(a, b), max(a, b)            a < b ? a : b and a > b ? a : b, so b if either is NaN
//   sqrt(x), fma(a, b, c)           correctly rounded
//   round_to_int(x)                 ties to even; requires x < 2^31, and saturates at -2^31
//   multiply_pairs(a, b)            each lane sums the products of its two int16
//   pack_blocks(a, b, c, d, offset) adds one offset in [0, 255] and saturates to uint8; each
//                                   16-byte block holds that block of a, b, c and d in turn
//   widen_unsigned, widen_signed    the first kLanes of 16 bytes, as int32
//   keep_in_register(x)             a scheduling hint
//   dot_quads(accumulator, a, b)    with QOPS_BYTE_DOT: adds each lane's four products of
//                                   DotActivation and int8
//   multiply_byte_pairs(a, b)       with QOPS_HAS_BYTE_PAIRS: each int16 is the saturated sum of
//                                   two products of uint8 and int8
//   add_int16_lanes(accumulator, x)      with QOPS_HAS_BYTE_PAIRS: adds each int16, modulo 2^16
//
// The header replaces a default below by defining its QOPS_HAS_* macro.
#pragma once

#include "simd/target.h"

#if QOPS_ARCHITECTURE == QOPS_ARCHITECTURE_model
#include "simd/model.h"
#elif defined(__x86_64__)
#include "simd/x86.h"
#elif QOPS_ARCHITECTURE == QOPS_ARCHITECTURE_aarch64
#include "simd/neon.h"
#else
#include "simd/generic.h"
#endif

QOPS_TARGET_BEGIN

#if QOPS_VECTOR_BYTES == 16
// The first 2 * kLanes bytes, zero-extended.
QOPS_INLINE I16 widen_half(Bytes x) { return (I16)zip<0>(x, Bytes{}); }
#endif

#ifndef QOPS_HAS_PARTIAL_BYTES
// `byte_count` is from 0 to kVectorBytes. A load zeroes the remaining bytes.
QOPS_INLINE Bytes load_first_bytes(const void* source, int byte_count) {
  // Built in registers: a wide load of narrow stores to the stack would stall.
  const auto* address = static_cast<const char*>(source);
  const uint64_t tail = load_partial_uint64(address + (byte_count & -8), byte_count & 7);
  Vector<uint64_t> words = {};
  QOPS_UNROLL
  for (int i = 0; i < kVectorBytes / 8; ++i) {
    uint64_t word = i == byte_count / 8 ? tail : 0;
    if (i < byte_count / 8) std::memcpy(&word, address + 8 * i, 8);
    words[i] = word;
  }
  return (Bytes)words;
}
QOPS_INLINE void store_first_bytes(void* destination, Bytes x, int byte_count) {
  static_assert(kVectorBytes == 16);
  if (byte_count == kVectorBytes)
    return static_cast<void>(std::memcpy(destination, &x, kVectorBytes));
  const auto words = (Vector<uint64_t>)x;
  if (byte_count & 8) std::memcpy(destination, &x, 8);
  store_partial_uint64(static_cast<char*>(destination) + (byte_count & 8),
                       byte_count & 8 ? words[1] : words[0], byte_count & 7);
}
#endif

#ifndef QOPS_HAS_MASKED_LANES
// Lanes [begin, end), both from 0 to kLanes. Other lanes load as 0, without a memory access.
struct LaneMask {
  int begin, end;
};
QOPS_INLINE LaneMask make_lane_mask(int begin, int end) { return {begin, end}; }
QOPS_INLINE F32 load_lanes(const float* source, LaneMask mask) {
  F32 x = {};
  if (mask.end - mask.begin == kLanes) return (F32)load_first_bytes(source, kVectorBytes);
  for (int i = 0; i < kLanes; ++i) x[i] = i >= mask.begin && i < mask.end ? source[i] : 0;
  return x;
}
QOPS_INLINE void store_first_lanes(float* destination, F32 x, int lane_count) {
  store_first_bytes(destination, (Bytes)x, 4 * lane_count);
}
#endif

#ifndef QOPS_HAS_STREAMING
// An aligned store that may bypass the cache. Other threads see it only after finish_streaming().
QOPS_INLINE void store_streaming(void* destination, Bytes x) {
  std::memcpy(destination, &x, sizeof x);
}
QOPS_INLINE void finish_streaming() {}
#endif

#ifndef QOPS_HAS_LOOKUP
// table[index] for each byte, from a table of 256.
QOPS_INLINE Bytes lookup(const uint8_t* table, Bytes index) {
  for (int i = 0; i < kVectorBytes; ++i) index[i] = table[index[i]];
  return index;
}
#endif

#ifndef QOPS_HAS_FLOAT16
// Converts the first kLanes float16 values of `x`, exactly. A NaN keeps its sign and payload and
// becomes quiet, as in F16C and NEON.
QOPS_INLINE F32 widen_float16(Bytes x) {
  const U32 bits = (U32)zip<0>((U16)x, U16{});
  const I32 magnitude = (I32)(bits & 0x7fff);
  const I32 subnormal = (I32)(to_float(magnitude) * 0x1p-24f);
  const I32 normal = (magnitude << 13) + ((127 - 15) << 23);
  const I32 non_finite = magnitude << 13 | 0x7f800000 | ((magnitude > 0x7c00) & 0x400000);
  const I32 result = magnitude < 0x400 ? subnormal : magnitude < 0x7c00 ? normal : non_finite;
  return (F32)((U32)result | (bits & 0x8000) << 16);
}

// Rounds to float16, ties to even, into the first 2 * kLanes bytes. A NaN keeps its sign and the
// high bits of its payload, and becomes quiet.
QOPS_INLINE Bytes narrow_to_float16(F32 x) {
  const I32 magnitude = (I32)abs(x);
  // The unit in the last place of 0.5f is 2^-24, the smallest float16.
  const I32 subnormal = (I32)(abs(x) + 0.5f) - 0x3f000000;
  const I32 rounded = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const I32 nan = 0x7e00 | (magnitude >> 13 & 0x3ff);
  const I32 result = magnitude < (127 - 14) << 23 ? subnormal
                     : magnitude <= 0x7f800000    ? min(rounded, splat(0x7c00))
                                                  : nan;
  return (Bytes)unzip<0>((U16)((U32)result | ((U32)x >> 16 & 0x8000)), U16{});
}
#endif

#ifndef QOPS_HAS_PAIR_DOT
// Adds each lane's two products of int16, modulo 2^32.
QOPS_INLINE I32 dot_pairs(I32 accumulator, I32 a, I32 b) {
  accumulator = (I32)((U32)accumulator + (U32)multiply_pairs((I16)a, (I16)b));
  keep_in_register(accumulator);
  return accumulator;
}
#endif

QOPS_TARGET_END
