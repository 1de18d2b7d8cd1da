#include "ops/reduce/scan.h"

#include <limits>

#include "base/assert.h"
#include "base/parallel.h"
#include "base/visit.h"
#include "ops/axes.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

// The maximum column count of one task.
constexpr int64_t kStripColumns = 2048;
// Fewer columns than this are scanned one at a time.
constexpr int64_t kMinVectorColumns = 8;

// `extent` rows of `column_count` adjacent elements, from element `offset` of a dense array.
struct Strip {
  int64_t offset, extent, row_stride, column_count;
};

// Calls scan_strip(strip) on strips that cover dense `x`, whose rows run along `axis`.
void for_each_strip(const Tensor& x, int axis, bool is_reverse,
                    FunctionRef<void(const Strip&)> scan_strip) {
  if (x.size() == 0) return;
  const AxisSplit split = split_at_axis(x, axis);
  const int64_t extent = split.extent, inner = split.inner;
  const int64_t strip_count = ceil_div(inner, kStripColumns);
  const double nanoseconds_per_task = extent * (0.7 + 0.1 * std::min(inner, kStripColumns));
  parallel_for_ranges(
      split.outer * strip_count, nanoseconds_per_task, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t column = task % strip_count * kStripColumns;
          const int64_t row = task / strip_count * extent + (is_reverse ? extent - 1 : 0);
          scan_strip({row * inner + column, extent, is_reverse ? -inner : inner,
                      std::min(kStripColumns, inner - column)});
        }
      });
}

// Sets each row of `out` after the first to the previous row combined with the next of `terms`.
template <class T, class Combine>
void scan_columns(T* out, const T* terms, Strip strip, const Combine& combine) {
  for (int64_t column = 0; column < strip.column_count; ++column) {
    T total = out[column];
    for (int64_t row = 1, i = column; row < strip.extent; ++row, i += strip.row_stride) {
      out[i + strip.row_stride] = total = combine(total, terms[i]);
    }
  }
}

template <class T>
void scan_narrow_strip(BinaryOp op, T* out, const T* terms, Strip strip) {
  using Wrapping = std::common_type_t<WrappingType<T>, unsigned>;
  if (op == BinaryOp::add)
    return scan_columns(out, terms, strip, [](Wrapping a, Wrapping b) { return T(a + b); });
  if (op == BinaryOp::mul)
    return scan_columns(out, terms, strip, [](Wrapping a, Wrapping b) { return T(a * b); });
  scan_columns(out, terms, strip, [](T a, T b) { return a > b || a != a ? a : b; });
}

}  // namespace

Tensor scan(BinaryOp op, const Tensor& x, int axis, bool is_exclusive, bool is_reverse) {
  QOPS_ASSERT(op == BinaryOp::add || op == BinaryOp::mul || (op == BinaryOp::max && !is_exclusive));
  require<TypeError>(x.dtype() != DType::boolean, "the input must hold numbers, not bool");
  const Tensor in = make_dense(x);
  Tensor out = Tensor::empty_like(in, x.dtype());
  const BlockKernel combine = get_kernels<BinaryKernels>().find_kernel(op, x.dtype());
  for_each_strip(in, axis, is_reverse, [&](const Strip& strip) {
    visit_number_type(x.dtype(), [&]<class T>(T) {
      T *results = out.data<T>() + strip.offset, *terms = in.data<T>() + strip.offset;
      for (int64_t i = 0; i < strip.column_count; ++i) {
        results[i] = is_exclusive ? T(op == BinaryOp::mul) : terms[i];
      }
      if (strip.extent == 1) return;
      if (!is_exclusive) terms += strip.row_stride;
      if (strip.column_count < kMinVectorColumns)
        return scan_narrow_strip(op, results, terms, strip);
      const auto make_operand = [&](T* row) {
        return Operand{reinterpret_cast<std::byte*>(row), strip.row_stride * x.item_size()};
      };
      // A kernel computes the rows of a Block in order, so each may read the previous result.
      combine({strip.extent - 1,
               strip.column_count,
               make_operand(results + strip.row_stride),
               {make_operand(results), make_operand(terms)}});
    });
  });
  return out;
}

// Keeps sums[j] = sum(exp(x[k] - shifts[j]) for k <= j), where `shifts` is the running maximum.
Tensor cumulative_log_sum_exp(const Tensor& x, int axis) {
  require_dtype(x, DType::float32, "the input");
  if (x.size() == 0) return x;
  constexpr float kMaxFloat = std::numeric_limits<float>::max();
  const Tensor in = make_contiguous(x);
  const Tensor shifts = unary({UnaryFunction::clip, -kMaxFloat, kMaxFloat},
                              scan(BinaryOp::max, in, axis, false, false));
  const auto compute_exp_difference = [](const Tensor& a, const Tensor& b) {
    return make_contiguous(unary({UnaryFunction::exp}, binary(BinaryOp::sub, a, b)));
  };
  const Tensor sums = compute_exp_difference(in, shifts);
  const Tensor factors = Tensor::empty(DType::float32, x.shape());
  const int64_t step_count = x.dim(axis) - 1;
  copy(factors.sliced(axis, 0, step_count),
       compute_exp_difference(shifts.sliced(axis, 0, step_count),
                              shifts.sliced(axis, 1, step_count)));
  for_each_strip(sums, axis, false, [&](const Strip& strip) {
    // The totals are double, since a float32 total of a long axis would absorb its terms.
    double totals[kStripColumns];
    float* row = sums.data<float>() + strip.offset;
    const float* row_factors = factors.data<float>() + strip.offset;
    std::copy_n(row, strip.column_count, totals);
    for (int64_t j = 1; j < strip.extent; ++j, row_factors += strip.row_stride) {
      row += strip.row_stride;
      for (int64_t i = 0; i < strip.column_count; ++i) {
        row[i] = static_cast<float>(totals[i] = totals[i] * row_factors[i] + row[i]);
      }
    }
  });
  return binary(BinaryOp::add, unary({UnaryFunction::log}, sums), shifts);
}

}  // namespace qops
