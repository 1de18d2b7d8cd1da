// The primitives of simd/primitives.h for SSE2, AVX2 and AVX-512.
#pragma once

#include "simd/types.h"

#if QOPS_VECTOR_BYTES == 64
#define QOPS_MM(name) _mm512_##name
#elif QOPS_VECTOR_BYTES == 32
#define QOPS_MM(name) _mm256_##name
#else
#define QOPS_MM(name) _mm_##name
#endif

QOPS_TARGET_BEGIN

constexpr int kRegisters = kVectorBytes == 64 ? 32 : 16;

using NativeInt = Vector<long long>;

QOPS_INLINE F32 min(F32 a, F32 b) { return QOPS_MM(min_ps)(a, b); }
QOPS_INLINE F32 max(F32 a, F32 b) { return QOPS_MM(max_ps)(a, b); }
QOPS_INLINE F32 sqrt(F32 x) { return QOPS_MM(sqrt_ps)(x); }
QOPS_INLINE I32 round_to_int(F32 x) { return (I32)QOPS_MM(cvtps_epi32)(x); }

#define QOPS_HAS_STREAMING
QOPS_INLINE void store_streaming(void* destination, Bytes x) {
  QOPS_MM(stream_ps)(static_cast<float*>(destination), (F32)x);
}
QOPS_INLINE void finish_streaming() { _mm_sfence(); }

QOPS_INLINE I32 multiply_pairs(I16 a, I16 b) {
  return (I32)QOPS_MM(madd_epi16)((NativeInt)a, (NativeInt)b);
}

QOPS_INLINE Bytes pack_blocks(I32 a, I32 b, I32 c, I32 d, I16 offset) {
  const auto pack_int16 = [&](I32 low, I32 high) QOPS_LAMBDA {
    const NativeInt packed = QOPS_MM(packs_epi32)((NativeInt)low, (NativeInt)high);
    if (__builtin_constant_p(offset[0]) && offset[0] == 0) return packed;
    return (NativeInt)QOPS_MM(adds_epi16)(packed, (NativeInt)offset);
  };
  return (Bytes)QOPS_MM(packus_epi16)(pack_int16(a, b), pack_int16(c, d));
}

#if QOPS_VECTOR_BYTES > 16

QOPS_INLINE F32 fma(F32 a, F32 b, F32 c) { return QOPS_MM(fmadd_ps)(a, b, c); }
QOPS_INLINE I16 widen_half(Vector<uint8_t, kVectorBytes / 2> x) {
  return (I16)QOPS_MM(cvtepu8_epi16)((Vector<long long, kVectorBytes / 2>)x);
}
QOPS_INLINE I32 widen_unsigned(Vector<uint8_t, 16> x) {
  return (I32)QOPS_MM(cvtepu8_epi32)((__m128i)x);
}
QOPS_INLINE I32 widen_signed(Vector<uint8_t, 16> x) {
  return (I32)QOPS_MM(cvtepi8_epi32)((__m128i)x);
}

#define QOPS_HAS_FLOAT16
QOPS_INLINE F32 widen_float16(Bytes x) {
  Vector<long long, kVectorBytes / 2> low_half;
  std::memcpy(&low_half, &x, sizeof low_half);
  return QOPS_MM(cvtph_ps)(low_half);
}
QOPS_INLINE Bytes narrow_to_float16(F32 x) {
#if QOPS_VECTOR_BYTES == 64
  return (Bytes)_mm512_zextsi256_si512(_mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT));
#else
  return (Bytes)_mm256_zextsi128_si256(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#endif
}

#else

// SSE2 has no FMA. The product is exact in double, and rounding the sum to odd there makes the
// second rounding, to float, equal to a single rounding.
QOPS_INLINE __m128 fma_low_half(__m128 a, __m128 b, __m128 c) {
  const __m128d product = _mm_cvtps_pd(a) * _mm_cvtps_pd(b), addend = _mm_cvtps_pd(c);
  const __m128d sum = product + addend, rounded_addend = sum - product;
  const __m128d error = (product - (sum - rounded_addend)) + (addend - rounded_addend);
  using U64 = Vector<uint64_t>;
  const U64 inexact = (U64)_mm_cmpgt_pd(_mm_andnot_pd(_mm_set1_pd(-0.0), error), __m128d{}) >> 63;
  const U64 rounded_away = ((U64)error ^ (U64)sum) >> 63 & inexact;
  return _mm_cvtpd_ps((__m128d)(((U64)sum - rounded_away) | inexact));
}
// Not inlined: it is 40 instructions, and kernels have thousands of call sites.
[[gnu::noinline, gnu::const]] inline F32 fma(F32 a, F32 b, F32 c) {
  return _mm_movelh_ps(fma_low_half(a, b, c),
                       fma_low_half(_mm_movehl_ps(a, a), _mm_movehl_ps(b, b), _mm_movehl_ps(c, c)));
}
QOPS_INLINE I32 widen_unsigned(Bytes x) { return (I32)zip<0>((U16)zip<0>(x, Bytes{}), U16{}); }
QOPS_INLINE I32 widen_signed(Bytes x) { return (I32)zip<0>(U16{}, (U16)zip<0>(Bytes{}, x)) >> 24; }

