#include "kernels/quantize/quantize.h"

#include "kernels/elementwise/operand_row.h"

QOPS_TARGET_BEGIN
namespace {

// Returns round(x / scale), clamped to a range in which every zero point still saturates. NaN gives
// 0.
template <Rounding kRounding>
QOPS_INLINE I32 divide_and_round(F32 x, F32 scale) {
  const F32 ratio = x / scale;
  const F32 bounded = ratio == ratio ? min(ratio, splat(512.0f)) : F32{};
  if constexpr (kRounding == Rounding::half_even) return round_to_int(bounded);
  return round_half_away_to_int(max(bounded, splat(-512.0f)));
}

// Avoids the division. The products by slightly less and slightly more than 1 / scale bracket the
// quotient, so if both round to one integer, the quotient does too. They never agree for NaN,
// infinity or a value too large for `shift` to round. Returns the number of elements before the
// first vector in which they disagree.
QOPS_INLINE int64_t quantize_by_reciprocal(const float* x, uint8_t* out, int64_t count, float scale,
                                           int zero_point, uint8_t sign_xor_mask) {
  // The narrowest vectors may have no FMA, and a scale above 2^100 has no accurate reciprocal.
  if (kLanes < 8 || count < kVectorBytes || scale > 0x1p100f) return 0;
  const F32 shift = splat(0x1.8p23f), reciprocal = splat(1 / scale);
  const F32 reciprocal_low = reciprocal * (1 - 0x1p-22f),
            reciprocal_high = reciprocal * (1 + 0x1p-22f);
  const I16 offset = splat(static_cast<int16_t>(zero_point + sign_xor_mask));
  int64_t completed_count = 0;
  for (; completed_count + kVectorBytes <= count; completed_count += kVectorBytes) {
    I32 rounded[4], mismatches = {};
    QOPS_UNROLL
    for (int k = 0; k < 4; ++k) {
      prefetch_ahead(x + completed_count + k * kLanes);
      const F32 values = load(x + completed_count + k * kLanes),
                low = fma(values, reciprocal_low, shift);
      mismatches |= (I32)(fma(values, reciprocal_high, shift) - low);
      rounded[k] = (I32)((U32)low - (U32)shift);
    }
    if (is_any_lane_set(mismatches)) break;
    store(out + completed_count,
          pack_bytes(rounded[0], rounded[1], rounded[2], rounded[3], offset) ^ sign_xor_mask);
  }
  return completed_count;
}

template <Rounding kRounding>
void quantize_uniform(const float* x, uint8_t* out, int64_t count, float scale, int zero_point,
                      uint8_t sign_xor_mask) {
  // Ties tend to be adjacent, so divide kDivisionChunkLength elements after each tie.
  constexpr int64_t kDivisionChunkLength = 256;
  for (int64_t start = 0; start < count; start += kDivisionChunkLength) {
    start += quantize_by_reciprocal(x + start, out + start, count - start, scale, zero_point,
                                    sign_xor_mask);
    store_saturated_8bit(
        out + start, std::min(count - start, kDivisionChunkLength), zero_point + sign_xor_mask,
        sign_xor_mask, [=](int64_t i, auto extent) QOPS_LAMBDA {
          return divide_and_round<kRounding>(load(x + start + i, extent), splat(scale));
        });
  }
}

QOPS_INLINE bool has_row_constant_params(const Block& block) {
  return !block.in[0].is_broadcast && block.in[1].is_broadcast && block.in[2].is_broadcast;
}

template <Rounding kRounding>
void quantize_block(const Block& block, uint8_t sign_xor_mask) {
  for (int64_t r = 0; r < block.rows; ++r) {
    uint8_t* out = block.out.row<uint8_t>(r);
    if (has_row_constant_params(block)) {
      quantize_uniform<kRounding>(block.in[0].row<float>(r), out, block.columns,
                                  *block.in[1].row<float>(r), *block.in[2].row<int32_t>(r),
                                  sign_xor_mask);
      continue;
    }
    const OperandRow<float> x(block.in[0], r), scale(block.in[1], r);
    const OperandRow<int32_t> zero_points(block.in[2], r);
    store_saturated_8bit(
        out, block.columns, sign_xor_mask, sign_xor_mask, [&](int64_t i, auto extent) QOPS_LAMBDA {
          const I32 rounded = divide_and_round<kRounding>(x(i, extent), scale(i, extent));
          return (rounded < -512 ? splat(-512) : rounded) + zero_points(i, extent);
        });
  }
}

// Rounds ties to even. NaN gives the zero point.
template <class T>
void quantize_to_16bit(const Block& block) {
  const I32 low = splat<int32_t>(std::numeric_limits<T>::min());
  const I32 high = splat<int32_t>(std::numeric_limits<T>::max());
  const int64_t columns = block.columns;
  for (int64_t r = 0; r < block.rows; ++r) {
    T* out = block.out.row<T>(r);
    const OperandRow<float> x(block.in[0], r), scale(block.in[1], r);
    const OperandRow<int32_t> zero_points(block.in[2], r);
    for_each_vector(columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      const F32 ratio = x(i, extent) / scale(i, extent);
      // Beyond 2^17, every zero point saturates.
      const F32 bounded = ratio == ratio ? clamp(ratio, splat(-0x1p17f), splat(0x1p17f)) : F32{};
      const U16 int16_lanes =
          (U16)min(max(round_to_int(bounded) + zero_points(i, extent), low), high);
      store(out + i, (Vector<T>)unzip<0>(int16_lanes, int16_lanes), to_partial_extent(extent));
    });
  }
}

