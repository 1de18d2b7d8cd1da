#include "kernels/depthwise/integer_depthwise.h"

#include "kernels/gemm/accumulator_buffer.h"

QOPS_TARGET_BEGIN
namespace {

// Interleaves tile.span_width pixels from column `left` of the row group that starts at row `top`.
template <class Dot, int kVectors, class Extent>
QOPS_INLINE void interleave_rows(const DepthwiseTile& tile, int64_t top, int64_t left,
                                 int64_t channel, Extent extent, int32_t* destination) {
  const Image image = tile.image;
  const uint8_t sign_xor_mask = image.sign_xor_mask ^ Dot::kLhsOffset;
  alignas(kVectorBytes) uint8_t padding[kVectorBytes];
  std::memset(padding, image.padding_value, sizeof padding);
  const int64_t span_width = tile.span_width, first = std::clamp<int64_t>(-left, 0, span_width);
  const int64_t last = std::clamp<int64_t>(image.width - left, first, span_width);

  const uint8_t* pixels[Dot::kKr];
  int64_t pixel_strides[Dot::kKr];
  QOPS_UNROLL
  for (int i = 0; i < Dot::kKr; ++i) {
    const int64_t y = top + i * tile.row_dilation;
    const bool is_inside = y >= 0 && y < image.height;
    const int64_t offset =
        y * image.row_stride_bytes + (left + first) * image.pixel_stride_bytes + channel;
    pixels[i] = is_inside ? reinterpret_cast<const uint8_t*>(image.data) + offset : padding;
    pixel_strides[i] = is_inside ? image.pixel_stride_bytes : 0;
  }
  const auto store_pixel = [&](int64_t x, const std::array<I32, 4>& packed) QOPS_LAMBDA {
    QOPS_UNROLL
    for (int v = 0; v < kVectors; ++v)
      store(destination + x * kBlockColumns + v * kLanes, packed[v]);
  };
  const uint32_t padding_group =
      (image.padding_value ^ sign_xor_mask) * (Dot::kIsInt16 ? 0x00010001u : 0x01010101u);
  const I32 padding_vector = (I32)splat(padding_group);
  for (int64_t x = 0; x < first; ++x)
    store_pixel(x, {padding_vector, padding_vector, padding_vector, padding_vector});
  for (int64_t x = last; x < span_width; ++x)
    store_pixel(x, {padding_vector, padding_vector, padding_vector, padding_vector});
  for (int64_t x = first; x < last; ++x) {
    Bytes rows[Dot::kKr];
    QOPS_UNROLL
    for (int i = 0; i < Dot::kKr; ++i) {
      rows[i] = load_low_bytes<kVectors * kLanes>(pixels[i], extent) ^ sign_xor_mask;
    }
    store_pixel(x, interleave(rows));
    QOPS_UNROLL
    for (int i = 0; i < Dot::kKr; ++i) pixels[i] += pixel_strides[i];
  }
}

// Computes the tile's rows for one panel, kPixels at a time, from the packed input at `column`.
// Rows are `output_row_pixels` apart in `output`. A nonzero kTaps fixes the tap count, which keeps
// the weights in registers.
template <class Dot, int kVectors, int kPixels, int kTaps, class TileEpilogue>
[[gnu::noinline]] void convolve_rows(const DepthwiseTile& tile, int64_t column,
                                     int64_t output_row_pixels, const PackedRhs& panel,
                                     const Epilogue& epilogue, const OutputView& output) {
  using Row = std::array<typename Dot::Accumulator, kVectors>;
  const TileEpilogue write_row{epilogue, output, panel};
  const Row initial =
      load_initial_accumulators<typename Dot::Accumulator, kVectors>(epilogue, panel.first_column);
  const int64_t width = tile.width, pixel_stride = tile.packed_pixel_stride,
                tap_count = tile.tap_count;
  const int64_t* const tap_offsets = tile.tap_offsets;
  const int64_t prefetch_pixels = tile.row_count * output_row_pixels;
  for (int64_t row = 0; row < tile.row_count; ++row) {
    const int32_t* const packed =
        tile.packed_input + column + tile.rows[row].first_row_group * tile.row_group_stride;
    const int32_t* const weights = reinterpret_cast<const int32_t*>(panel.data) +
                                   tile.rows[row].shift_index * tap_count * kVectors * kLanes;
    const int64_t first_pixel = row * output_row_pixels;
    const auto load_tap_weights = [&](int64_t tap) QOPS_LAMBDA {
      std::array<I32, kVectors> tap_weights;
      unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
        I32 loaded = load(weights + (tap * kVectors + v) * kLanes);
        if (kTaps == 0) keep_in_register(loaded);
        tap_weights[v] = loaded;
      });
      return tap_weights;
    };
    std::array<I32, kVectors> resident_weights[std::max(kTaps, 1)];
    const int32_t* tap_inputs[std::max(kTaps, 1)];
    unroll_loop<kTaps>([&](int tap) QOPS_LAMBDA {
      resident_weights[tap] = load_tap_weights(tap);
      tap_inputs[tap] = packed + tap_offsets[tap];
    });
    for (int64_t next = 0; next < width; next += kPixels) {
      // The last iteration recomputes pixels rather than running past the row.
      const int64_t x = kPixels == 1 ? next : std::min(next, width - kPixels);
      Row accumulators[kPixels];
      unroll_loop<kPixels>([&](int p) QOPS_LAMBDA {
        unroll_loop<kVectors>([&](int v) QOPS_LAMBDA { accumulators[p][v] = initial[v]; });
      });
      const auto accumulate_tap = [&](const int32_t* input,
                                      const std::array<I32, kVectors>& tap_weights) QOPS_LAMBDA {
        unroll_loop<kPixels>([&](int p) QOPS_LAMBDA {
          const int32_t* pixel = launder_pointer(input + (x + p) * pixel_stride);
          unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
            accumulators[p][v] = Dot::multiply_accumulate(accumulators[p][v],
                                                          load(pixel + v * kLanes), tap_weights[v]);
          });
        });
      };
      if constexpr (kTaps > 0) {
        unroll_loop<kTaps>(
            [&](int tap) QOPS_LAMBDA { accumulate_tap(tap_inputs[tap], resident_weights[tap]); });
      } else {
        int64_t tap = 0;
        do accumulate_tap(packed + tap_offsets[tap], load_tap_weights(tap));
        while (++tap < tap_count);
        pin_accumulators(accumulators);
      }
      // Prefetches these pixels of the tile below, which this thread usually computes next.
      unroll_loop<kPixels>(
          [&](int p) QOPS_LAMBDA { write_row.prefetch(first_pixel + prefetch_pixels + x + p); });
      write_tile(write_row, first_pixel + x, accumulators);
    }
  }
}

