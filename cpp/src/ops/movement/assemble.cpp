#include "ops/movement/assemble.h"

#include <algorithm>
#include <cstring>

#include "base/parallel.h"
#include "ops/axes.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

constexpr int64_t kConcatSliceBytes = 128 << 10;

// Copies select_region(part) of each part to its position along `axis` of select_region(out).
template <class SelectRegion>
void copy_parts(const Tensor& out, std::span<const Tensor* const> parts, int axis,
                const SelectRegion& select_region) {
  const Tensor& destination = select_region(out);
  int64_t start = 0;
  for (const Tensor* part : parts) {
    const Tensor& source = select_region(*part);
    copy(destination.view(source.shape(), destination.strides(), start * destination.stride(axis)),
         source);
    start += source.dim(axis);
  }
}

int64_t floor_mod(int64_t a, int64_t b) { return a % b + (a % b < 0 ? b : 0); }

// Fills `border` with the padding of `mode`, from index `first` on, which is outside x's `axis`.
void fill_border(const Tensor& border, const Tensor& x, int axis, int64_t first, PadMode mode) {
  const int64_t last = x.dim(axis) - 1;
  if (mode == PadMode::edge || last == 0)
    return copy(border, x.sliced(axis, first < 0 ? 0 : last, 1));
  const int64_t period = mode == PadMode::wrap ? last + 1 : 2 * last, extent = border.dim(axis);
  int64_t filled_count = 0;
  while (filled_count < std::min(period, extent)) {
    const int64_t phase = floor_mod(first + filled_count, period);
    const bool is_reversed = phase > last;
    const int64_t start = is_reversed ? 2 * last - phase : phase;
    const int64_t count = std::min(
        {is_reversed ? start : last + 1 - start, period - filled_count, extent - filled_count});
    copy(border.sliced(axis, filled_count, count),
         x.sliced(axis, start, count, is_reversed ? -1 : 1));
    filled_count += count;
  }
  for (; filled_count < extent; filled_count *= 2) {
    const int64_t count = std::min(filled_count, extent - filled_count);
    copy(border.sliced(axis, filled_count, count), border.sliced(axis, 0, count));
  }
}

// Moves squares of block x block pixels out of the channels if `to_space`, and otherwise into them.
Tensor move_blocks(const Tensor& x, int64_t block, BlockOrder order, bool to_space) {
  const int64_t area = multiply_sizes(block, block);
  require(x.rank() == 4 &&
              (to_space ? x.dim(1) % area == 0 : x.dim(2) % block == 0 && x.dim(3) % block == 0),
          "shape ", x.shape(), " cannot be divided into blocks of ", block);
  const int64_t n = x.dim(0), c = x.dim(1) / (to_space ? area : 1);
  const int64_t h = x.dim(2) / (to_space ? 1 : block), w = x.dim(3) / (to_space ? 1 : block);
  Tensor out =
      Tensor::empty_like(x, x.dtype(),
                         to_space ? Dims{n, c, multiply_sizes(h, block), multiply_sizes(w, block)}
                                  : Dims{n, multiply_sizes(c, area), h, w});
  // Splitting an axis never copies, so these are views.
  const Tensor &depth_tensor = to_space ? x : out, &space_tensor = to_space ? out : x;
  const Tensor pixels = reshape(space_tensor, {n, c, h, block, w, block});
  const Tensor channels =
      order == BlockOrder::channel_major
          ? reshape(depth_tensor, {n, c, block, block, h, w}).permuted({0, 1, 4, 2, 5, 3})
          : reshape(depth_tensor, {n, block, block, c, h, w}).permuted({0, 3, 4, 1, 5, 2});
  const Tensor &destination = to_space ? pixels : channels, &source = to_space ? channels : pixels;
  if (order == BlockOrder::channel_major && x.stride(1) == 1 && c > block && x.size() > 0) {
    // One copy would transpose tiles of `block` columns; each of these runs along the channels.
    for (int64_t i = 0; i < area; ++i) {
      copy(destination.selected(5, i % block).selected(3, i / block),
           source.selected(5, i % block).selected(3, i / block));
    }
  } else {
    copy(destination, source);
  }
  return out;
}

}  // namespace

