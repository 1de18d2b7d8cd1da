#include "kernels/pool/window_pool.h"

#include "base/parallel.h"
#include "kernels/movement/copy.h"
#include "ops/movement/copy.h"
#include "ops/pool/pool.h"

namespace qops {
namespace {

constexpr int64_t kMaxParameter = INT32_MAX;
// The largest count of 8-bit values whose sum always fits int32.
constexpr int64_t kMaxQuantizedWindowSize = 1 << 23;
constexpr int64_t kLineBytes = 8 << 10;
// The limits within which pool_small_planes is faster than pool_in_tiles.
constexpr int64_t kMinTransposedPlanes = 16, kMaxSmallPlaneWidth = 24, kMaxSmallPlaneSize = 1024;

int64_t get_entry(const Dims& list, int index, int64_t default_value) {
  return list.empty() ? default_value : list[index];
}

void validate_list(const Dims& list, int size, int64_t min_value, const char* name) {
  require(list.empty() || list.size() == size, name, " must have ", size, " entries, not ", list);
  for (int64_t value : list) {
    require(value >= min_value && value <= kMaxParameter, name, " must be from ", min_value, " to ",
            kMaxParameter, ", not ", list);
  }
}

// Leaves `input` and `output` unset.
PoolAxis make_axis(const PoolGeometry& geometry, int index) {
  PoolAxis axis = {{geometry.kernel[index], get_entry(geometry.strides, index, 1),
                    get_entry(geometry.dilations, index, 1)}};
  axis.padding = {get_entry(geometry.pads, index, 0),
                  get_entry(geometry.pads, index + geometry.kernel.size(), 0)};
  return axis;
}

bool covers_input(const PoolAxis& axis) {
  return axis.kernel == axis.input && axis.get_input_span() == axis.input &&
         axis.padding.before == 0 && axis.padding.after == 0;
}

bool has_channels_innermost(const Tensor& x) {
  return x.dim(1) > 1 && x.stride(1) == 1 && !x.is_contiguous();
}

// Returns `x` if its rows are dense, and otherwise a copy.
Tensor make_rows_dense(const Tensor& x) {
  const bool is_channels_last = has_channels_innermost(x);
  if (x.dim(-1) == 1 || x.stride(-1) == (is_channels_last ? x.dim(1) : 1)) return x;
  return is_channels_last ? make_channels_last(x) : clone(x);
}

// Splits the output into tiles whose line buffers stay in L1.
struct Tiling {
  Tiling(const WindowPool& pool, int64_t row_count) {
    const PoolAxis& width = pool.width;
    const int64_t lane_bytes =
        pool.format.pooling == Pooling::max ? get_element_bytes(pool.format.x) : 4;
    const int64_t pixel_bytes = pool.inner * lane_bytes;
    const int64_t max_columns =
        std::max<int64_t>(kLineBytes / pixel_bytes / width.stride, width.stride <= 2 ? 8 : 1);
    columns = ceil_div(width.output, ceil_div(width.output, max_columns));
    strip_count = ceil_div(width.output, columns);
    const int64_t last_start = (columns - 1) * width.stride;
    const int64_t span = last_start + std::min(width.get_input_span(), width.input + last_start);
    line_bytes =
        round_up(multiply_sizes(span, pixel_bytes), kCacheLineBytes) + kPoolLinePaddingBytes;
    line_count =
        std::clamp<int64_t>(kLineBytes / line_bytes, 1, std::min(row_count, kMaxPoolLines));
    scratch_bytes = multiply_sizes(line_count + 2, line_bytes);
    const double taps = static_cast<double>(std::min(pool.depth.kernel, pool.depth.input)) *
                            static_cast<double>(std::min(pool.height.kernel, pool.height.input)) +
                        static_cast<double>(std::min(width.kernel, width.input));
    nanoseconds = static_cast<double>(row_count) * static_cast<double>(strip_count) *
                  (4 + 0.004 * taps * static_cast<double>(line_bytes));
  }

