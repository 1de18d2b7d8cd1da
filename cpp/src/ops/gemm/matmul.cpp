#include "ops/gemm/matmul.h"

#include "ops/arguments.h"
#include "ops/elementwise/blocks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/float_product.h"
#include "ops/gemm/matrix_algorithm.h"
#include "ops/gemm/matrix_batch.h"
#include "ops/gemm/small_m.h"
#include "ops/movement/copy.h"
#include "qops/layers.h"

namespace qops {
namespace {

// Calls multiply(y, a, b) on operands of rank 2 or more, unless y is empty.
template <class Multiply>
OpResult run_product(const Tensor& left, const Tensor& right, DType dtype, bool merges_rows,
                     const Multiply& multiply) {
  require(left.rank() >= 1 && right.rank() >= 1,
          "a and b must have at least one dimension, not shapes ", left.shape(), " and ",
          right.shape());
  const Tensor a = left.rank() == 1 ? left.unsqueezed(0) : left;
  const Tensor b = right.rank() == 1 ? right.unsqueezed(1) : right;
  require(a.dim(-1) == b.dim(-2), "a of shape ", left.shape(), " and b of shape ", right.shape(),
          " cannot be multiplied");
  OpResult result = allocate_product(a, b, dtype);
  if (result.y.size() > 0) {
    // With a single matrix b, the whole batch of a is one matrix.
    if (merges_rows && result.y.rank() > 2 && b.size() > 0 && b.size() == b.dim(-2) * b.dim(-1)) {
      multiply(flatten_to_rows(result.y), flatten_to_rows(a),
               b.view({b.dim(-2), b.dim(-1)}, {b.stride(-2), b.stride(-1)}));
    } else {
      multiply(result.y, a, b);
    }
  }
  if (left.rank() == 1) result.y = result.y.selected(-2, 0);
  if (right.rank() == 1) result.y = result.y.selected(-1, 0);
  return result;
}

// Returns `params` with any axis replaced by `axis`.
QParams move_params_axis(const QParams& params, int axis) {
  if (!params.axis()) return params;
  return QParams({params.scales(), params.scales() + params.count()},
                 {params.zero_points(), params.zero_points() + params.count()}, params.dtype(),
                 axis);
}

void multiply_dequantized(const Tensor& y, const QTensor& a, const QTensor& b,
                          const OutputFormat& format) {
  const Tensor product = unary({UnaryFunction::clip, format.clamp.min, format.clamp.max},
                               matmul(dequantize(a), dequantize(b)).y);
  copy(y, format.params ? quantize(product, *format.params).data : product);
}

// `y`, `a` and `b` are matrices, and `y` is contiguous.
void multiply_quantized_matrix(const Tensor& y, const QTensor& a, const QTensor& b,
                               const OutputFormat& format, Overflow overflow) {
  const bool is_scaled = format.dtype != DType::int32;
  if (!is_scaled && try_small_m_product(y, a.data, a.params, b.data, b.params)) return;
  const int64_t depth = b.data.dim(0), column_count = b.data.dim(1);
  if (is_scaled && depth > kMaxQuantizedDepth) return multiply_dequantized(y, a, b, format);
  require(depth <= kMaxQuantizedDepth, "b must have at most ", kMaxQuantizedDepth, " rows, not ",
          depth);
  const PackedMatrix rhs({b.data.swapped(0, 1), make_rhs_zero_points(b.params, column_count)});
  for (int64_t column = 0; is_scaled && column < column_count; ++column) {
    if (compute_max_sum(rhs.column_sums(), column) > INT32_MAX)
      return multiply_dequantized(y, a, b, format);
  }

  const EpilogueFactory factory(column_count, {}, b.params, rhs.column_sums(),
                                rhs.layout().lhs_offset, overflow);
  const int zero_point = get_unsigned_zero_point(a.params);
  const PreparedEpilogue prepared =
      a.params.axis() ? factory.make_per_row_epilogue(format)
                      : factory.make_epilogue(a.params.scale(), zero_point, format);
  const Tensor rows = flatten_to_rows(a.data);
  run_algorithm(MatrixAlgorithm(rhs),
                {.matrix = {.data = rows.data(),
                            .row_stride_bytes = rows.stride(0),
                            .k = {0, depth},
                            .sign_xor_mask = get_sign_xor_mask(rows.dtype()),
                            .zero_point = zero_point,
                            .row_params = a.params.axis() ? &a.params : nullptr},
                 .output_height = y.dim(0),
                 .output_item_size = y.item_size(),
                 .epilogue = prepared.epilogue,
                 .output = {y.data(), column_count * y.item_size()}});
}

void validate_operand(const QTensor& q, int axis_from_end, const char* name, const char* unit) {
  validate_qtensor(q, name);
  const int rank = q.data.rank();
  require(!q.params.axis() ||
              (rank >= 2 && normalize_axis(*q.params.axis(), rank) == rank + axis_from_end),
          name, " must have one scale and zero point, or one for each ", unit);
}

}  // namespace

OpResult allocate_product(const Tensor& a, const Tensor& b, DType dtype) {
  Dims shape = broadcast_shapes(get_batch_shape(a), get_batch_shape(b), "a and b: leading ");
  shape.push_back(a.dim(-2));
  shape.push_back(b.dim(-1));
  OpResult result = {Tensor::empty(dtype, shape), is_8bit(a.dtype()) ? "int8 gemm" : "float gemm"};
  result.multiply_adds = multiply_sizes(result.y.size(), a.dim(-1));
  return result;
}

OpResult matmul(const Tensor& a, const Tensor& b) {
  require_dtype(a, DType::float32, "a");
  require_dtype(b, DType::float32, "b");
  return run_product(a, b, DType::float32, true, multiply_float_matrices);
}

OpResult matmul(const QTensor& a, const QTensor& b, const OutputFormat& format, Overflow overflow) {
  validate_operand(a, -2, "a", "row");
  validate_operand(b, -1, "b", "column");
  validate_clamp(format.clamp);
  const QParams row_params = move_params_axis(a.params, 0),
                column_params = move_params_axis(b.params, 1);
  return run_product(
      a.data, b.data, format.dtype, !a.params.axis(),
      [&](const Tensor& y, const Tensor& lhs, const Tensor& rhs) {
        const Dims batch_shape = get_batch_shape(y);
        const int64_t matrix_count = y.size() / (y.dim(-2) * y.dim(-1));
        const int thread_count = choose_thread_count(0.01 * double(y.size()) * double(lhs.dim(-1)) +
                                                     1000.0 * matrix_count);
        parallel_for(matrix_count, matrix_count >= 2 * thread_count ? thread_count : 1,
                     [&](int64_t index, int) {
                       const auto get_matrix = [&](const Tensor& x) {
                         return MatrixBatch(x, batch_shape).get_tensor(index);
                       };
                       multiply_quantized_matrix(get_matrix(y), {get_matrix(lhs), row_params},
                                                 {get_matrix(rhs), column_params}, format,
                                                 overflow);
                     });
      });
}

Tensor matmul_int(const QTensor& a, const QTensor& b) {
  return matmul(a, b, {DType::int32}, Overflow::error).y;
}

Tensor matmul_int(const Tensor& a, const Tensor& b) {
  require_8bit(a, "a");
  require_8bit(b, "b");
  return matmul_int({a, QParams(1, 0, a.dtype())}, {b, QParams(1, 0, b.dtype())});
}

}  // namespace qops
