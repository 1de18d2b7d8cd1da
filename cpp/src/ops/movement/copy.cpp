#include "ops/movement/copy.h"

#include "kernels/movement/copy.h"
#include "ops/loop_nest.h"

namespace qops {
namespace {

Tensor copy_and_return(Tensor destination, const Tensor& source) {
  copy(destination, source);
  return destination;
}

}  // namespace

void copy(const Tensor& destination, const Tensor& source) {
  require<TypeError>(destination.item_size() == source.item_size(), "cannot copy ", source.dtype(),
                     " to ", destination.dtype());
  if (source.shape() != destination.shape()) source.broadcast_to(destination.shape());
  if (destination.size() == 0) return;
  LoopNest<2> nest({&destination, &source});
  const int64_t item_size = destination.item_size();
  // Pair the source's innermost axis with the destination's, which makes a tiled transpose.
  for (int i = 2; i < nest.rank; ++i) {
    if (nest.axes[i].stride_bytes[1] == item_size) std::swap(nest.axes[1], nest.axes[i]);
  }
  // Call overhead dominates for a small rectangle, so make the longest axis its rows.
  if (nest.axes[1].extent <= 8 && nest.axes[0].extent * nest.axes[1].extent * item_size <= 128) {
    for (int i = 2; i < nest.rank; ++i) {
      if (nest.axes[i].extent > std::max<int64_t>(nest.axes[1].extent, 8)) {
        std::swap(nest.axes[1], nest.axes[i]);
      }
    }
  }
  const auto kernel = get_kernels<CopyKernels>().copy;
  const auto &column_strides = nest.axes[0].stride_bytes, &row_strides = nest.axes[1].stride_bytes;
  nest.for_each_rectangle(0.03 * item_size, [&](const auto& data, int64_t rows, int64_t columns) {
    kernel({data[0], row_strides[0], columns > 1 ? column_strides[0] : item_size},
           {data[1], row_strides[1], column_strides[1]}, rows, columns,
           static_cast<int>(item_size));
  });
}

Tensor clone(const Tensor& x) { return copy_and_return(Tensor::empty(x.dtype(), x.shape()), x); }

Tensor make_contiguous(const Tensor& x) { return x.is_contiguous() ? x : clone(x); }

Tensor make_channels_last(const Tensor& x) {
  if (x.is_channels_last()) return x;
  return copy_and_return(Tensor::empty_channels_last(x.dtype(), x.shape()), x);
}

Tensor reshape(const Tensor& x, const Dims& shape) {
  Tensor view = x.try_reshape(shape);
  return view ? view : clone(x).try_reshape(shape);
}

Tensor flatten_to_rows(const Tensor& x) {
  Dims shape = {1, x.rank() ? x.dim(-1) : 1};
  for (int axis = 0; axis + 1 < x.rank(); ++axis) shape[0] *= x.dim(axis);
  Tensor view = x.try_reshape(shape);
  return view && (view.stride(1) == 1 || shape[1] <= 1) ? view : clone(x).try_reshape(shape);
}

}  // namespace qops
