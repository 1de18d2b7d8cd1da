// Dot policies of the integer block product. Each multiplies a K group, four unsigned weights in
// each lane, by four int8 activations in [-127, 127], exactly.
//
//   BlockQuadDot   a CPU's byte dot product
//   BlockAcc16Dot  byte pairs with int16 accumulators, for weights of at most 4 bits
//   BlockPairDot   operands widened to int16, on any target
#pragma once

#include "kernels/block_quant/tiles.h"

QOPS_TARGET_BEGIN

struct BlockDotTraits {
  // The activations of a block occupy this many planes of block_size bytes.
  static constexpr int kPlanes = 1;
  // Subtracted from each weight before it is multiplied.
  static constexpr int kWeightOffset = 0;
  // Whether a run of at most 32 elements accumulates in int16.
  static constexpr bool kIsAcc16 = false;

  template <class Extent>
  static QOPS_INLINE void store_activations(std::byte* destination, int, Bytes values,
                                            Extent part) {
    store_low_bytes<kVectorBytes>(destination, values, part);
  }
};

// Plane 0 has the even activations as int16, and plane 1 the odd ones.
struct BlockPairDot : BlockDotTraits {
  static constexpr int kPlanes = 2;

  template <class Extent>
  static QOPS_INLINE void store_activations(std::byte* destination, int block_size, Bytes values,
                                            Extent part) {
    store_low_bytes<kVectorBytes>(destination, (Bytes)((I16)((U16)values << 8) >> 8), part);
    store_low_bytes<kVectorBytes>(destination + block_size, (Bytes)((I16)values >> 8), part);
  }

  static QOPS_INLINE I32 multiply_accumulate(I32 accumulator, I32 weights,
                                             const std::byte* activations, int block_size) {
    accumulator =
        dot_pairs(accumulator, weights & 0x00ff00ff, load_broadcast<int32_t>(activations));
    return dot_pairs(accumulator, (I32)((U16)weights >> 8),
                     load_broadcast<int32_t>(activations + block_size));
  }
};

#if defined(QOPS_BYTE_DOT)

// kOffset is 128 if the weights must be converted to int8, and otherwise 0.
template <int kOffset>
struct BlockQuadDot : BlockDotTraits {
  static constexpr int kWeightOffset = kOffset;

  static QOPS_INLINE I32 multiply_accumulate(I32 accumulator, I32 weights,
                                             const std::byte* activations, int) {
    return dot_quads(accumulator, (I32)((Bytes)weights ^ uint8_t{kOffset}),
                     load_broadcast<int32_t>(activations));
  }
};
using SubByteBlockDot = BlockQuadDot<0>;
using ByteBlockDot = BlockQuadDot<std::is_signed_v<DotActivation> ? 128 : 0>;

#elif defined(QOPS_HAS_BYTE_PAIRS)

// Each int16 sums 16 of a run's products, which is at most 16 * 15 * 127 = 30480.
struct BlockAcc16Dot : BlockDotTraits {
  static constexpr bool kIsAcc16 = true;

  static QOPS_INLINE I32 multiply(I32 weights, const std::byte* activations) {
    return multiply_byte_pairs(weights, load_broadcast<int32_t>(activations));
  }
  static QOPS_INLINE I32 multiply_accumulate(I32 accumulator, I32 weights,
                                             const std::byte* activations, int) {
    return add_int16_lanes(accumulator, multiply(weights, activations));
  }
};
using SubByteBlockDot = BlockAcc16Dot;
using ByteBlockDot = BlockPairDot;

#else

using SubByteBlockDot = BlockPairDot;
using ByteBlockDot = BlockPairDot;

#endif

template <int kBits>
using BlockDot = std::conditional_t<kBits == 8, ByteBlockDot, SubByteBlockDot>;

QOPS_TARGET_END