Tensor concat(std::span<const Tensor* const> parts, int64_t signed_axis) {
  const Tensor* largest = parts[0];
  const int axis = normalize_axis(signed_axis, largest->rank());
  int64_t extent = 0;
  for (const Tensor* part : parts) {
    require_dtype(*part, largest->dtype(), "every input");
    bool is_compatible = part->rank() == largest->rank();
    for (int i = 0; is_compatible && i < part->rank(); ++i)
      is_compatible = i == axis || part->dim(i) == largest->dim(i);
    require(is_compatible, "shapes ", parts[0]->shape(), " and ", part->shape(),
            " cannot be concatenated along axis ", axis);
    extent = add_sizes(extent, part->dim(axis));
    if (part->size() > largest->size()) largest = part;
  }
  if (extent == largest->dim(axis)) return *largest;
  Tensor out = allocate_with_extent(*largest, axis, extent, largest->dtype());
  if (out.size() == 0) return out;
  // Narrow parts share cache lines, so all of them fill one cache-sized slice before the next.
  int slice_axis = axis;
  for (int i = 0; i < out.rank(); ++i) {
    const bool is_outer = out.stride(i) > out.stride(axis) && out.dim(i) > 1;
    if (is_outer && (slice_axis == axis || out.dim(i) > out.dim(slice_axis))) slice_axis = i;
  }
  const int64_t out_bytes = out.size() * out.item_size();
  const int64_t part_bytes = extent * out.stride(axis) * out.item_size() / std::ssize(parts);
  if (slice_axis == axis || part_bytes > 2 * kCacheLineBytes || out_bytes <= kConcatSliceBytes) {
    copy_parts(out, parts, axis, [](const Tensor& x) -> const Tensor& { return x; });
    return out;
  }
  const int64_t slice_extent = ceil_div(out.dim(slice_axis), out_bytes / kConcatSliceBytes);
  parallel_for(ceil_div(out.dim(slice_axis), slice_extent), choose_thread_count(0.1 * out_bytes),
               [&](int64_t task, int) {
                 const int64_t first = task * slice_extent;
                 const int64_t count = std::min(slice_extent, out.dim(slice_axis) - first);
                 copy_parts(out, parts, axis,
                            [&](const Tensor& x) { return x.sliced(slice_axis, first, count); });
               });
  return out;
}

Tensor tile(const Tensor& x, const Dims& repeats) {
  require(repeats.size() == x.rank(), "repeats ", repeats, " do not fit shape ", x.shape());
  Dims shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(repeats[axis] >= 0, "repeats ", repeats, " must not be negative");
    shape[axis] = multiply_sizes(shape[axis], repeats[axis]);
  }
  if (multiply_extents(shape, 0, x.rank()) == 0) return Tensor::empty(x.dtype(), shape);
  Tensor result = x;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (repeats[axis] == 1) continue;
    const Tensor in = make_dense(result);
    result = allocate_with_extent(in, axis, shape[axis], x.dtype());
    const AxisSplit split = split_like_output(in, result, axis);
    const int64_t block = split.extent * split.inner;
    copy(Tensor(result.data(), x.dtype(), {split.outer, repeats[axis], block}),
         Tensor(in.data(), x.dtype(), {split.outer, 1, block}));
  }
  return result;
}

Tensor pad(const Tensor& x, const Dims& before, const Dims& after, PadMode mode,
           const Tensor& value) {
  Tensor cropped = x;
  Dims shape = x.shape(), starts = before;
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] = add_sizes(add_sizes(x.dim(axis), before[axis]), after[axis]);
    require(shape[axis] >= 0, "pads ", before, " and ", after, " remove more than all of shape ",
            x.shape());
    const int64_t cropped_before = -std::clamp<int64_t>(before[axis], -x.dim(axis), 0);
    const int64_t cropped_after =
        -std::clamp<int64_t>(after[axis], cropped_before - x.dim(axis), 0);
    cropped = cropped.sliced(axis, cropped_before, x.dim(axis) - cropped_before - cropped_after);
    starts[axis] = std::clamp<int64_t>(before[axis], 0, shape[axis]);
  }
  if (shape == cropped.shape()) return cropped;
  const Tensor out = Tensor::empty_like(x, x.dtype(), shape);
  if (out.size() == 0) return out;
  require(mode == PadMode::constant || cropped.size() > 0,
          "mode must be constant if the cropped input is empty, but its shape is ",
          cropped.shape());

  // regions[axis] spans the output along the earlier axes, and only the input along the others.
  Tensor regions[kMaxRank + 1];
  regions[x.rank()] = out;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    regions[axis] = regions[axis + 1].sliced(axis, starts[axis], cropped.dim(axis));
  }
  copy(regions[0], cropped);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t end = starts[axis] + cropped.dim(axis);
    for (const auto& [start, count] :
         {std::pair{int64_t{0}, starts[axis]}, {end, shape[axis] - end}}) {
      if (count == 0) continue;
      const Tensor border = regions[axis + 1].sliced(axis, start, count);
      if (mode == PadMode::constant) {
        copy(border, value);
      } else {
        fill_border(border, regions[axis], axis, start - starts[axis], mode);
      }
    }
  }
  return out;
}

Tensor extract_triangle(const Tensor& x, int64_t k, bool upper) {
  require(x.rank() >= 2, "the input must have at least 2 dimensions, not shape ", x.shape());
  Tensor out = clone(x);
  if (out.size() == 0) return out;
  const int64_t rows = x.dim(-2), columns = x.dim(-1), item_size = x.item_size();
  k = std::clamp(k, -rows, columns);
  parallel_for_ranges(
      out.size() / columns, 3 + 0.01 * columns * item_size, [&](int64_t begin, int64_t end) {
        for (int64_t r = begin; r < end; ++r) {
          const int64_t edge = std::clamp<int64_t>(r % rows + k + !upper, 0, columns);
          std::memset(out.data() + (r * columns + (upper ? 0 : edge)) * item_size, 0,
                      (upper ? edge : columns - edge) * item_size);
        }
      });
  return out;
}

Tensor depth_to_space(const Tensor& x, int64_t block_size, BlockOrder order) {
  return move_blocks(x, block_size, order, true);
}

Tensor space_to_depth(const Tensor& x, int64_t block_size, BlockOrder order) {
  return move_blocks(x, block_size, order, false);
}

}  // namespace qops
