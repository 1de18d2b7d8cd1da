#include "ops/gemm/float_product.h"

#include "kernels/gemm/small_m.h"
#include "ops/gemm/matrix_algorithm.h"
#include "ops/gemm/matrix_batch.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

// Up to this many rows, or this many multiply-adds per matrix, packing costs more than it saves.
constexpr int64_t kMaxUnpackedRows = 4, kMaxUnpackedMultiplyAdds = 2048;

// A task is one block of rows of one chunk of columns of one matrix. A thread packs a chunk into
// its workspace when it first needs it, so the chunk is still in cache when it is multiplied.
struct ProductPlan {
  int64_t chunk_width, chunk_count, block_rows, block_count;
};

ProductPlan plan_product(int64_t matrix_count, int64_t row_count, int64_t depth,
                         int64_t column_count, int thread_count, bool is_packed) {
  const int64_t column_bytes = 4 * depth + 1, nr = get_kernels<FloatGemm>().layout.nr;
  // The left operand is read once per chunk, so more rows justify a larger chunk.
  const int64_t chunk_bytes = std::clamp<int64_t>(row_count, 16, 1024) << 12;
  int64_t width =
      is_packed ? std::max(chunk_bytes / column_bytes / (2 * nr), int64_t{1}) * 2 * nr : 2048;
  const int64_t block_rows = std::min(
      row_count,
      choose_block_rows(std::min(width, column_count) * column_bytes, column_bytes, 4 * width));
  const int64_t block_count = ceil_div(row_count, block_rows);
  if (thread_count > 1) {
    const int64_t min_chunk_count = ceil_div(2 * thread_count, matrix_count * block_count);
    width = std::min(width, round_up(ceil_div(column_count, min_chunk_count), nr));
  }
  width = std::min(width, column_count);
  return {width, ceil_div(column_count, width), block_rows, block_count};
}

}  // namespace

void multiply_unpacked(const FloatMatrix& a, const FloatMatrix& b, float* y, int64_t y_row_stride) {
  get_kernels<FloatSmallMKernels>().multiply({a.row_count, b.row_count, b.column_count, a.data,
                                              a.row_stride, a.column_stride, b.data, b.row_stride,
                                              y, y_row_stride});
}

void multiply_float_matrices(const Tensor& y, const Tensor& a, const Tensor& b) {
  const int64_t row_count = a.dim(-2), depth = b.dim(-2), column_count = b.dim(-1);
  const int64_t matrix_count = y.size() / (row_count * column_count);
  const double multiply_adds = double(row_count * column_count) * double(depth);
  const bool is_packed = depth == 0 || (b.stride(-1) != 1 && column_count > 1) ||
                         (row_count > kMaxUnpackedRows && multiply_adds > kMaxUnpackedMultiplyAdds);
  const Tensor lhs = is_packed && depth > 1 && a.stride(-1) != 1 ? clone(a) : a;
  const GemmLayout& layout = get_kernels<FloatGemm>().layout;
  const int thread_count = choose_thread_count(
      matrix_count *
      (20 + estimate_nanoseconds(layout, double(row_count + 8) * double(depth + 4) *
                                             double(round_up(column_count, layout.lanes)))));
  const ProductPlan plan =
      plan_product(matrix_count, row_count, depth, column_count, thread_count, is_packed);
  const Dims batch_shape = get_batch_shape(y);
  const MatrixBatch lhs_batch(lhs, batch_shape), rhs_batch(b, batch_shape);

  // A worker claims grain_size tasks at once, which amortizes the claim for small products.
  const int64_t task_count = matrix_count * plan.chunk_count * plan.block_count;
  const int64_t grain_size = ceil_div(task_count, 16 * thread_count);
  const int64_t rhs_bytes =
      is_packed ? PackedMatrix::get_float_storage_bytes(depth, plan.chunk_width) : 0;
  const int64_t workspace_bytes =
      is_packed ? rhs_bytes + get_float_workspace_bytes(plan.block_rows) : 0;
  run_parallel_workers(
      ceil_div(task_count, grain_size), thread_count, workspace_bytes, [&](Worker& worker) {
        std::optional<PackedMatrix> packed;
        const float* packed_source = nullptr;
        const auto run_task = [&](int64_t matrix, int64_t first_column, int64_t first_row) {
          const FloatMatrix rows = lhs_batch.get_floats(matrix).slice_rows(
              {first_row, std::min(plan.block_rows, row_count - first_row)});
          const FloatMatrix rhs = rhs_batch.get_floats(matrix).slice_columns(
              {first_column, std::min(plan.chunk_width, column_count - first_column)});
          float* const output =
              y.data<float>() + (matrix * row_count + first_row) * column_count + first_column;
          if (!is_packed) return multiply_unpacked(rows, rhs, output, column_count);
          if (!packed || packed_source != rhs.data || packed->column_count() != rhs.column_count) {
            packed.emplace(rhs, worker.scratch);
            packed_source = rhs.data;
          }
          run_gemm(MatrixLhs::from_floats(rows), *packed, {},
                   {reinterpret_cast<std::byte*>(output), 4 * column_count}, {0, rows.row_count},
                   {*packed, plan.block_rows, 0, worker.scratch + rhs_bytes});
        };
        for (int64_t grain; worker.claim_task(grain);) {
          for (int64_t task = grain * grain_size;
               task < std::min(task_count, (grain + 1) * grain_size); ++task) {
            if (task_count == matrix_count) {
              run_task(task, 0, 0);
              continue;
            }
            const int64_t chunk = task / plan.block_count;
            run_task(chunk / plan.chunk_count, chunk % plan.chunk_count * plan.chunk_width,
                     task % plan.block_count * plan.block_rows);
          }
        }
      });
}

}  // namespace qops
