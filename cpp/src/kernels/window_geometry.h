// The geometry of a sliding window along one spatial axis, shared by convolution and pooling.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/check.h"

namespace qops {

// The same_* modes pad so that the output extent is ceil(input extent / stride). An odd total puts
// the extra element after the input (same_upper) or before it (same_lower).
enum class AutoPad : uint8_t { none, same_upper, same_lower };

struct AxisPadding {
  int64_t before = 0, after = 0;
};

// Divides `total` padding elements between the two ends. AutoPad::none divides as same_lower.
inline AxisPadding split_padding(int64_t total, AutoPad auto_pad) {
  const int64_t before = auto_pad == AutoPad::same_upper ? total >> 1 : total - (total >> 1);
  return {before, total - before};
}

struct WindowAxis {
  int64_t kernel = 1, stride = 1, dilation = 1;

  bool operator==(const WindowAxis&) const = default;

  // The number of input positions from the first to the last tap of `output_count` adjacent
  // outputs.
  int64_t get_input_span(int64_t output_count = 1) const {
    return (output_count - 1) * stride + (kernel - 1) * dilation + 1;
  }

  // The number of whole windows in the padded input, which is 0 if the kernel does not fit.
  int64_t get_output_extent(int64_t input_extent, AxisPadding padding) const {
    const int64_t last_start = input_extent + padding.before + padding.after - get_input_span();
    return last_start < 0 ? 0 : last_start / stride + 1;
  }

  // Returns `explicit_padding` for AutoPad::none.
  AxisPadding resolve_padding(int64_t input_extent, AutoPad auto_pad,
                              AxisPadding explicit_padding) const {
    if (auto_pad == AutoPad::none) return explicit_padding;
    const int64_t total = get_input_span(ceil_div(input_extent, stride)) - input_extent;
    return split_padding(std::max<int64_t>(total, 0), auto_pad);
  }
};

}  // namespace qops
