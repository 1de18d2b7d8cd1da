#include "kernels/depthwise/planar.h"

#include "simd/simd.h"

QOPS_TARGET_BEGIN
namespace {

// Output rows that share each input row's loads.
constexpr int kBlockRows = kRegisters * kLanes > 64 ? 7 : 3;
// Output rows that are finished before the next ones start, so that their input stays in cache.
constexpr int64_t kBandRows = 4 * kBlockRows;
constexpr int kHalfLanes = kLanes / 2;

// Calls body(std::integral_constant<int, i>) for each i below kCount.
template <int kCount, class Body>
QOPS_INLINE void for_each_index(const Body& body) {
  if constexpr (kCount > 0) {
    for_each_index<kCount - 1>(body);
    body(std::integral_constant<int, kCount - 1>());
  }
}

// Loads lanes [begin, end) of a vector, and zeros in the other lanes.
class LaneRange {
 public:
  LaneRange() = default;
  QOPS_INLINE LaneRange(int begin, int end)
      : mask_(make_lane_mask(begin, end)),
        bits_(fill_tail(splat(-1), I32{}, PartialVector{end}) &
              fill_tail(I32{}, splat(-1), PartialVector{begin})) {}

  // With kIsReadable, the whole vector is within the input. Masked loads are slow, or emulated, on
  // many CPUs without AVX-512.
  template <bool kIsReadable>
  QOPS_INLINE F32 load_masked(const float* source) const {
    if constexpr (kIsReadable && kVectorBytes < 64) return (F32)((I32)load(source) & bits_);
    return load_lanes(source, mask_);
  }

 private:
  LaneMask mask_;
  I32 bits_;
};

// `lanes` defines which outputs a vector holds: it loads their taps and weights, and stores them.
// With several rows, can_read_vectors must hold.
template <int kKernel, int kStride, int kRows, class Lanes>
QOPS_INLINE void convolve_block(const DepthwisePlanes& planes, const Lanes& lanes, int64_t row) {
  constexpr int kPad = kKernel / 2, kLastCenter = (kRows - 1) * kStride + kPad;
  F32 accumulators[kRows];
  unroll_loop<kRows>([&](int r) QOPS_LAMBDA {
    accumulators[r] = planes.bias ? lanes.broadcast_per_plane(planes.bias, 1) : F32{};
  });
  const int64_t top = row * kStride - kPad;
  const float* input_row = planes.x + top * planes.x_row_stride;
  for_each_index<kLastCenter + kPad + 1>([&](auto y) QOPS_LAMBDA {
    F32 taps[kKernel] = {};
    // The rows between the first and last outputs' centers are never padding.
    if ((y >= kPad || top + y >= 0) && (y <= kLastCenter || top + y < planes.height)) {
      lanes.template load_taps<(kRows > 1)>(planes, input_row, taps);
    }
    input_row = launder_pointer(input_row + planes.x_row_stride);
    // Only the output rows whose windows include input row y are instantiated.
    constexpr int kY = decltype(y)::value,
                  kFirstRow = std::max(kY - kKernel + kStride, 0) / kStride;
    constexpr int kRowCount = std::min(kY / kStride + 1, kRows) - kFirstRow;
    unroll_loop<kKernel * kRowCount>([&](int i) QOPS_LAMBDA {
      const int kx = i / kRowCount, r = kFirstRow + i % kRowCount, ky = kY - r * kStride;
      accumulators[r] =
          fma(taps[kx], lanes.load_weight(planes, ky * kKernel + kx), accumulators[r]);
      keep_in_register(accumulators[r]);
    });
  });
  float* out = planes.out + row * planes.out_row_stride;
  unroll_loop<kRows>([&](int r) QOPS_LAMBDA {
    lanes.store_row(planes, out,
                    clamp(accumulators[r], splat(planes.clamp.min), splat(planes.clamp.max)));
    out = launder_pointer(out + planes.out_row_stride);
  });
}

// Whether all loads for output rows [row, end) are within the input tensor, even without masks.
template <int kKernel, int kStride, class Lanes>
QOPS_INLINE bool can_read_vectors(const DepthwisePlanes& planes, const Lanes& lanes, int64_t row,
                                  int64_t end) {
  if (kVectorBytes == 64) return true;
  const int64_t top = std::max<int64_t>(row * kStride - kKernel / 2, 0) * planes.x_row_stride;
  const int64_t bottom =
      std::min((end - 1) * kStride + kKernel / 2, planes.height - 1) * planes.x_row_stride;
  const auto [first, last] = lanes.get_load_offsets(planes);
  const uintptr_t address = reinterpret_cast<uintptr_t>(planes.x);
  return address + 4 * (std::min(top, bottom) + first) >= planes.input_begin &&
         address + 4 * (std::max(top, bottom) + last + kLanes) <= planes.input_end;
}

template <int kKernel, int kStride, class Lanes>
QOPS_INLINE void convolve_rows(const DepthwisePlanes& planes, const Lanes& lanes, int64_t row,
                               int64_t end) {
  const bool is_readable =
      can_read_vectors<kKernel, kStride>(planes, lanes, planes.first_row, planes.end_row);
  while (row < end) {
    // The last block recomputes rows, if more than half of its rows are not yet computed.
    const int64_t first = std::min(row, end - kBlockRows);
    if (first >= planes.first_row && 2 * (end - row) > kBlockRows &&
        (is_readable ||
         can_read_vectors<kKernel, kStride>(planes, lanes, first, first + kBlockRows))) {
      convolve_block<kKernel, kStride, kBlockRows>(planes, lanes, first);
      row = first + kBlockRows;
    } else {
      convolve_block<kKernel, kStride, 1>(planes, lanes, row++);
    }
  }
}

// Permutes the result of unzip_in_blocks into the lane order that unzip returns.
struct UnblockPairs {
  static constexpr int get_source_index(int i, int n) {
    return i % (n / 2) / 2 * 4 + i / (n / 2) * 2 + i % 2;
  }
};

// A vector's width of one plane's columns. Masks turn the padding on either side into zeros.
template <int kKernel, int kStride>
class ColumnBlock {
 public:
  QOPS_INLINE ColumnBlock(const DepthwisePlanes& planes, int64_t column)
      : column_(column),
        left_(column * kStride - kKernel / 2),
        output_count_(static_cast<int>(std::min<int64_t>(kLanes, planes.out_width - column))) {
    const auto clamp_lane = [](int64_t i)
                                QOPS_LAMBDA { return int(std::clamp<int64_t>(i, 0, kLanes)); };
    QOPS_UNROLL
    for (int i = 0; i < kLoads; ++i) {
      lane_ranges_[i] = LaneRange(clamp_lane(-left_ - get_load_offset(i)),
                                  clamp_lane(planes.width - left_ - get_load_offset(i)));
    }
  }

