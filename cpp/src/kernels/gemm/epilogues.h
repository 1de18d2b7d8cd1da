// Tile epilogues, which apply an Epilogue to accumulators in registers.
//
// A tile epilogue is constructed for a panel of kVectors vectors, of which only the last may be
// partial, and is then called with each row's accumulators. Writing a row is idempotent.
// prefetch(row) may be called some time before. kFitsInRegisters is true if its constants fit in
// registers beside a tile.
#pragma once

#include "kernels/elementwise/scaled_sum.h"
#include "kernels/gemm/dot_policy.h"
#include "kernels/output_stage.h"

QOPS_TARGET_BEGIN

template <class Accumulator, int kVectors>
QOPS_INLINE std::array<Accumulator, kVectors> load_initial_accumulators(const Epilogue& epilogue,
                                                                        int64_t column) {
  const auto* initial = static_cast<const ElementOf<Accumulator>*>(epilogue.initial_accumulators);
  std::array<Accumulator, kVectors> accumulators = {};
  unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
    if (initial) accumulators[v] = load(initial + column + v * kLanes);
  });
  return accumulators;
}

template <int kRows, size_t kVectors>
QOPS_INLINE void subtract_corrections(std::array<I32, kVectors> (&accumulators)[kRows],
                                      const OutputView& output, int64_t row, int64_t column) {
  QOPS_NO_UNROLL
  for (const ZeroPointCorrection& correction : output.corrections) {
    if (!correction.row_factors) return;
    unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
      const I32 factors = load(correction.column_factors + column + v * kLanes);
      unroll_loop<kRows>([&](int r) QOPS_LAMBDA {
        accumulators[r][v] =
            subtract_product(accumulators[r][v], splat(correction.row_factors[row + r]), factors);
      });
    });
  }
}

// Calls body(v, extent) for each vector of a panel.
template <int kVectors, class Body>
QOPS_INLINE void for_each_panel_vector(int column_count, const Body& body) {
  unroll_loop<kVectors - 1>([&](int v) QOPS_LAMBDA { body(v, FullVector{}); });
  dispatch_extent<kLanes>(column_count - (kVectors - 1) * kLanes,
                          [&](auto extent) QOPS_LAMBDA { body(kVectors - 1, extent); });
}

template <class Accumulator, int kVectors>
class RawEpilogue {
 public:
  static constexpr bool kFitsInRegisters = true;

  QOPS_INLINE RawEpilogue(const Epilogue&, const OutputView& output, const PackedRhs& panel)
      : data_(output.data + 4 * panel.first_column),
        row_stride_bytes_(output.row_stride_bytes),
        column_count_(static_cast<int>(panel.column_count)) {}

  QOPS_INLINE void operator()(int64_t row,
                              const std::array<Accumulator, kVectors>& accumulators) const {
    auto* destination = reinterpret_cast<ElementOf<Accumulator>*>(data_ + row * row_stride_bytes_);
    for_each_panel_vector<kVectors>(column_count_, [&](int v, auto extent) QOPS_LAMBDA {
      store(destination + v * kLanes, accumulators[v], extent);
    });
  }

  QOPS_INLINE void prefetch(int64_t) const {}

  QOPS_INLINE int column_count() const { return column_count_; }

 private:
  std::byte* data_;
  int64_t row_stride_bytes_;
  int column_count_;
};

template <class Accumulator, int kVectors>
class FloatEpilogue {
 public:
  static constexpr bool kFitsInRegisters = false;

  QOPS_INLINE FloatEpilogue(const Epilogue& epilogue, const OutputView& output,
                            const PackedRhs& panel)
      : raw_epilogue_(epilogue, output, panel),
        scaling_(epilogue.scaling),
        column_(panel.first_column),
        output_(output),
        scale_(epilogue.scale),
        divisor_(epilogue.divisor),
        clamp_(epilogue.clamp),
        has_clamp_(!epilogue.clamp.is_open()) {}

