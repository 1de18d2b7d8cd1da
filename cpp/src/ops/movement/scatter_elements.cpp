#include "base/parallel.h"
#include "base/visit.h"
#include "ops/axes.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"
#include "ops/movement/indexing.h"

namespace qops {
namespace {

// The maximum column count of one task.
constexpr int64_t kStripColumns = 1024;

// All three tensors are contiguous, and their shapes differ only on `axis`. No two tasks share an
// element of `out`, and each applies its updates in index order.
template <class T, class Combine>
void apply_updates(const Tensor& out, const Tensor& indices, const Tensor& updates, int axis,
                   const Combine& combine) {
  const int64_t outer = multiply_extents(out.shape(), 0, axis);
  const int64_t inner_size = multiply_extents(out.shape(), axis + 1, out.rank());
  const int64_t strip_count = ceil_div(inner_size, kStripColumns);
  const double nanoseconds_per_task = 1.0 * updates.dim(axis) * std::min(inner_size, kStripColumns);
  parallel_for_ranges(outer * strip_count, nanoseconds_per_task, [&](int64_t begin, int64_t end) {
    const int64_t extent = out.dim(axis), row_count = updates.dim(axis), inner = inner_size;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t plane = task / strip_count, first_column = task % strip_count * kStripColumns;
      const int64_t column_count = std::min(kStripColumns, inner - first_column);
      const int64_t first = plane * row_count * inner + first_column;
      T* const destinations = out.data<T>() + plane * extent * inner + first_column;
      const T* values = updates.data<T>() + first;
      const int64_t* rows = indices.data<int64_t>() + first;
      // With one column, all rows form one span, so that the inner loop is long.
      const int64_t span_count = inner == 1 ? 1 : row_count, column_stride = inner > 1;
      const int64_t span_length = inner == 1 ? row_count : column_count;
      for (int64_t span = 0; span < span_count; ++span, values += inner, rows += inner) {
        for (int64_t i = 0; i < span_length; ++i) {
          T& destination =
              destinations[normalize_index(rows[i], extent) * inner + i * column_stride];
          destination = combine(destination, values[i]);
        }
      }
    }
  });
}

template <class T>
void reduce_updates(const Tensor& out, const Tensor& indices, const Tensor& updates, int axis,
                    std::optional<BinaryOp> reduction) {
  using Wrapping = std::common_type_t<WrappingType<T>, unsigned>;
  const auto apply = [&](const auto& combine) {
    apply_updates<T>(out, indices, updates, axis, combine);
  };
  if (!reduction) return apply([](T, T b) { return b; });
  if (reduction == BinaryOp::add) return apply([](Wrapping a, Wrapping b) { return T(a + b); });
  if (reduction == BinaryOp::mul) return apply([](Wrapping a, Wrapping b) { return T(a * b); });
  apply([is_max = reduction == BinaryOp::max](T a, T b) {
    return a != a ? a : is_max ? (a > b ? a : b) : (a < b ? a : b);
  });
}

}  // namespace

Tensor scatter_elements(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
                        std::optional<BinaryOp> reduction) {
  require_dtype(updates, x.dtype(), "updates");
  validate_element_indices(x, indices, axis);
  require(updates.shape() == indices.shape(), "updates must have the shape of indices, ",
          indices.shape(), ", not ", updates.shape());
  Tensor out = clone(x);
  if (updates.size() == 0) return out;
  if (reduction && x.dtype() == DType::boolean) {
    const bool is_disjunction = reduction == BinaryOp::add || reduction == BinaryOp::max;
    reduction = is_disjunction ? BinaryOp::max : BinaryOp::min;
  }
  Dims region_shape = indices.shape();
  region_shape[axis] = x.dim(axis);
  const Tensor region = out.view(region_shape, out.strides()), result = make_contiguous(region);
  visit_number_type(x.dtype(), [&]<class T>(T) {
    reduce_updates<T>(result, make_contiguous(cast(indices, DType::int64)),
                      make_contiguous(updates), axis, reduction);
  });
  if (result.data() != region.data()) copy(region, result);
  return out;
}

}  // namespace qops
