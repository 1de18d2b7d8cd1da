// The SIMD layer that kernels are written in: loads, stores and loops whose tail shares the body's
// code. Its types:
//
//   Vector<T>, F32, I32, Bytes, ...  native-width vectors (simd/types.h)
//   FullVector, PartialVector        the extent of a load or store, passed as `extent`
//   LaneMask                         a range of 32-bit lanes to load (simd/primitives.h)
//   Zip, Unzip, Butterfly            compile-time patterns for shuffle()
//   Batch<kCount>                    vectors whose operations are interleaved (simd/functions.h)
//
//   for_each_vector(n, [&](int64_t i, auto extent) QOPS_LAMBDA {
//     store(y + i, load(x + i, extent) * 2.0f, extent);
//   });
#pragma once

#include "simd/primitives.h"

QOPS_TARGET_BEGIN

// Loads a vector of T. Elements beyond a PartialVector are zero, and their memory is not accessed.
template <class T>
QOPS_INLINE Vector<T> load(const T* source, FullVector = {}) {
  Vector<T> x;
  std::memcpy(&x, source, sizeof x);
  return x;
}

template <class T>
QOPS_INLINE Vector<T> load(const T* source, PartialVector extent) {
  if constexpr (sizeof(T) == 4) {
    return (Vector<T>)load_lanes(reinterpret_cast<const float*>(source),
                                 make_lane_mask(0, extent.count));
  } else {
    return (Vector<T>)load_first_bytes(source, extent.count * sizeof(T));
  }
}

template <class T>
QOPS_INLINE void store(T* destination, Vector<T> x, FullVector = {}) {
  std::memcpy(destination, &x, sizeof x);
}

template <class T>
QOPS_INLINE void store(T* destination, Vector<T> x, PartialVector extent) {
  if constexpr (sizeof(T) == 4) {
    store_first_lanes(reinterpret_cast<float*>(destination), (F32)x, extent.count);
  } else {
    store_first_bytes(destination, (Bytes)x, extent.count * sizeof(T));
  }
}

// The first kBytes of a vector.
template <int kBytes>
QOPS_INLINE Vector<uint8_t, kBytes> extract_low_bytes(Bytes x) {
  Vector<uint8_t, kBytes> result;
  std::memcpy(&result, &x, kBytes);
  return result;
}

// Loads kLanes uint8 or int8 values, each extended to one int32 lane.
template <class T, class Extent = FullVector>
QOPS_INLINE I32 load_widened(const T* source, Extent extent = {}) {
  static_assert(sizeof(T) == 1);
  Vector<uint8_t, 16> x;
  if constexpr (std::is_same_v<Extent, PartialVector>) {
    x = extract_low_bytes<16>(load_first_bytes(source, extent.count));
  } else if constexpr (kLanes == 16) {
    std::memcpy(&x, source, 16);
  } else {
    uint64_t word = 0;
    std::memcpy(&word, source, kLanes);
    x = (Vector<uint8_t, 16>)Vector<uint64_t, 16>{word, 0};
  }
  return std::is_signed_v<T> ? widen_signed(x) : widen_unsigned(x);
}

// Loads kCount bytes, or `extent.count` of them. The remaining bytes are zero.
template <int kCount>
QOPS_INLINE Bytes load_low_bytes(const uint8_t* source, FullVector = {}) {
  return kCount == kVectorBytes ? load(source) : load_first_bytes(source, kCount);
}

template <int kCount>
QOPS_INLINE Bytes load_low_bytes(const uint8_t* source, PartialVector extent) {
  return load_first_bytes(source, extent.count);
}

// Loads 2 * kLanes uint8 values, each zero-extended to int16.
template <class Extent>
QOPS_INLINE I16 load_as_int16(const uint8_t* source, Extent extent) {
  constexpr int kSourceBytes = std::max(16, kVectorBytes / 2);
  if constexpr (kVectorBytes > 16 && std::is_same_v<Extent, FullVector>) {
    Vector<uint8_t, kSourceBytes> half;
    std::memcpy(&half, source, sizeof half);
    return widen_half(half);
  } else {
    return widen_half(extract_low_bytes<kSourceBytes>(load_low_bytes<2 * kLanes>(source, extent)));
  }
}

