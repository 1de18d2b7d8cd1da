#include "kernels/detection/sampling.h"

#include "kernels/elementwise/combine.h"
#include "simd/functions.h"

QOPS_TARGET_BEGIN
namespace {

constexpr int kMaxAxisTaps = 4, kMaxGridTaps = 64;

// One tap for each of kLanes points. A negative pixel index marks zero padding.
struct TapVector {
  I32 pixels;
  F32 weights;
};

// Keys' cubic convolution kernel with a = -0.75, at a `distance` from 0 to 2.
QOPS_INLINE F32 compute_cubic_weight(F32 distance) {
  return distance <= 1.0f ? evaluate_polynomial(distance, 1.0f, 0.0f, -2.25f, 1.25f)
                          : evaluate_polynomial(distance, 3.0f, -6.0f, 3.75f, -0.75f);
}

// Maps integers `index`, which may lie outside an axis of `extent` pixels, to pixel indices.
QOPS_INLINE I32 apply_padding(F32 index, float extent, GridSampleOptions options) {
  if (options.padding == GridPadding::reflection) {
    const float period = std::max(2 * (extent - options.aligns_corners), 1.0f);
    index -= floor(index / period) * period;
    index = index < extent ? index : period - float(!options.aligns_corners) - index;
  }
  const F32 clamped = clamp(index, F32{}, splat(extent - 1));
  const I32 pixels = truncate_to_int(clamped);
  return options.padding == GridPadding::zeros ? pixels | (clamped != index) : pixels;
}

// Writes the taps along one axis for `coordinate` in [-1, 1], and returns their number.
QOPS_INLINE int compute_axis_taps(TapVector* taps, F32 coordinate, float extent,
                                  GridSampleOptions options) {
  F32 position = options.aligns_corners ? (coordinate + 1.0f) * 0.5f * (extent - 1)
                                        : ((coordinate + 1.0f) * extent - 1.0f) * 0.5f;
  // NaN becomes the lower bound.
  position = min(max(position, splat(-0x1p23f)), splat(0x1p23f));
  if (options.interpolation == GridInterpolation::nearest) {
    taps[0] = {apply_padding(round(position), extent, options), splat(1.0f)};
    return 1;
  }
  const bool is_cubic = options.interpolation == GridInterpolation::cubic;
  const int tap_count = is_cubic ? 4 : 2;
  const F32 base = floor(position), fraction = position - base;
  for (int k = 0; k < tap_count; ++k) {
    const auto offset = static_cast<float>(k - is_cubic);
    const F32 linear_weight = k == 0 ? 1.0f - fraction : fraction;
    taps[k] = {apply_padding(base + offset, extent, options),
               is_cubic ? compute_cubic_weight(abs(fraction - offset)) : linear_weight};
  }
  return tap_count;
}

// Writes the taps of the `point_count` points from `first_point`, and returns their number.
QOPS_INLINE int compute_grid_taps(TapVector* taps, const GridSampling& sampling,
                                  int64_t first_point, int point_count) {
  const int axis_count = sampling.axis_count;
  taps[0] = {I32{}, splat(1.0f)};
  int tap_count = 1;
  for (int axis = axis_count - 1; axis >= 0; --axis) {
    F32 coordinate = {};
    QOPS_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      const int64_t point = first_point + std::min(i, point_count - 1);
      coordinate[i] = sampling.grid[point * axis_count + axis];
    }
    const int32_t extent = sampling.extents[axis];
    TapVector axis_taps[kMaxAxisTaps];
    const int axis_tap_count =
        compute_axis_taps(axis_taps, coordinate, float(extent), sampling.options);
    for (int t = tap_count - 1; t >= 0; --t) {
      const TapVector outer = taps[t];
      for (int k = 0; k < axis_tap_count; ++k) {
        const I32 padding_mask = (outer.pixels | axis_taps[k].pixels) >> 31;
        taps[t * axis_tap_count + k] = {
            (outer.pixels * extent + axis_taps[k].pixels) | padding_mask,
            outer.weights * axis_taps[k].weights};
      }
    }
    tap_count *= axis_tap_count;
  }
  return tap_count;
}

