#include "ops/attention/flex.h"

#include <cstring>

#include "ops/arguments.h"
#include "ops/attention/operands.h"
#include "ops/elementwise/blocks.h"
#include "ops/gemm/gemm.h"
#include "ops/gemm/matrix_batch.h"

namespace qops {
namespace {

// The size of a block's float32 scores. Each operator reads one such buffer and writes another.
constexpr int64_t kScoreBlockBytes = 32 << 10;
// Up to this depth, no sum of 8-bit products exceeds int32.
constexpr int64_t kMaxExactDepth = INT32_MAX / (255 * 255);

// One head's right operand of a product, packed, with its epilogue and its workspace.
class PackedProduct {
 public:
  // `rhs` is [depth, columns].
  PackedProduct(const FlexProduct& product, const Tensor& rhs, int64_t max_rows) {
    const int64_t depth = rhs.dim(0), column_count = rhs.dim(1);
    lhs_.k = {0, depth};
    if (product.rhs_params) {
      rhs_.emplace(
          RhsSource{rhs.swapped(0, 1), make_rhs_zero_points(*product.rhs_params, column_count)});
      lhs_.sign_xor_mask = get_sign_xor_mask(product.lhs_dtype());
      lhs_.zero_point = get_unsigned_zero_point(*product.lhs_params);
      factory_.emplace(column_count, Tensor(), *product.rhs_params, rhs_->column_sums(),
                       rhs_->layout().lhs_offset, Overflow::wrap);
      prepared_ =
          factory_->make_epilogue(product.lhs_params->scale(), lhs_.zero_point, product.format);
    } else {
      float_panels_ = allocate(PackedMatrix::get_float_storage_bytes(depth, column_count));
      rhs_.emplace(
          FloatMatrix{rhs.data<float>(), depth, column_count, rhs.stride(0), rhs.stride(1)},
          static_cast<std::byte*>(float_panels_.get()));
    }
    const int64_t lhs_bytes = get_lhs_bytes(lhs_, *rhs_, max_rows);
    workspace_memory_ = allocate(GemmWorkspace::get_bytes(*rhs_, max_rows, lhs_bytes));
    workspace_.emplace(*rhs_, max_rows, lhs_bytes,
                       static_cast<std::byte*>(workspace_memory_.get()));
  }

  void multiply_rows(const Operand& input, const Operand& output, int64_t row_count) {
    lhs_.data = input.data;
    lhs_.row_stride_bytes = input.row_stride_bytes;
    run_gemm(lhs_, *rhs_, prepared_.epilogue, {output.data, output.row_stride_bytes},
             {0, row_count}, *workspace_);
  }

