// The input of a convolution kernel.
#pragma once

#include <cstddef>
#include <cstdint>

namespace qops {

// One channels-last image. Every element outside it equals `padding_value`.
struct Image {
  const std::byte* data;
  int64_t height, width, row_stride_bytes, pixel_stride_bytes;
  // XORed into 8-bit elements, `padding_value` included, to make them uint8.
  uint8_t sign_xor_mask;
  uint8_t padding_value;

  int unsigned_zero_point() const { return padding_value ^ sign_xor_mask; }
};

}  // namespace qops