  QOPS_INLINE void operator()(int64_t row,
                              const std::array<Accumulator, kVectors>& accumulators) const {
    std::array<F32, kVectors> values;
    if constexpr (std::is_same_v<Accumulator, F32>) {
      values = accumulators;
      if (scale_ != 1) unroll_loop<kVectors>([&](int v) QOPS_LAMBDA { values[v] *= scale_; });
      if (divisor_ != 1) unroll_loop<kVectors>([&](int v) QOPS_LAMBDA { values[v] /= divisor_; });
    } else {
      const float row_scale = output_.row_scales ? output_.row_scales[row] : 1.0f;
      unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
        const int64_t column = column_ + v * kLanes;
        values[v] = scale_to_float(accumulators[v], row_scale * load(scaling_.multipliers + column),
                                   load(scaling_.bias + column));
      });
    }
    if (output_.row_indices) row = output_.row_indices[row];
    if (output_.residual) {
      const float* residual = reinterpret_cast<const float*>(
                                  output_.residual + row * output_.residual_row_stride_bytes) +
                              column_;
      for_each_panel_vector<kVectors>(raw_epilogue_.column_count(),
                                      [&](int v, auto extent) QOPS_LAMBDA {
                                        values[v] += load(residual + v * kLanes, extent);
                                      });
    }
    if (has_clamp_) {
      unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
        values[v] = clamp(values[v], splat(clamp_.min), splat(clamp_.max));
      });
    }
    raw_epilogue_(row, values);
  }

  // float32 stores are limited by cache misses, so their lines are prefetched during the
  // accumulation.
  QOPS_INLINE void prefetch(int64_t row) const {
    if (output_.row_indices) row = output_.row_indices[row];
    unroll_loop<(kVectors * kVectorBytes + 63) / 64>([&](int line) QOPS_LAMBDA {
      const int64_t offset = 4 * column_ + 64 * line;
      prefetch_ahead<true>(output_.data, row * output_.row_stride_bytes + offset);
      if (output_.residual)
        prefetch_ahead(output_.residual, row * output_.residual_row_stride_bytes + offset);
    });
  }

 private:
  RawEpilogue<F32, kVectors> raw_epilogue_;
  ColumnScaling scaling_;
  int64_t column_;
  const OutputView& output_;
  float scale_, divisor_;
  Clamp clamp_;
  bool has_clamp_;
};

template <int kVectors, bool kAddsResidual>
class RequantizeEpilogue {
 public:
  static constexpr bool kFitsInRegisters = !kAddsResidual && kRegisters == 32;

  QOPS_INLINE RequantizeEpilogue(const Epilogue& epilogue, const OutputView& output,
                                 const PackedRhs& panel)
      : epilogue_(epilogue),
        bias_(epilogue.scaling.bias + panel.first_column),
        adds_bias_first_(epilogue.scaling.adds_bias_first),
        packer_(kAddsResidual ? epilogue.add.range : epilogue.range),
        data_(output.data + panel.first_column),
        residual_(kAddsResidual
                      ? reinterpret_cast<const uint8_t*>(output.residual) + panel.first_column
                      : nullptr),
        row_stride_bytes_(output.row_stride_bytes),
        column_count_(static_cast<int>(panel.column_count)) {
    unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
      multipliers_[v] = load(epilogue.scaling.multipliers + panel.first_column + v * kLanes);
    });
    if constexpr (kAddsResidual) {
      const QuantizedRange& range = epilogue.range;
      scaled_range_ = {float(range.min - range.zero_point), float(range.max - range.zero_point)};
      rounding_offset_ = kRoundingShift - range.zero_point;
    }
  }

  QOPS_INLINE void operator()(int64_t row, const std::array<I32, kVectors>& accumulators) const {
    write_rows<1>(row, &accumulators, column_count_);
  }

  // Packing one vector costs as much as packing four, so contiguous short rows are packed together.
  static constexpr int kRowsPerStore = kBlockVectors / kVectors;
  QOPS_INLINE bool are_rows_contiguous() const {
    return row_stride_bytes_ == kVectors * kLanes && column_count_ == row_stride_bytes_;
  }
  QOPS_INLINE void write_contiguous_rows(int64_t row,
                                         const std::array<I32, kVectors>* accumulators) const {
    write_rows<kRowsPerStore>(row, accumulators, kBlockColumns);
  }

  QOPS_INLINE void prefetch(int64_t row) const {
    if constexpr (kAddsResidual) prefetch_ahead(residual_, row * row_stride_bytes_);
    prefetch_ahead<true>(data_, row * row_stride_bytes_);
  }

 private:
  // Adding this leaves no fraction bits, so it rounds ties to even.
  static constexpr float kRoundingShift = 0x1.8p23f;

  template <int kRows>
  QOPS_INLINE void write_rows(int64_t row, const std::array<I32, kVectors>* accumulators,
                              int column_count) const {
    constexpr int kTotalVectors = kRows * kVectors;
    F32 scaled[kTotalVectors];
    if (__builtin_expect(adds_bias_first_, 0)) {
      unroll_loop<kTotalVectors>([&](int i) QOPS_LAMBDA {
        const int v = i % kVectors;
        scaled[i] =
            (to_float(accumulators[i / kVectors][v]) + load(bias_ + v * kLanes)) * multipliers_[v];
      });
    } else {
      unroll_loop<kTotalVectors>([&](int i) QOPS_LAMBDA {
        const int v = i % kVectors;
        scaled[i] = scale_to_quantized(accumulators[i / kVectors][v], multipliers_[v],
                                       load(bias_ + v * kLanes));
      });
    }
    if constexpr (kAddsResidual)
      add_residual(scaled, residual_ + row * row_stride_bytes_, column_count);
    const Bytes bytes = packer_.pack(scaled);
    dispatch_extent<kTotalVectors * kLanes>(column_count, [&](auto extent) QOPS_LAMBDA {
      store_low_bytes<kTotalVectors * kLanes>(data_ + row * row_stride_bytes_, bytes, extent);
    });
  }

  // The layer's result is rounded and saturated before the add, but is not converted to an integer.
  template <int kTotalVectors>
  QOPS_INLINE void add_residual(F32 (&scaled)[kTotalVectors], const uint8_t* residual,
                                int column_count) const {
    F32 residuals[kTotalVectors];
    for_each_panel_vector<kTotalVectors>(column_count, [&](int v, auto extent) QOPS_LAMBDA {
      residuals[v] = to_float(load_widened(residual + v * kLanes, extent));
    });
    // Adds by fma(x, 1, y), because the conversions and clamps already occupy the adder ports.
    F32 one = splat(1.0f);
    keep_in_register(one);
    unroll_loop<kTotalVectors>([&](int v) QOPS_LAMBDA {
      const F32 clamped = clamp(scaled[v], splat(scaled_range_.min), splat(scaled_range_.max));
      scaled[v] = kRegisters == 32 ? fma(clamped, one, splat(kRoundingShift)) - rounding_offset_
                                   : clamped + kRoundingShift - rounding_offset_;
    });
    const AddParams& params = epilogue_.add.params;
    if (epilogue_.add.residual_first) {
      unroll_loop<kTotalVectors>([&](int v) QOPS_LAMBDA {
        scaled[v] = compute_scaled_sum(residuals[v], scaled[v], params);
      });
    } else {
      unroll_loop<kTotalVectors>([&](int v) QOPS_LAMBDA {
        scaled[v] = compute_scaled_sum(scaled[v], residuals[v], params);
      });
    }
  }

  const Epilogue& epilogue_;
  F32 multipliers_[kVectors];
  const float* bias_;
  bool adds_bias_first_;
  BytePacker packer_;
  std::byte* data_;
  const uint8_t* residual_;
  int64_t row_stride_bytes_;
  int column_count_;
  Clamp scaled_range_;
  float rounding_offset_ = 0;
};

