#include "ops/detection/sampling.h"

#include <cmath>
#include <limits>
#include <tuple>
#include <vector>

#include "base/parallel.h"
#include "ops/axes.h"
#include "ops/movement/copy.h"
#include "ops/movement/indexing.h"

namespace qops {
namespace {

// With more channels than this, grid_sample() puts channels in the lanes instead of points.
constexpr int64_t kMaxPlanarChannels = 4;
// Bounds the time and memory for one region.
constexpr int64_t kMaxRoiSamplesPerAxis = 1 << 20;

// The taps of one region's bins along one axis.
class RoiAxis {
 public:
  RoiAxis(int64_t extent, int64_t stride, int64_t bin_count, const RoiAlignOptions& options)
      : extent_(extent), stride_(stride), bins_(bin_count), options_(options) {}

  void compute_taps(float first_edge, float second_edge) {
    const float shift = options_.is_half_pixel ? 0.5f : 0;
    const float start = first_edge * options_.spatial_scale - shift;
    const float size = second_edge * options_.spatial_scale - shift - start;
    const float bin_size = (options_.is_half_pixel ? size : std::max(size, 1.0f)) / bins_.size();
    const float sample_count =
        options_.sampling_ratio > 0 ? options_.sampling_ratio : std::ceil(bin_size);
    require(std::isfinite(size) && sample_count * bins_.size() <= kMaxRoiSamplesPerAxis,
            "the region from ", first_edge, " to ", second_edge,
            " must be finite and have at most ", kMaxRoiSamplesPerAxis, " samples along an axis");
    taps_.clear();
    for (size_t index = 0; index < bins_.size(); ++index) {
      Bin& bin = bins_[index] = {.first_tap = taps_.size(), .has_zero_sample = sample_count < 1};
      for (float sample = 0; sample < sample_count; ++sample) {
        const float position = start + index * bin_size + (sample + 0.5f) * bin_size / sample_count;
        add_sample(bin, position, options_.is_max_mode ? 1 : 1 / sample_count);
      }
    }
  }

  std::span<const AxisTap> get_taps(int64_t bin) const {
    return {taps_.data() + bins_[bin].first_tap, bins_[bin].tap_count};
  }
  // Whether the bin has no sample, or one outside the image.
  bool has_zero_sample(int64_t bin) const { return bins_[bin].has_zero_sample; }

 private:
  struct Bin {
    size_t first_tap, tap_count = 0;
    bool has_zero_sample;
  };

  void add_sample(Bin& bin, float position, float weight) {
    if (!(position >= -1 && position <= extent_)) {
      bin.has_zero_sample = true;
      return;
    }
    const int64_t low = std::min(static_cast<int64_t>(std::max(position, 0.0f)), extent_ - 1);
    const int64_t high = std::min(low + 1, extent_ - 1);
    const float fraction = high == low ? 0 : std::max(position, 0.0f) - low;
    add_tap(bin, {low * stride_, (1 - fraction) * weight});
    add_tap(bin, {high * stride_, fraction * weight});
  }

  // The samples of a bin share the taps of a pixel, so the image's extent bounds the tap count. An
  // average needs one tap with the total weight, and a maximum two with the extreme weights.
  void add_tap(Bin& bin, AxisTap tap) {
    // Positions are monotonic, so only the last three pixels' taps can match.
    AxisTap* matches[2] = {};
    for (AxisTap& recent : std::span(taps_).last(std::min<size_t>(bin.tap_count, 6))) {
      if (recent.offset == tap.offset) matches[matches[0] != nullptr] = &recent;
    }
    if (matches[0] && !options_.is_max_mode) {
      matches[0]->weight += tap.weight;
    } else if (matches[1]) {
      std::tie(matches[0]->weight, matches[1]->weight) =
          std::minmax({matches[0]->weight, matches[1]->weight, tap.weight});
    } else {
      taps_.push_back(tap);
      ++bin.tap_count;
    }
  }

