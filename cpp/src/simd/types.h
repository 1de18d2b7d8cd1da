// The vector types, and the operations that the compiler provides on every target.
//
// Vectors have the target's native width and take the usual operators, scalars included. A
// comparison gives a lane mask for `mask ? a : b`. A C-style cast reinterprets the bits.
#pragma once

#include "simd/target.h"

QOPS_TARGET_BEGIN

constexpr int kVectorBytes = QOPS_VECTOR_BYTES;
// 32-bit lanes in a vector.
constexpr int kLanes = kVectorBytes / 4;

template <class T, int kBytes = kVectorBytes>
struct VectorTraits {
  typedef T Type __attribute__((vector_size(kBytes)));
};
template <class T, int kBytes = kVectorBytes>
using Vector = typename VectorTraits<T, kBytes>::Type;

using F32 = Vector<float>;
using I32 = Vector<int32_t>;
// Integer arithmetic that may wrap is done unsigned.
using U32 = Vector<uint32_t>;
using I16 = Vector<int16_t>;
using U16 = Vector<uint16_t>;
using Bytes = Vector<uint8_t>;

template <class V>
using ElementOf = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
template <class V>
constexpr int kElementCount = sizeof(V) / sizeof(ElementOf<V>);

// The extent of a load or store: the whole vector, or its first `count` elements.
struct FullVector {};
struct PartialVector {
  int count;
};

template <class T>
QOPS_INLINE Vector<T> splat(T value) {
  return value - Vector<T>{};
}

QOPS_INLINE F32 to_float(I32 x) { return __builtin_convertvector(x, F32); }

// Rounds toward zero. `x` must fit int32.
QOPS_INLINE I32 truncate_to_int(F32 x) { return __builtin_convertvector(x, I32); }

// For integer vectors. simd/primitives.h has the F32 overloads.
template <class V>
QOPS_INLINE V max(V a, V b) {
  return a > b ? a : b;
}

template <class V>
QOPS_INLINE V min(V a, V b) {
  return a < b ? a : b;
}

QOPS_INLINE F32 abs(F32 x) { return (F32)((U32)x & 0x7fffffffu); }

QOPS_INLINE F32 copy_sign(F32 magnitude, F32 sign) {
  return (F32)((U32)abs(magnitude) | ((U32)sign & 0x80000000u));
}

template <class Pattern, class V, size_t... kIndex>
QOPS_INLINE V shuffle(V a, V b, std::index_sequence<kIndex...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::get_source_index(kIndex, kElementCount<V>)...);
#else
  using Indices = decltype(a == b);
  return __builtin_shuffle(
      a, b, Indices{ElementOf<Indices>(Pattern::get_source_index(kIndex, kElementCount<V>))...});
#endif
}

// Element i of the result is element Pattern::get_source_index(i, n) of a followed by b, each of n
// elements.
template <class Pattern, class V>
QOPS_INLINE V shuffle(V a, V b) {
  return shuffle<Pattern>(a, b, std::make_index_sequence<kElementCount<V>>());
}

// Alternates elements from the low (0) or high (1) halves of a and b, within each block of kBlock
// elements. Blocks of 16 bytes are a single cheap instruction everywhere.
template <int kHalf, int kBlock>
struct Zip {
  static constexpr int get_source_index(int i, int n) {
    return i / kBlock * kBlock + kHalf * kBlock / 2 + i % kBlock / 2 + i % 2 * n;
  }
};

template <int kHalf, class V>
QOPS_INLINE V zip(V a, V b) {
  return shuffle<Zip<kHalf, kElementCount<V>>>(a, b);
}

template <int kHalf, class V>
QOPS_INLINE V zip_in_blocks(V a, V b) {
  return shuffle<Zip<kHalf, 16 / sizeof(ElementOf<V>)>>(a, b);
}

// The even (0) or odd (1) elements of a followed by those of b, within each block of kBlock.
template <int kParity, int kBlock>
struct Unzip {
  static constexpr int get_source_index(int i, int n) {
    return i / kBlock * kBlock + 2 * i % kBlock + kParity + (i % kBlock < kBlock / 2 ? 0 : n);
  }
};

template <int kParity, class V>
QOPS_INLINE V unzip(V a, V b) {
  return shuffle<Unzip<kParity, kElementCount<V>>>(a, b);
}

template <int kParity, class V>
QOPS_INLINE V unzip_in_blocks(V a, V b) {
  return shuffle<Unzip<kParity, 16 / sizeof(ElementOf<V>)>>(a, b);
}

// Swaps element i with element i ^ kDistance.
template <int kDistance>
struct Butterfly {
  static constexpr int get_source_index(int i, int) { return i ^ kDistance; }
};

// Loads `byte_count` < 8 bytes, zero-extended. A call to memcpy would spill every vector register.
QOPS_INLINE uint64_t load_partial_uint64(const char* source, int byte_count) {
  uint64_t result = 0;
  QOPS_UNROLL
  for (int piece_bytes = 4; piece_bytes > 0; piece_bytes /= 2) {
    const int offset = byte_count & -2 * piece_bytes;
    uint64_t bits = 0;
    if (byte_count & piece_bytes) std::memcpy(&bits, source + offset, piece_bytes);
    result |= bits << 8 * offset;
  }
  return result;
}

// Stores the low `byte_count` < 8 bytes of `bits`.
QOPS_INLINE void store_partial_uint64(char* destination, uint64_t bits, int byte_count) {
  QOPS_UNROLL
  for (int piece_bytes = 4; piece_bytes > 0; piece_bytes /= 2) {
    if (!(byte_count & piece_bytes)) continue;
    std::memcpy(destination + (byte_count & -2 * piece_bytes), &bits, piece_bytes);
    bits >>= 8 * piece_bytes;
  }
}

QOPS_TARGET_END
