// F(4x4, 3x3) on the points 0, 5/8, -5/8, 3/2, -3/2 and infinity, which give under half the
// rounding error of the points 0, 1, -1, 2, -2 and infinity.
#include "kernels/gemm/accumulate.h"
#include "kernels/winograd/tile_transforms.h"

QOPS_TARGET_BEGIN
namespace {

constexpr float kInnerPoint = 0.625f, kOuterPoint = 1.5f;
// These four are exact.
constexpr float kInnerSquare = kInnerPoint * kInnerPoint, kOuterSquare = kOuterPoint * kOuterPoint;
constexpr float kSquareSum = kInnerSquare + kOuterSquare;
constexpr float kSquareProduct = kInnerSquare * kOuterSquare;

constexpr int kTapCount = 9, kSliceChannels = FloatWinograd::kSliceChannels;

// The transforms amplify by less than 2^15, so no sum of under 2^28 channels overflows.
constexpr float kMaxWeight = 0x1p20f, kMaxInput = 0x1p64f;
// An output's error is proportional to the largest input of its tile, not of its window. This
// limits the ratio of the two.
constexpr float kMaxTileToWindowRatio = 32;
// Weights of at most this many bits in fixed point can have exact direct sums.
constexpr int kFixedPointBits = 16;

QOPS_INLINE F32 add_multiple(F32 addend, float factor, F32 x) {
  return fma(splat(factor), x, addend);
}

// Evaluates the polynomial with coefficients g0, g1 and g2 at each interpolation point.
QOPS_INLINE std::array<F32, 6> transform_weights(F32 g0, F32 g1, F32 g2) {
  const F32 inner = add_multiple(g0, kInnerSquare, g2), outer = add_multiple(g0, kOuterSquare, g2);
  return {g0,
          add_multiple(inner, kInnerPoint, g1),
          add_multiple(inner, -kInnerPoint, g1),
          add_multiple(outer, kOuterPoint, g1),
          add_multiple(outer, -kOuterPoint, g1),
          g2};
}

// point^exponent over the Lagrange denominator of `point`, which is kInnerPoint or kOuterPoint.
constexpr float compute_output_factor(double point, int exponent) {
  double factor = 1 / (2 * point * point * (2 * point * point - kSquareSum));
  while (exponent-- > 0) factor *= point;
  return static_cast<float>(factor);
}

struct FloatTransform {
  using Input = F32;
  using Product = F32;
  using Accumulator = F32;
  static constexpr bool kPrefetchesOutput = true;

  template <class Extent>
  static QOPS_INLINE F32 load_channels(const Image&, const std::byte* pixel, int64_t channel,
                                       Extent extent) {
    return load(reinterpret_cast<const float*>(pixel) + channel, extent);
  }

  static QOPS_INLINE int64_t get_channel_offset(const WinogradBlock& block, int64_t channel) {
    return channel / kSliceChannels * kProductCount * block.input_product_stride_bytes +
           4 * (channel % kSliceChannels);
  }

  static QOPS_INLINE std::array<F32, 6> transform_pixels(const F32 (&d)[6]) {
    const F32 inner_even = add_multiple(d[4], -kOuterSquare, d[2]);
    const F32 inner_odd = add_multiple(d[3], -kOuterSquare, d[1]);
    const F32 outer_even = add_multiple(d[4], -kInnerSquare, d[2]);
    const F32 outer_odd = add_multiple(d[3], -kInnerSquare, d[1]);
    return {add_multiple(add_multiple(d[4], -kSquareSum, d[2]), kSquareProduct, d[0]),
            add_multiple(inner_even, kInnerPoint, inner_odd),
            add_multiple(inner_even, -kInnerPoint, inner_odd),
            add_multiple(outer_even, kOuterPoint, outer_odd),
            add_multiple(outer_even, -kOuterPoint, outer_odd),
            add_multiple(add_multiple(d[5], -kSquareSum, d[3]), kSquareProduct, d[1])};
  }

  static QOPS_INLINE F32 center_product(F32 input) { return input; }