template <class Dot, int kVectors, class TileEpilogue>
QOPS_INLINE auto choose_row_kernel(const DepthwiseTile& tile) {
  // The tap count of a 3x3 filter after its rows are packed into K groups: 3 for int8, 6 for int16.
  constexpr int kTaps3x3 = 3 * (Dot::kIsInt16 ? 2 : 1);
  if constexpr (kBuffersAccumulators ||
                std::is_same_v<TileEpilogue, RequantizeEpilogue<kVectors, false>>) {
    constexpr int kPixels = kBuffersAccumulators ? 1 : kBlockVectors / kVectors;
    if (tile.tap_count == kTaps3x3 && tile.width >= kPixels)
      return convolve_rows<Dot, kVectors, kPixels, kTaps3x3, TileEpilogue>;
  }
  if constexpr (!std::is_same_v<TileEpilogue, RequantizeF64Epilogue<I32, kVectors>>) {
    if (tile.width >= 4) return convolve_rows<Dot, kVectors, 4, 0, TileEpilogue>;
  }
  return convolve_rows<Dot, kVectors, 1, 0, TileEpilogue>;
}

// Computes the panels of one column block from its packed input.
template <class Dot, int kBlockWidth>
QOPS_INLINE void convolve_block(const DepthwiseTile& tile, const PackedRhs& block,
                                const Epilogue& epilogue, const OutputView& output) {
  for_each_panel<std::min(kBlockWidth, kPanelVectors)>(
      block, kKGroupBytes * tile.shift_count * tile.tap_count,
      [&](const PackedRhs& panel, auto vectors) QOPS_LAMBDA {
        constexpr int kVectors = decltype(vectors)::value;
        const int64_t column = panel.first_column - block.first_column;
        if constexpr (kBuffersAccumulators) {
          choose_row_kernel<Dot, kVectors, BufferedEpilogue<kVectors>>(tile)(
              tile, column, tile.width, panel, epilogue,
              {reinterpret_cast<std::byte*>(tile.accumulators + column)});
        } else {
          dispatch_epilogue<typename Dot::Accumulator, kVectors, false>(
              epilogue.kind, [&](auto epilogue_type) QOPS_LAMBDA {
                choose_row_kernel<Dot, kVectors, typename decltype(epilogue_type)::type>(tile)(
                    tile, column, tile.output_width, panel, epilogue, output);
              });
        }
      });
  if constexpr (kBuffersAccumulators) {
    const int64_t contiguous_rows = tile.width == tile.output_width ? tile.row_count : 1;
    for (int64_t row = 0; row < tile.row_count; row += contiguous_rows) {
      write_buffered_block<typename Dot::Accumulator, kBlockWidth>(
          tile.accumulators + row * tile.width * kBlockColumns, row * tile.output_width,
          contiguous_rows * tile.width, block, epilogue, output);
    }
  }
}

template <class Dot>
void convolve_tile(const DepthwiseTile& tile, const PackedRhs& weights, const Epilogue& epilogue,
                   const OutputView& output) {
  for_each_panel<kBlockVectors>(
      weights, kKGroupBytes * tile.shift_count * tile.tap_count,
      [&](const PackedRhs& block, auto width) QOPS_LAMBDA {
        constexpr int kBlockWidth = decltype(width)::value;
        for (int64_t row_group = 0; row_group < tile.row_group_count; ++row_group) {
          const int64_t top = tile.top + row_group * Dot::kKr * tile.row_dilation;
          for (int64_t span = 0; span < tile.span_count; ++span) {
            const int64_t left = tile.left + span * tile.span_stride;
            int32_t* const destination = tile.packed_input + row_group * tile.row_group_stride +
                                         span * tile.packed_span_stride;
            if (block.column_count == kBlockWidth * kLanes) {
              interleave_rows<Dot, kBlockWidth>(tile, top, left, block.first_column, FullVector{},
                                                destination);
            } else {
              interleave_rows<Dot, kBlockWidth>(tile, top, left, block.first_column,
                                                PartialVector{static_cast<int>(block.column_count)},
                                                destination);
            }
          }
        }
        convolve_block<Dot, kBlockWidth>(tile, block, epilogue, output);
      });
}

template <class Dot>
constexpr DepthwiseKernel kDepthwiseKernel = {Dot::kLayout, kBlockColumns, kBuffersAccumulators,
                                              convolve_tile<Dot>};

}  // namespace

const IntegerDepthwise kIntegerDepthwise = {kDepthwiseKernel<IntegerDot>,
                                            kDepthwiseKernel<PairDot>};

QOPS_TARGET_END
