// The two-dimensional input and output transforms, for either operand type.
//
// A Transform policy defines the Input and Product vector types, the one-dimensional
// transform_pixels and transform_products, and the conversions before and after them.
#pragma once

#include "kernels/gemm/epilogues.h"
#include "kernels/winograd/winograd.h"

QOPS_TARGET_BEGIN

constexpr int kTileInputs = WinogradTile::kInputSize, kTileOutputs = WinogradTile::kOutputSize;
constexpr int kProductCount = WinogradTile::kProductCount;

// Returns the address of input pixel (y, x) of `tile`, or block.padding_pixel outside the image.
QOPS_INLINE const std::byte* locate_pixel(const WinogradBlock& block, const WinogradTile& tile,
                                          int64_t y, int64_t x) {
  const Image& image = block.image;
  y += tile.top;
  x += tile.left;
  return uint64_t(y) < uint64_t(image.height) && uint64_t(x) < uint64_t(image.width)
             ? tile.image_data + y * image.row_stride_bytes + x * image.pixel_stride_bytes
             : block.padding_pixel;
}

QOPS_INLINE void locate_pixels(const WinogradBlock& block, const WinogradTile& tile,
                               const std::byte* (&pixels)[kTileInputs][kTileInputs]) {
  for (int y = 0; y < kTileInputs; ++y) {
    QOPS_UNROLL
    for (int x = 0; x < kTileInputs; ++x) pixels[y][x] = locate_pixel(block, tile, y, x);
  }
}

template <class Transform>
void transform_inputs(const WinogradBlock& shared_block) {
  using Input = typename Transform::Input;
  const WinogradBlock block = shared_block;
  const int64_t product_stride_bytes = block.input_product_stride_bytes;
  for (int64_t tile_index = 0; tile_index < block.tile_count; ++tile_index) {
    const std::byte* pixels[kTileInputs][kTileInputs];
    locate_pixels(block, block.tiles[tile_index], pixels);
    std::byte* const inputs = block.inputs + block.input_tile_offsets[tile_index];
    const auto transform_channels = [&](int64_t channel, auto extent) QOPS_LAMBDA {
      Input columns[kTileInputs][kTileInputs];
      QOPS_UNROLL
      for (int y = 0; y < kTileInputs; ++y) {
        Input row[kTileInputs];
        QOPS_UNROLL
        for (int x = 0; x < kTileInputs; ++x)
          row[x] = Transform::load_channels(block.image, pixels[y][x], channel, extent);
        const std::array<Input, kTileInputs> transformed = Transform::transform_pixels(row);
        QOPS_UNROLL
        for (int x = 0; x < kTileInputs; ++x) columns[x][y] = transformed[x];
      }
      std::byte* destination = inputs + Transform::get_channel_offset(block, channel);
      QOPS_UNROLL
      for (int x = 0; x < kTileInputs; ++x, destination += product_stride_bytes) {
        std::array<Input, kTileInputs> transformed = Transform::transform_pixels(columns[x]);
        if (x == 1) transformed[1] = Transform::center_product(transformed[1]);
        QOPS_UNROLL
        for (int y = 0; y < kTileInputs; ++y) {
          store(reinterpret_cast<ElementOf<Input>*>(launder_pointer(destination) +
                                                    kTileInputs * y * product_stride_bytes),
                transformed[y]);
        }
      }
    };
    for_each_vector<kElementCount<Input>>(block.channel_count, transform_channels);
  }
}

template <class Transform, int kVectors, class TileEpilogue>
[[gnu::noinline]] void write_tiles(const WinogradBlock& block, const PackedRhs& panel,
                                   const Epilogue& epilogue, const OutputView& output) {
  using Product = typename Transform::Product;
  using Row = std::array<typename Transform::Accumulator, kVectors>;
  const TileEpilogue write_row{epilogue, output, panel};
  const Row initial = Transform::template load_initial<kVectors>(block, epilogue, panel);
  const int64_t product_stride_bytes = block.accumulator_product_stride_bytes;
  for (int64_t tile_index = 0; tile_index < block.tile_count; ++tile_index) {
    const WinogradTile tile = block.tiles[tile_index];
    Product rows[kTileOutputs][kVectors][kTileInputs];
    QOPS_NO_UNROLL
    for (int x = 0; x < kTileInputs; ++x) {
      const std::byte* column =
          block.accumulators + x * product_stride_bytes + tile_index * kPanelVectors * kVectorBytes;
      QOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        Product products[kTileInputs];
        QOPS_UNROLL
        for (int y = 0; y < kTileInputs; ++y) {
          products[y] = load(reinterpret_cast<const ElementOf<Product>*>(
              column + kTileInputs * y * product_stride_bytes + v * kVectorBytes));
        }
        const std::array<Product, kTileOutputs> sums = Transform::transform_products(products);
        QOPS_UNROLL
        for (int y = 0; y < kTileOutputs; ++y) rows[y][v][x] = sums[y];
      }
    }
    const WinogradTile next_tile = block.tiles[std::min(tile_index + 1, block.tile_count - 1)];
    QOPS_NO_UNROLL
    for (int y = 0; y < tile.height; ++y) {
      if (Transform::kPrefetchesOutput && y < next_tile.height) {
        for (int x = 0; x < next_tile.width; ++x)
          write_row.prefetch(next_tile.first_pixel + y * block.output_width + x);
      }
      Row accumulators[kTileOutputs];
      unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
        const std::array<Product, kTileOutputs> sums = Transform::transform_products(rows[y][v]);
        unroll_loop<kTileOutputs>([&](int x) QOPS_LAMBDA {
          accumulators[x][v] = Transform::add_initial(sums[x], initial[v]);
        });
      });
      unroll_loop<kTileOutputs>([&](int x) QOPS_LAMBDA {
        if (x < tile.width)
          write_row(tile.first_pixel + y * block.output_width + x, accumulators[x]);
      });
    }
  }
}

// Transforms block.accumulators, which hold `panel`, and passes each output pixel to `epilogue`.
template <class Transform, int kVectors>
QOPS_INLINE void transform_outputs(const WinogradBlock& block, const PackedRhs& panel,
                                   const Epilogue& epilogue, const OutputView& output) {
  dispatch_epilogue<typename Transform::Accumulator, kVectors>(
      epilogue.kind, [&](auto epilogue_type) QOPS_LAMBDA {
        write_tiles<Transform, kVectors, typename decltype(epilogue_type)::type>(block, panel,
                                                                                 epilogue, output);
      });
}

QOPS_TARGET_END