#endif

#if QOPS_VECTOR_BYTES == 64

#define QOPS_HAS_PARTIAL_BYTES
#define QOPS_HAS_MASKED_LANES
#define QOPS_HAS_LOOKUP

#define QOPS_HAS_ANY_LANE
QOPS_INLINE bool is_any_lane_set(I32 x) {
  return _mm512_test_epi32_mask((NativeInt)x, (NativeInt)x) != 0;
}

QOPS_INLINE uint64_t make_low_bit_mask(int count) {
  return count >= 64 ? ~0ull : (1ull << count) - 1;
}

QOPS_INLINE Bytes load_first_bytes(const void* source, int byte_count) {
  return (Bytes)_mm512_maskz_loadu_epi8(make_low_bit_mask(byte_count), source);
}
QOPS_INLINE void store_first_bytes(void* destination, Bytes x, int byte_count) {
  _mm512_mask_storeu_epi8(destination, make_low_bit_mask(byte_count), (NativeInt)x);
}

using LaneMask = __mmask16;
QOPS_INLINE LaneMask make_lane_mask(int begin, int end) {
  return static_cast<LaneMask>(((1u << end) - 1) >> begin << begin);
}
QOPS_INLINE F32 load_lanes(const float* source, LaneMask mask) {
  return _mm512_maskz_loadu_ps(mask, source);
}
QOPS_INLINE void store_first_lanes(float* destination, F32 x, int count) {
  _mm512_mask_storeu_ps(destination, make_lane_mask(0, count), x);
}

// Byte permutes need VBMI, which VNNI does not imply, so read the table as 128 words.
QOPS_INLINE Bytes lookup(const uint8_t* table, Bytes index) {
  const auto load_quarter = [&](int i) QOPS_LAMBDA { return _mm512_loadu_si512(table + 64 * i); };
  const auto lookup_words = [&](U16 word_index, __mmask32 upper) QOPS_LAMBDA {
    return (U16)_mm512_mask_blend_epi16(
        upper, _mm512_permutex2var_epi16(load_quarter(0), (NativeInt)word_index, load_quarter(1)),
        _mm512_permutex2var_epi16(load_quarter(2), (NativeInt)word_index, load_quarter(3)));
  };
  const U16 pairs = (U16)index;
  const U16 even = lookup_words(pairs >> 1, _mm512_movepi16_mask((NativeInt)(pairs << 8)));
  const U16 odd = lookup_words(pairs >> 9, _mm512_movepi16_mask((NativeInt)pairs));
  // Each byte of `selector` selects the low or high half of its word.
  const NativeInt selector =
      (NativeInt)((index & 1) |
                  (Bytes)_mm512_set4_epi32(0x0e0e0c0c, 0x0a0a0808, 0x06060404, 0x02020000));
  return (Bytes)_mm512_mask_shuffle_epi8(_mm512_shuffle_epi8((NativeInt)even, selector),
                                         0xaaaaaaaaaaaaaaaa, (NativeInt)odd, selector);
}

#elif QOPS_VECTOR_BYTES == 32

#define QOPS_HAS_PARTIAL_BYTES
#define QOPS_HAS_MASKED_LANES
#define QOPS_HAS_LOOKUP

#define QOPS_HAS_ANY_LANE
QOPS_INLINE bool is_any_lane_set(I32 x) { return !_mm256_testz_si256((NativeInt)x, (NativeInt)x); }

using LaneMask = I32;
QOPS_INLINE LaneMask make_lane_mask(int begin, int end) {
  const I32 lane = {0, 1, 2, 3, 4, 5, 6, 7};
  return (lane >= begin) & (lane < end);
}
QOPS_INLINE F32 load_lanes(const float* source, LaneMask mask) {
  return _mm256_maskload_ps(source, (NativeInt)mask);
}

