#include "ops/axes.h"

#include <algorithm>

#include "base/assert.h"
#include "base/check.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

// Whether each axis's stride equals the element count of the axes with smaller strides.
bool is_dense(const Tensor& x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    int64_t inner = 1;
    for (int other = 0; other < x.rank(); ++other) {
      if (other != axis && x.stride(other) <= x.stride(axis)) inner *= x.dim(other);
      if (other != axis && x.stride(other) == x.stride(axis) && x.dim(other) > 1) inner = 0;
    }
    if (x.dim(axis) > 1 && (inner == 0 || x.stride(axis) != inner)) return x.size() == 0;
  }
  return true;
}

}  // namespace

Tensor make_dense(const Tensor& x) {
  if (is_dense(x)) return x;
  Tensor result = Tensor::empty_like(x, x.dtype());
  copy(result, x);
  return result;
}

Tensor make_dense_along(const Tensor& x, int axis) {
  if (x.size() == 0 || x.dim(axis) == 1 || (x.stride(axis) == 1 && is_dense(x)))
    return make_dense(x);
  const Tensor buffer = Tensor::empty_like(x, x.dtype());
  Dims strides = buffer.strides();
  for (int64_t& stride : strides) stride *= stride < buffer.stride(axis) ? x.dim(axis) : 1;
  strides[axis] = 1;
  Tensor result = buffer.view(x.shape(), strides);
  copy(result, x);
  return result;
}

AxisSplit split_at_axis(const Tensor& x, int axis) {
  QOPS_ASSERT(x.size() > 0 && is_dense(x));
  const int64_t extent = x.dim(axis), inner = extent > 1 ? x.stride(axis) : x.size();
  return {x.size() / (extent * inner), extent, inner};
}

Tensor allocate_with_extent(const Tensor& x, int axis, int64_t extent, DType dtype) {
  Dims shape = x.shape();
  shape[axis] = extent;
  return Tensor::empty_like(x, dtype, shape);
}

AxisSplit split_like_output(const Tensor& x, const Tensor& out, int axis) {
  AxisSplit split = split_at_axis(x.dim(axis) > 1 ? x : out, axis);
  split.extent = x.dim(axis);
  return split;
}

int64_t multiply_extents(const Dims& shape, int begin, int end) {
  int64_t product = 1;
  for (int axis = begin; axis < end; ++axis) product = multiply_sizes(product, shape[axis]);
  return product;
}

unsigned make_axis_mask(const Dims& axes, int rank) {
  unsigned mask = 0;
  for (int64_t axis : axes) {
    const unsigned bit = 1u << normalize_axis(axis, rank);
    require(!(mask & bit), "axes ", axes, " name one axis twice");
    mask |= bit;
  }
  return mask;
}

Tensor squeeze_axes(const Tensor& x, unsigned axes) {
  Dims shape, strides;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes >> axis & 1) continue;
    shape.push_back(x.dim(axis));
    strides.push_back(x.stride(axis));
  }
  return x.view(shape, strides);
}

Dims make_axis_range(int count) {
  Dims axes;
  while (axes.size() < count) axes.push_back(axes.size());
  return axes;
}

Dims resolve_shape(const Tensor& x, const Dims& requested, bool allow_zero) {
  Dims shape = requested;
  int inferred_axis = -1;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && !allow_zero) {
      require(axis < x.rank(), "cannot reshape ", x.shape(), " to ", requested);
      shape[axis] = x.dim(axis);
    } else if (shape[axis] < 0) {
      require(shape[axis] == -1 && inferred_axis < 0, "cannot reshape ", x.shape(), " to ",
              requested);
      shape[inferred_axis = axis] = 1;
    }
  }
  if (inferred_axis < 0) return shape;
  const int64_t known_size = multiply_extents(shape, 0, shape.size());
  require(known_size > 0 && x.size() % known_size == 0, "cannot reshape ", x.shape(), " to ",
          requested);
  shape[inferred_axis] = x.size() / known_size;
  return shape;
}

Tensor slice(const Tensor& x, int axis, int64_t start, int64_t end, int64_t step) {
  require(step != 0, "step cannot be 0");
  const int64_t extent = x.dim(axis);
  if (extent == 0) return x;
  const int64_t max_index = step > 0 ? extent : extent - 1;
  start = std::clamp<int64_t>(start < 0 ? start + extent : start, 0, max_index);
  end = std::clamp<int64_t>(end < 0 ? end + extent : end, step > 0 ? 0 : -1, max_index);
  step = std::clamp(step, -extent, extent);
  const int64_t distance = std::max<int64_t>(step > 0 ? end - start : start - end, 0);
  return x.sliced(axis, start, ceil_div(distance, std::abs(step)), step);
}

}  // namespace qops