  void pool_tile(const WindowPool& pool, int64_t first_row, int64_t end_row, int64_t strip,
                 std::byte* scratch) const {
    get_kernels<WindowPoolKernels>().pool_tile(
        pool,
        {first_row, end_row, strip * columns, std::min(pool.width.output, (strip + 1) * columns),
         scratch, line_count, line_bytes});
  }

  int64_t columns, strip_count, line_count, line_bytes, scratch_bytes;
  double nanoseconds;
};

void pool_in_tiles(const WindowPool& pool, int64_t row_count) {
  const Tiling tiling(pool, row_count);
  const int64_t strip_count = tiling.strip_count;
  const int thread_count = choose_thread_count(tiling.nanoseconds);
  // A band of rows is finished across all strips while its input is still in cache.
  const int64_t band_rows =
      std::min(ceil_div(row_count, thread_count == 1 ? 1 : ceil_div(4 * thread_count, strip_count)),
               strip_count > 1 ? 32 : row_count);
  const Scratch scratch(thread_count, tiling.scratch_bytes);
  parallel_for(ceil_div(row_count, band_rows) * strip_count, thread_count,
               [&](int64_t task, int thread) {
                 const int64_t row = task / strip_count * band_rows;
                 tiling.pool_tile(pool, row, std::min(row_count, row + band_rows),
                                  task % strip_count, scratch.get(thread));
               });
}

// The rows of small planes fill few vector lanes, so groups of contiguous planes are transposed to
// channels-last, pooled, and transposed back. The order of each window's terms does not change.
void pool_small_planes(const WindowPool& planar, int64_t plane_count) {
  const int64_t item_size = get_element_bytes(planar.format.x);
  const int64_t row_count = planar.depth.output * planar.height.output;
  const int64_t input_size = planar.depth.input * planar.height.input * planar.width.input;
  const int64_t output_size = row_count * planar.width.output;
  const int64_t max_group_size = item_size == 1 || input_size <= 256 ? 64 : 32;
  const auto make_group_pool = [&](int64_t group_size) {
    WindowPool pool = planar;
    pool.planes = 1, pool.inner = group_size;
    pool.row_stride = planar.width.input * group_size;
    pool.depth_stride = planar.height.input * pool.row_stride;
    return pool;
  };
  const Tiling tiling(make_group_pool(max_group_size), row_count);
  const int64_t group_count = ceil_div(plane_count, max_group_size);
  const int64_t input_bytes = input_size * max_group_size * item_size;
  const int64_t output_bytes = output_size * max_group_size * item_size;
  const int thread_count =
      choose_thread_count(group_count * (tiling.nanoseconds + 0.03 * (input_bytes + output_bytes)));
  const Scratch scratch(thread_count, input_bytes + output_bytes + tiling.scratch_bytes);
  const auto copy_matrix = get_kernels<CopyKernels>().copy;
  parallel_for(group_count, thread_count, [&](int64_t group, int thread) {
    const int64_t first = group * max_group_size,
                  group_size = std::min(max_group_size, plane_count - first);
    std::byte *input = scratch.get(thread), *output = input + input_bytes;
    copy_matrix({input, group_size * item_size, item_size},
                {const_cast<std::byte*>(planar.x) + first * input_size * item_size, item_size,
                 input_size * item_size},
                input_size, group_size, static_cast<int>(item_size));
    WindowPool pool = make_group_pool(group_size);
    pool.x = input, pool.out = output;
    for (int64_t strip = 0; strip < tiling.strip_count; ++strip) {
      tiling.pool_tile(pool, 0, row_count, strip, output + output_bytes);
    }
    copy_matrix({planar.out + first * output_size * item_size, output_size * item_size, item_size},
                {output, item_size, group_size * item_size}, group_size, output_size,
                static_cast<int>(item_size));
  });
}

}  // namespace

PoolAxis resolve_axis(const Tensor& x, const PoolGeometry& geometry, int index) {
  PoolAxis axis = make_axis(geometry, index);
  axis.input = x.dim(2 + index);
  require(axis.input > 0, "x has nothing to pool: a spatial axis of shape ", x.shape(),
          " is empty");
  axis.padding = axis.resolve_padding(axis.input, geometry.auto_pad, axis.padding);
  // ceil_mode keeps a last window that extends beyond the padding, if it starts within the input.
  const bool rounds_up = geometry.ceil_mode && geometry.auto_pad == AutoPad::none;
  axis.output =
      axis.get_output_extent(axis.input + (rounds_up ? axis.stride - 1 : 0), axis.padding);
  require(axis.output > 0, "kernel ", geometry.kernel, " does not fit x of shape ", x.shape(),
          " and its padding");
  if (rounds_up && axis.get_input_index(axis.output - 1, 0) >= axis.input) --axis.output;
  return axis;
}

void validate_window(const PoolGeometry& geometry) {
  const int rank = geometry.kernel.size();
  require(rank >= 1 && rank <= kMaxPoolAxes, "kernel must have 1, 2 or 3 entries, not ",
          geometry.kernel);
  validate_list(geometry.kernel, rank, 1, "kernel");
  validate_list(geometry.strides, rank, 1, "stride");
  validate_list(geometry.dilations, rank, 1, "dilation");
  validate_list(geometry.pads, 2 * rank, 0, "padding");
  for (int i = 0; i < rank; ++i) {
    require(make_axis(geometry, i).get_input_span() <= kMaxParameter, "kernel ", geometry.kernel,
            " with dilation ", geometry.dilations, " is too large");
  }
}

void validate_geometry(const PoolGeometry& geometry) {
  validate_window(geometry);
  for (int i = 0; i < geometry.kernel.size(); ++i) {
    const PoolAxis axis = make_axis(geometry, i);
    require(std::max(axis.padding.before, axis.padding.after) < axis.get_input_span(), "padding ",
            geometry.pads, " must be smaller than kernel ", geometry.kernel);
  }
}

Tensor window_pool(const Tensor& input, const PoolFormat& format, const PoolGeometry& geometry,
                   bool count_include_pad) {
  validate_geometry(geometry);
  const int rank = geometry.kernel.size();
  require(input.rank() == rank + 2, "kernel ", geometry.kernel, " needs x to have ", rank + 2,
          " dimensions, not shape ", input.shape());
  PoolAxis axes[3];
  Dims shape = input.shape();
  int64_t window_size = 1;
  for (int i = 0; i < rank; ++i) {
    const PoolAxis& axis = axes[3 - rank + i] = resolve_axis(input, geometry, i);
    shape[2 + i] = axis.output;
    window_size *= std::min(axis.kernel, axis.input);
  }
  if (std::all_of(axes, axes + 3, covers_input)) return global_pool(input, format);
  require(window_size <= kMaxQuantizedWindowSize || format.pooling == Pooling::max ||
              !is_8bit(format.x),
          "kernel ", geometry.kernel, " covers more than ", kMaxQuantizedWindowSize,
          " elements, which an 8-bit average allows only over the whole image");

  const bool is_channels_last = has_channels_innermost(input);
  Tensor out = is_channels_last ? Tensor::empty_channels_last(format.out, shape)
                                : Tensor::empty(format.out, shape);
  if (out.size() == 0) return out;
  const Tensor x = make_rows_dense(input);
  const int64_t inner = is_channels_last ? x.dim(1) : 1;
  const WindowPool pool = {.x = x.data(),
                           .out = out.data(),
                           .depth = axes[0],
                           .height = axes[1],
                           .width = axes[2],
                           .planes = x.dim(1) / inner,
                           .inner = inner,
                           .image_stride = x.stride(0),
                           .plane_stride = x.stride(1),
                           .depth_stride = rank > 2 ? x.stride(-3) : 0,
                           .row_stride = rank > 1 ? x.stride(-2) : 0,
                           .counts_padding = count_include_pad,
                           .format = format};
  const int64_t plane_count = x.dim(0) * x.dim(1);
  if (x.is_contiguous() && plane_count >= kMinTransposedPlanes &&
      x.dim(-1) <= kMaxSmallPlaneWidth &&
      std::max(x.size(), out.size()) / plane_count <= kMaxSmallPlaneSize) {
    pool_small_planes(pool, plane_count);
  } else {
    pool_in_tiles(pool, out.size() / (inner * out.dim(-1)));
  }
  return out;
}

}  // namespace qops
