// The arithmetic from an int32 accumulator to a result, for one vector of columns. requantize,
// GEMM, depthwise and Winograd all use it.
#pragma once

#include "kernels/requantize.h"
#include "simd/simd.h"

QOPS_TARGET_BEGIN

// sum - a * b, modulo 2^32.
QOPS_INLINE I32 subtract_product(I32 sum, I32 a, I32 b) {
  return (I32)((U32)sum - (U32)a * (U32)b);
}

QOPS_INLINE I32 wrapping_add(I32 a, I32 b) { return (I32)((U32)a + (U32)b); }

QOPS_INLINE F32 scale_to_float(I32 sum, F32 multiplier, F32 bias) {
  return to_float(sum) * multiplier + bias;
}

// Returns the result in units of the output scale, before rounding.
QOPS_INLINE F32 scale_to_quantized(I32 sum, F32 multiplier, F32 bias) {
  return fma(to_float(sum), multiplier, bias);
}

// Rounds and saturates up to four vectors of scaled values into one vector of bytes.
class BytePacker {
 public:
  QOPS_INLINE explicit BytePacker(const QuantizedRange& range)
      : zero_point_(splat(int16_t{range.zero_point})),
        min_(splat(range.min)),
        max_(splat(range.max)),
        sign_xor_mask_(splat(range.sign_xor_mask)),
        only_saturates_(!range.zero_point && !range.min && range.max == 255 &&
                        !range.sign_xor_mask) {}

  // pack() requires values below 2^31. This limit does not change the saturated result.
  static QOPS_INLINE F32 limit_value(F32 scaled) { return min(scaled, splat(512.0f)); }

  template <int kVectors>
  QOPS_INLINE Bytes pack(const F32 (&scaled)[kVectors]) const {
    const auto round_vector = [&](int v) QOPS_LAMBDA { return round_to_int(scaled[v % kVectors]); };
    const I32 a = round_vector(0), b = round_vector(1), c = round_vector(2), d = round_vector(3);
    if (only_saturates_) return pack_bytes(a, b, c, d);
    return min(max(pack_bytes(a, b, c, d, zero_point_), min_), max_) ^ sign_xor_mask_;
  }

 private:
  I16 zero_point_;
  Bytes min_, max_, sign_xor_mask_;
  // True for a uint8 result with zero point 0 and no clamp, as is usual after a ReLU.
  bool only_saturates_;
};

// An 8-bit result is rounded from fma(float(sum + integer_bias), multiplier, bias) / divisor.
struct QuantizedScaling {
  F32 multiplier, bias;
  I32 integer_bias;
  // 1, unless dividing by the output scale first could overflow both the product and the bias.
  F32 divisor;
};

template <class Extent>
QOPS_INLINE QuantizedScaling load_quantized_scaling(const ScaleParams& scales, int64_t column,
                                                    Extent extent) {
  const F32 product = scales.lhs_scale * load(scales.rhs_scales + column, extent);
  QuantizedScaling scaling = {
      min(splat(0x1p100f), product / scales.output_scale), {}, {}, splat(1.0f)};
  if (scales.integer_bias) scaling.integer_bias = load(scales.integer_bias + column, extent);
  if (scales.float_bias) {
    const F32 bias = load(scales.float_bias + column, extent);
    const I32 divides_last = scaling.multiplier >= 0x1p64f;
    scaling.bias = divides_last ? bias : bias / scales.output_scale;
    scaling.multiplier = divides_last ? min(product, splat(0x1.fffffep127f)) : scaling.multiplier;
    scaling.divisor = divides_last ? splat(scales.output_scale) : scaling.divisor;
  }
  return scaling;
}

// Holds any sum of a few int32 products with 8-bit factors exactly.
using F64 = Vector<double, 2 * kVectorBytes>;

// Without optimization, GCC 12 crashes when it widens a vector that is in memory.
template <class V>
QOPS_INLINE V copy_to_register(V x) {
  return x;
}
#define QOPS_TO_F64(x) __builtin_convertvector(copy_to_register(x), F64)

// Returns a value that BytePacker::pack accepts. NaN becomes 0, which is the zero point.
QOPS_INLINE F32 scale_f64_to_quantized(const F64& sum, const QuantizedScaling& scaling) {
  const F32 biased = __builtin_convertvector(sum + QOPS_TO_F64(scaling.integer_bias), F32);
  const F32 scaled = fma(biased, scaling.multiplier, scaling.bias) / scaling.divisor;
  return scaled == scaled ? BytePacker::limit_value(scaled) : F32{};
}

QOPS_TARGET_END
