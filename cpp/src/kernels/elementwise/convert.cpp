#include "kernels/elementwise/convert.h"

#include "base/visit.h"
#include "kernels/elementwise/operand_row.h"

QOPS_TARGET_BEGIN
namespace {

using I64 = Vector<int64_t>;
constexpr int kHalfLanes = kLanes / 2;

// kLanes of int64.
struct Int64Pair {
  I64 first, second;
};

// Any nonzero byte is true.
struct Bool {
  uint8_t byte;
};

template <class T>
using StorageType = std::conditional_t<std::is_same_v<T, Bool>, uint8_t, T>;

// Casts read kLanes elements as F32, I32 or Int64Pair, and convert those.
template <class T, class Extent>
QOPS_INLINE auto load_lanes_as(const OperandRow<StorageType<T>>& x, int64_t i, Extent extent) {
  if constexpr (std::is_same_v<T, Bool>) {
    return -(x(i, extent) != 0);
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return Int64Pair{x(i, slice_extent<kHalfLanes>(extent, 0)),
                     x(i + kHalfLanes, slice_extent<kHalfLanes>(extent, kHalfLanes))};
  } else {
    return x(i, extent);
  }
}

QOPS_INLINE I32 to_int32_lanes(I32 x) { return x; }
QOPS_INLINE I32 to_int32_lanes(Int64Pair x) { return unzip<0>((I32)x.first, (I32)x.second); }
QOPS_INLINE I32 to_int32_lanes(F32 x) {
  const I32 truncated = truncate_to_int(x < 0x1p31f ? max(x, splat(-0x1p31f)) : F32{});
  return x >= 0x1p31f ? splat(INT32_MAX) : truncated;
}

QOPS_INLINE I32 to_bool_lanes(I32 x) { return -(x != 0); }
QOPS_INLINE I32 to_bool_lanes(F32 x) { return -(x != 0.0f); }
QOPS_INLINE I32 to_bool_lanes(Int64Pair x) {
  return to_bool_lanes(to_int32_lanes(x) | unzip<1>((I32)x.first, (I32)x.second));
}

QOPS_INLINE F32 to_float_lanes(F32 x) { return x; }
QOPS_INLINE F32 to_float_lanes(I32 x) { return to_float(x); }
QOPS_INLINE F32 to_float_lanes(Int64Pair x) {
  Vector<int64_t, 2 * kVectorBytes> wide;
  std::memcpy(&wide, &x, sizeof x);
  return __builtin_convertvector(wide, F32);
}

QOPS_INLINE Int64Pair to_int64_lanes(Int64Pair x) { return x; }
QOPS_INLINE Int64Pair to_int64_lanes(I32 x) {
  return {(I64)zip<0>(x, x >> 31), (I64)zip<1>(x, x >> 31)};
}
// Few targets convert to int64, so the magnitude's two words are converted one by one.
QOPS_INLINE Int64Pair to_int64_lanes(F32 x) {
  const I32 is_out_of_range = abs(x) >= 0x1p63f;
  const F32 magnitude = abs(x) < 0x1p63f ? abs(x) : F32{};
  const I32 high = truncate_to_int(magnitude * 0x1p-32f);
  const F32 low_magnitude = magnitude - to_float(high) * 0x1p32f;
  const I32 low = low_magnitude < 0x1p31f ? to_int32_lanes(low_magnitude)
                                          : to_int32_lanes(low_magnitude - 0x1p31f) | INT32_MIN;
  // To negate, flip every bit and add one. INT64_MIN is the complement of INT64_MAX.
  const I32 is_negative = x < 0.0f, carry = is_negative & ~is_out_of_range;
  const I32 low_words = (I32)((U32)((low | is_out_of_range) ^ is_negative) - (U32)carry);
  const I32 high_words =
      ((high | (is_out_of_range & INT32_MAX)) ^ is_negative) - (carry & (low == 0));
  return {(I64)zip<0>(low_words, high_words), (I64)zip<1>(low_words, high_words)};
}

template <class From, class To>
void cast_block(const Block& block) {
  const int64_t columns = block.columns;
  for (int64_t r = 0; r < block.rows; ++r) {
    StorageType<To>* out = block.out.row<StorageType<To>>(r);
    const OperandRow<StorageType<From>> x(block.in[0], r);
    for_each_vector(columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      const auto lanes = load_lanes_as<From>(x, i, extent);
      if constexpr (std::is_same_v<To, float>) {
        store(out + i, to_float_lanes(lanes), extent);
      } else if constexpr (std::is_same_v<To, int32_t>) {
        store(out + i, to_int32_lanes(lanes), extent);
      } else if constexpr (std::is_same_v<To, int64_t>) {
        const Int64Pair int64_lanes = to_int64_lanes(lanes);
        store(out + i, int64_lanes.first, slice_extent<kHalfLanes>(extent, 0));
        store(out + i + kHalfLanes, int64_lanes.second,
              slice_extent<kHalfLanes>(extent, kHalfLanes));
      } else {
        const I32 bytes =
            std::is_same_v<To, Bool> ? to_bool_lanes(lanes) : to_int32_lanes(lanes) & 0xff;
        store_low_bytes(out + i, pack_bytes(bytes, bytes, bytes, bytes), extent);
      }
    });
  }
}

