// The arithmetic that windowed and global pooling share.
#pragma once

#include "kernels/elementwise/block.h"
#include "kernels/pool/pool_format.h"
#include "simd/simd.h"

QOPS_TARGET_BEGIN

// Sums or maximizes elements of type T in lanes of type L.
template <Pooling kPooling, class T, class L>
struct PoolReducer {
  using Element = T;
  using Lane = L;
  using Lanes = Vector<L>;
  static constexpr int kCount = kVectorBytes / sizeof(L);
  static constexpr bool kIsAverage = kPooling == Pooling::average;

  static QOPS_INLINE Lanes get_identity() {
    using Limits = std::numeric_limits<T>;
    if constexpr (kIsAverage) return Lanes{};
    return splat(static_cast<L>(Limits::has_infinity ? -Limits::infinity() : Limits::lowest()));
  }

  template <class Extent>
  static QOPS_INLINE Lanes load_lanes(const T* source, Extent extent) {
    if constexpr (std::is_same_v<T, L>) {
      return load(source, extent);
    } else {
      return load_widened(source, extent);
    }
  }

  static QOPS_INLINE Lanes combine(Lanes a, Lanes b) {
    if constexpr (kIsAverage) {
      return a + b;
    } else if constexpr (std::is_same_v<L, float>) {
      return a == a ? max(a, b) : a;
    } else {
      return a > b ? a : b;
    }
  }
};

// Calls body(reducer) with the PoolReducer for `format`. 8-bit maxima use int32 lanes if kWiden.
template <bool kWiden, class Body>
QOPS_INLINE void visit_reducer(const PoolFormat& format, const Body& body) {
  const auto visit_with_type = [&]<class T, class Wide>(T, Wide) QOPS_LAMBDA {
    if (format.pooling == Pooling::average) return body(PoolReducer<Pooling::average, T, Wide>());
    body(PoolReducer<Pooling::max, T, std::conditional_t<kWiden, Wide, T>>());
  };
  if (format.x == DType::float32) return visit_with_type(float{}, float{});
  format.x == DType::uint8 ? visit_with_type(uint8_t{}, int32_t{})
                           : visit_with_type(int8_t{}, int32_t{});
}

// Stores `count` averages. compute_scaled_sums(i, extent) returns the sums from index i times their
// scale.
template <bool kFloat, class Scaled>
QOPS_INLINE void write_averages(std::byte* out, int64_t count, const PoolFormat& format,
                                const Scaled& compute_scaled_sums) {
  const F32 low = splat(format.bounds.min), high = splat(format.bounds.max);
  if constexpr (kFloat) {
    for_each_vector(count, [&](int64_t i, auto extent) QOPS_LAMBDA {
      store(reinterpret_cast<float*>(out) + i, clamp(compute_scaled_sums(i, extent), low, high),
            extent);
    });
  } else {
    const uint8_t sign_xor_mask = get_sign_xor_mask(format.out);
    const I16 zero_point = splat(static_cast<int16_t>(format.out_zero_point + sign_xor_mask));
    const auto round_averages = [&](int64_t i, auto extent) QOPS_LAMBDA {
      return round_to_int(clamp(compute_scaled_sums(i, extent), low, high));
    };
    int64_t i = 0;
    for (; i + kVectorBytes <= count; i += kVectorBytes) {
      const auto compute_quarter = [&](int k) QOPS_LAMBDA {
        return round_averages(i + k * kLanes, FullVector{});
      };
      store(reinterpret_cast<uint8_t*>(out) + i,
            pack_bytes(compute_quarter(0), compute_quarter(1), compute_quarter(2),
                       compute_quarter(3), zero_point) ^
                sign_xor_mask);
    }
    QOPS_NO_UNROLL
    for (; i < count; i += kLanes) {
      const PartialVector extent = {static_cast<int>(std::min<int64_t>(count - i, kLanes))};
      const I32 averages = round_averages(i, extent);
      const Bytes bytes =
          pack_bytes(averages, averages, averages, averages, zero_point) ^ sign_xor_mask;
      dispatch_extent<kLanes>(
          extent.count, [&](auto extent) QOPS_LAMBDA { store_low_bytes(out + i, bytes, extent); });
    }
  }
}

QOPS_TARGET_END
