// Integer sort keys for every element type.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

namespace qops {

// Returns an integer with the ordering of `x`. For a float, the key fits int32, both zeros have one
// key, and NaN has the largest.
template <class T>
int64_t make_sort_key(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    const int32_t bits = std::bit_cast<int32_t>(x), magnitude = bits & INT32_MAX;
    return x != x ? INT32_MAX : bits < 0 ? -magnitude : magnitude;
  } else {
    return x;
  }
}

}  // namespace qops