// Sets each of `channel_count` outputs to combine(... combine(initial, weight, pixel) ...) over the
// taps that for_each_tap(visit) passes to visit(pixel address, weight).
template <class Combine, class ForEachTap>
QOPS_INLINE void combine_pixels(float* out, int64_t channel_count, float initial,
                                const Combine& combine, const ForEachTap& for_each_tap) {
  const auto combine_vectors = [&]<int kCount>(int64_t channel, auto lane_extent) QOPS_LAMBDA {
    F32 results[kCount];
    QOPS_UNROLL
    for (int v = 0; v < kCount; ++v) results[v] = splat(initial);
    for_each_tap([&](const float* pixel, float weight) QOPS_LAMBDA {
      QOPS_UNROLL
      for (int v = 0; v < kCount; ++v) {
        results[v] =
            combine(results[v], splat(weight), load(pixel + channel + v * kLanes, lane_extent));
      }
    });
    QOPS_UNROLL
    for (int v = 0; v < kCount; ++v) store(out + channel + v * kLanes, results[v], lane_extent);
  };
  int64_t first = 0;
  for (; first + 4 * kLanes <= channel_count; first += 4 * kLanes) {
    combine_vectors.template operator()<4>(first, FullVector{});
  }
  for_each_vector(channel_count - first, [&](int64_t i, auto lane_extent) QOPS_LAMBDA {
    combine_vectors.template operator()<1>(first + i, lane_extent);
  });
}

struct WeightedSum {
  QOPS_INLINE F32 operator()(F32 sum, F32 weight, F32 pixel) const {
    return fma(weight, pixel, sum);
  }
};

struct WeightedMaximum {
  QOPS_INLINE F32 operator()(F32 maximum, F32 weight, F32 pixel) const {
    return MaxOp()(maximum, weight * pixel);
  }
};

// Interpolates a channels-last image, with one channel in each vector lane.
QOPS_INLINE void interpolate_interleaved(const GridSampling& sampling, const TapVector* taps,
                                         int tap_count, int64_t first_point, int point_count) {
  const int64_t channel_count = sampling.channel_count;
  for (int i = 0; i < point_count; ++i) {
    float* const out = sampling.out + (first_point + i) * channel_count;
    combine_pixels(out, channel_count, 0, WeightedSum(), [&](const auto& visit) QOPS_LAMBDA {
      for (int t = 0; t < tap_count; ++t) {
        const int64_t pixel = taps[t].pixels[i];
        if (pixel >= 0) visit(sampling.image + pixel * channel_count, taps[t].weights[i]);
      }
    });
  }
}

// Interpolates a planar image, with one point in each vector lane.
QOPS_INLINE void interpolate_planar(const GridSampling& sampling, const TapVector* taps,
                                    int tap_count, int64_t first_point, int point_count) {
  for (int64_t channel = 0; channel < sampling.channel_count; ++channel) {
    const float* plane = sampling.image + channel * sampling.image_channel_stride;
    F32 sum = {};
    for (int t = 0; t < tap_count; ++t) {
      const I32 pixels = max(taps[t].pixels, I32{});
      F32 values = {};
      QOPS_UNROLL
      for (int i = 0; i < kLanes; ++i) values[i] = plane[pixels[i]];
      sum = taps[t].pixels < 0 ? sum : fma(taps[t].weights, values, sum);
    }
    float* const out = sampling.out + channel * sampling.out_channel_stride + first_point;
    dispatch_extent<kLanes>(point_count,
                            [&](auto lane_extent) QOPS_LAMBDA { store(out, sum, lane_extent); });
  }
}

void sample_grid(const GridSampling& shared_sampling, int64_t first_point, int64_t end_point) {
  const GridSampling sampling = shared_sampling;
  TapVector taps[kMaxGridTaps];
  for (int64_t point = first_point; point < end_point; point += kLanes) {
    const int point_count = static_cast<int>(std::min<int64_t>(end_point - point, kLanes));
    const int tap_count = compute_grid_taps(taps, sampling, point, point_count);
    if (sampling.is_channels_last) {
      interpolate_interleaved(sampling, taps, tap_count, point, point_count);
    } else {
      interpolate_planar(sampling, taps, tap_count, point, point_count);
    }
  }
}

template <class Combine>
QOPS_INLINE void combine_bin(const RoiBin bin, float initial) {
  combine_pixels(bin.out, bin.channel_count, initial, Combine(),
                 [&](const auto& visit) QOPS_LAMBDA {
                   for (const AxisTap& row : bin.rows) {
                     for (const AxisTap& column : bin.columns) {
                       visit(bin.image + row.offset + column.offset, row.weight * column.weight);
                     }
                   }
                 });
}

void sum_bin(const RoiBin& bin) { combine_bin<WeightedSum>(bin, 0); }

void maximize_bin(const RoiBin& bin, float initial) { combine_bin<WeightedMaximum>(bin, initial); }

}  // namespace

const SamplingKernels kSamplingKernels = {sample_grid, sum_bin, maximize_bin};

QOPS_TARGET_END