template <class To, class From>
QOPS_INLINE To saturate_float(From x) {
  using Limits = std::numeric_limits<To>;
  // One more than the maximum, which is a power of two and so exact.
  constexpr From kLimit = 2 * static_cast<From>(Limits::max() / 2 + 1);
  const To truncated = static_cast<To>(x < kLimit ? std::max<From>(x, Limits::min()) : 0);
  return x >= kLimit ? Limits::max() : truncated;
}

template <class From, class To>
QOPS_INLINE StorageType<To> cast_element(StorageType<From> x) {
  if constexpr (std::is_same_v<From, Bool> || std::is_same_v<To, Bool>) {
    return x != 0;
  } else if constexpr (std::is_integral_v<From> || std::is_floating_point_v<To>) {
    return static_cast<To>(x);
  } else if constexpr (std::is_same_v<To, uint64_t>) {
    return x < 0 ? static_cast<To>(saturate_float<int64_t>(x)) : saturate_float<To>(x);
  } else {
    constexpr bool kFitsInt32 = std::numeric_limits<To>::digits < 32;
    return static_cast<To>(saturate_float<std::conditional_t<kFitsInt32, int32_t, int64_t>>(x));
  }
}

// The compiler vectorizes this loop where the target has the conversion.
template <class From, class To>
void cast_elements(const Block& block) {
  const int64_t columns = block.columns;
  for (int64_t r = 0; r < block.rows; ++r) {
    StorageType<To>* out = block.out.row<StorageType<To>>(r);
    const StorageType<From>* x = block.in[0].row<StorageType<From>>(r);
    if (block.in[0].is_broadcast) {
      std::fill_n(out, columns, cast_element<From, To>(*x));
    } else {
      for (int64_t i = 0; i < columns; ++i) out[i] = cast_element<From, To>(x[i]);
    }
  }
}

void widen_float16_block(const Block& block) {
  for (int64_t r = 0; r < block.rows; ++r) {
    float* out = block.out.row<float>(r);
    const OperandRow<uint16_t> x(block.in[0], r);
    for_each_vector(block.columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      store(out + i, load_float16(x.address(i), extent), extent);
    });
  }
}

void narrow_to_float16_block(const Block& block) {
  for (int64_t r = 0; r < block.rows; ++r) {
    uint16_t* out = block.out.row<uint16_t>(r);
    const OperandRow<float> x(block.in[0], r);
    for_each_vector(block.columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      store_float16(out + i, x(i, extent), extent);
    });
  }
}

void round_to_bfloat16(const Block& block) {
  for (int64_t r = 0; r < block.rows; ++r) {
    uint32_t* out = block.out.row<uint32_t>(r);
    const OperandRow<float> x(block.in[0], r);
    for_each_vector(block.columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      const F32 values = x(i, extent);
      const U32 bits = (U32)values, rounded = bits + 0x7fff + (bits >> 16 & 1);
      store(out + i, (values == values ? rounded : bits | 0x400000) & 0xffff0000, extent);
    });
  }
}

