#include "ops/normalize/normalize.h"

#include <limits>

#include "base/parallel.h"
#include "kernels/normalize/normalize.h"
#include "ops/axes.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

// The rows of `x` along `axis`, and the output array.
struct RowOperands {
  RowOperands(const Tensor& x, int axis)
      : in(make_dense_along(x, axis)), column_count(x.dim(axis)) {
    // A temporary copy of x is overwritten in place.
    out = in.data() != x.data() ? in : Tensor::empty_like(in, DType::float32);
  }

  // Calls kernel(rows, first row index) in parallel on ranges that cover all rows.
  void run(double nanoseconds_per_item, FunctionRef<void(const FloatRows&, int64_t)> kernel) const {
    if (in.size() == 0) return;
    parallel_for_ranges(
        in.size() / column_count, 5 + nanoseconds_per_item * column_count,
        [&](int64_t begin, int64_t end) {
          kernel({out.data<float>() + begin * column_count, column_count,
                  in.data<float>() + begin * column_count, column_count, end - begin, column_count},
                 begin);
        });
  }

  Tensor in, out;
  int64_t column_count;
};

Tensor run_softmax_kernel(void (*kernel)(const FloatRows&), const Tensor& x, int64_t axis) {
  require_dtype(x, DType::float32, "the input");
  const RowOperands operands(x, normalize_axis(axis, x.rank()));
  operands.run(0.14, [&](const FloatRows& rows, int64_t) { kernel(rows); });
  return operands.out;
}

// Returns one of `values` per normalized element. The result is undefined if `values` differ
// between rows or broadcast a row of one element, as the Mul and Add of a decomposed normalization
// may.
Tensor extract_column_values(const Tensor& values, const Dims& shape, int axis, const char* name) {
  require_dtype(values, DType::float32, name);
  if (shape.back() == 1 && values.rank() > 0 && values.dim(-1) != 1) return {};
  Tensor row = values.broadcast_to(shape);
  for (int outer_axis = 0; outer_axis < axis; ++outer_axis) {
    if (row.dim(0) == 0 || (row.dim(0) > 1 && row.stride(0) != 0)) return {};
    row = row.selected(0, 0);
  }
  return make_contiguous(row);
}

// Normalizes the last axis of `x` in its own memory order. Returns an undefined Tensor unless x is
// dense, with enough adjacent elements along other axes to fill a vector.
Tensor try_normalize_strided_axis(const Tensor& x, const Normalization& normalization) {
  constexpr int64_t kMinColumns = 8;
  if (x.size() == 0 || x.dim(-1) == 1 || x.stride(-1) < kMinColumns) return {};
  const Tensor in = make_dense(x);
  const AxisSplit split = split_at_axis(in, in.rank() - 1);
  Tensor out = Tensor::empty_like(in, DType::float32);
  const int thread_count = choose_thread_count(0.15 * double(in.size()));
  const int64_t min_strip_count =
      std::max(ceil_div(split.inner, kMaxNormalizedColumns), ceil_div(thread_count, split.outer));
  const int64_t width = round_up(ceil_div(split.inner, min_strip_count), kCacheLineBytes / 4);
  const int64_t strip_count = ceil_div(split.inner, width);
  const auto kernel = get_kernels<NormalizeKernels>().normalize_columns;
  parallel_for(split.outer * strip_count, thread_count, [&](int64_t task, int) {
    const int64_t column = task % strip_count * width;
    const int64_t offset = task / strip_count * split.extent * split.inner + column;
    kernel({out.data<float>() + offset, split.inner, in.data<float>() + offset, split.inner,
            split.extent, std::min(width, split.inner - column)},
           normalization);
  });
  return out;
}

// The statistics are padded with trailing axes of extent 1 to `statistics_rank`.
LayerNormResult normalize_last_axis(const Tensor& x, const Normalization& normalization,
                                    bool returns_statistics, int statistics_rank) {
  const int axis = x.rank() - 1;
  const RowOperands operands(x, axis);
  LayerNormResult result;
  result.y = operands.out;
  if (returns_statistics) {
    Dims shape = x.shape();
    shape.back() = 1;
    while (shape.size() < statistics_rank) shape.push_back(1);
    for (Tensor* statistic : {&result.mean, &result.inverse_standard_deviation}) {
      *statistic = reshape(allocate_with_extent(operands.in, axis, 1, DType::float32), shape);
      if (x.size() == 0) copy(*statistic, Tensor::scalar(std::numeric_limits<float>::quiet_NaN()));
    }
  }
  const auto kernel = get_kernels<NormalizeKernels>().normalize;
  operands.run(0.07, [&](const FloatRows& rows, int64_t first) {
    Normalization task_normalization = normalization;
    if (returns_statistics) {
      task_normalization.mean = result.mean.data<float>() + first;
      task_normalization.inverse_standard_deviation =
          result.inverse_standard_deviation.data<float>() + first;
    }
    kernel(rows, task_normalization);
  });
  return result;
}

}  // namespace

Tensor softmax(const Tensor& x, int64_t axis) {
  return run_softmax_kernel(get_kernels<NormalizeKernels>().softmax, x, axis);
}

Tensor log_softmax(const Tensor& x, int64_t axis) {
  return run_softmax_kernel(get_kernels<NormalizeKernels>().log_softmax, x, axis);
}

LayerNormResult layer_norm(const Tensor& x, const Tensor& scale, const Tensor& bias,
                           const LayerNormOptions& options) {
  require_dtype(x, DType::float32, "the input");
  const int axis = normalize_axis(options.axis, x.rank());
  const Tensor scales = extract_column_values(scale, x.shape(), axis, "the scale");
  const Tensor biases = bias ? extract_column_values(bias, x.shape(), axis, "the bias") : Tensor();
  const bool is_affine_fused = scales && (biases || !bias);
  const Tensor column_scales = is_affine_fused ? scales
                                               : clone(Tensor::scalar(1.0f).broadcast_to(Dims(
                                                     x.shape().begin() + axis, x.shape().end())));

  Dims shape(x.shape().begin(), x.shape().begin() + axis);
  shape.push_back(column_scales.size());
  const Tensor rows = reshape(x, shape);
  const Normalization normalization = {column_scales.data<float>(),
                                       is_affine_fused ? biases.data<float>() : nullptr,
                                       options.epsilon, options.is_centered};
  LayerNormResult result;
  if (!options.returns_statistics) result.y = try_normalize_strided_axis(rows, normalization);
  if (!result.y)
    result = normalize_last_axis(rows, normalization, options.returns_statistics, x.rank());
  result.y = reshape(result.y, x.shape());
  if (!is_affine_fused) result.y = binary(BinaryOp::mul, result.y, scale);
  if (!is_affine_fused && bias) result.y = binary(BinaryOp::add, result.y, bias);
  return result;
}

}  // namespace qops
