#include "ops/resize/resize.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "kernels/movement/copy.h"
#include "kernels/resize/interpolate.h"
#include "ops/axes.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"
#include "ops/movement/indexing.h"

namespace qops {
namespace {

// Returns the position of output `index` in an input of `extent` elements. It is computed in
// float32, as in ONNX Runtime, so that both select the same nearest elements.
float compute_source_position(int64_t index, int64_t extent, const ResizedAxis& resized,
                              CoordinateRule rule) {
  const auto i = static_cast<float>(index), size = static_cast<float>(extent), last = size - 1;
  const float half_pixel_position = (i + 0.5f) / resized.scale - 0.5f;
  const auto interval_count = static_cast<float>(resized.extent - 1);
  switch (rule) {
    case CoordinateRule::half_pixel_symmetric:
      return size / 2 * (1 - static_cast<float>(resized.extent) / resized.length) +
             half_pixel_position;
    case CoordinateRule::pytorch_half_pixel:
      return resized.extent > 1 ? half_pixel_position : 0;
    case CoordinateRule::align_corners:
      return resized.extent > 1 ? i * last / interval_count : 0;
    case CoordinateRule::asymmetric:
      return i / resized.scale;
    case CoordinateRule::tf_half_pixel_for_nn:
      return (i + 0.5f) / resized.scale;
    case CoordinateRule::tf_crop_and_resize:
      if (resized.extent == 1) return 0.5f * (resized.start + resized.end) * last;
      return resized.start * last + i * (resized.end - resized.start) * last / interval_count;
    default:
      return half_pixel_position;
  }
}

// Returns compute_source_position clamped to [-1, extent], and -1 for NaN.
double compute_clamped_position(int64_t index, int64_t extent, const ResizedAxis& resized,
                                CoordinateRule rule) {
  const double position = compute_source_position(index, extent, resized, rule);
  return position > -1 ? std::min<double>(position, extent) : -1;
}

Tensor resize_nearest(const Tensor& x, const ResizedAxis& resized, const ResizeOptions& options) {
  const int64_t extent = x.dim(resized.axis);
  const Tensor indices = Tensor::empty(DType::int64, {resized.extent});
  for (int64_t i = 0; i < resized.extent; ++i) {
    const double p = compute_clamped_position(i, extent, resized, options.coordinates);
    const double candidates[] = {std::ceil(p - 0.5), std::floor(p + 0.5), std::floor(p),
                                 std::ceil(p)};
    const auto index = static_cast<int64_t>(candidates[static_cast<int>(options.nearest)]);
    indices.data<int64_t>()[i] = std::clamp<int64_t>(index, 0, extent - 1);
  }
  return gather(x, indices, resized.axis);
}

double compute_filter_weight(double distance, const ResizeOptions& options) {
  const double d = std::abs(distance), a = options.cubic_a;
  if (options.interpolation == Interpolation::linear) return std::max(1 - d, 0.0);
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? ((d - 5) * d + 8) * d * a - 4 * a : 0;
}

// The indices and weights, [outputs, taps], of the filter for one axis.
struct AxisFilter {
  AxisFilter(int64_t extent, const ResizedAxis& resized, const ResizeOptions& options) {
    const double filter_scale = options.antialias ? std::min(resized.scale, 1.0f) : 1;
    const double radius = options.interpolation == Interpolation::linear ? 1 : 2;
    const auto tap_radius = static_cast<int64_t>(std::ceil(radius / filter_scale));
    indices = Tensor::empty(DType::int64, {resized.extent, 2 * tap_radius});
    weights = Tensor::empty(DType::float32, indices.shape());
    for (int64_t i = 0; i < resized.extent; ++i) {
      const double position = compute_clamped_position(i, extent, resized, options.coordinates);
      const int64_t first = static_cast<int64_t>(std::floor(position)) + 1 - tap_radius;
      const auto compute_weight = [&](int64_t source) {
        const bool is_excluded = options.exclude_outside && (source < 0 || source >= extent);
        return is_excluded ? 0 : compute_filter_weight((source - position) * filter_scale, options);
      };
      double total = 0;
      for (int64_t t = 0; t < 2 * tap_radius; ++t) total += compute_weight(first + t);
      for (int64_t t = 0, tap_index = i * 2 * tap_radius; t < 2 * tap_radius; ++t, ++tap_index) {
        indices.data<int64_t>()[tap_index] = std::clamp<int64_t>(first + t, 0, extent - 1);
        weights.data<float>()[tap_index] =
            total != 0 ? static_cast<float>(compute_weight(first + t) / total) : 0;
      }
    }
  }

  FilterTaps get_taps(int64_t output) const {
    const int64_t count = indices.dim(1);
    return {indices.data<int64_t>() + output * count, weights.data<float>() + output * count,
            count};
  }

