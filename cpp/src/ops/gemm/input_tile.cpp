#include "ops/gemm/input_tile.h"

#include <cstring>

namespace qops {
namespace {

void fill_padding(const GemmLayout& layout, const Image& image, std::byte* destination,
                  int64_t count) {
  const int value = layout.is_float() ? 0 : image.unsigned_zero_point() ^ layout.lhs_offset;
  if (layout.operand_type == OperandType::int16) {
    std::fill_n(reinterpret_cast<int16_t*>(destination), count, static_cast<int16_t>(value));
  } else if (count) {
    std::memset(destination, value, count * layout.element_bytes());
  }
}

}  // namespace

void pack_input_tile(const GemmKernels& kernels, const Image& image, int64_t channel_count,
                     const InputTile& tile, std::byte* destination, int64_t row_stride_bytes) {
  const GemmLayout& layout = kernels.layout;
  const int64_t pixel_bytes = channel_count * layout.element_bytes();
  const int64_t source_pixel_bytes = channel_count * layout.source_element_bytes();
  const bool has_contiguous_pixels = image.pixel_stride_bytes == source_pixel_bytes;
  const auto convert_pixels = [&](std::byte* pixels, int64_t y, int64_t x, int64_t count) {
    kernels.convert_lhs(pixels,
                        image.data + y * image.row_stride_bytes + x * image.pixel_stride_bytes,
                        count * channel_count, image.sign_xor_mask);
  };
  // Packs `count` adjacent pixels of row `y`, from column `left`.
  const auto pack_span = [&](std::byte* pixels, int64_t y, int64_t left, int64_t count) {
    const int64_t first = std::clamp<int64_t>(-left, 0, count);
    const int64_t end = std::clamp<int64_t>(image.width - left, first, count);
    fill_padding(layout, image, pixels, first * channel_count);
    const int64_t pixels_per_call = has_contiguous_pixels ? end - first : 1;
    for (int64_t x = first; x < end; x += pixels_per_call)
      convert_pixels(pixels + x * pixel_bytes, y, left + x, pixels_per_call);
    fill_padding(layout, image, pixels + end * pixel_bytes, (count - end) * channel_count);
  };

  const auto& [vertical, horizontal] = tile.axes;
  const bool covers_full_rows = vertical.is_dense() && horizontal.is_dense() && tile.left == 0 &&
                                tile.width == image.width && tile.top >= 0 &&
                                tile.top + tile.height <= image.height;
  if (covers_full_rows && has_contiguous_pixels && row_stride_bytes == tile.width * pixel_bytes &&
      image.row_stride_bytes == tile.width * source_pixel_bytes) {
    return convert_pixels(destination, tile.top, 0, tile.height * tile.width);
  }
  const int64_t span_width = horizontal.get_span_length(tile.width);
  for (int64_t row = 0; row < tile.height; ++row, destination += row_stride_bytes) {
    const int64_t y = tile.top + vertical.get_input_offset(row);
    if (y < 0 || y >= image.height) {
      fill_padding(layout, image, destination, tile.width * channel_count);
      continue;
    }
    for (int64_t x = 0; x < tile.width; x += span_width)
      pack_span(destination + x * pixel_bytes, y, tile.left + horizontal.get_input_offset(x),
                span_width);
  }
}

}  // namespace qops