// Stores the first kCount bytes of `x`, or `extent.count` of them.
template <int kCount = kLanes>
QOPS_INLINE void store_low_bytes(void* destination, Bytes x, FullVector = {}) {
  if constexpr (std::has_single_bit(unsigned{kCount})) {
    std::memcpy(destination, &x, kCount);
  } else {
    store_first_bytes(destination, x, kCount);
  }
}

template <int kCount = kLanes>
QOPS_INLINE void store_low_bytes(void* destination, Bytes x, PartialVector extent) {
  store_first_bytes(destination, x, extent.count);
}

// Loads kLanes float16 values, given as their bit patterns, and converts them exactly.
QOPS_INLINE F32 load_float16(const uint16_t* source, FullVector = {}) {
  return widen_float16(load_first_bytes(source, 2 * kLanes));
}

QOPS_INLINE F32 load_float16(const uint16_t* source, PartialVector extent) {
  return widen_float16(load_first_bytes(source, 2 * extent.count));
}

// Rounds `x` to float16, ties to even, and stores the bit patterns.
QOPS_INLINE void store_float16(uint16_t* destination, F32 x, FullVector = {}) {
  store_low_bytes<2 * kLanes>(destination, narrow_to_float16(x));
}

QOPS_INLINE void store_float16(uint16_t* destination, F32 x, PartialVector extent) {
  store_first_bytes(destination, narrow_to_float16(x), 2 * extent.count);
}

// Undoes pack_blocks' interleaving of its four sources.
struct UnblockQuads {
  static constexpr int get_source_index(int i, int n) { return i % (n / 4) * 4 + i / (n / 4); }
};

// The lanes of a, b, c and d in order, each plus `offset` and saturated to uint8. For int8, add
// 128 to the offset and flip the top bit of the result.
QOPS_INLINE Bytes pack_bytes(I32 a, I32 b, I32 c, I32 d, I16 offset = I16{}) {
  const I32 blocks = (I32)pack_blocks(a, b, c, d, offset);
  return (Bytes)shuffle<UnblockQuads>(blocks, blocks);
}

// The subrange of `extent` that starts `offset` elements in, at most kCount long.
template <int kCount = kLanes>
QOPS_INLINE FullVector slice_extent(FullVector, int) {
  return {};
}

template <int kCount = kLanes>
QOPS_INLINE PartialVector slice_extent(PartialVector extent, int offset) {
  return {std::clamp(extent.count - offset, 0, kCount)};
}

// `x`, with `fill` in the lanes beyond a PartialVector.
template <class V>
QOPS_INLINE V fill_tail(V x, V, FullVector) {
  return x;
}

template <class V>
QOPS_INLINE V fill_tail(V x, V fill, PartialVector extent) {
  using Lanes = decltype(x == x);
  Lanes lane;
  QOPS_UNROLL
  for (int i = 0; i < kElementCount<V>; ++i) lane[i] = static_cast<ElementOf<Lanes>>(i);
  return lane < static_cast<ElementOf<Lanes>>(extent.count) ? x : fill;
}

constexpr int64_t kPrefetchBytes = 4096;

// Prefetches `address` + `distance_bytes`, which may be out of bounds: a prefetch cannot fault.
// kLocality 3 fetches into L1, and 2 into L2.
template <bool kForWrite = false, int kLocality = 3>
QOPS_INLINE void prefetch_ahead(const void* address, int64_t distance_bytes = kPrefetchBytes) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + distance_bytes),
      kForWrite, kLocality);
}

// Calls body(extent) for `count` of kCount elements. On AVX-512 the extent is always a
// PartialVector, because masks cost nothing there.
template <int kCount, class Body>
QOPS_INLINE void dispatch_extent(int count, const Body& body) {
  if (kVectorBytes < 64 && __builtin_expect(count == kCount, 1)) return body(FullVector{});
  body(PartialVector{count});
}

// Calls body(i, FullVector) for each kStep elements, then body(i, PartialVector) for any tail.
template <int kStep = kLanes, class Body>
QOPS_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) body(i, FullVector{});
  if (i < count) body(i, PartialVector{static_cast<int>(count - i)});
}

