// F(4x4, 3x3) on the points 0, 1, -1, 2, -2 and infinity. Each one-dimensional weight transform is
// scaled by 24 to make it an integer, so a sum is 576 times too large, modulo 2^32. Multiplying
// by the inverse of 9 and shifting by 6 recovers any sum under 2^25 exactly.
#include "kernels/gemm/microkernel.h"
#include "kernels/gemm/packing.h"
#include "kernels/winograd/tile_transforms.h"

QOPS_TARGET_BEGIN
namespace {

constexpr uint32_t kInverseOf9 = 0x38e38e39;

// The last factor would be 24, which overflows int16 in two dimensions; transform_products doubles
// it.
QOPS_INLINE std::array<U16, 6> transform_weights(U16 a, U16 b, U16 c) {
  return {6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c, 12 * c};
}

struct IntegerTransform {
  using Input = U16;
  using Product = U32;
  using Accumulator = I32;
  static constexpr bool kPrefetchesOutput = false;

  template <class Extent>
  static QOPS_INLINE U16 load_channels(const Image& image, const std::byte* pixel, int64_t channel,
                                       Extent extent) {
    const uint16_t sign_xor_mask = image.sign_xor_mask;
    return (U16)load_as_int16(reinterpret_cast<const uint8_t*>(pixel) + channel, extent) ^
           sign_xor_mask;
  }

  static QOPS_INLINE int64_t get_channel_offset(const WinogradBlock&, int64_t channel) {
    return 2 * channel;
  }

  static QOPS_INLINE std::array<U16, 6> transform_pixels(const U16 (&d)[6]) {
    const U16 even4 = d[4] - (d[2] << 2), odd4 = d[3] - (d[1] << 2);
    const U16 even = d[4] - d[2], odd = d[3] - d[1], odd2 = odd + odd;
    return {((d[0] - d[2]) << 2) + even, even4 + odd4, even4 - odd4, even + odd2, even - odd2,
            d[5] - d[3] - (odd << 2)};
  }

  // Subtracts 128 from every pixel, given product (1, 1): no other depends on a constant input.
  static QOPS_INLINE U16 center_product(U16 input) { return input - uint16_t{36 * 128}; }

  static QOPS_INLINE std::array<U32, 4> transform_products(const U32 (&m)[6]) {
    const U32 sum1 = m[1] + m[2], difference1 = m[1] - m[2];
    const U32 sum2 = m[3] + m[4], difference2 = m[3] - m[4];
    return {m[0] + sum1 + sum2, difference1 + (difference2 << 1), sum1 + (sum2 << 2),
            difference1 + (difference2 << 3) + (m[5] << 1)};
  }

  // The result includes the product of the weights and the 128 that center_product subtracts.
  template <int kVectors>
  static QOPS_INLINE std::array<I32, kVectors> load_initial(const WinogradBlock& block,
                                                            const Epilogue& epilogue,
                                                            const PackedRhs& panel) {
    auto initial = load_initial_accumulators<I32, kVectors>(epilogue, panel.first_column);
    unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
      initial[v] = subtract_product(initial[v], splat(-128),
                                    load(block.column_sums + panel.first_column + v * kLanes));
    });
    return initial;
  }

  static QOPS_INLINE I32 add_initial(U32 scaled_sum, I32 initial) {
    return wrapping_add((I32)(scaled_sum * kInverseOf9) >> 6, initial);
  }
};

void pack_weights(const PanelSource& source, std::byte* scratch, std::byte* panel) {
  pack_panel<PairDot>(source, scratch);
  const int64_t plane_size =
      source.k_group_count / 9 * ((source.column_count + kLanes - 1) / kLanes) * 2 * kLanes;
  for (int64_t i = 0; i < plane_size; i += 2 * kLanes) {
    const uint16_t* taps = reinterpret_cast<const uint16_t*>(scratch) + i;
    std::array<U16, 6> rows[3];
    QOPS_UNROLL
    for (int y = 0; y < 3; ++y) {
      const uint16_t* row = taps + 3 * y * plane_size;
      rows[y] = transform_weights(load(row), load(row + plane_size), load(row + 2 * plane_size));
    }
    QOPS_UNROLL
    for (int x = 0; x < 6; ++x) {
      const std::array<U16, 6> column = transform_weights(rows[0][x], rows[1][x], rows[2][x]);
      QOPS_UNROLL
      for (int y = 0; y < 6; ++y)
        store(reinterpret_cast<uint16_t*>(panel) + (6 * y + x) * plane_size + i, column[y]);
    }
  }
}

void multiply_tiles(const WinogradBlock& block, const PackedRhs& rhs, const Epilogue& epilogue,
                    const OutputView& output) {
  const int64_t k_group_count = (block.channel_count + 1) / 2, segment_offset = 0;
  for_each_panel(rhs, kKGroupBytes * kProductCount * k_group_count,
                 [&](const PackedRhs& panel, auto vectors) QOPS_LAMBDA {
                   constexpr int kVectors = decltype(vectors)::value;
                   const int64_t product_bytes = k_group_count * kVectors * kVectorBytes;
                   IndirectLhs lhs = {
                       block.inputs, block.input_tile_offsets, block.tile_count, &segment_offset, 1,
                       k_group_count};
                   PackedRhs weights = {panel.data, 0, kVectors * kLanes};
                   OutputView accumulators = {block.accumulators, 4 * kNr};
                   for (int product = 0; product < kProductCount; ++product) {
                     multiply_panel<PairDot, kVectors, RawEpilogue<I32, kVectors>, true>(
                         lhs, weights, epilogue, accumulators);
                     lhs.data += block.input_product_stride_bytes;
                     weights.data += product_bytes;
                     accumulators.data += block.accumulator_product_stride_bytes;
                   }
                   transform_outputs<IntegerTransform, kVectors>(block, panel, epilogue, output);
                 });
}

}  // namespace

const IntegerWinograd kIntegerWinograd = {
    {PairDot::kLayout, transform_inputs<IntegerTransform>, multiply_tiles}, pack_weights};

QOPS_TARGET_END
