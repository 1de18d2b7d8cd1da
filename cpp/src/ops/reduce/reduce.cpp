#include "ops/reduce/reduce.h"

#include <algorithm>

#include "base/parallel.h"
#include "kernels/movement/copy.h"
#include "kernels/reduce/reduce.h"
#include "ops/axes.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/float64.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

// ArgMax and ArgMin transpose shorter rows in tiles, so that vectors run across the rows.
constexpr int64_t kMinSearchedRowLength = 64;
// They transpose longer axes to rows if fewer columns than this would share a vector.
constexpr int64_t kMinSearchedColumns = 8;
constexpr int64_t kTileBytes = 16 << 10;
// See group_axes_by_shape.
constexpr int64_t kMinGroupExtent = 32;
constexpr double kNanosecondsPerByte = 0.015;

// Receives a matrix, the index of its first result, and the thread's workspace.
using MatrixTask = FunctionRef<void(const MatrixView&, int64_t, std::byte*)>;

// Calls body(begin, end, workspace) in parallel on ranges that cover [0, count).
void for_each_range(int64_t count, int64_t input_bytes, int64_t workspace_bytes,
                    FunctionRef<void(int64_t, int64_t, std::byte*)> body) {
  const int thread_count = choose_thread_count(kNanosecondsPerByte * input_bytes + 2.0 * count);
  const int64_t grain_size = thread_count == 1 ? count : ceil_div(count, 4 * thread_count);
  run_parallel_workers(
      ceil_div(count, grain_size), thread_count, workspace_bytes, [&](Worker& worker) {
        for (int64_t task; worker.claim_task(task);) {
          body(task * grain_size, std::min(count, (task + 1) * grain_size), worker.scratch);
        }
      });
}

// Calls `task` on matrices of at most `max_columns` columns, whose rows run along the middle axis
// of `split`. If split.inner is 1, those are transposed tiles.
void for_each_strip(const std::byte* in, int64_t item_size, AxisSplit split, int64_t max_columns,
                    int64_t workspace_bytes, MatrixTask task) {
  const int64_t outer = split.outer, extent = split.extent, inner = split.inner;
  const int64_t input_bytes = outer * extent * inner * item_size;
  if (inner > 1) {
    const int64_t strip_count = ceil_div(inner, max_columns);
    return for_each_range(outer * strip_count, input_bytes, workspace_bytes,
                          [&](int64_t begin, int64_t end, std::byte* workspace) {
                            for (int64_t i = begin; i < end; ++i) {
                              const int64_t matrix = i / strip_count,
                                            column = i % strip_count * max_columns;
                              task({in + (matrix * extent * inner + column) * item_size, extent,
                                    std::min(max_columns, inner - column), inner},
                                   matrix * inner + column, workspace);
                            }
                          });
  }
  const int64_t width = std::min(max_columns, kTileBytes / (extent * item_size) / 32 * 32);
  const auto copy_matrix = get_kernels<CopyKernels>().copy;
  for_each_range(ceil_div(outer, width), 3 * input_bytes, kTileBytes + workspace_bytes,
                 [&](int64_t begin, int64_t end, std::byte* tile) {
                   for (int64_t first = begin * width; first < std::min(outer, end * width);
                        first += width) {
                     const int64_t columns = std::min(width, outer - first);
                     copy_matrix({tile, width * item_size, item_size},
                                 {const_cast<std::byte*>(in) + first * extent * item_size,
                                  item_size, extent * item_size},
                                 extent, columns, static_cast<int>(item_size));
                     task({tile, extent, columns, width}, first, tile + kTileBytes);
                   }
                 });
}