void quantize(const Block& block, DType dtype, Rounding rounding) {
  if (dtype == DType::uint16) return quantize_to_16bit<uint16_t>(block);
  if (dtype == DType::int16) return quantize_to_16bit<int16_t>(block);
  const auto kernel = rounding == Rounding::half_even ? quantize_block<Rounding::half_even>
                                                      : quantize_block<Rounding::half_away>;
  kernel(block, get_sign_xor_mask(dtype));
}

void quantize_row(const float* x, uint8_t* out, int64_t count, float scale, int zero_point) {
  quantize_uniform<Rounding::half_even>(x, out, count, scale, zero_point, 0);
}

// Calls body(i, extent) on each vector, four to a loop iteration.
template <class Body>
QOPS_INLINE void for_each_vector_unrolled(int64_t count, const Body& body) {
  for_each_vector<4 * kLanes>(count, [&](int64_t i, auto extent) QOPS_LAMBDA {
    QOPS_UNROLL
    for (int k = 0; k < 4; ++k) {
      if (i + k * kLanes < count || std::is_same_v<decltype(extent), FullVector>) {
        body(i + k * kLanes, slice_extent(extent, k * kLanes), k);
      }
    }
  });
}

template <class T>
void dequantize_block(const Block& block) {
  for (int64_t r = 0; r < block.rows; ++r) {
    float* out = block.out.row<float>(r);
    const auto dequantize_row = [&](const auto& q, const auto& scale,
                                    const auto& zero_points) QOPS_LAMBDA {
      const auto compute_values = [&](int64_t i, auto extent) QOPS_LAMBDA {
        return to_float((I32)((U32)q(i, extent) - (U32)zero_points(i, extent))) * scale(i, extent);
      };
      if (block.uses_streaming_stores) return stream_row(out, block.columns, compute_values);
      for_each_vector_unrolled(block.columns, [&](int64_t i, auto extent, int) QOPS_LAMBDA {
        prefetch_ahead(out + i);
        store(out + i, compute_values(i, extent), extent);
      });
    };
    if constexpr (sizeof(T) == 1) {
      if (has_row_constant_params(block)) {
        const T* q = block.in[0].row<T>(r);
        const F32 scale = splat(*block.in[1].row<float>(r));
        const I32 zero_points = splat(*block.in[2].row<int32_t>(r));
        dequantize_row([=](int64_t i, auto extent)
                           QOPS_LAMBDA { return load_widened(q + i, extent); },
                       [&](int64_t, auto) QOPS_LAMBDA { return scale; },
                       [&](int64_t, auto) QOPS_LAMBDA { return zero_points; });
        continue;
      }
    }
    dequantize_row(OperandRow<T>(block.in[0], r), OperandRow<float>(block.in[1], r),
                   OperandRow<int32_t>(block.in[2], r));
  }
}

void dequantize(const Block& block, DType dtype) {
  const auto kernel = dtype == DType::uint8    ? dequantize_block<uint8_t>
                      : dtype == DType::int8   ? dequantize_block<int8_t>
                      : dtype == DType::uint16 ? dequantize_block<uint16_t>
                      : dtype == DType::int16  ? dequantize_block<int16_t>
                                               : dequantize_block<int32_t>;
  kernel(block);
}

// Float bit patterns order as integers: signed for the highest positive value, and unsigned for the
// lowest negative value. NaN of either sign then exceeds every number at no extra cost.
ValueRange extend_range(ValueRange range, const float* x, int64_t count) {
  I32 high[4];
  U32 low[4];
  for (int k = 0; k < 4; ++k) {
    high[k] = (I32)abs(splat(range.max));
    low[k] = (U32)splat(range.min) | 0x80000000u;
  }
  for_each_vector_unrolled(count, [&](int64_t i, auto extent, int k) QOPS_LAMBDA {
    prefetch_ahead(x + i);
    const F32 values = load(x + i, extent);
    high[k] = max(high[k], (I32)values);
    low[k] = max(low[k], (U32)values);
  });
  const auto find_max_lane = [&](const auto& vectors) QOPS_LAMBDA {
    const auto maxima = max(max(vectors[0], vectors[1]), max(vectors[2], vectors[3]));
    return ((F32)reduce_lanes(maxima, [](auto a, auto b) QOPS_LAMBDA { return max(a, b); }))[0];
  };
  const float min = find_max_lane(low), max = find_max_lane(high);
  return min == min && max == max ? ValueRange{min, max} : ValueRange{min + max, min + max};
}

void extend_ranges(float* low, float* high, const float* x, int64_t count) {
  for_each_vector(count, [=](int64_t i, auto extent) QOPS_LAMBDA {
    const F32 values = load(x + i, extent);
    store(low + i, min(values, load(low + i, extent)), extent);
    store(high + i, values == values ? max(values, load(high + i, extent)) : values, extent);
  });
}

}  // namespace

const QuantizeKernels kQuantizeKernels = {quantize, dequantize, quantize_row, extend_range,
                                          extend_ranges};

QOPS_TARGET_END
