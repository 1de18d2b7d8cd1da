#include "kernels/elementwise/lround.h"

#include "kernels/elementwise/operand_row.h"

QOPS_TARGET_BEGIN
namespace {

using F64 = Vector<double>;
using I64 = Vector<int64_t>;
using U64 = Vector<uint64_t>;
constexpr int kCount = kElementCount<F64>;

// Shifts the significand, since only AVX-512 converts vectors to int64.
QOPS_INLINE I64 round_half_away(F64 x) {
  constexpr uint64_t kTopBit = uint64_t{1} << 63;
  const F64 magnitude = (F64)((U64)x & ~kTopBit);
  const U64 doubled_magnitude = ((U64)x << 11 | kTopBit) >> ((1085 - ((U64)magnitude >> 52)) & 63);
  const U64 sign_bit = (U64)x >> 63;
  const U64 rounded = magnitude >= 0x1p63 ? sign_bit + (kTopBit - 1) : (doubled_magnitude + 1) >> 1;
  return (I64)(magnitude >= 0.5 ? (rounded ^ -sign_bit) + sign_bit : U64{});
}

// round_half_away for a value that was float32. Its lowest significand bit is 0, and setting it
// moves a tie away from zero.
QOPS_INLINE I64 round_widened_float(F64 x) {
  if (is_any_lane_set((I32) ~((F64)((U64)x & ~0ull >> 1) < 0x1p50))) return round_half_away(x);
  constexpr double kShift = 0x1.8p52;
  return (I64)((U64)((F64)((U64)x | 1) + kShift) - (U64)splat(kShift));
}

template <class T>
void round_block(const Block& block) {
  using Values = Vector<T, kCount * sizeof(T)>;
  for (int64_t r = 0; r < block.rows; ++r) {
    const OperandRow<T> x(block.in[0], r);
    int64_t* out = block.out.row<int64_t>(r);
    const auto round_vector = [&](int64_t i, auto extent) QOPS_LAMBDA {
      Values values;
      if constexpr (std::is_same_v<decltype(extent), FullVector>) {
        std::memcpy(&values, x.address(i), sizeof values);
      } else {
        values = (Values)extract_low_bytes<sizeof(Values)>((Bytes)x(i, extent));
      }
      const F64 wide = __builtin_convertvector(values, F64);
      return std::is_same_v<T, float> ? round_widened_float(wide) : round_half_away(wide);
    };
    if (block.uses_streaming_stores) {
      stream_row(out, block.columns, round_vector);
      continue;
    }
    for_each_vector<kCount>(block.columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      store(out + i, round_vector(i, extent), extent);
    });
  }
}

}  // namespace

const LroundKernels kLroundKernels = {round_block<float>, round_block<double>};

QOPS_TARGET_END