// Calls body(i) for each i below kCount. Unlike QOPS_UNROLL on an outer loop, this is resolved
// early enough for GCC to keep the arrays that it indexes in registers.
template <int kCount, class Body>
QOPS_INLINE void unroll_loop(const Body& body) {
  if constexpr (kCount > 0) {
    unroll_loop<kCount - 1>(body);
    body(kCount - 1);
  }
}

// Hides `pointer`'s origin from the optimizer, so that nearby accesses use it as their base
// register.
template <class T>
QOPS_INLINE T* launder_pointer(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// A tree reduction: lane i with lane i + n/2, then i + n/4, down to i + 1. If `combine` is
// commutative, every lane holds the result.
template <int kDistance = kLanes / 2, class V, class Combine>
QOPS_INLINE V reduce_lanes(V x, const Combine& combine) {
  x = combine(x, shuffle<Butterfly<kDistance>>(x, x));
  if constexpr (kDistance > 1) return reduce_lanes<kDistance / 2>(x, combine);
  return x;
}

#ifndef QOPS_HAS_ANY_LANE
// Whether any lane of `mask` is nonzero.
QOPS_INLINE bool is_any_lane_set(I32 mask) {
  return reduce_lanes(mask, [](I32 a, I32 b) QOPS_LAMBDA { return a | b; })[0] != 0;
}
#endif

// Float sums run over this many lanes on every target, which fixes their order.
constexpr int kVirtualLanes = 16;

// Combines term(i, extent), a vector of terms from index i, over [0, count). A 32-bit term i goes
// to virtual lane i % 16, and the lanes are then tree-reduced into lane 0. With kPairwise, four
// successive terms of a lane are first combined in pairs, which shortens the dependency chain.
template <bool kPairwise = false, class V, class Combine, class Term>
QOPS_INLINE V reduce_ordered(int64_t count, V identity, const Combine& combine,
                             const Term& compute_term) {
  constexpr int kVectors = kVirtualLanes / kLanes, kCount = kElementCount<V>;
  V accumulators[kVectors];
  QOPS_UNROLL
  for (int v = 0; v < kVectors; ++v) accumulators[v] = identity;
  constexpr int kStep = kVectors * kCount;
  int64_t offset = 0;
  for (; kPairwise && offset + 4 * kStep <= count; offset += 4 * kStep) {
    QOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const auto get_term = [&](int k) QOPS_LAMBDA {
        return compute_term(offset + k * kStep + v * kCount, FullVector{});
      };
      accumulators[v] =
          combine(combine(combine(get_term(0), get_term(1)), combine(get_term(2), get_term(3))),
                  accumulators[v]);
    }
  }
  for_each_vector<kStep>(count - offset, [&](int64_t i, auto extent) QOPS_LAMBDA {
    QOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const auto lanes = slice_extent<kCount>(extent, v * kCount);
      accumulators[v] =
          combine(fill_tail(compute_term(offset + i + v * kCount, lanes), identity, lanes),
                  accumulators[v]);
    }
  });
  QOPS_UNROLL
  for (int half = kVectors / 2; half > 0; half /= 2) {
    QOPS_UNROLL
    for (int v = 0; v < half; ++v)
      accumulators[v] = combine(accumulators[v], accumulators[v + half]);
  }
  return reduce_lanes<kCount / 2>(accumulators[0], combine);
}

// The sum of float terms in the order of reduce_ordered. Every lane holds the result.
template <class Term>
QOPS_INLINE F32 sum_ordered(int64_t count, const Term& compute_term) {
  return reduce_ordered(count, F32{}, [](F32 a, F32 b) QOPS_LAMBDA { return a + b; }, compute_term);
}

// Propagates a NaN in `x`.
QOPS_INLINE F32 clamp(F32 x, F32 low, F32 high) { return min(high, max(low, x)); }

// Rounds ties away from zero, for |x| < 2^31. The addend is below 0.5, so 0.49999997 gives 0.
QOPS_INLINE I32 round_half_away_to_int(F32 x) {
  return truncate_to_int(x + copy_sign(splat(0x1.fffffep-2f), x));
}

QOPS_TARGET_END
