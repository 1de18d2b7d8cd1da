// Copies the input pixels that a block of a convolution's output reads, in a kernel's operand type.
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/image.h"
#include "kernels/window_geometry.h"

namespace qops {

// The layout of a tile along one axis: spans of adjacent input positions, stored consecutively.
struct TileAxis {
  enum class Layout {
    // One span, from the first tap to the last.
    dense,
    // One span for each tap, which omits the gaps of a large dilation.
    by_tap,
    // Each output's taps in turn, which omits the gaps of a large stride too.
    by_output,
  };

  // Chooses the dense layout unless it is more than `max_overhead` times as large as the taps of
  // `max_output_count` outputs.
  TileAxis(const WindowAxis& window, int64_t max_output_count, int64_t max_overhead)
      : window(window),
        tap_span((max_output_count - 1) * window.stride + 1),
        layout(window.get_input_span(max_output_count) <=
                       max_overhead * window.kernel * max_output_count
                   ? Layout::dense
               : window.dilation > 1 && window.stride <= max_overhead ? Layout::by_tap
                                                                      : Layout::by_output) {}
  explicit TileAxis(const WindowAxis& window) : window(window) {}

  bool is_dense() const { return layout == Layout::dense; }
  int64_t get_extent(int64_t output_count) const {
    if (is_dense()) return window.get_input_span(output_count);
    return window.kernel * (layout == Layout::by_tap ? tap_span : output_count);
  }
  int64_t get_span_length(int64_t extent) const {
    return is_dense()                 ? extent
           : layout == Layout::by_tap ? tap_span
           : window.dilation == 1     ? window.kernel
                                      : 1;
  }
  // The distances in the tile between adjacent outputs and between adjacent taps.
  int64_t output_stride() const {
    return layout == Layout::by_output ? window.kernel : window.stride;
  }
  int64_t tap_stride() const {
    return is_dense() ? window.dilation : layout == Layout::by_tap ? tap_span : 1;
  }
  // The input position of tile index `i`, relative to the first tap.
  int64_t get_input_offset(int64_t i) const {
    if (is_dense()) return i;
    if (layout == Layout::by_tap) return i / tap_span * window.dilation + i % tap_span;
    return i / window.kernel * window.stride + i % window.kernel * window.dilation;
  }

  WindowAxis window;
  int64_t tap_span = 0;
  Layout layout = Layout::dense;
};

struct InputTile {
  // The vertical axis, then the horizontal axis.
  std::array<TileAxis, 2> axes;
  // The input position of the first tap, which may be in the padding.
  int64_t top, left;
  // The extents of the tile.
  int64_t height, width;
};

// Writes `tile` as contiguous pixels of `channel_count` elements, in rows `row_stride_bytes` apart.
void pack_input_tile(const GemmKernels& kernels, const Image& image, int64_t channel_count,
                     const InputTile& tile, std::byte* destination, int64_t row_stride_bytes);

}  // namespace qops
