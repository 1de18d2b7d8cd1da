#include "ops/movement/indexing.h"

#include <cstring>

#include "base/visit.h"
#include "ops/axes.h"
#include "ops/elementwise/elementwise.h"
#include "ops/loop_nest.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

void require_index_dtype(const Tensor& indices) {
  require<TypeError>(indices.dtype() == DType::int32 || indices.dtype() == DType::int64,
                     "indices must be int32 or int64, not ", indices.dtype());
}

Tensor cast_indices(const Tensor& indices) {
  require_index_dtype(indices);
  return cast(indices, DType::int64);
}

void copy_indexed_slices(std::byte* destination, const std::byte* source, const int64_t* indices,
                         int64_t count, int64_t slice_bytes) {
  if (slice_bytes == 1 || slice_bytes == 4 || slice_bytes == 8) {
    return visit_item_size(slice_bytes, [=]<class T>(T) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(destination + i * sizeof(T), source + indices[i] * sizeof(T), sizeof(T));
      }
    });
  }
  for (int64_t i = 0; i < count; ++i) {
    // An embedding table is seldom in cache, and the hardware prefetcher cannot predict the rows.
    const std::byte* prefetched = source + indices[std::min(i + 4, count - 1)] * slice_bytes;
    for (int64_t b = 0; b < std::min<int64_t>(slice_bytes, 512); b += kCacheLineBytes)
      __builtin_prefetch(prefetched + b);
    std::memcpy(destination + i * slice_bytes, source + indices[i] * slice_bytes, slice_bytes);
  }
}

// Returns the slices of `x` along `axis` at `indices`, which are already normalized.
Tensor gather_slices(const Tensor& x, int axis, const Tensor& indices) {
  const Tensor in = make_dense(x);
  const int64_t count = indices.size();
  Tensor out = allocate_with_extent(in, axis, count, x.dtype());
  if (out.size() == 0) return out;
  const AxisSplit split = split_like_output(in, out, axis);
  const int64_t slice_bytes = split.inner * x.item_size();
  parallel_for_ranges(
      split.outer * count, 0.3 + 0.03 * slice_bytes, [&](int64_t begin, int64_t end) {
        for (int64_t outer = begin / count; outer * count < end; ++outer) {
          const int64_t first = std::max(begin, outer * count);
          copy_indexed_slices(out.data() + first * slice_bytes,
                              in.data() + outer * split.extent * slice_bytes,
                              indices.data<int64_t>() + (first - outer * count),
                              std::min(end, (outer + 1) * count) - first, slice_bytes);
        }
      });
  return out;
}

// The arrays of `nest` are the output, the indices, and x at index 0 of the gathered axis, which
// has `extent` elements at `stride`.
template <class T, class Index>
void gather_rectangle(const LoopNest<3>& nest, LoopNest<3>::Pointers pointers, int64_t rows,
                      int64_t columns, int64_t extent, int64_t stride) {
  const int64_t index_stride = nest.axes[0].stride_bytes[1] / int64_t{sizeof(Index)};
  const int64_t origin_stride = nest.axes[0].stride_bytes[2] / int64_t{sizeof(T)};
  for (int64_t r = 0; r < rows; ++r, nest.advance_pointers(pointers, 1, 1)) {
    T* out = reinterpret_cast<T*>(pointers[0]);
    const Index* indices = reinterpret_cast<const Index*>(pointers[1]);
    const T* origin = reinterpret_cast<const T*>(pointers[2]);
    if (index_stride == 1 && origin_stride == 0 && stride == 1) {
#pragma GCC unroll 4
      for (int64_t c = 0; c < columns; ++c) out[c] = origin[normalize_index(indices[c], extent)];
    } else {
#pragma GCC unroll 4
      for (int64_t c = 0; c < columns; ++c) {
        out[c] =
            origin[c * origin_stride + normalize_index(indices[c * index_stride], extent) * stride];
      }
    }
  }
}

// The slices that GatherND and ScatterND address, with x as a matrix of one slice per row.
struct Slices {
  Dims matrix_shape;
  // The row index of each index tuple.
  Tensor rows;
  // The shape of the gathered slices: of GatherND's output, or ScatterND's updates.
  Dims shape;
};

Slices find_slices(const Dims& shape, const Tensor& indices, int64_t batch_dims) {
  require(batch_dims >= 0 && batch_dims < std::min(indices.rank(), shape.size()) &&
              batch_dims + indices.dim(-1) <= shape.size() &&
              std::equal(shape.begin(), shape.begin() + batch_dims, indices.shape().begin()),
          "indices of shape ", indices.shape(), " with ", batch_dims,
          " batch dimensions do not fit data of shape ", shape);
  const int first = static_cast<int>(batch_dims), last = first + static_cast<int>(indices.dim(-1));
  Slices slices = {{multiply_extents(shape, 0, last), multiply_extents(shape, last, shape.size())}};
  slices.shape = indices.shape();
  slices.shape.pop_back();
  slices.rows = Tensor::empty(DType::int64, slices.shape);
  const int64_t slices_per_batch = multiply_extents(slices.shape, first, slices.shape.size());
  for (int axis = last; axis < shape.size(); ++axis) slices.shape.push_back(shape[axis]);
  const Tensor tuples = make_contiguous(cast_indices(indices));
  const int64_t* next_index = tuples.data<int64_t>();
  for (int64_t i = 0; i < slices.rows.size(); ++i) {
    int64_t row = first ? i / slices_per_batch : 0;
    for (int axis = first; axis < last; ++axis) {
      row = row * shape[axis] + normalize_index(*next_index++, shape[axis]);
    }
    slices.rows.data<int64_t>()[i] = row;
  }
  return slices;
}

}  // namespace