// Reduces the middle axis of the dense array `in` into `out`.
void reduce_middle_axis(const ReductionKernel& kernel, const Tensor& out, const std::byte* in,
                        AxisSplit split) {
  const int64_t outer = split.outer, extent = split.extent, inner = split.inner;
  const int64_t item_size = out.item_size(), input_bytes = out.size() * extent * item_size;
  const int64_t strip_columns = kMaxStripBytes / item_size;
  const int64_t workspace_bytes = get_reduction_workspace_bytes(extent);
  // With too few tasks for the threads, first reduce each residue class of the index modulo
  // `period`. Every power of two gives the same bytes, since the even-odd order nests.
  const int thread_count = choose_thread_count(kNanosecondsPerByte * input_bytes);
  int64_t period = 1;
  while (thread_count > 1 && 64 * period <= extent &&
         outer * ceil_div(period * inner, strip_columns) < 2 * thread_count) {
    period *= 2;
  }
  if (period * inner > strip_columns && period > 1) {
    const int64_t width = period * inner, remainder = extent % period * inner;
    const int64_t strip_count = ceil_div(width, strip_columns);
    const Tensor partial = Tensor::empty(out.dtype(), {outer, width});
    for_each_range(
        outer * strip_count, input_bytes, workspace_bytes,
        [&](int64_t begin, int64_t end, std::byte* workspace) {
          for (int64_t i = begin; i < end; ++i) {
            const int64_t matrix = i / strip_count, first = i % strip_count * strip_columns;
            const int64_t last = std::min(width, first + strip_columns);
            // The columns below `remainder` have one more row.
            for (int64_t column = first, next; column < last; column = next) {
              next = column < remainder ? std::min(remainder, last) : last;
              kernel.reduce_columns(partial.data() + (matrix * width + column) * item_size,
                                    {in + (matrix * extent * inner + column) * item_size,
                                     extent / period + (column < remainder), next - column, width},
                                    workspace);
            }
          }
        });
    return reduce_middle_axis(kernel, out, partial.data(), {outer, period, inner});
  }
  if (inner == 1 && extent >= kMinReducedRowLength) {
    return for_each_range(
        outer, input_bytes, workspace_bytes, [&](int64_t begin, int64_t end, std::byte* workspace) {
          kernel.reduce_rows(out.data() + begin * item_size,
                             {in + begin * extent * item_size, end - begin, extent, extent},
                             workspace);
        });
  }
  for_each_strip(in, item_size, split, strip_columns, workspace_bytes,
                 [&](const MatrixView& matrix, int64_t first, std::byte* workspace) {
                   kernel.reduce_columns(out.data() + first * item_size, matrix, workspace);
                 });
}

// Returns the next axes to reduce as one flattened axis, innermost first, given only `shape`: the
// last of `axes` and those that adjoin it. Axes 0 and 1 join only a group of fewer than
// kMinGroupExtent elements, because channels-last memory separates them from the later axes.
Dims group_axes_by_shape(const Dims& shape, unsigned axes) {
  Dims group;
  int64_t extent = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    const bool is_reduced = axes >> axis & 1;
    if (!group.empty() && (!is_reduced || (axis < 2 && extent >= kMinGroupExtent))) break;
    if (!is_reduced) continue;
    group.push_back(axis);
    extent *= shape[axis];
  }
  return group;
}

// Returns the innermost of `axes` in dense x, and those that adjoin it in memory.
Dims group_axes_by_stride(const Tensor& x, unsigned axes) {
  Dims order = make_axis_range(x.rank()), group;
  std::sort(order.begin(), order.end(),
            [&](int64_t a, int64_t b) { return x.strides()[a] < x.strides()[b]; });
  for (int64_t axis : order) {
    if (x.shape()[axis] == 1) continue;
    if (axes >> axis & 1) {
      group.push_back(axis);
    } else if (!group.empty()) {
      break;
    }
  }
  return group;
}

bool is_flattenable(const Tensor& x, const Dims& group) {
  return std::adjacent_find(group.begin(), group.end(), [&](int64_t inner, int64_t outer) {
           return x.strides()[outer] != x.strides()[inner] * x.shape()[inner];
         }) == group.end();
}

}  // namespace

