#include "kernels/direct/direct_conv.h"

#include "simd/simd.h"

QOPS_TARGET_BEGIN
namespace {

// Computes all pixels of kChannels output channels from `first_channel`, kVectors at a time.
template <int kChannels, int kVectors>
void convolve_channels(const DirectConvTile& arguments, int64_t first_channel) {
  static_assert(kVectors * kLanes <= DirectConvTile::kPixelPadding);
  const DirectConvTile tile = arguments;
  const float* const weights = tile.weights + first_channel * tile.depth;
  for (int64_t pixel = 0; pixel < tile.pixel_count; pixel += kVectors * kLanes) {
    F32 accumulators[kChannels][kVectors];
    unroll_loop<kChannels * kVectors>([&](int i) QOPS_LAMBDA {
      accumulators[i / kVectors][i % kVectors] =
          tile.bias ? splat(tile.bias[first_channel + i / kVectors]) : F32{};
    });
    QOPS_NO_UNROLL
    for (int64_t k = 0; k < tile.depth; ++k) {
      const float* const x = launder_pointer(tile.x + pixel + tile.offsets[k]);
      F32 inputs[kVectors];
      unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
        F32 loaded = load(x + v * kLanes);
        if (kChannels > 1) keep_in_register(loaded);
        inputs[v] = loaded;
      });
      unroll_loop<kChannels>([&](int c) QOPS_LAMBDA {
        const F32 weight = splat(weights[c * tile.depth + k]);
        unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
          accumulators[c][v] = fma(inputs[v], weight, accumulators[c][v]);
        });
      });
    }
    unroll_loop<kChannels * kVectors>([&](int i) QOPS_LAMBDA {
      const int c = i / kVectors, v = i % kVectors;
      F32 sum = accumulators[c][v];
      keep_in_register(sum);
      store(tile.out + (first_channel + c) * tile.out_stride + pixel + v * kLanes,
            clamp(sum, splat(tile.clamp.min), splat(tile.clamp.max)));
    });
  }
}

void convolve(const DirectConvTile& tile) {
  constexpr std::array kKernelsByChannelCount = {convolve_channels<1, 8>, convolve_channels<2, 4>,
                                                 convolve_channels<3, 3>, convolve_channels<4, 3>};
  for (int64_t channel = 0; channel < tile.channel_count; channel += 4)
    kKernelsByChannelCount[std::min<int64_t>(tile.channel_count - channel, 4) - 1](tile, channel);
}

}  // namespace

const DirectConvKernels kDirectConvKernels = {convolve};

QOPS_TARGET_END
