// Dot policies: each multiplies one K group of activations by one K group of weights per lane.
#pragma once

#include "kernels/gemm/gemm.h"
#include "simd/simd.h"

QOPS_TARGET_BEGIN

// The widest tile, kMr rows by kPanelVectors vectors, occupies 3/4 of the vector registers.
constexpr int kPanelVectors = kRegisters / 8;
constexpr int kMr = 6, kNr = kPanelVectors * kLanes;
// A column block is the number of columns whose 8-bit results fill one vector.
constexpr int kBlockVectors = 4, kBlockColumns = kBlockVectors * kLanes;

template <OperandType kType, class AccumulatorType, uint8_t kOffset = 0>
struct DotTraits {
  using Accumulator = AccumulatorType;
  static constexpr bool kIsFloat = kType == OperandType::float32;
  static constexpr bool kIsInt16 = kType == OperandType::int16;
  static constexpr int kKr = kIsFloat ? 1 : kIsInt16 ? 2 : 4;
  static constexpr uint8_t kLhsOffset = kOffset;
  static constexpr int kRhsKGroupBytes = kKGroupBytes;
  static constexpr GemmLayout kLayout = {kType, kMr, kNr, kKr, kLanes, kLhsOffset};

  // Loads one K group of kLanes columns from a panel.
  static QOPS_INLINE I32 load_weights(const std::byte* weights) {
    return load(reinterpret_cast<const int32_t*>(weights));
  }

  // Converts `accumulator` to one number per lane. The identity, except for Acc16Dot.
  static QOPS_INLINE Accumulator widen_accumulator(Accumulator accumulator) { return accumulator; }

  // Called once for each panel, before its microkernels.
  template <int kVectors>
  static QOPS_INLINE void prepare_panel(const IndirectLhs&, const PackedRhs&) {}

  // Called after a panel's microkernels with its buffered accumulators, if kBuffersAccumulators.
  template <int kVectors>
  static QOPS_INLINE void finish_panel(const IndirectLhs&, const PackedRhs&, int32_t*) {}
};

struct FloatDot : DotTraits<OperandType::float32, F32> {
  static QOPS_INLINE F32 multiply_accumulate(F32 accumulator, I32 a, I32 w) {
    return fma((F32)a, (F32)w, accumulator);
  }
};

// Bytes widened to int16, which cannot saturate as x86's byte multiply-add would.
struct PairDot : DotTraits<OperandType::int16, I32> {
  static QOPS_INLINE I32 multiply_accumulate(I32 accumulator, I32 a, I32 w) {
    return dot_pairs(accumulator, a, w);
  }
};

#ifdef QOPS_BYTE_DOT
struct QuadDot : DotTraits<OperandType::int8, I32, std::is_signed_v<DotActivation> ? 128 : 0> {
  static QOPS_INLINE I32 multiply_accumulate(I32 accumulator, I32 a, I32 w) {
    return dot_quads(accumulator, a, w);
  }
};
using IntegerDot = QuadDot;
#else
using IntegerDot = PairDot;
#endif

// Call after a loop that updates `accumulators`. Otherwise GCC copies them in every iteration.
template <class Row, int kRows>
QOPS_INLINE void pin_accumulators(Row (&accumulators)[kRows]) {
  unroll_loop<kRows>([&](int r) QOPS_LAMBDA {
    unroll_loop<std::tuple_size_v<Row>>([&](int v) QOPS_LAMBDA {
      auto accumulator = accumulators[r][v];
      keep_in_register(accumulator);
      accumulators[r][v] = accumulator;
    });
  });
}

template <class Dot>
int64_t run_peak_benchmark(int64_t iteration_count) {
  constexpr int kChains = 12;
  typename Dot::Accumulator accumulators[kChains] = {};
  I32 operand = {};
  for (int64_t iteration = 0; iteration < iteration_count; ++iteration) {
    unroll_loop<kChains>([&](int i) QOPS_LAMBDA {
      keep_in_register(operand);
      accumulators[i] = Dot::multiply_accumulate(accumulators[i], operand, operand);
    });
  }
  unroll_loop<kChains>(
      [&](int i) QOPS_LAMBDA { [[maybe_unused]] volatile auto result = accumulators[i]; });
  return iteration_count * kChains * kLanes * Dot::kKr;
}

// Moves each group of four bytes to the 16-byte block where zip_in_blocks needs it.
struct BlockQuads {
  static constexpr int get_source_index(int i, int n) { return i % 4 * (n / 4) + i / 4; }
};

// Lane j of the four result vectors holds byte j of each row, zero-extended to int16 if kKr is 2.
template <int kKr>
QOPS_INLINE std::array<I32, 4> interleave(const Bytes (&rows)[kKr]) {
  Bytes slots[4] = {};
  QOPS_UNROLL
  for (int i = 0; i < kKr; ++i) {
    slots[i * 4 / kKr] = (Bytes)shuffle<BlockQuads>((I32)rows[i], (I32)rows[i]);
  }
  const U16 low[] = {(U16)zip_in_blocks<0>(slots[0], slots[1]),
                     (U16)zip_in_blocks<0>(slots[2], slots[3])};
  const U16 high[] = {(U16)zip_in_blocks<1>(slots[0], slots[1]),
                      (U16)zip_in_blocks<1>(slots[2], slots[3])};
  return {(I32)zip_in_blocks<0>(low[0], low[1]), (I32)zip_in_blocks<1>(low[0], low[1]),
          (I32)zip_in_blocks<0>(high[0], high[1]), (I32)zip_in_blocks<1>(high[0], high[1])};
}

// Calls body(std::integral_constant<int, n>), where n vectors hold `column_count` columns.
template <int kVectors = kPanelVectors, class Body>
QOPS_INLINE void dispatch_vector_count(int column_count, const Body& body) {
  if constexpr (kVectors > 1) {
    if (column_count <= (kVectors - 1) * kLanes)
      return dispatch_vector_count<kVectors - 1>(column_count, body);
  }
  body(std::integral_constant<int, kVectors>());
}

// Calls body(slice, vector count) for each kSliceVectors vectors of `rhs`, which is a whole number
// of panels with `column_bytes` in each column.
template <int kSliceVectors = kPanelVectors, class Body>
QOPS_INLINE void for_each_panel(const PackedRhs& rhs, int64_t column_bytes, const Body& body) {
  for (int64_t offset = 0; offset < rhs.column_count; offset += kSliceVectors * kLanes) {
    const PackedRhs slice = {rhs.data + column_bytes * offset, rhs.first_column + offset,
                             std::min<int64_t>(kSliceVectors * kLanes, rhs.column_count - offset),
                             rhs.bounds ? rhs.bounds + offset / kNr : nullptr};
    dispatch_vector_count<kSliceVectors>(static_cast<int>(slice.column_count),
                                         [&](auto vectors) QOPS_LAMBDA { body(slice, vectors); });
  }
}

QOPS_TARGET_END