  int64_t extent_, stride_;
  std::vector<Bin> bins_;
  std::vector<AxisTap> taps_;
  const RoiAlignOptions& options_;
};

float get_normalized_coordinate(int64_t index, int64_t extent, bool aligns_corners) {
  if (aligns_corners && extent == 1) return -1;
  return static_cast<float>(2 * index + 1 - extent) / static_cast<float>(extent - aligns_corners);
}

void write_affine_row(float* out, int64_t stride, const float* x, int64_t count, float slope,
                      float offset) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) out[i * stride] = slope * x[i] + offset;
}

}  // namespace

Tensor grid_sample(const Tensor& x, const Tensor& grid, GridSampleOptions options) {
  require_dtype(x, DType::float32, "x");
  require_dtype(grid, DType::float32, "grid");
  const int axis_count = x.rank() - 2;
  require(axis_count >= 1 && axis_count <= kMaxGridAxes, "x must have 1 to ", kMaxGridAxes,
          " spatial axes, not shape ", x.shape());
  require(grid.rank() == x.rank() && grid.dim(0) == x.dim(0) && grid.dim(-1) == axis_count,
          "grid of shape ", grid.shape(), " does not fit x of shape ", x.shape());
  const int64_t channel_count = x.dim(1), pixel_count = multiply_extents(x.shape(), 2, x.rank());
  Dims shape = grid.shape();
  shape.pop_back();
  shape.insert(1, channel_count);
  const bool is_channels_last = channel_count > kMaxPlanarChannels;
  Tensor out = (is_channels_last ? Tensor::empty_channels_last : Tensor::empty)(x.dtype(), shape);
  if (out.size() == 0) return out;
  const int64_t point_count = multiply_extents(shape, 2, shape.size());
  GridSampling layout = {.options = options,
                         .axis_count = axis_count,
                         .channel_count = channel_count,
                         .is_channels_last = is_channels_last,
                         .image_channel_stride = pixel_count,
                         .out_channel_stride = point_count};
  for (int axis = 0; axis < axis_count; ++axis) {
    require(pixel_count > 0 && pixel_count <= INT32_MAX && x.dim(-1 - axis) <= kMaxGridExtent,
            "x must have 1 to ", INT32_MAX, " pixels, and at most ", kMaxGridExtent,
            " along an axis, not shape ", x.shape());
    layout.extents[axis] = static_cast<int32_t>(x.dim(-1 - axis));
  }
  const Tensor images = is_channels_last ? make_channels_last(x) : make_contiguous(x);
  const Tensor points = make_contiguous(grid);
  const auto sample_grid = get_kernels<SamplingKernels>().sample_grid;
  const double nanoseconds_per_point = 6 + 0.3 * channel_count;
  parallel_for_ranges(
      x.dim(0) * point_count, nanoseconds_per_point, [&](int64_t begin, int64_t end) {
        GridSampling sampling = layout;
        for (int64_t image = begin / point_count; image * point_count < end; ++image) {
          const int64_t first = image * point_count;
          sampling.grid = points.data<float>() + first * axis_count;
          sampling.image = images.data<float>() + image * pixel_count * channel_count;
          sampling.out = out.data<float>() + first * channel_count;
          sample_grid(sampling, std::max(begin, first) - first, std::min(end - first, point_count));
        }
      });
  return out;
}

