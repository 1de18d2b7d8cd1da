#include "ops/depthwise/planar.h"

#include "base/parallel.h"
#include "kernels/depthwise/planar.h"

namespace qops {

bool supports_planar_depthwise(const std::array<WindowAxis, 2>& axes,
                               const std::array<int64_t, 4>& padding) {
  const auto [kernel, stride, dilation] = axes[0];
  const int64_t pad = kernel / 2;
  return axes[0] == axes[1] && (kernel == 3 || kernel == 5) && stride <= 2 && dilation == 1 &&
         padding == std::array{pad, pad, pad, pad};
}

void run_planar_depthwise(const Tensor& out, const Tensor& x, const float* weights,
                          const float* bias, int kernel, int stride, Clamp clamp) {
  if (out.size() == 0) return;
  const auto convolve = get_kernels<PlanarDepthwiseKernels>().convolve;
  const int64_t channels = x.dim(1), height = out.dim(2), plane_count = x.dim(0) * channels;
  uintptr_t input_begin = reinterpret_cast<uintptr_t>(x.data()), input_end = input_begin + 4;
  for (int axis = 0; axis < x.rank(); ++axis)
    (x.stride(axis) < 0 ? input_begin : input_end) += 4 * (x.dim(axis) - 1) * x.stride(axis);
  const auto convolve_rows = [&](int64_t plane, int64_t count, int64_t first_row, int64_t end_row) {
    const int64_t image = plane / channels, channel = plane % channels;
    convolve({.x = x.data<float>() + image * x.stride(0) + channel * x.stride(1),
              .out = out.data<float>() + image * out.stride(0) + channel * out.stride(1),
              .weights = weights + channel * kernel * kernel,
              .bias = bias ? bias + channel : nullptr,
              .plane_count = count,
              .height = x.dim(2),
              .width = x.dim(3),
              .out_width = out.dim(3),
              .x_plane_stride = x.stride(1),
              .x_row_stride = x.stride(2),
              .out_plane_stride = out.stride(1),
              .out_row_stride = out.stride(2),
              .first_row = first_row,
              .end_row = end_row,
              .clamp = clamp,
              .input_begin = input_begin,
              .input_end = input_end},
             kernel, stride);
  };
  const double row_nanoseconds = 0.012 * kernel * kernel * stride * round_up(out.dim(3), 16);
  // Ranges are aligned to planes, unless plane_count is too small to balance the threads.
  const auto convolve_range = [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t plane = begin / height, row = begin % height;
      const int64_t full_planes =
          row ? 0 : std::min((end - begin) / height, channels - plane % channels);
      const int64_t end_row = std::min(height, row + end - begin);
      convolve_rows(plane, std::max<int64_t>(full_planes, 1), row, end_row);
      begin += full_planes ? full_planes * height : end_row - row;
    }
  };
  parallel_for_ranges(plane_count * height, row_nanoseconds, convolve_range,
                      plane_count >= 16 ? height : 1);
}

}  // namespace qops
