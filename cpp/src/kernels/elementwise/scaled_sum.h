// The arithmetic of a quantized add, for every kernel that does one.
#pragma once

#include "kernels/elementwise/add.h"
#include "simd/simd.h"

QOPS_TARGET_BEGIN

// Returns the sum before it is clamped and rounded. Requires !params.needs_float64.
QOPS_INLINE F32 compute_scaled_sum(F32 a, F32 b, const AddParams& params) {
  return fma(a, splat(params.ratio_a), fma(b, splat(params.ratio_b), splat(params.offset)));
}

QOPS_TARGET_END
