#include "kernels/pool/global_pool.h"

#include "base/parallel.h"
#include "ops/movement/copy.h"
#include "ops/pool/pool.h"

namespace qops {
namespace {

// Returns x as [N, C, positions], with adjacent channels or adjacent positions.
Tensor flatten_positions(const Tensor& x) {
  const Dims shape = {x.dim(0), x.dim(1), x.size() / (x.dim(0) * x.dim(1))};
  const Tensor view = x.try_reshape(shape);
  if (view && (view.stride(2) == 1 || view.stride(1) == 1)) return view;
  return (x.stride(1) == 1 ? make_channels_last(x) : clone(x)).try_reshape(shape);
}

// Reduces any number of positions, in chunks whose totals are combined in float64.
void reduce_in_chunks(const GlobalPoolKernels& kernel, PooledChannels chunk,
                      const PoolFormat& format, float* totals) {
  if (chunk.positions <= kMaxPooledPositions) return kernel.reduce_channels(chunk, format, totals);
  double combined[kMaxPooledChannels];
  for (int64_t first_position = 0, positions = chunk.positions; first_position < positions;
       first_position += chunk.positions) {
    chunk.positions = std::min(kMaxPooledPositions, positions - first_position);
    kernel.reduce_channels(chunk, format, totals);
    chunk.x += chunk.positions * chunk.position_stride * get_element_bytes(format.x);
    for (int64_t c = 0; c < chunk.channels; ++c) {
      if (first_position > 0 && format.pooling == Pooling::average) {
        combined[c] += totals[c];
      } else if (first_position == 0 || totals[c] > combined[c] || totals[c] != totals[c]) {
        combined[c] = totals[c];
      }
    }
  }
  std::copy_n(combined, chunk.channels, totals);
}

}  // namespace

Tensor global_pool(const Tensor& input, const PoolFormat& format) {
  require(input.rank() >= 3, "x must be [N, C, ...] with a spatial axis, not ", input.shape());
  Dims shape = Dims::filled(input.rank(), 1);
  shape[0] = input.dim(0), shape[1] = input.dim(1);
  Tensor out = Tensor::empty(format.out, shape);
  if (out.size() == 0) return out;
  require(input.size() > 0, "x has nothing to pool: a spatial axis of shape ", input.shape(),
          " is empty");

  const Tensor x = flatten_positions(input);
  const int64_t positions = x.dim(2), item_size = x.item_size();
  const bool is_planar = x.stride(2) == 1;
  // If one stride spans the channels of all images, they form one span.
  const int64_t span_length = x.stride(0) == x.dim(1) * x.stride(1) ? out.size() : x.dim(1);
  const float scale = format.pooling == Pooling::max
                          ? 1
                          : format.compute_average_scale(static_cast<float>(positions));
  const GlobalPoolKernels& kernel = get_kernels<GlobalPoolKernels>();
  const auto pool_range = [&](int64_t begin, int64_t end) {
    for (int64_t count; begin < end; begin += count) {
      const int64_t image = begin / span_length, channel = begin % span_length;
      count = std::min({end - begin, span_length - channel, kMaxPooledChannels});
      const std::byte* first = x.data() + (image * x.stride(0) + channel * x.stride(1)) * item_size;
      alignas(kCacheLineBytes) float totals[kMaxPooledChannels];
      reduce_in_chunks(kernel, {first, count, positions, x.stride(1), x.stride(2)}, format, totals);
      kernel.write_totals(totals, count, scale, format, out.data() + begin * item_size);
    }
  };
  // Threads share neither a vector of planes nor a cache line of channels.
  const int64_t multiple =
      is_planar ? (positions < 1024 ? 16 : 1) : std::min(span_length, 256 / item_size);
  parallel_for_ranges(out.size(), 0.3 + 0.02 * static_cast<double>(positions), pool_range,
                      multiple);
  return out;
}

}  // namespace qops
