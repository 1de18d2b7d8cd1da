#include "kernels/pool/global_pool.h"

#include "base/check.h"
#include "kernels/paired_lanes.h"
#include "kernels/pool/pool_reducer.h"

QOPS_TARGET_BEGIN
namespace {

// Reduces all kCount vectors pairwise into vectors[0].
template <class Reducer, int kCount>
QOPS_INLINE void reduce_vectors(typename Reducer::Lanes (&vectors)[kCount]) {
  QOPS_UNROLL
  for (int half = kCount / 2; half > 0; half /= 2) {
    QOPS_UNROLL
    for (int v = 0; v < half; ++v) vectors[v] = Reducer::combine(vectors[v], vectors[v + half]);
  }
}

// Lane i of the result is reduce_lanes(vectors[i]). Two vectors share each shuffle.
template <class Reducer, int kDistance = 1>
QOPS_INLINE typename Reducer::Lanes reduce_each_vector(const typename Reducer::Lanes* vectors) {
  if constexpr (kDistance == kLanes) {
    return *vectors;
  } else {
    const auto a = reduce_each_vector<Reducer, 2 * kDistance>(vectors);
    const auto b = reduce_each_vector<Reducer, 2 * kDistance>(vectors + kDistance);
    return Reducer::combine(shuffle<PairedLanes<kDistance, 0>>(a, b),
                            shuffle<PairedLanes<kDistance, 1>>(a, b));
  }
}

QOPS_INLINE F32 subtract_zero_points(F32 total, int32_t) { return total; }
QOPS_INLINE F32 subtract_zero_points(I32 total, int32_t zero_point_sum) {
  return to_float(total - zero_point_sum);
}

// Lanes beyond `extent` hold the identity.
template <class Reducer, class Extent>
QOPS_INLINE typename Reducer::Lanes load_terms(const typename Reducer::Element* source,
                                               Extent extent) {
  const auto terms = Reducer::load_lanes(source, extent);
  if constexpr (Reducer::kIsAverage) return terms;
  return fill_tail(terms, Reducer::get_identity(), extent);
}

// Reduces kPlanes planes to a vector each. Interleaving the planes hides the latency of an
// addition.
template <class Reducer, int kPlanes>
QOPS_INLINE void reduce_to_vectors(const typename Reducer::Element* x, const PooledChannels& input,
                                   typename Reducer::Lanes* vectors) {
  constexpr int kVectors = kVirtualLanes / kLanes;
  // Planes of a few pages are too short for the hardware prefetcher.
  const int64_t group_bytes = kPlanes * input.channel_stride * static_cast<int64_t>(sizeof *x);
  const int64_t prefetch_distance = group_bytes < 8 * kPrefetchBytes ? group_bytes : kPrefetchBytes;
  typename Reducer::Lanes totals[kPlanes][kVectors];
  QOPS_UNROLL
  for (int i = 0; i < kPlanes * kVectors; ++i)
    totals[i / kVectors][i % kVectors] = Reducer::get_identity();
  for_each_vector<kVirtualLanes>(input.positions, [&](int64_t i, auto extent) QOPS_LAMBDA {
    QOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const auto lanes = slice_extent(extent, v * kLanes);
      QOPS_UNROLL
      for (int plane = 0; plane < kPlanes; ++plane) {
        const auto* source = x + plane * input.channel_stride + i + v * kLanes;
        if (v == 0 && std::is_same_v<decltype(extent), FullVector>)
          prefetch_ahead(source, prefetch_distance);
        totals[plane][v] = Reducer::combine(totals[plane][v], load_terms<Reducer>(source, lanes));
      }
    }
  });
  QOPS_UNROLL
  for (int plane = 0; plane < kPlanes; ++plane) {
    reduce_vectors<Reducer>(totals[plane]);
    vectors[plane] = totals[plane][0];
  }
}