  QOPS_INLINE F32 broadcast_per_plane(const float* value, int) const { return splat(*value); }
  QOPS_INLINE F32 load_weight(const DepthwisePlanes& planes, int tap) const {
    return splat(planes.weights[tap]);
  }

  // The offsets in an input row of the lowest and the highest load.
  QOPS_INLINE std::array<int64_t, 2> get_load_offsets(const DepthwisePlanes&) const {
    return {left_, left_ + get_load_offset(kLoads - 1)};
  }

  template <bool kIsReadable>
  QOPS_INLINE void load_taps(const DepthwisePlanes&, const float* input_row,
                             F32 (&taps)[kKernel]) const {
    const auto load_masked = [&](int i) QOPS_LAMBDA {
      return lane_ranges_[i].template load_masked<kIsReadable>(input_row + left_ +
                                                               get_load_offset(i));
    };
    QOPS_UNROLL
    for (int kx = 0; kx < kKernel; kx += kStride) {
      taps[kx] = load_masked(kx);
      if constexpr (kStride == 2) {
        const F32 low = taps[kx], high = load_masked(kx + 1);
        taps[kx] = unzip_in_blocks<0>(low, high);
        if (kx + 1 < kKernel) taps[kx + 1] = unzip_in_blocks<1>(low, high);
      }
    }
  }

  QOPS_INLINE void store_row(const DepthwisePlanes&, float* row, F32 values) const {
    if constexpr (kStride == 2) values = shuffle<UnblockPairs>(values, values);
    output_count_ == kLanes ? store(row + column_, values)
                            : store(row + column_, values, PartialVector{output_count_});
  }

 private:
  // At stride 2, a pair of adjacent loads holds two taps: its even and its odd elements.
  static constexpr int kLoads = kKernel + kStride - 1;
  static constexpr int get_load_offset(int load) {
    return load - load % kStride + load % kStride * kLanes;
  }