 private:
  std::shared_ptr<void> float_panels_, workspace_memory_;
  std::optional<PackedMatrix> rhs_;
  std::optional<EpilogueFactory> factory_;
  PreparedEpilogue prepared_ = {};
  std::optional<GemmWorkspace> workspace_;
  MatrixLhs lhs_;
};

bool is_valid_rhs(const Tensor& rhs, int64_t depth, const FlexProduct& product) {
  return rhs.dtype() == product.rhs_dtype() && rhs.dim(-2) == depth &&
         (!product.rhs_params || depth <= kMaxExactDepth);
}

// Returns [..., L, S], or nothing if try_flex_attention() does not accept `inputs`.
std::optional<Dims> compute_score_shape(const FlexInputs& inputs, const FlexPlan& plan) {
  const Tensor &q = inputs.q, &k = inputs.k_transposed, &v = inputs.v;
  if (std::min({q.rank(), k.rank(), v.rank()}) < 2 || !q.size() || !k.size() || !v.size() ||
      q.dtype() != plan.score_product.lhs_dtype() ||
      !is_valid_rhs(k, q.dim(-1), plan.score_product) ||
      !is_valid_rhs(v, k.dim(-1), plan.value_product))
    return std::nullopt;
  Dims shape = broadcast_shapes(broadcast_shapes(get_batch_shape(q), get_batch_shape(k)),
                                get_batch_shape(v));
  shape.push_back(q.dim(-2));
  shape.push_back(k.dim(-1));
  auto term = inputs.terms.begin();
  for (const ScoreOp& op : plan.ops) {
    for (int64_t index = 0; index < std::ssize(op.input_dtypes); ++index) {
      if (index == op.score_index) continue;
      if (term->dtype() != op.input_dtypes[index] || term->size() == 0) return std::nullopt;
      shape = broadcast_shapes(shape, term++->shape());
    }
  }
  if (shape.back() != k.dim(-1) || shape[shape.size() - 2] != q.dim(-2)) return std::nullopt;
  return shape;
}

// Applies `ops` to the scores in buffers[0], and leaves the result there. `terms` start at query 0
// and key 0.
void apply_score_ops(const std::vector<ScoreOp>& ops, const AttentionMaskView* terms,
                     IndexRange queries, IndexRange keys, std::byte* (&buffers)[2]) {
  for (const ScoreOp& op : ops) {
    Block block = {queries.count,
                   keys.count,
                   {buffers[1], keys.count * get_element_bytes(op.output_dtype)},
                   {}};
    for (int64_t index = 0; index < std::ssize(op.input_dtypes); ++index) {
      block.in[index] =
          index == op.score_index
              ? Operand{buffers[0], keys.count * get_element_bytes(op.input_dtypes[index])}
              : terms++->get_operand(queries.first, keys.first);
    }
    op.run(block);
    std::swap(buffers[0], buffers[1]);
  }
}

Tensor slice_matrix(const Tensor& x, IndexRange rows, IndexRange columns) {
  return x.view({rows.count, columns.count}, {x.stride(0), x.stride(1)},
                rows.first * x.stride(0) + columns.first * x.stride(1));
}

Operand get_rows(const Tensor& matrix, int64_t first_row) {
  const int64_t stride_bytes = matrix.stride(0) * matrix.item_size();
  return {matrix.data() + first_row * stride_bytes, stride_bytes};
}

void fill_padded_rows(const Tensor& output, IndexRange tokens, const OutputFormat& format) {
  for (int64_t row = 0; row < output.dim(0); ++row) {
    if (row >= tokens.first && row < tokens.end()) continue;
    std::memset(get_rows(output, row).data, format.params ? format.params->zero_point() : 0,
                output.dim(1) * output.item_size());
  }
}

}  // namespace

std::optional<OpResult> try_flex_attention(const FlexInputs& inputs, const FlexPlan& plan) {
  const std::optional<Dims> score_shape = compute_score_shape(inputs, plan);
  if (!score_shape) return std::nullopt;
  const Tensor &k = inputs.k_transposed, &v = inputs.v;
  const Dims batch_shape = {score_shape->begin(), score_shape->end() - 2};
  const int64_t length = inputs.q.dim(-2), key_count = k.dim(-1);
  Dims shape = *score_shape;
  shape.back() = inputs.q.dim(-1);
  const Tensor q = make_last_axis_contiguous(inputs.q).broadcast_to(shape);
  shape.back() = v.dim(-1);
  const OutputFormat& format = plan.value_product.format;
  OpResult result = {Tensor::empty_like(q, format.dtype, shape), "flex attention"};
  if (result.y.stride(-1) != 1) result.y = Tensor::empty(format.dtype, shape);
  std::vector<Tensor> terms;
  for (const Tensor& term : inputs.terms)
    terms.push_back(broadcast_attention_mask(term, *score_shape));

  const int64_t head_count = result.y.size() / (length * v.dim(-1));
  const bool skips_padding = can_skip_padding(inputs.token_mask, *score_shape);
  result.multiply_adds =
      multiply_sizes(multiply_sizes(head_count * length, key_count), q.dim(-1) + v.dim(-1));
  const int thread_count =
      choose_thread_count(0.015 * static_cast<double>(result.multiply_adds) + 2000.0 * head_count);
  const int64_t block_rows =
      std::min(length, std::max<int64_t>(kScoreBlockBytes / (4 * key_count) / kRowMultiple, 1) *
                           kRowMultiple);
  const int64_t tasks_per_head =
      thread_count == 1
          ? 1
          : std::min(ceil_div(2 * thread_count, head_count), ceil_div(length, block_rows));
  const int64_t buffer_bytes = round_up(multiply_sizes(4 * block_rows, key_count), kCacheLineBytes);
  run_parallel_workers(
      head_count * tasks_per_head, thread_count, 2 * buffer_bytes, [&](Worker& worker) {
        std::byte* buffers[2] = {worker.scratch, worker.scratch + buffer_bytes};
        std::vector<AttentionMaskView> head_terms(terms.size());
        for (int64_t task; worker.claim_task(task);) {
          const int64_t head = task / tasks_per_head, first_block = task % tasks_per_head;
          const auto get_matrix = [&](const Tensor& x) {
            return MatrixBatch(x, batch_shape).get_tensor(head);
          };
          const Tensor head_q = get_matrix(q), output = get_matrix(result.y);
          IndexRange queries = {0, length}, keys = {0, key_count};
          if (skips_padding) {
            queries = keys = find_unpadded_tokens(inputs.token_mask, head, head_count);
            if (first_block == 0) fill_padded_rows(output, queries, format);
          }
          if (first_block * block_rows >= queries.count) continue;
          for (size_t index = 0; index < terms.size(); ++index)
            head_terms[index] = get_head_mask_view(terms[index], batch_shape, head);
          PackedProduct score_product(
              plan.score_product, slice_matrix(get_matrix(k), {0, k.dim(-2)}, keys), block_rows);
          PackedProduct value_product(
              plan.value_product, slice_matrix(get_matrix(v), keys, {0, v.dim(-1)}), block_rows);
          const auto get_scores = [&](DType dtype) {
            return Operand{buffers[0], keys.count * get_element_bytes(dtype)};
          };
          for (int64_t row = queries.first + first_block * block_rows; row < queries.end();
               row += tasks_per_head * block_rows) {
            const int64_t row_count = std::min(block_rows, queries.end() - row);
            score_product.multiply_rows(get_rows(head_q, row),
                                        get_scores(plan.score_product.format.dtype), row_count);
            apply_score_ops(plan.ops, head_terms.data(), {row, row_count}, keys, buffers);
            value_product.multiply_rows(get_scores(plan.value_product.lhs_dtype()),
                                        get_rows(output, row), row_count);
          }
        }
      });
  return result;
}

}  // namespace qops
