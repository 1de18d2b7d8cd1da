#include "base/parallel.h"
#include "ops/movement/copy.h"
#include "ops/pool/pool.h"

namespace qops {
namespace {

// One channel of one image, whose axes are padded at the front to depth, height and width.
struct PlaneLayout {
  PoolAxis axes[kMaxPoolAxes];
  // The amount that one step along each axis adds to a reported index.
  int64_t index_strides[kMaxPoolAxes];
};

// Writes one output row. The taps are visited backwards, so that the first match is written last.
template <class T>
void find_row_max_indices(int64_t* indices, const T* maxima, const T* plane, int64_t first_index,
                          const PlaneLayout& layout, int64_t depth_index, int64_t row_index) {
  const PoolAxis &depth = layout.axes[0], &height = layout.axes[1], width = layout.axes[2];
  const auto [depth_stride, row_stride, column_stride] = layout.index_strides;
  const TapRange depth_taps = depth.get_valid_taps(depth_index);
  const TapRange row_taps = height.get_valid_taps(row_index);
  std::fill_n(indices, width.output, -1);
  for (int64_t depth_tap = depth_taps.end - 1; depth_tap >= depth_taps.begin; --depth_tap) {
    for (int64_t row_tap = row_taps.end - 1; row_tap >= row_taps.begin; --row_tap) {
      const int64_t z = depth.get_input_index(depth_index, depth_tap);
      const int64_t y = height.get_input_index(row_index, row_tap);
      const T* row = plane + (z * height.input + y) * width.input;
      const int64_t row_start = first_index + z * depth_stride + y * row_stride;
      for (int64_t i = 0; i < width.output; ++i) {
        const TapRange taps = width.get_valid_taps(i);
        int64_t index = indices[i];
        for (int64_t tap = taps.end - 1; tap >= taps.begin; --tap) {
          const int64_t x = width.get_input_index(i, tap);
          // The maximum is NaN if any element is. A mask avoids an unpredictable branch.
          const int64_t mask = -int64_t((row[x] == maxima[i]) | (row[x] != row[x]));
          index ^= (index ^ (row_start + x * column_stride)) & mask;
        }
        indices[i] = index;
      }
    }
  }
}

}  // namespace

Tensor find_max_pool_indices(const Tensor& x, const Tensor& pooled, const PoolGeometry& geometry,
                             bool is_column_major) {
  Tensor out = Tensor::empty(DType::int64, pooled.shape());
  if (out.size() == 0) return out;
  PlaneLayout layout;
  const int rank = geometry.kernel.size();
  for (int i = 0; i < rank; ++i)
    layout.axes[kMaxPoolAxes - rank + i] = resolve_axis(x, geometry, i);
  int64_t plane_size = 1;
  for (int i = 0; i < kMaxPoolAxes; ++i) {
    const int axis = is_column_major ? i : kMaxPoolAxes - 1 - i;
    layout.index_strides[axis] = plane_size;
    plane_size *= layout.axes[axis].input;
  }
  const Tensor planes = make_contiguous(x), maxima = make_contiguous(pooled);
  const int64_t depth = layout.axes[0].output, height = layout.axes[1].output, width = out.dim(-1);
  double nanoseconds_per_row = static_cast<double>(width);
  for (const PoolAxis& axis : layout.axes) nanoseconds_per_row *= std::min(axis.kernel, axis.input);
  parallel_for_ranges(out.size() / width, nanoseconds_per_row, [&](int64_t begin, int64_t end) {
    const auto find_indices = [&]<class T>(T) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t first_index = row / (depth * height) * plane_size;
        find_row_max_indices(out.data<int64_t>() + row * width, maxima.data<T>() + row * width,
                             planes.data<T>() + first_index, first_index, layout,
                             row / height % depth, row % height);
      }
    };
    is_8bit(x.dtype()) ? find_indices(uint8_t{}) : find_indices(float{});
  });
  return out;
}

}  // namespace qops
