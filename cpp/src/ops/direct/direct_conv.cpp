#include "ops/direct/direct_conv.h"

#include <cstring>

#include "kernels/direct/direct_conv.h"
#include "kernels/movement/copy.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

// The maximum output channels per group: for a planar input, and for one that must be transposed.
constexpr int64_t kMaxPlanarChannels = 16, kMaxTransposedChannels = 4;
constexpr int64_t kMinOutputPixels = 128, kMinDepthwisePixels = 1024;
// The preferred element counts of an input tile, and of each of its planes.
constexpr int64_t kTileElements = 32 << 10, kPlaneElements = 3 << 10;
// Limits the elements in the bounding box of a window, which dilation enlarges.
constexpr double kMaxWindowElements = 64 << 10;

// A block of output pixels, and the padded input planes that it reads.
struct TileShape {
  TileShape(const ConvGeometry& geometry, int64_t output_height, int64_t output_width) {
    const auto& [vertical, horizontal] = geometry.axes;
    const int64_t halo_rows = vertical.get_input_span() - 1;
    const int64_t halo_columns = horizontal.get_input_span() - 1;
    const int64_t plane_elements =
        std::min(kPlaneElements, kTileElements * geometry.group_count / geometry.input_channels);
    const auto divide_evenly = [](int64_t extent, int64_t max_block) {
      return ceil_div(extent, ceil_div(extent, max_block));
    };
    // The kernel's pixel count per iteration divides this on AVX2 and on AVX-512.
    const int64_t multiple = geometry.output_channels > 2 * geometry.group_count ? 48 : 128;
    const int64_t max_width =
        std::max({2 * multiple, 2 * halo_columns, plane_elements / (3 * halo_rows + 1)});
    width = std::min(output_width, round_up(divide_evenly(output_width, max_width), multiple));
    row_stride = width + halo_columns;
    height = divide_evenly(output_height, std::max({int64_t{1}, 2 * halo_rows,
                                                    plane_elements / row_stride - halo_rows}));
    // An odd number of cache lines spreads the planes over the cache's sets.
    input_plane_stride = round_up((height + halo_rows) * row_stride, 16) | 16;
    output_plane_stride = round_up(height * row_stride, 16) + DirectConvTile::kPixelPadding;
  }

  int64_t height, width, row_stride, input_plane_stride, output_plane_stride;
};

// A float32 [channels, rows, columns] region. Strides count elements.
struct Region {
  float* data;
  std::array<int64_t, 3> strides;
};

Region get_region(const Tensor& images, int64_t image, int64_t channel, int64_t y, int64_t x) {
  return {images.data<float>() + image * images.stride(0) + channel * images.stride(1) +
              y * images.stride(2) + x * images.stride(3),
          {images.stride(1), images.stride(2), images.stride(3)}};
}

void copy_region(Region destination, Region source, std::array<int64_t, 3> extents) {
  const auto copy_matrix = get_kernels<CopyKernels>().copy;
  // The kernel is vectorized for adjacent destination columns, and transposes adjacent source rows.
  int outer = 0, rows = 1, columns = 2;
  if (extents[0] > 1 && destination.strides[0] == 1) {
    outer = 1, rows = 2, columns = 0;
  } else if (extents[0] > 1 && (source.strides[0] == 1 || extents[0] > extents[1])) {
    std::swap(outer, rows);
  }
  for (int64_t i = 0; i < extents[outer]; ++i) {
    const auto get_plane = [&](const Region& region) {
      return Plane{reinterpret_cast<std::byte*>(region.data + i * region.strides[outer]),
                   4 * region.strides[rows], 4 * region.strides[columns]};
    };
    copy_matrix(get_plane(destination), get_plane(source), extents[rows], extents[columns], 4);
  }
}

bool is_planar(const Tensor& x) { return x.stride(3) == 1; }

}  // namespace

bool DirectConv::supports(const ConvGeometry& geometry) {
  const auto& [vertical, horizontal] = geometry.axes;
  const double window_elements = double(geometry.input_channels / geometry.group_count) *
                                 double(vertical.get_input_span()) *
                                 double(horizontal.get_input_span());
  return vertical.stride == 1 && horizontal.stride == 1 && window_elements > 0 &&
         window_elements <= kMaxWindowElements &&
         geometry.output_channels <= kMaxPlanarChannels * geometry.group_count;
}

DirectConv::DirectConv(const Tensor& weight, const ConvGeometry& geometry)
    : geometry_(geometry), weights_(clone(cast(weight, DType::float32).permuted({0, 2, 3, 1}))) {}

