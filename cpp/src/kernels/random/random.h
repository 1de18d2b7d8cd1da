// Counter-based random numbers from Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random
// numbers: as easy as 1, 2, 3", 2011).
//
// The key of a stream is the encryption of `stream_index` under `seed`. Elements 2i and 2i + 1 are
// functions of the encryption of i under that key, so any thread can compute any range of them.
//
//   RandomStream   the seed and index that identify a stream
//   Distribution   a uniform or normal distribution with its parameters
//   RandomKernels  the kernels of one target
#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace qops {

struct RandomStream {
  uint64_t seed, stream_index;
};

struct Distribution {
  // `uniform` is on [0, 1) in multiples of 2^-24, and `normal` has mean 0 and variance 1.
  enum class Kind : uint8_t { uniform, normal } kind;
  // A sample is min(variate * scale + offset, maximum).
  float scale, offset, maximum;
};

constexpr int64_t kRandomAlignment = 32;

struct RandomKernels {
  // Writes out[i] for i in [begin, end). `begin` is a multiple of kRandomAlignment.
  void (*fill)(float* out, int64_t begin, int64_t end, RandomStream stream,
               const Distribution& distribution);
};

QOPS_KERNEL_FAMILY(RandomKernels)

}  // namespace qops