Tensor reduce(BinaryOp op, const Tensor& x, unsigned axes) {
  if (x.dtype() == DType::float64) return reduce_float64(op, x, axes);
  const bool is_bool = x.dtype() == DType::boolean;
  require<TypeError>(!is_bool || op == BinaryOp::min || op == BinaryOp::max,
                     "the input must hold numbers, not bool");
  if (is_bool) return cast(reduce(op, x.reinterpreted(DType::uint8), axes), DType::boolean);
  const ReductionKernel kernel = get_kernels<ReduceKernels>().find_reduction(op, x.dtype());
  Dims shape = x.shape();
  if (x.size() == 0) {
    for (int axis = 0; axis < x.rank(); ++axis) shape[axis] = axes >> axis & 1 ? 1 : shape[axis];
    const Tensor identity = Tensor::empty(x.dtype(), {});
    kernel.reduce_rows(identity.data(), {identity.data(), 1, 0, 0}, nullptr);
    return identity.broadcast_to(shape);
  }
  const bool is_order_sensitive =
      x.dtype() == DType::float32 && (op == BinaryOp::add || op == BinaryOp::mul);
  Tensor result = make_dense(x);
  while (true) {
    const Dims group =
        is_order_sensitive ? group_axes_by_shape(shape, axes) : group_axes_by_stride(result, axes);
    if (group.empty()) return result;
    if (!is_flattenable(result, group)) result = clone(result);
    AxisSplit split = {1, 1, result.strides()[group[0]]};
    for (int64_t axis : group) split.extent *= std::exchange(shape[axis], 1);
    split.outer = result.size() / (split.extent * split.inner);
    Tensor out = Tensor::empty_like(result, x.dtype(), shape);
    reduce_middle_axis(kernel, out, result.data(), split);
    result = std::move(out);
  }
}

Tensor reduce_mean(const Tensor& x, unsigned axes) {
  require<TypeError>(x.item_size() > 1, "the input must be float32, int32 or int64, not ",
                     x.dtype());
  // An int32 sum may overflow where the mean does not.
  const Tensor sum =
      reduce(BinaryOp::add, x.dtype() == DType::int32 ? cast(x, DType::int64) : x, axes);
  const int64_t count = sum.size() ? x.size() / sum.size() : 1;
  return cast(binary(BinaryOp::div, sum, make_scalar(sum.dtype(), count)), x.dtype());
}

Tensor reduce_l2(const Tensor& x, unsigned axes) {
  return unary({UnaryFunction::sqrt}, reduce(BinaryOp::add, binary(BinaryOp::mul, x, x), axes));
}

Tensor find_arg_extreme(BinaryOp op, const Tensor& x, int axis, bool selects_last) {
  const int64_t extent = x.dim(axis), item_size = x.item_size();
  require(extent > 0, "axis ", axis, " of shape ", x.shape(), " is empty");
  if (x.size() == 0) return allocate_with_extent(x, axis, 1, DType::int64);
  if (x.dtype() == DType::boolean) {
    return find_arg_extreme(op, cast(x, DType::uint8), axis, selects_last);
  }
  Tensor in = make_dense(x);
  if (extent > INT32_MAX ||
      (extent >= kMinSearchedRowLength && split_at_axis(in, axis).inner < kMinSearchedColumns)) {
    in = make_dense_along(in, axis);
  }
  Tensor out = allocate_with_extent(in, axis, 1, DType::int64);
  const AxisSplit split = split_at_axis(in, axis);
  const ArgExtremeKernel kernel = get_kernels<ArgExtremeKernels>().find_kernel(x.dtype());
  if (split.inner > 1 || extent < kMinSearchedRowLength) {
    for_each_strip(in.data(), item_size, split, kMaxStripBytes / 8, 0,
                   [&](const MatrixView& matrix, int64_t first, std::byte*) {
                     kernel.locate_in_columns(out.data<int64_t>() + first, matrix,
                                              {op == BinaryOp::max, selects_last});
                   });
    return out;
  }
  const Tensor extremes = reduce(op, in, 1u << axis);
  for_each_range(
      split.outer, in.size() * item_size, 0, [&](int64_t begin, int64_t end, std::byte*) {
        kernel.locate_in_rows(out.data<int64_t>() + begin,
                              {in.data() + begin * extent * item_size, end - begin, extent, extent},
                              extremes.data() + begin * item_size, selects_last);
      });
  return out;
}

}  // namespace qops
