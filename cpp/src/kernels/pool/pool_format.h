// The types of the pooling kernels:
//
//   PoolFormat      the pooling operation and its element types
//   PoolReducer     the vector arithmetic for one PoolFormat (pool_reducer.h)
//   WindowPool      the arguments of windowed pooling, with a PoolAxis per spatial axis, and
//   PoolTile        the part of its output that one kernel call writes (window_pool.h)
//   PooledChannels  the arguments of global pooling (global_pool.h)
#pragma once

#include "qops/quantization.h"

namespace qops {

enum class Pooling : uint8_t { average, max };

// average = clamp(sum * scale, bounds). For 8-bit types, the terms of the sum and `bounds` are
// relative to their zero points. The defaults describe float32 averages and every maximum.
struct PoolFormat {
  Pooling pooling;
  DType x, out;
  float x_scale = 1, out_scale = 1;
  int32_t x_zero_point = 0, out_zero_point = 0;
  Clamp bounds;

  // Returns x_scale / (out_scale * count), capped so that a sum of 0 gives 0 and not NaN.
  float compute_average_scale(float count) const {
    constexpr float kMaxFloat = std::numeric_limits<float>::max();
    const float divisor = out_scale * count;
    if (divisor > kMaxFloat) return x_scale / out_scale / count;
    const float scale = x_scale / divisor;
    return scale < kMaxFloat ? scale : kMaxFloat;
  }
};

}  // namespace qops