void round_to_odd(const Block& block) {
  const int64_t columns = block.columns, stride = !block.in[0].is_broadcast;
  for (int64_t r = 0; r < block.rows; ++r) {
    float* out = block.out.row<float>(r);
    const uint64_t* x = block.in[0].row<uint64_t>(r);
    // The low 29 bits of a float64's significand are those that float32 lacks.
    constexpr uint64_t kLowBits = (1 << 29) - 1;
    for (int64_t i = 0; i < columns; ++i) {
      const uint64_t bits = x[i * stride], sticky_bit = (bits & kLowBits) + kLowBits;
      out[i] = static_cast<float>(std::bit_cast<double>((bits | sticky_bit) & ~kLowBits));
    }
  }
}

template <class T>
constexpr bool kHasVectorCast = sizeof(T) == 1 || std::is_same_v<T, float> ||
                                std::is_same_v<T, int32_t> || std::is_same_v<T, int64_t>;

template <class From, class To>
constexpr BlockKernel select_cast_kernel() {
  if constexpr (kHasVectorCast<From> && kHasVectorCast<To>) {
    return cast_block<From, std::conditional_t<std::is_same_v<To, int8_t>, uint8_t, To>>;
  } else {
    return cast_elements<From, To>;
  }
}

template <class From>
BlockKernel find_cast_kernel(DType to) {
  if (to == DType::boolean) return select_cast_kernel<From, Bool>();
  return visit_number_type(to, []<class To>(To) { return select_cast_kernel<From, To>(); });
}

BlockKernel find_cast(DType from, DType to) {
  if (from == DType::float16 && to == DType::float32) return widen_float16_block;
  if (from == DType::float32 && to == DType::float16) return narrow_to_float16_block;
  if (from == DType::boolean) return find_cast_kernel<Bool>(to);
  return visit_number_type(from, [=]<class T>(T) { return find_cast_kernel<T>(to); });
}

template <class T>
void select_block(const Block& block) {
  constexpr int kCount = kElementCount<Vector<T>>;
  const int64_t columns = block.columns;
  for (int64_t r = 0; r < block.rows; ++r) {
    T* out = block.out.row<T>(r);
    const OperandRow<uint8_t> condition(block.in[0], r);
    const OperandRow<T> a(block.in[1], r), b(block.in[2], r);
    for_each_vector<kCount>(columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      Vector<T> mask;
      if constexpr (sizeof(T) == 1) {
        mask = load(condition.address(i), extent);
      } else if constexpr (sizeof(T) == 2) {
        mask = (U16)load_as_int16(condition.address(i), extent);
      } else if constexpr (sizeof(T) == 4) {
        mask = (U32)condition(i, extent);
      } else {
        const PartialVector half = {static_cast<int>(std::min<int64_t>(columns - i, kCount))};
        mask = (Vector<T>)to_int64_lanes(condition(i, half)).first;
      }
      store(out + i, mask != 0 ? load(a.address(i), extent) : load(b.address(i), extent), extent);
    });
  }
}

BlockKernel find_select(int64_t item_size) {
  return visit_item_size(item_size, []<class T>(T) -> BlockKernel { return select_block<T>; });
}

void lookup_bytes(const Block& block, const uint8_t* table) {
  const int64_t columns = block.columns;
  for (int64_t r = 0; r < block.rows; ++r) {
    uint8_t* out = block.out.row<uint8_t>(r);
    const OperandRow<uint8_t> x(block.in[0], r);
    for_each_vector<kVectorBytes>(columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      store(out + i, lookup(table, load(x.address(i), extent)), extent);
    });
  }
}

// Plain loads are as fast as gather instructions.
void lookup_floats(const Block& block, const float* table) {
  const int64_t columns = block.columns, stride = !block.in[0].is_broadcast;
  for (int64_t r = 0; r < block.rows; ++r) {
    float* out = block.out.row<float>(r);
    const uint8_t* x = block.in[0].row<uint8_t>(r);
    QOPS_PRAGMA(GCC unroll 8)
    for (int64_t i = 0; i < columns; ++i) out[i] = table[x[i * stride]];
  }
}

}  // namespace

const ConvertKernels kConvertKernels = {find_cast,   round_to_bfloat16, round_to_odd,
                                        find_select, lookup_bytes,      lookup_floats};

QOPS_TARGET_END
