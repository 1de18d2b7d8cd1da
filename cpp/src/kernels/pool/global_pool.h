// Pooling each channel to one value.
#pragma once

#include "kernels/dispatch.h"
#include "kernels/pool/pool_format.h"

namespace qops {

constexpr int64_t kMaxPooledChannels = 256;
// The limit below which a sum of 8-bit values is exact in float32.
constexpr int64_t kMaxPooledPositions = 1 << 16;

// Either the channels or the positions are adjacent. Strides count elements.
struct PooledChannels {
  const std::byte* x;
  int64_t channels, positions, channel_stride, position_stride;
};

struct GlobalPoolKernels {
  // Each channel's maximum, or its sum with the zero point subtracted from every term. The order is
  // that of sum_ordered in both layouts.
  void (*reduce_channels)(const PooledChannels& channels, const PoolFormat& format, float* totals);
  // Scales the totals, and stores them in the output's type.
  void (*write_totals)(const float* totals, int64_t count, float scale, const PoolFormat& format,
                       std::byte* out);
};

QOPS_KERNEL_FAMILY(GlobalPoolKernels)

}  // namespace qops