Tensor normalize_indices(const Tensor& indices, int64_t extent) {
  Tensor result = clone(cast_indices(indices));
  int64_t* values = result.data<int64_t>();
  for (int64_t i = 0, n = result.size(); i < n; ++i) values[i] = normalize_index(values[i], extent);
  return result;
}

void validate_element_indices(const Tensor& x, const Tensor& indices, int axis) {
  bool is_compatible = indices.rank() == x.rank();
  for (int i = 0; is_compatible && i < x.rank(); ++i)
    is_compatible = i == axis || indices.dim(i) <= x.dim(i);
  require(is_compatible, "indices of shape ", indices.shape(), " do not fit data of shape ",
          x.shape());
  require_index_dtype(indices);
}

Tensor gather(const Tensor& x, const Tensor& indices, int axis) {
  if (indices.rank() == 0) {
    return x.selected(axis, normalize_index(*cast_indices(indices).data<int64_t>(), x.dim(axis)));
  }
  Dims shape = x.shape();
  shape.erase(axis);
  for (int i = 0; i < indices.rank(); ++i) shape.insert(axis + i, indices.dim(i));
  return reshape(gather_slices(x, axis, normalize_indices(indices, x.dim(axis))), shape);
}

Tensor gather_elements(const Tensor& x, const Tensor& indices, int axis) {
  validate_element_indices(x, indices, axis);
  Tensor out = Tensor::empty_like(indices, x.dtype());
  if (out.size() == 0) return out;
  const int64_t extent = x.dim(axis);
  require(extent > 0, "axis ", axis, " of shape ", x.shape(), " is empty");
  Dims strides = x.strides();
  strides[axis] = 0;
  const Tensor origins = x.view(out.shape(), strides);
  const LoopNest<3> nest({&out, &indices, &origins});
  nest.for_each_rectangle(0.7, [&](auto pointers, int64_t rows, int64_t columns) {
    visit_item_size(x.item_size(), [&]<class T>(T) {
      const auto kernel = indices.dtype() == DType::int32 ? gather_rectangle<T, int32_t>
                                                          : gather_rectangle<T, int64_t>;
      kernel(nest, pointers, rows, columns, extent, x.stride(axis));
    });
  });
  return out;
}

Tensor gather_nd(const Tensor& x, const Tensor& indices, int64_t batch_dims) {
  const Slices slices = find_slices(x.shape(), indices, batch_dims);
  return reshape(gather_slices(reshape(x, slices.matrix_shape), 0, slices.rows), slices.shape);
}

Tensor scatter_nd(const Tensor& x, const Tensor& indices, const Tensor& updates,
                  std::optional<BinaryOp> reduction) {
  require_dtype(updates, x.dtype(), "updates");
  const Slices slices = find_slices(x.shape(), indices, 0);
  require(updates.shape() == slices.shape, "updates must have shape ", slices.shape, ", not ",
          updates.shape());
  // Call overhead would dominate with one kernel call per element.
  if (reduction && slices.matrix_shape[1] == 1) {
    const Dims flat_shape = {slices.rows.size()};
    return reshape(scatter_elements(reshape(x, {x.size()}), reshape(slices.rows, flat_shape),
                                    reshape(updates, flat_shape), 0, reduction),
                   x.shape());
  }
  if (reduction && x.dtype() == DType::boolean) {
    const bool is_disjunction = reduction == BinaryOp::add || reduction == BinaryOp::max;
    reduction = is_disjunction ? BinaryOp::logical_or : BinaryOp::logical_and;
  }
  const BlockKernel combine =
      reduction ? get_kernels<BinaryKernels>().find_kernel(*reduction, x.dtype()) : nullptr;
  const Tensor values = make_contiguous(updates);
  Tensor out = clone(x);
  const int64_t columns = slices.matrix_shape[1], slice_bytes = columns * x.item_size();
  for (int64_t i = 0; i < slices.rows.size() && columns > 0; ++i) {
    const Operand slice = {out.data() + slices.rows.data<int64_t>()[i] * slice_bytes};
    const Operand update = {values.data() + i * slice_bytes};
    if (combine) {
      combine({1, columns, slice, {slice, update}});
    } else {
      std::memcpy(slice.data, update.data, slice_bytes);
    }
  }
  return out;
}

}  // namespace qops