template <class Reducer>
void reduce_planar(PooledChannels input, int32_t zero_point_sum, float* totals) {
  constexpr int kPlanes = kLanes / 4;
  const auto* x = reinterpret_cast<const typename Reducer::Element*>(input.x);
  for (int64_t first = 0; first < input.channels; first += kLanes) {
    const int count = static_cast<int>(std::min<int64_t>(kLanes, input.channels - first));
    typename Reducer::Lanes vectors[kLanes];
    int c = 0;
    QOPS_NO_UNROLL
    for (; c + kPlanes <= count; c += kPlanes) {
      reduce_to_vectors<Reducer, kPlanes>(x + (first + c) * input.channel_stride, input,
                                          vectors + c);
    }
    QOPS_NO_UNROLL
    for (; c < count; ++c) {
      reduce_to_vectors<Reducer, 1>(x + (first + c) * input.channel_stride, input, vectors + c);
    }
    for (; c < kLanes; ++c) vectors[c] = Reducer::get_identity();
    store(totals + first,
          subtract_zero_points(reduce_each_vector<Reducer>(vectors), zero_point_sum),
          PartialVector{count});
  }
}

// Each virtual lane is a row of channels, and accumulates kPositionsPerLane positions per pass.
// More positions would evict each other from the cache when they are a multiple of a page apart. If
// the input is dense, the rows are too, and lanes with equal position counts share one loop.
template <class Reducer>
void reduce_channels_last(PooledChannels input, int32_t zero_point_sum, float* totals) {
  constexpr int kPositionsPerLane = 4, kPositions = kPositionsPerLane * kVirtualLanes;
  const auto* const x = reinterpret_cast<const typename Reducer::Element*>(input.x);
  const bool is_dense = input.position_stride == input.channels;
  const int64_t row_stride = is_dense ? input.channels : round_up(input.channels, kLanes);
  alignas(kVectorBytes) typename Reducer::Lane rows[kVirtualLanes * kMaxPooledChannels + kLanes];
  // Rows are read in whole vectors, which may reach past the last one.
  store(rows + kVirtualLanes * row_stride, Reducer::get_identity());
  for (int64_t first = 0; first < input.positions; first += kPositions) {
    const int64_t count = std::min<int64_t>(kPositions, input.positions - first);
    // Prefetch the next positions or image, unless these positions have further channels.
    const int64_t prefetch_distance = is_dense || first + count < input.positions
                                          ? count * input.position_stride
                                          : input.channels;
    for (int64_t lane = 0, end; lane < kVirtualLanes; lane = end) {
      const int64_t extra_lane_count = count % kVirtualLanes,
                    depth = count / kVirtualLanes + (lane < extra_lane_count);
      end = !is_dense ? lane + 1 : lane < extra_lane_count ? extra_lane_count : kVirtualLanes;
      for_each_vector((end - lane) * input.channels, [&](int64_t i, auto extent) QOPS_LAMBDA {
        auto* const row = rows + lane * row_stride + i;
        auto total = first ? load(row) : Reducer::get_identity();
        QOPS_UNROLL
        for (int k = 0; k < kPositionsPerLane; ++k) {
          if (k == depth) break;
          const auto* source = x + ((first + lane + k * kVirtualLanes) * input.position_stride + i);
          prefetch_ahead(source, prefetch_distance * int64_t{sizeof *x});
          total = Reducer::combine(total, load_terms<Reducer>(source, extent));
        }
        store(row, total);
      });
    }
  }
  for_each_vector(input.channels, [&](int64_t c, auto extent) QOPS_LAMBDA {
    typename Reducer::Lanes lanes[kVirtualLanes];
    unroll_loop<kVirtualLanes>([&](int v)
                                   QOPS_LAMBDA { lanes[v] = load(rows + v * row_stride + c); });
    reduce_vectors<Reducer>(lanes);
    store(totals + c, subtract_zero_points(lanes[0], zero_point_sum), extent);
  });
}

void reduce_channels(const PooledChannels& channels, const PoolFormat& format, float* totals) {
  const auto zero_point_sum = static_cast<int32_t>(channels.positions * format.x_zero_point);
  visit_reducer<true>(format, [&]<class Reducer>(Reducer) QOPS_LAMBDA {
    (channels.position_stride == 1
         ? reduce_planar<Reducer>
         : reduce_channels_last<Reducer>)(channels, zero_point_sum, totals);
  });
}

void write_totals(const float* totals, int64_t count, float scale, const PoolFormat& format,
                  std::byte* out) {
  const auto compute_scaled_sums = [=](int64_t i, auto extent)
                                       QOPS_LAMBDA { return load(totals + i, extent) * scale; };
  format.out == DType::float32 ? write_averages<true>(out, count, format, compute_scaled_sums)
                               : write_averages<false>(out, count, format, compute_scaled_sums);
}

}  // namespace

const GlobalPoolKernels kGlobalPoolKernels = {reduce_channels, write_totals};

QOPS_TARGET_END