  template <int kExponent>
  static QOPS_INLINE F32 combine_points(F32 inner, F32 outer) {
    constexpr float kInnerFactor = compute_output_factor(kInnerPoint, kExponent);
    constexpr float kOuterFactor = compute_output_factor(kOuterPoint, kExponent);
    return add_multiple(kOuterFactor * outer, kInnerFactor, inner);
  }

  static QOPS_INLINE std::array<F32, 4> transform_products(const F32 (&m)[6]) {
    const F32 inner_sum = m[1] + m[2], inner_difference = m[1] - m[2];
    const F32 outer_sum = m[3] + m[4], outer_difference = m[3] - m[4];
    return {add_multiple(combine_points<0>(inner_sum, outer_sum), 1 / kSquareProduct, m[0]),
            combine_points<1>(inner_difference, outer_difference),
            combine_points<2>(inner_sum, outer_sum),
            combine_points<3>(inner_difference, outer_difference) + m[5]};
  }

  template <int kVectors>
  static QOPS_INLINE std::array<F32, kVectors> load_initial(const WinogradBlock&,
                                                            const Epilogue& epilogue,
                                                            const PackedRhs& panel) {
    return load_initial_accumulators<F32, kVectors>(epilogue, panel.first_column);
  }

  static QOPS_INLINE F32 add_initial(F32 sum, F32 bias) { return sum + bias; }
};

// The bit pattern of abs(x), which orders magnitudes and puts NaN above infinity.
QOPS_INLINE I32 get_magnitude_bits(F32 x) { return (I32)abs(x); }

QOPS_INLINE float reduce_magnitude_bits(I32 bits) {
  return ((F32)reduce_lanes(bits, [](I32 a, I32 b) QOPS_LAMBDA { return max(a, b); }))[0];
}

// Returns the maximum of get_magnitude_bits over all channels of `pixels`, lane by lane.
template <int kCount>
QOPS_INLINE I32 find_max_magnitude_bits(const std::byte* const (&pixels)[kCount],
                                        int64_t channel_count) {
  I32 bits = {};
  for_each_vector(channel_count, [&](int64_t channel, auto extent) QOPS_LAMBDA {
    I32 vector_bits = {};
    unroll_loop<kCount>([&](int i) QOPS_LAMBDA {
      const F32 values = load(reinterpret_cast<const float*>(pixels[i]) + channel, extent);
      vector_bits = max(vector_bits, get_magnitude_bits(values));
    });
    bits = max(bits, vector_bits);
  });
  return bits;
}

bool accepts_tile(const WinogradBlock& block, const WinogradTile& tile) {
  const Image& image = block.image;
  // A window that is all padding must give exactly the bias.
  if (tile.top < -2 || tile.top + tile.height > image.height || tile.left < -2 ||
      tile.left + tile.width > image.width) {
    return false;
  }
  const std::byte* pixels[kTileInputs][kTileInputs];
  locate_pixels(block, tile, pixels);
  I32 tile_bits = {};
  for (const auto& row : pixels)
    tile_bits = max(tile_bits, find_max_magnitude_bits(row, block.channel_count));
  const float tile_magnitude = reduce_magnitude_bits(tile_bits);
  if (!(tile_magnitude <= kMaxInput)) return false;
  // Every window holds one of the four central pixels, or the image's nearest pixel to it.
  for (int y = 2; y < std::max(tile.height, 3); ++y) {
    for (int x = 2; x < std::max(tile.width, 3); ++x) {
      const std::byte* const center[] = {pixels[std::min<int64_t>(y, image.height - 1 - tile.top)]
                                               [std::min<int64_t>(x, image.width - 1 - tile.left)]};
      const float magnitude =
          reduce_magnitude_bits(find_max_magnitude_bits(center, block.channel_count));
      if (magnitude * kMaxTileToWindowRatio < tile_magnitude) return false;
    }
  }
  return true;
}

constexpr int get_weight_bytes(bool is_float16) { return is_float16 ? 2 : 4; }

// Loads the vector that starts at element `index` of `weights`.
QOPS_INLINE F32 load_weights(const std::byte* weights, int64_t index, bool is_float16) {
  return is_float16 ? load_float16(reinterpret_cast<const uint16_t*>(weights) + index)
                    : load(reinterpret_cast<const float*>(weights) + index);
}

// Calls body(tap, vector) for all of `weights`.
template <class Body>
QOPS_INLINE void for_each_weight_vector(const PackedRhs& weights, int64_t channel_count,
                                        bool is_float16, const Body& body) {
  int64_t index = 0;
  for (int64_t column = 0; column < weights.column_count; column += kNr) {
    const int64_t vectors = ceil_div(std::min<int64_t>(kNr, weights.column_count - column), kLanes);
    for (int tap = 0; tap < kTapCount; ++tap) {
      for (int64_t i = 0; i < channel_count * vectors; ++i, index += kLanes)
        body(tap, load_weights(weights.data, index, is_float16));
    }
  }
}

bool accepts_weights(const PackedRhs& weights, int64_t channel_count, bool is_float16) {
  I32 tap_bits[kTapCount] = {};
  for_each_weight_vector(weights, channel_count, is_float16, [&](int tap, F32 values) QOPS_LAMBDA {
    tap_bits[tap] = max(tap_bits[tap], get_magnitude_bits(values));
  });
  float max_magnitude = 0;
  for (const I32& bits : tap_bits) {
    // Where a tap is zero in every filter, as in a causal layer, its pixel must not affect
    // rounding.
    const float magnitude = reduce_magnitude_bits(bits);
    if (!(magnitude > 0 && magnitude <= kMaxWeight)) return false;
    max_magnitude = std::max(max_magnitude, magnitude);
  }
  // Adding `shift` rounds a magnitude to kFixedPointBits, counted from the largest one's top bit.
  const F32 shift = (F32)((I32)splat(max_magnitude) & 0x7f800000) * (1 << (24 - kFixedPointBits));
  I32 is_rounded = {};
  for_each_weight_vector(weights, channel_count, is_float16, [&](int, F32 values) QOPS_LAMBDA {
    is_rounded |= abs(values) + shift - shift != abs(values);
  });
  return is_any_lane_set(is_rounded);
}

// One row of products' weights for one channel slice of a panel, as [product][channel][column].
using WeightRow = F32[kTileInputs][kSliceChannels * kPanelVectors];

// Transforms `vector_count` vectors of each tap. The taps are `tap_stride` elements apart.
template <int kRow, bool kIsFloat16>
void transform_weight_row(const std::byte* taps, int64_t tap_stride, int64_t vector_count,
                          WeightRow& row) {
  for (int64_t i = 0; i < vector_count; ++i, taps += kLanes * get_weight_bytes(kIsFloat16)) {
    const auto load_tap = [&](int tap) QOPS_LAMBDA {
      return load_weights(taps, tap * tap_stride, kIsFloat16);
    };
    F32 columns[3];
    unroll_loop<3>([&](int x) QOPS_LAMBDA {
      columns[x] = transform_weights(load_tap(x), load_tap(3 + x), load_tap(6 + x))[kRow];
    });
    const std::array<F32, 6> transformed = transform_weights(columns[0], columns[1], columns[2]);
    unroll_loop<kTileInputs>([&](int x) QOPS_LAMBDA { row[x][i] = transformed[x]; });
  }
}

template <bool kIsFloat16>
constexpr std::array<void (*)(const std::byte*, int64_t, int64_t, WeightRow&), kTileInputs>
list_row_transforms() {
  return {transform_weight_row<0, kIsFloat16>, transform_weight_row<1, kIsFloat16>,
          transform_weight_row<2, kIsFloat16>, transform_weight_row<3, kIsFloat16>,
          transform_weight_row<4, kIsFloat16>, transform_weight_row<5, kIsFloat16>};
}

// Indexed by WinogradBlock::has_float16_weights, and then by the row of products.
constexpr std::array kRowTransforms = {list_row_transforms<false>(), list_row_transforms<true>()};

// The operands of one product for one channel slice of a panel.
struct SliceProduct {
  const std::byte *inputs, *weights;
  float* accumulators;
  int64_t channel_count;
  bool is_first_slice;
};

// Adds the slice's partial sums to the accumulators of `tile_count` tiles, up to kRows at a time.
template <int kVectors, int kRows = kMr>
QOPS_INLINE void multiply_slice(SliceProduct slice, int64_t tile_count) {
  int64_t row_offsets[kRows];
  unroll_loop<kRows>([&](int r) QOPS_LAMBDA { row_offsets[r] = 4 * r * kSliceChannels; });
  for (; tile_count >= kRows; tile_count -= kRows) {
    std::array<F32, kVectors> partial_sums[kRows] = {};
    const std::byte *inputs = slice.inputs, *weights = slice.weights;
    const std::byte* const inputs_end = inputs + 4 * slice.channel_count;
    do accumulate_k_group<FloatDot>(partial_sums, inputs, row_offsets, weights);
    while ((inputs += 4) != inputs_end);
    pin_accumulators(partial_sums);
    const auto for_each_sum = [&](const auto& body) QOPS_LAMBDA {
      unroll_loop<kRows * kVectors>([&](int i) QOPS_LAMBDA {
        const int r = i / kVectors, v = i % kVectors;
        body(slice.accumulators + r * kNr + v * kLanes, partial_sums[r][v]);
      });
    };
    if (slice.is_first_slice) {
      for_each_sum([](float* total, F32 sum) QOPS_LAMBDA { store(total, sum); });
    } else {
      for_each_sum([](float* total, F32 sum) QOPS_LAMBDA { store(total, load(total) + sum); });
    }
    slice.inputs += 4 * kRows * kSliceChannels;
    slice.accumulators += kRows * kNr;
  }
  if constexpr (kRows > 1) multiply_slice<kVectors, std::max(kRows - 2, 1)>(slice, tile_count);
}

// Fills block.accumulators for `panel`.
template <int kVectors>
[[gnu::noinline]] void multiply_panel(const WinogradBlock& block, const PackedRhs& panel) {
  const auto& row_transforms = kRowTransforms[block.has_float16_weights];
  const int64_t weight_bytes = get_weight_bytes(block.has_float16_weights);
  constexpr int kWidth = kVectors * kLanes;
  const int64_t tap_stride = block.channel_count * kWidth;
  const std::byte* inputs = block.inputs;
  WeightRow weight_row;
  for (int64_t channel = 0, end; channel < block.channel_count; channel = end) {
    end = std::min(channel + kSliceChannels, block.channel_count);
    // The next slice of this panel, or the first slice of the next panel.
    const int64_t next_slice = end < block.channel_count ? end * kWidth : kTapCount * tap_stride;
    for (int product = 0; product < kProductCount; ++product) {
      if (product % kTileInputs == 0) {
        row_transforms[product / kTileInputs](panel.data + weight_bytes * channel * kWidth,
                                              tap_stride, (end - channel) * kVectors, weight_row);
      }
      // Each product prefetches a quarter of one tap.
      constexpr int kQuarter = kSliceChannels * kWidth / 4;
      const int64_t prefetch_offset =
          next_slice + product / 4 * tap_stride + product % 4 * kQuarter;
      unroll_loop<4 * kQuarter / 64>([&](int line) QOPS_LAMBDA {
        prefetch_ahead<false, 2>(panel.data, weight_bytes * prefetch_offset + 64 * line);
      });
      std::byte* const accumulators =
          block.accumulators + product * block.accumulator_product_stride_bytes;
      multiply_slice<kVectors>(
          {inputs, reinterpret_cast<const std::byte*>(weight_row[product % kTileInputs]),
           reinterpret_cast<float*>(accumulators), end - channel, channel == 0},
          block.tile_count);
      inputs += block.input_product_stride_bytes;
    }
  }
}

void multiply_tiles(const WinogradBlock& block, const PackedRhs& weights, const Epilogue& epilogue,
                    const OutputView& output) {
  for_each_panel(weights,
                 get_weight_bytes(block.has_float16_weights) * kTapCount * block.channel_count,
                 [&](const PackedRhs& panel, auto vectors) QOPS_LAMBDA {
                   constexpr int kVectors = decltype(vectors)::value;
                   multiply_panel<kVectors>(block, panel);
                   transform_outputs<FloatTransform, kVectors>(block, panel, epilogue, output);
                 });
}

}  // namespace

const FloatWinograd kFloatWinograd = {
    {FloatDot::kLayout, transform_inputs<FloatTransform>, multiply_tiles},
    accepts_weights,
    accepts_tile};

QOPS_TARGET_END