bool DirectConv::is_profitable(const Tensor& x, const Dims& output_shape) const {
  const int64_t group_input_channels = geometry_.input_channels / geometry_.group_count;
  const int64_t group_output_channels = geometry_.output_channels / geometry_.group_count;
  const int64_t height = output_shape[2], width = output_shape[3];
  // The kernel also computes the halo columns between the rows of a tile.
  if (height * width < kMinOutputPixels || 2 * width < geometry_.axes[1].get_input_span())
    return false;
  if (geometry_.group_count > 1 && group_input_channels == 1)
    return is_planar(x) && height * width >= kMinDepthwisePixels;
  return group_output_channels <= kMaxTransposedChannels ||
         (is_planar(x) && group_output_channels <= group_input_channels);
}

void DirectConv::run(const Tensor& out, const Tensor& x, int64_t pad_top, int64_t pad_left,
                     const float* bias, Clamp clamp) const {
  const int64_t group_count = geometry_.group_count, depth = geometry_.depth();
  // A tile of one group would use a small part of each cache line of a channels-last array.
  if (group_count > 1 && !is_planar(out) && !out.is_contiguous()) {
    const Tensor planar_output = Tensor::empty(DType::float32, out.shape());
    run(planar_output, x, pad_top, pad_left, bias, clamp);
    return copy(out, planar_output);
  }
  const Tensor images = group_count > 1 && !is_planar(x) ? clone(x) : x;
  const int64_t group_input_channels = geometry_.input_channels / group_count;
  const int64_t group_output_channels = geometry_.output_channels / group_count;
  const WindowAxis vertical = geometry_.axes[0], horizontal = geometry_.axes[1];
  const TileShape tile(geometry_, out.dim(2), out.dim(3));

  const Tensor offsets = Tensor::empty(DType::int64, {depth});
  int64_t* offset = offsets.data<int64_t>();
  for (int64_t tap = 0; tap < geometry_.tap_count(); ++tap) {
    const int64_t tap_offset = tap / horizontal.kernel * vertical.dilation * tile.row_stride +
                               tap % horizontal.kernel * horizontal.dilation;
    for (int64_t c = 0; c < group_input_channels; ++c)
      *offset++ = c * tile.input_plane_stride + tap_offset;
  }

  const int64_t horizontal_block_count = ceil_div(out.dim(3), tile.width);
  const int64_t blocks_per_plane = horizontal_block_count * ceil_div(out.dim(2), tile.height);
  const int64_t input_elements =
      group_input_channels * tile.input_plane_stride + DirectConvTile::kPixelPadding;
  const auto convolve = get_kernels<DirectConvKernels>().convolve;
  const auto run_task = [&](int64_t task, float* input_tile) {
    const int64_t block = task % blocks_per_plane, group = task / blocks_per_plane % group_count;
    const int64_t image = task / blocks_per_plane / group_count;
    const int64_t row = block / horizontal_block_count * tile.height;
    const int64_t column = block % horizontal_block_count * tile.width;
    const int64_t height = std::min(tile.height, out.dim(2) - row);
    const int64_t width = std::min(tile.width, out.dim(3) - column);

    const int64_t top = row - pad_top, bottom = top + vertical.get_input_span(height);
    const int64_t left = column - pad_left, right = left + horizontal.get_input_span(width);
    const int64_t first_y = std::max<int64_t>(top, 0), end_y = std::min(bottom, x.dim(2));
    const int64_t first_x = std::max<int64_t>(left, 0), end_x = std::min(right, x.dim(3));
    if (first_y != top || end_y != bottom || first_x != left || end_x != right)
      std::memset(input_tile, 0, 4 * input_elements);
    if (first_y < end_y && first_x < end_x) {
      copy_region({input_tile + (first_y - top) * tile.row_stride + (first_x - left),
                   {tile.input_plane_stride, tile.row_stride, 1}},
                  get_region(images, image, group * group_input_channels, first_y, first_x),
                  {group_input_channels, end_y - first_y, end_x - first_x});
    }

    const int64_t channel = group * group_output_channels;
    float* const output_tile = input_tile + input_elements;
    convolve({input_tile, offsets.data<int64_t>(), weights_.data<float>() + channel * depth,
              bias ? bias + channel : nullptr, output_tile, depth, group_output_channels,
              (height - 1) * tile.row_stride + width, tile.output_plane_stride, clamp});
    copy_region(get_region(out, image, channel, row, column),
                {output_tile, {tile.output_plane_stride, tile.row_stride, 1}},
                {group_output_channels, height, width});
  };
  run_parallel_workers(
      out.dim(0) * group_count * blocks_per_plane,
      choose_thread_count(0.03 * double(out.size()) * double(depth + 8) + 0.1 * double(x.size())),
      4 * (input_elements + group_output_channels * tile.output_plane_stride), [&](Worker& worker) {
        // The kernel reads the gaps between rows and planes, and its results there are discarded.
        std::memset(worker.scratch, 0, 4 * input_elements);
        for (int64_t task; worker.claim_task(task);)
          run_task(task, reinterpret_cast<float*>(worker.scratch));
      });
}

}  // namespace qops
