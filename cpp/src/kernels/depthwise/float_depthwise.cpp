#include "kernels/depthwise/float_depthwise.h"

#include "kernels/gemm/epilogues.h"

QOPS_TARGET_BEGIN
namespace {

constexpr int kGroupPixels = DepthwiseRow::kGroupPixels;

// A segment is the consecutive taps that share their loads: a kernel row, or a single tap. The
// pixel table lists `length` pixels, `pixel_stride` apart, for each segment.
struct SegmentShape {
  int64_t taps, length, pixel_stride;
};

// Fills row.pixel_table for the group whose first tap is in input column `left`.
[[gnu::noinline]] void fill_pixel_table(const DepthwiseRow& row, int64_t left, SegmentShape shape) {
  const Image image = row.image;
  const float* const padding_pixel = row.padding_pixel;
  const float** entry = row.pixel_table;
  for (int64_t kernel_row = 0; kernel_row < row.vertical.kernel; ++kernel_row) {
    const int64_t y = row.top + kernel_row * row.vertical.dilation;
    const uint64_t width = uint64_t(y) < uint64_t(image.height) ? image.width : 0;
    for (int64_t tap = 0; tap < row.horizontal.kernel; tap += shape.taps) {
      int64_t x = left + tap * row.horizontal.dilation;
      QOPS_NO_UNROLL
      for (int64_t i = 0; i < shape.length; ++i, x += shape.pixel_stride) {
        *entry++ = uint64_t(x) < width
                       ? reinterpret_cast<const float*>(image.data + y * image.row_stride_bytes +
                                                        x * image.pixel_stride_bytes)
                       : padding_pixel;
      }
    }
  }
}

// Applies all of `epilogue` to one vector of channels of `pixel_count` pixels.
[[gnu::noinline]] void write_pixels(const F32* accumulators, int64_t first_pixel,
                                    int64_t pixel_count, const PackedRhs& channels,
                                    const Epilogue& epilogue, const OutputView& output) {
  const FloatEpilogue<F32, 1> write_pixel(epilogue, output, channels);
  for (int64_t i = 0; i < pixel_count; ++i) write_pixel(first_pixel + i, {accumulators[i]});
}

// Each segment has kTaps adjacent taps, and adjacent outputs are kStride entries apart in its part
// of the table. With one tap, that holds for any window.
template <int kTaps, int kStride, class Extent>
void convolve_groups(const DepthwiseRow& row, const Epilogue& epilogue, const OutputView& output) {
  constexpr int kLength = (kGroupPixels - 1) * kStride + kTaps;
  constexpr bool kIsFull = std::is_same_v<Extent, FullVector>;
  const int64_t channel_count = row.channel_count, stride = row.horizontal.stride;
  const SegmentShape shape = {kTaps, kLength, kTaps == 1 ? stride : 1};
  Extent extent = {};
  if constexpr (!kIsFull) extent.count = static_cast<int>(channel_count);
  const float* const* const table = row.pixel_table;
  const float* const* const table_end =
      table + row.vertical.kernel * (row.horizontal.kernel / kTaps) * kLength;
  const float* const bias = static_cast<const float*>(epilogue.initial_accumulators);
  const bool only_clamps = kIsFull && epilogue.scale == 1 && epilogue.divisor == 1 &&
                           !output.residual && !output.row_indices;
  const int64_t output_stride_bytes = output.row_stride_bytes;
  const int64_t group_span = row.horizontal.get_input_span(kGroupPixels);
  const bool are_rows_inside =
      row.top >= 0 && row.top + row.vertical.get_input_span(1) <= row.image.height;

  // While groups have no padding, the table is reused with this offset, in elements.
  int64_t table_offset = 0;
  bool was_inside = false;
  for (int64_t x = 0; x < row.width; x += kGroupPixels) {
    const int64_t left = row.left + x * stride;
    const bool is_inside = are_rows_inside && left >= 0 && left + group_span <= row.image.width;
    if (std::exchange(was_inside, is_inside) && is_inside) {
      table_offset += kGroupPixels * stride * (row.image.pixel_stride_bytes / 4);
    } else {
      table_offset = 0;
      fill_pixel_table(row, left, shape);
    }
    const int64_t pixel_count = std::min<int64_t>(kGroupPixels, row.width - x);
    for (int64_t next = 0; next < channel_count; next += kLanes) {
      // The last iteration recomputes channels rather than running past the pixel.
      const int64_t channel = kIsFull ? std::min(next, channel_count - kLanes) : 0;
      std::array<F32, 1> accumulators[kGroupPixels];
      const F32 initial = bias ? load(bias + channel) : F32{};
      unroll_loop<kGroupPixels>([&](int p) QOPS_LAMBDA { accumulators[p][0] = initial; });
      const float* weights = row.weights + channel;
      const float* const* pixels = table;
      const int64_t offset = table_offset + channel;
      do {
        F32 tap_weights[kTaps];
        unroll_loop<kTaps>([&](int tap) QOPS_LAMBDA {
          tap_weights[tap] = load(weights, extent);
          weights += channel_count;
        });
        unroll_loop<kLength>([&](int i) QOPS_LAMBDA {
          F32 input = load(pixels[i] + offset, extent);
          if (kTaps > 1) keep_in_register(input);
          unroll_loop<kTaps>([&](int tap) QOPS_LAMBDA {
            const int p = (i - tap) / kStride;
            if (i >= tap && (i - tap) % kStride == 0 && p < kGroupPixels)
              accumulators[p][0] = fma(input, tap_weights[tap], accumulators[p][0]);
          });
        });
      } while ((pixels += kLength) != table_end);
      pin_accumulators(accumulators);

      // The hardware prefetcher cannot follow this many strided streams. Each iteration prefetches
      // one slice of the next group's output, and of the input rows that no earlier row has read.
      constexpr int kLineCount = kGroupPixels * kVectorBytes / 64;
      const int64_t byte_offset = 4 * kGroupPixels * next;
      unroll_loop<kLineCount>([&](int line) QOPS_LAMBDA {
        prefetch_ahead<true>(output.data,
                             (x + kGroupPixels) * output_stride_bytes + byte_offset + 64 * line);
      });
      if constexpr (kTaps > 1) {
        unroll_loop<kStride * kStride * kLineCount>([&](int i) QOPS_LAMBDA {
          const int segment = i / (kStride * kLineCount), line = i % (kStride * kLineCount);
          if (segment < row.vertical.kernel)
            prefetch_ahead(table_end[-1 - segment * kLength],
                           4 * (table_offset + channel_count) + kStride * byte_offset + 64 * line);
        });
      }

      if (only_clamps) {
        const F32 low = splat(epilogue.clamp.min), high = splat(epilogue.clamp.max);
        std::byte* destination = output.data + x * output_stride_bytes + 4 * channel;
        unroll_loop<kGroupPixels>([&](int p) QOPS_LAMBDA {
          if (p >= pixel_count) return;
          store(reinterpret_cast<float*>(destination), clamp(accumulators[p][0], low, high));
          destination = launder_pointer(destination + output_stride_bytes);
        });
      } else {
        F32 buffer[kGroupPixels];
        unroll_loop<kGroupPixels>([&](int p) QOPS_LAMBDA { buffer[p] = accumulators[p][0]; });
        write_pixels(buffer, x, pixel_count, {nullptr, channel, kIsFull ? kLanes : channel_count},
                     epilogue, output);
      }
    }
  }
}

auto choose_kernel(const DepthwiseRow& row) {
  if (row.channel_count < kLanes) return convolve_groups<1, 1, PartialVector>;
  if (row.horizontal == WindowAxis{3, 1, 1}) return convolve_groups<3, 1, FullVector>;
  if (row.horizontal == WindowAxis{3, 2, 1}) return convolve_groups<3, 2, FullVector>;
  if (row.horizontal == WindowAxis{5, 1, 1}) return convolve_groups<5, 1, FullVector>;
  if (row.horizontal == WindowAxis{5, 2, 1}) return convolve_groups<5, 2, FullVector>;
  if (row.horizontal == WindowAxis{7, 1, 1}) return convolve_groups<7, 1, FullVector>;
  return convolve_groups<1, 1, FullVector>;
}

void convolve_row(const DepthwiseRow& row, const Epilogue& epilogue, const OutputView& output) {
  choose_kernel(row)(row, epilogue, output);
}

}  // namespace

const FloatDepthwise kFloatDepthwise = {convolve_row};

QOPS_TARGET_END
