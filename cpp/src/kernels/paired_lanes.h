// The shuffle pattern that transposes and joint horizontal reductions share.
#pragma once

#include "simd/simd.h"

QOPS_TARGET_BEGIN

// Lanes whose bit kDistance is clear come from a, and the others from b. Each takes the lower (0)
// or upper (1) of the pair of lanes that differ in that bit.
template <int kDistance, int kUpper>
struct PairedLanes {
  static constexpr int get_source_index(int i, int n) {
    return (i & ~kDistance) + kUpper * kDistance + (i & kDistance ? n : 0);
  }
};

QOPS_TARGET_END