[[gnu::noinline]] inline void requantize_vector_f64(I32 accumulators, const Epilogue& epilogue,
                                                    const OutputView& output, int64_t row,
                                                    int64_t column, PartialVector extent) {
  ScaleParams scales = epilogue.scales;
  if (output.row_scales) scales.lhs_scale = output.row_scales[row];
  const F32 scaled[] = {scale_f64_to_quantized(QOPS_TO_F64(accumulators),
                                               load_quantized_scaling(scales, column, extent))};
  store_low_bytes(output.data + row * output.row_stride_bytes + column,
                  BytePacker(epilogue.range).pack(scaled), extent);
}

template <class Accumulator, int kVectors>
struct RequantizeF64Epilogue {
  static constexpr bool kFitsInRegisters = true;

  const Epilogue& epilogue;
  const OutputView& output;
  const PackedRhs& panel;

  QOPS_INLINE void operator()(int64_t row, const std::array<I32, kVectors>& accumulators) const {
    unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
      requantize_vector_f64(
          accumulators[v], epilogue, output, row, panel.first_column + v * kLanes,
          slice_extent(PartialVector{static_cast<int>(panel.column_count)}, v * kLanes));
    });
  }

  QOPS_INLINE void prefetch(int64_t) const {}
};

// Writes rows [row, row + kRows).
template <class TileEpilogue, class Row, int kRows>
QOPS_INLINE void write_tile(const TileEpilogue& write_row, int64_t row,
                            const Row (&accumulators)[kRows]) {
  if constexpr (requires { TileEpilogue::kRowsPerStore; }) {
    constexpr int kRowsPerStore = TileEpilogue::kRowsPerStore;
    if constexpr (kRowsPerStore > 1 && kRows % kRowsPerStore == 0) {
      if (write_row.are_rows_contiguous()) {
        return unroll_loop<kRows / kRowsPerStore>([&](int i) QOPS_LAMBDA {
          write_row.write_contiguous_rows(row + i * kRowsPerStore,
                                          accumulators + i * kRowsPerStore);
        });
      }
    }
  }
  unroll_loop<kRows>([&](int r) QOPS_LAMBDA { write_row(row + r, accumulators[r]); });
}

// Calls body(std::type_identity<T>), where T is the tile epilogue for `kind`.
template <class Accumulator, int kVectors, bool kSupportsAdd = true, class Body>
QOPS_INLINE void dispatch_epilogue(EpilogueKind kind, const Body& body) {
  if constexpr (std::is_same_v<Accumulator, I32>) {
    if (kind == EpilogueKind::requantize)
      return body(std::type_identity<RequantizeEpilogue<kVectors, false>>());
    if constexpr (kSupportsAdd) {
      if (kind == EpilogueKind::requantize_add)
        return body(std::type_identity<RequantizeEpilogue<kVectors, true>>());
    }
    if (kind == EpilogueKind::requantize_f64)
      return body(std::type_identity<RequantizeF64Epilogue<Accumulator, kVectors>>());
  }
  if (kind == EpilogueKind::float32)
    return body(std::type_identity<FloatEpilogue<Accumulator, kVectors>>());
  body(std::type_identity<RawEpilogue<Accumulator, kVectors>>());
}

QOPS_TARGET_END
