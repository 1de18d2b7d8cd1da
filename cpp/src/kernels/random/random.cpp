#include "kernels/random/random.h"

#include "base/assert.h"
#include "simd/trigonometry.h"

QOPS_TARGET_BEGIN
namespace {

struct WordPair {
  U32 low, high;
};

QOPS_INLINE WordPair split_words(uint64_t value) {
  return {splat(static_cast<uint32_t>(value)), splat(static_cast<uint32_t>(value >> 32))};
}

QOPS_INLINE WordPair encrypt_counter(WordPair counter, WordPair key) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const U32 schedule[] = {key.low, key.high, key.low ^ key.high ^ 0x1bd11bdau};
  U32 low = counter.low + key.low, high = counter.high + key.high;
  unroll_loop<20>([&](int round) QOPS_LAMBDA {
    const int rotation = kRotations[round % 8];
    low += high;
    high = (high << rotation | high >> (32 - rotation)) ^ low;
    if (round % 4 != 3) return;
    const uint32_t injection = round / 4 + 1;
    low += schedule[injection % 3];
    high += schedule[(injection + 1) % 3] + injection;
  });
  return {low, high};
}

QOPS_INLINE F32 convert_to_uniform(U32 bits) { return to_float((I32)(bits >> 8)) * 0x1p-24f; }

void fill_random(float* out, int64_t begin, int64_t end, RandomStream stream,
                 const Distribution& distribution) {
  QOPS_ASSERT(begin % kRandomAlignment == 0);
  const WordPair key = encrypt_counter(split_words(stream.stream_index), split_words(stream.seed));
  const Distribution parameters = distribution;
  U32 lane_indices;
  for (int i = 0; i < kLanes; ++i) lane_indices[i] = i;
  for (int64_t i = begin; i < end; i += 2 * kLanes) {
    WordPair counter = split_words(i / 2);
    counter.low += lane_indices;
    const WordPair bits = encrypt_counter(counter, key);
    F32 even = convert_to_uniform(bits.low), odd = convert_to_uniform(bits.high);
    if (parameters.kind == Distribution::Kind::normal) {
      // The Box-Muller transform. The argument of log() is in [2^-32, 1].
      const F32 radius = sqrt(-2.0f * log((to_float((I32)(bits.low >> 1)) + 0.5f) * 0x1p-31f));
      const F32 angle = odd * (4 * kHalfPi);
      even = radius * cos(angle);
      odd = radius * sin(angle);
    }
    even = min(even * parameters.scale + parameters.offset, splat(parameters.maximum));
    odd = min(odd * parameters.scale + parameters.offset, splat(parameters.maximum));
    const int count = static_cast<int>(std::min<int64_t>(end - i, 2 * kLanes));
    dispatch_extent<2 * kLanes>(count, [&](auto extent) QOPS_LAMBDA {
      store(out + i, zip<0>(even, odd), slice_extent(extent, 0));
      store(out + i + kLanes, zip<1>(even, odd), slice_extent(extent, kLanes));
    });
  }
}

}  // namespace

const RandomKernels kRandomKernels = {fill_random};

QOPS_TARGET_END