QOPS_INLINE Bytes load_first_bytes(const void* source, int byte_count) {
  if (byte_count == 16)
    return (Bytes)_mm256_zextsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(source)));
  const I32 words =
      (I32)load_lanes(static_cast<const float*>(source), make_lane_mask(0, byte_count >> 2));
  if ((byte_count & 3) == 0) return (Bytes)words;
  const auto tail = static_cast<int32_t>(
      load_partial_uint64(static_cast<const char*>(source) + (byte_count & -4), byte_count & 3));
  return (Bytes)(words | (tail & make_lane_mask(byte_count >> 2, (byte_count >> 2) + 1)));
}

// Stores in power-of-two pieces, because a masked store takes 12 cycles on AMD before Zen 4.
QOPS_INLINE void store_first_bytes(void* destination, Bytes x, int byte_count) {
  if (byte_count == kVectorBytes)
    return _mm256_storeu_si256(static_cast<__m256i*>(destination), (NativeInt)x);
  const auto get_piece_address = [&](int piece_bytes) QOPS_LAMBDA {
    return static_cast<char*>(destination) + (byte_count & -2 * piece_bytes);
  };
  __m128i remaining = _mm256_castsi256_si128((NativeInt)x);
  if (byte_count & 16) {
    _mm_storeu_si128(static_cast<__m128i*>(destination), remaining);
    remaining = _mm256_extracti128_si256((NativeInt)x, 1);
  }
  if (byte_count & 8) {
    _mm_storeu_si64(get_piece_address(8), remaining);
    remaining = _mm_srli_si128(remaining, 8);
  }
  if (byte_count & 7)
    store_partial_uint64(get_piece_address(4), _mm_cvtsi128_si64(remaining), byte_count & 7);
}
QOPS_INLINE void store_first_lanes(float* destination, F32 x, int count) {
  store_first_bytes(destination, (Bytes)x, 4 * count);
}

// Sixteen lookups by the low nibble, then a tree of selections by the high one.
QOPS_INLINE Bytes lookup(const uint8_t* table, Bytes index) {
  NativeInt candidates[16];
  QOPS_UNROLL
  for (int i = 0; i < 16; ++i) {
    const __m128i row = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table) + i);
    candidates[i] = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(row), (NativeInt)(index & 15));
    QOPS_UNROLL
    for (int bit = 0; i >> bit & 1; ++bit) {
      candidates[i] = _mm256_blendv_epi8(candidates[i - (1 << bit)], candidates[i],
                                         (NativeInt)((U16)index << (3 - bit)));
    }
  }
  return (Bytes)candidates[15];
}

#ifndef QOPS_BYTE_DOT
#define QOPS_HAS_BYTE_PAIRS
QOPS_INLINE I32 multiply_byte_pairs(I32 a, I32 b) {
  return (I32)_mm256_maddubs_epi16((NativeInt)a, (NativeInt)b);
}
QOPS_INLINE I32 add_int16_lanes(I32 accumulator, I32 x) {
  asm("vpaddw %1, %0, %0" : "+x"(accumulator) : "x"(x));
  return accumulator;
}
#endif

#endif

#ifdef QOPS_BYTE_DOT

#define QOPS_HAS_PAIR_DOT
#if QOPS_VECTOR_BYTES == 64
#define QOPS_VNNI(name) asm(name " %2, %1, %0" : "+v"(accumulator) : "v"(a), "v"(b))
#else
#define QOPS_VNNI(name) asm("%{vex%} " name " %2, %1, %0" : "+x"(accumulator) : "x"(a), "x"(b))
#endif

// Assembly, because with the intrinsics GCC copies each accumulator on every multiply-add.
using DotActivation = uint8_t;
QOPS_INLINE I32 dot_quads(I32 accumulator, I32 a, I32 b) {
  QOPS_VNNI("vpdpbusd");
  return accumulator;
}
QOPS_INLINE I32 dot_pairs(I32 accumulator, I32 a, I32 b) {
  QOPS_VNNI("vpdpwssd");
  return accumulator;
}

#elif QOPS_VECTOR_BYTES > 16

#define QOPS_HAS_PAIR_DOT
// Assembly, because with the intrinsic GCC copies the accumulator on every addition.
QOPS_INLINE I32 dot_pairs(I32 accumulator, I32 a, I32 b) {
  asm("vpaddd %1, %0, %0" : "+v"(accumulator) : "v"(multiply_pairs((I16)a, (I16)b)));
  return accumulator;
}

#endif

// Stops the compiler from moving or re-associating work across this point.
template <class V>
QOPS_INLINE void keep_in_register(V& x) {
  asm("" : "+v"(x));
}

QOPS_TARGET_END