Tensor make_affine_grid(const Tensor& theta, const Dims& shape, bool aligns_corners) {
  require_dtype(theta, DType::float32, "theta");
  const int axis_count = shape.size() - 2;
  require(axis_count >= 1 && theta.shape() == Dims{shape[0], axis_count, axis_count + 1},
          "theta of shape ", theta.shape(), " does not fit size ", shape);
  Dims grid_shape = shape;
  grid_shape.erase(1);
  grid_shape.push_back(axis_count);
  Tensor out = Tensor::empty(DType::float32, grid_shape);
  if (out.size() == 0) return out;
  const Tensor matrices = make_contiguous(theta);
  const int64_t width = shape.back(), row_size = width * axis_count;
  const Tensor columns = Tensor::empty(DType::float32, {width});
  float* const x = columns.data<float>();
  for (int64_t i = 0; i < width; ++i) x[i] = get_normalized_coordinate(i, width, aligns_corners);
  parallel_for_ranges(out.size() / row_size, 0.5 * row_size, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      float coordinates[kMaxRank];
      int64_t image = row;
      for (int k = 1; k < axis_count; ++k) {
        const int64_t extent = shape[shape.size() - 1 - k];
        coordinates[k] = get_normalized_coordinate(image % extent, extent, aligns_corners);
        image /= extent;
      }
      for (int axis = 0; axis < axis_count; ++axis) {
        const float* factors =
            matrices.data<float>() + (image * axis_count + axis) * (axis_count + 1);
        const float slope = factors[0];
        float offset = factors[axis_count];
        for (int k = 1; k < axis_count; ++k) offset += factors[k] * coordinates[k];
        write_affine_row(out.data<float>() + row * row_size + axis, axis_count, x, width, slope,
                         offset);
      }
    }
  });
  return out;
}

Tensor roi_align(const Tensor& x, const Tensor& rois, const Tensor& batch_indices,
                 const RoiAlignOptions& options) {
  require_dtype(x, DType::float32, "x");
  require_dtype(rois, DType::float32, "rois");
  require(x.rank() == 4 && x.dim(2) > 0 && x.dim(3) > 0,
          "x must be [N, C, H, W] with at least one pixel, not ", x.shape());
  require(batch_indices.rank() == 1 && rois.shape() == Dims{batch_indices.size(), 4},
          "rois and batch_indices must be [regions, 4] and [regions], not ", rois.shape(), " and ",
          batch_indices.shape());
  const int64_t height = options.output_height, width = options.output_width;
  require(height > 0 && width > 0 && options.sampling_ratio >= 0, "output_height=", height,
          " and output_width=", width,
          " must be positive, and sampling_ratio=", options.sampling_ratio,
          " must not be negative");
  const int64_t channel_count = x.dim(1);
  Tensor out = Tensor::empty_channels_last(x.dtype(), {rois.dim(0), channel_count, height, width});
  if (out.size() == 0) return out;
  const Tensor image_indices = normalize_indices(batch_indices, x.dim(0));
  const Tensor images = make_channels_last(x), regions = make_contiguous(rois);
  const int64_t row_stride = x.dim(3) * channel_count, region_size = out.size() / rois.dim(0);
  const SamplingKernels& kernels = get_kernels<SamplingKernels>();
  parallel_for_ranges(rois.dim(0), 1.0 * region_size, [&](int64_t begin, int64_t end) {
    RoiAxis rows(x.dim(2), row_stride, height, options);
    RoiAxis columns(x.dim(3), channel_count, width, options);
    for (int64_t region = begin; region < end; ++region) {
      const float* corners = regions.data<float>() + 4 * region;
      rows.compute_taps(corners[1], corners[3]);
      columns.compute_taps(corners[0], corners[2]);
      const int64_t image_offset = image_indices.data<int64_t>()[region] * x.dim(2) * row_stride;
      RoiBin bin = {images.data<float>() + image_offset, out.data<float>() + region * region_size,
                    channel_count};
      for (int64_t row = 0; row < height; ++row) {
        for (int64_t column = 0; column < width; ++column, bin.out += channel_count) {
          bin.rows = rows.get_taps(row);
          bin.columns = columns.get_taps(column);
          if (options.is_max_mode) {
            const bool has_zero = rows.has_zero_sample(row) || columns.has_zero_sample(column);
            kernels.maximize_bin(bin, has_zero ? 0 : -std::numeric_limits<float>::infinity());
          } else {
            kernels.sum_bin(bin);
          }
        }
      }
    }
  });
  return out;
}

}  // namespace qops