  Tensor indices, weights;
};

// Filters the innermost axis. Tiles of rows are transposed, so that vectors run across the rows.
void filter_rows(const Tensor& out, const Tensor& in, AxisSplit split, const AxisFilter& filter) {
  constexpr int64_t kItemSize = sizeof(float);
  const int64_t input_extent = split.extent, output_extent = filter.indices.dim(0);
  const int64_t height = std::min<int64_t>(split.outer, 32);
  const int thread_count =
      choose_thread_count(0.1 * static_cast<double>(in.size() + 2 * out.size()));
  const Scratch scratch(thread_count, (input_extent + output_extent) * height * kItemSize);
  const auto copy_matrix = get_kernels<CopyKernels>().copy;
  parallel_for(ceil_div(split.outer, height), thread_count, [&](int64_t task, int thread) {
    const int64_t top = task * height, rows = std::min(height, split.outer - top);
    std::byte *source = scratch.get(thread), *result = source + input_extent * height * kItemSize;
    copy_matrix({source, rows * kItemSize, kItemSize},
                {in.data() + top * input_extent * kItemSize, kItemSize, input_extent * kItemSize},
                input_extent, rows, kItemSize);
    get_kernels<InterpolateKernels>().blend_rows(reinterpret_cast<float*>(result),
                                                 reinterpret_cast<float*>(source),
                                                 filter.get_taps(0), output_extent, rows);
    copy_matrix(
        {out.data() + top * output_extent * kItemSize, output_extent * kItemSize, kItemSize},
        {result, kItemSize, rows * kItemSize}, rows, output_extent, kItemSize);
  });
}

Tensor resize_filtered(const Tensor& x, const ResizedAxis& resized, const ResizeOptions& options) {
  const Tensor in = make_dense(x);
  Tensor out = allocate_with_extent(in, resized.axis, resized.extent, DType::float32);
  const AxisSplit split = split_like_output(in, out, resized.axis);
  const AxisFilter filter(split.extent, resized, options);
  if (split.inner == 1) {
    filter_rows(out, in, split, filter);
    return out;
  }
  const auto blend_rows = get_kernels<InterpolateKernels>().blend_rows;
  const double nanoseconds_per_row = filter.indices.dim(1) * (1 + 0.04 * split.inner);
  parallel_for_ranges(
      split.outer * resized.extent, nanoseconds_per_row, [&](int64_t begin, int64_t end) {
        for (int64_t outer = begin / resized.extent; outer * resized.extent < end; ++outer) {
          const int64_t first = std::max(begin, outer * resized.extent);
          blend_rows(out.data<float>() + first * split.inner,
                     in.data<float>() + outer * split.extent * split.inner,
                     filter.get_taps(first - outer * resized.extent),
                     std::min(end, (outer + 1) * resized.extent) - first, split.inner);
        }
      });
  return out;
}

// Overwrites the parts of `out` that a crop takes from beyond the input.
void extrapolate(const Tensor& out, int64_t extent, const ResizedAxis& resized,
                 const Tensor& value) {
  for (int64_t i = 0; i < resized.extent; ++i) {
    const float position =
        compute_source_position(i, extent, resized, CoordinateRule::tf_crop_and_resize);
    if (!(position >= 0 && position <= extent - 1)) copy(out.sliced(resized.axis, i, 1), value);
  }
}

Tensor round_to_dtype(DType dtype, const Tensor& x) {
  if (dtype == DType::float32) return x;
  const Tensor rounded = unary({UnaryFunction::round}, x);
  if (!is_8bit(dtype)) return cast(rounded, dtype);
  const float low = dtype == DType::int8 ? -128 : 0;
  return cast(unary({UnaryFunction::clip, low, low + 255}, rounded), dtype);
}

}  // namespace

Tensor resize(const Tensor& x, std::vector<ResizedAxis> axes, const ResizeOptions& options) {
  Dims shape = x.shape();
  for (const ResizedAxis& resized : axes) shape[resized.axis] = resized.extent;
  if (multiply_extents(shape, 0, x.rank()) == 0) return Tensor::empty(x.dtype(), shape);
  require(x.size() > 0, "shape ", x.shape(), " has no elements to resize");
  std::erase_if(axes, [&](const ResizedAxis& resized) {
    return resized.scale == 1 && resized.extent == x.dim(resized.axis) && resized.start == 0 &&
           resized.end == 1;
  });
  if (axes.empty()) return x;
  // Downsample before upsampling, and resize the expensive inner axes while the array is smallest.
  // The order affects the rounding of an interpolation, which therefore treats later axes as inner
  // regardless of the strides.
  const bool is_nearest = options.interpolation == Interpolation::nearest;
  const auto get_sort_key = [&](const ResizedAxis& resized) {
    const int64_t nesting_rank =
        is_nearest ? std::abs(x.stride(resized.axis)) : x.rank() - resized.axis;
    return std::pair(resized.extent < x.dim(resized.axis) ? -1 - nesting_rank : nesting_rank,
                     resized.axis);
  };
  std::sort(axes.begin(), axes.end(),
            [&](const auto& a, const auto& b) { return get_sort_key(a) < get_sort_key(b); });

  Tensor result = is_nearest ? x : cast(x, DType::float32);
  for (const ResizedAxis& resized : axes) {
    result = is_nearest ? resize_nearest(result, resized, options)
                        : resize_filtered(result, resized, options);
  }
  if (!is_nearest) result = round_to_dtype(x.dtype(), result);
  if (options.coordinates == CoordinateRule::tf_crop_and_resize) {
    const Tensor value = round_to_dtype(x.dtype(), Tensor::scalar(options.extrapolation_value));
    for (const ResizedAxis& resized : axes)
      extrapolate(result, x.dim(resized.axis), resized, value);
  }
  return result;
}

}  // namespace qops
