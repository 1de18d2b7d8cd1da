// Shape and axis helpers for arrays in any memory order.
#pragma once

#include "qops/tensor.h"

namespace qops {

// Returns `x` if its elements fill one block of memory in some order of axes, and otherwise such a
// copy.
Tensor make_dense(const Tensor& x);

// Returns `x`, or a copy, that is dense with `axis` innermost and the other axes in their order in
// x.
Tensor make_dense_along(const Tensor& x, int axis);

// A dense array's memory as a row-major [outer, extent, inner].
struct AxisSplit {
  int64_t outer, extent, inner;
};

// `x` is dense and not empty.
AxisSplit split_at_axis(const Tensor& x, int axis);

// Allocates an array in x's memory order, whose `axis` has `extent` elements.
Tensor allocate_with_extent(const Tensor& x, int axis, int64_t extent, DType dtype);

// Splits dense `x` so that its outer and inner counts also describe `out`, which came from
// allocate_with_extent. Neither is empty.
AxisSplit split_like_output(const Tensor& x, const Tensor& out, int axis);

// The product of the extents from `begin` up to `end`.
int64_t multiply_extents(const Dims& shape, int begin, int end);

// One bit for each of `axes`, which may be negative but must not repeat.
unsigned make_axis_mask(const Dims& axes, int rank);

// A view without the masked axes, whose extents are 1.
Tensor squeeze_axes(const Tensor& x, unsigned axes);

// Returns the axes 0, 1, ..., count - 1.
Dims make_axis_range(int count);

// Returns the shape that ONNX's Reshape gives x. A 0 in `requested` copies x's extent unless
// `allow_zero` is set, and one -1 takes the remaining elements.
Dims resolve_shape(const Tensor& x, const Dims& requested, bool allow_zero);

// Returns a view with ONNX's Slice rules: a negative `start` or `end` counts from the end of
// `axis`, and both are clamped to it.
Tensor slice(const Tensor& x, int axis, int64_t start, int64_t end, int64_t step);

}  // namespace qops