  int64_t column_, left_;
  int output_count_;
  LaneRange lane_ranges_[kLoads];
};

// Each half of the result takes every kStride-th element of one source, from kFirst.
template <int kStride, int kFirst>
struct PlanePairTaps {
  static constexpr int get_column(int i) { return i % kHalfLanes * kStride + kFirst; }
  static constexpr bool is_in_plane(int i) { return get_column(i) >= 0 && get_column(i) < kLanes; }
  static constexpr int get_source_index(int i, int n) {
    return is_in_plane(i) ? i / kHalfLanes * n + get_column(i) : 0;
  }
};

// Two planes with out_width <= kHalfLanes, one in each half of a vector.
template <int kKernel, int kStride>
class PlanePair {
 public:
  QOPS_INLINE explicit PlanePair(const DepthwisePlanes& planes)
      : input_lanes_(0, static_cast<int>(planes.width)) {
    unroll_loop<kTaps>([&](int tap) QOPS_LAMBDA {
      weights_[tap] = broadcast_per_plane(planes.weights + tap, kTaps);
    });
  }

  QOPS_INLINE F32 broadcast_per_plane(const float* value, int plane_stride) const {
    return fill_tail(splat(value[0]), splat(value[plane_stride]), PartialVector{kHalfLanes});
  }
  QOPS_INLINE F32 load_weight(const DepthwisePlanes&, int tap) const { return weights_[tap]; }

  // The offsets in an input row of the lowest and the highest load.
  QOPS_INLINE std::array<int64_t, 2> get_load_offsets(const DepthwisePlanes& planes) const {
    return {std::min<int64_t>(planes.x_plane_stride, 0),
            std::max<int64_t>(planes.x_plane_stride, 0)};
  }

  template <bool kIsReadable>
  QOPS_INLINE void load_taps(const DepthwisePlanes& planes, const float* input_row,
                             F32 (&taps)[kKernel]) const {
    select_taps(input_lanes_.load_masked<kIsReadable>(input_row),
                input_lanes_.load_masked<kIsReadable>(input_row + planes.x_plane_stride), taps);
  }

  QOPS_INLINE void store_row(const DepthwisePlanes& planes, float* row, F32 values) const {
    const PartialVector extent = {static_cast<int>(planes.out_width)};
    store(row, values, extent);
    store(row + planes.out_plane_stride, shuffle<Butterfly<kHalfLanes>>(values, values), extent);
  }

 private:
  static constexpr int kTaps = kKernel * kKernel;

  template <int kTap = 0>
  static QOPS_INLINE void select_taps(F32 first, F32 second, F32 (&taps)[kKernel]) {
    using Pattern = PlanePairTaps<kStride, kTap - kKernel / 2>;
    I32 mask;
    QOPS_UNROLL
    for (int i = 0; i < kLanes; ++i) mask[i] = -Pattern::is_in_plane(i);
    taps[kTap] = (F32)((I32)shuffle<Pattern>(first, second) & mask);
    if constexpr (kTap + 1 < kKernel) select_taps<kTap + 1>(first, second, taps);
  }

  LaneRange input_lanes_;
  F32 weights_[kTaps];
};

template <int kKernel, int kStride>
void convolve_planes(const DepthwisePlanes& arguments) {
  DepthwisePlanes planes = arguments;
  const auto advance_planes = [&](int count) QOPS_LAMBDA {
    planes.plane_count -= count;
    planes.x += count * planes.x_plane_stride;
    planes.out += count * planes.out_plane_stride;
    planes.weights += count * kKernel * kKernel;
    if (planes.bias) planes.bias += count;
  };
  if constexpr (kLanes >= 8) {
    for (; planes.out_width <= kHalfLanes && planes.plane_count >= 2; advance_planes(2)) {
      convolve_rows<kKernel, kStride>(planes, PlanePair<kKernel, kStride>(planes), planes.first_row,
                                      planes.end_row);
    }
  }
  const ColumnBlock<kKernel, kStride> first_block(planes, 0);
  for (; planes.plane_count > 0; advance_planes(1)) {
    for (int64_t band = planes.first_row; band < planes.end_row; band += kBandRows) {
      for (int64_t column = 0; column < planes.out_width; column += kLanes) {
        // The last block recomputes columns, so that its stores are whole vectors.
        const auto block = column ? ColumnBlock<kKernel, kStride>(
                                        planes, std::min(column, planes.out_width - kLanes))
                                  : first_block;
        convolve_rows<kKernel, kStride>(planes, block, band,
                                        std::min(planes.end_row, band + kBandRows));
      }
    }
  }
}

void convolve(const DepthwisePlanes& arguments, int kernel, int stride) {
  constexpr void (*kKernels[2][2])(const DepthwisePlanes&) = {
      {convolve_planes<3, 1>, convolve_planes<3, 2>},
      {convolve_planes<5, 1>, convolve_planes<5, 2>}};
  kKernels[kernel == 5][stride == 2](arguments);
}

}  // namespace

const PlanarDepthwiseKernels kPlanarDepthwiseKernels = {convolve};

QOPS_TARGET_END
