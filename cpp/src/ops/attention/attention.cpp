#include "ops/attention/attention.h"

#include "ops/attention/head.h"
#include "ops/elementwise/blocks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/matrix_batch.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

// A block's scores should stay in L1.
constexpr int64_t kScoreBlockBytes = 24 << 10;
// With a larger result, the operands are no longer in L2.
constexpr int64_t kCachedResultBytes = 256 << 10;
// Up to this many queries per key-value head, packing the values costs more than it saves.
constexpr int64_t kMaxUnpackedQueries = 4;
// Keeps sums of positions and windows inside int64.
constexpr int64_t kMaxPosition = int64_t{1} << 48;

// Prefetches `tokens` of a head. Their stride is too large for the hardware prefetcher.
void prefetch_tokens(const AttentionHead& head, IndexRange tokens) {
  const FloatMatrix& k = head.k_transposed;
  const FloatMatrix keys = {k.data, k.column_count, k.row_count, k.column_stride, k.row_stride};
  for (const FloatMatrix* matrix : {&head.q, &head.v, &head.output, &keys}) {
    if (matrix->column_stride != 1) continue;
    for (int64_t token = tokens.first; token < std::min(tokens.end(), matrix->row_count); ++token) {
      for (int64_t column = 0; column < matrix->column_count; column += kCacheLineBytes / 4)
        __builtin_prefetch(matrix->get_row(token) + column, 0, 2);
    }
  }
  // Otherwise GCC finds that this function has no effect, and removes its calls.
  asm volatile("");
}

// The number of query heads that share one head of `x`.
int64_t count_head_repeats(const Tensor& q, const Tensor& x, int64_t kv_heads, const char* name) {
  if (kv_heads == 0) return 1;
  require(q.rank() >= 3 && x.rank() >= 3 && (kv_heads < 0 || x.dim(-3) == kv_heads), name,
          " of shape ", x.shape(), " does not match kv_heads=", kv_heads);
  if (x.dim(-3) == q.dim(-3)) return 1;
  require(x.dim(-3) > 0 && q.dim(-3) > 0 && q.dim(-3) % x.dim(-3) == 0, "the ", x.dim(-3),
          " heads of ", name, " must divide the ", q.dim(-3), " heads of q");
  return q.dim(-3) / x.dim(-3);
}

Dims compute_score_shape(const AttentionInputs& inputs, int64_t key_repeats, int64_t value_repeats,
                         bool broadcasts_with_mask) {
  const Tensor &q = inputs.q, &k = inputs.k_transposed, &v = inputs.v;
  require(std::min({q.rank(), k.rank(), v.rank()}) >= 2 && q.dim(-1) == k.dim(-2),
          "attention cannot multiply shapes ", q.shape(), ", ", k.shape(), " and ", v.shape());
  Dims key_batch = get_batch_shape(k), value_batch = get_batch_shape(v);
  if (key_repeats > 1) key_batch.back() *= key_repeats;
  if (value_repeats > 1) value_batch.back() *= value_repeats;
  Dims shape = broadcast_shapes(broadcast_shapes(get_batch_shape(q), key_batch), value_batch);
  shape.push_back(q.dim(-2));
  shape.push_back(k.dim(-1));
  if (inputs.mask && inputs.mask.dtype() != DType::boolean)
    require_dtype(inputs.mask, DType::float32, "mask");
  if (inputs.bias) require_dtype(inputs.bias, DType::float32, "bias");
  if (inputs.bias) shape = broadcast_shapes(shape, inputs.bias.shape());
  if (inputs.mask && broadcasts_with_mask) shape = broadcast_shapes(shape, inputs.mask.shape());
  require(shape.back() == v.dim(-2), "attention cannot multiply scores of shape ", shape, " by ",
          v.shape());
  return shape;
}

// The shape to which `mask` is broadcast.
Dims compute_mask_shape(const Tensor& mask, const Dims& score_shape, int64_t mask_heads) {
  if (!mask || mask_heads == 0) return score_shape;
  require(mask_heads > 0 && score_shape.size() == 3 && score_shape[0] % mask_heads == 0,
          "scores of shape ", score_shape, " do not match mask_heads=", mask_heads);
  const Dims shape = {score_shape[0] / mask_heads, mask_heads, score_shape[1], score_shape[2]};
  require(broadcast_shapes(shape, mask.shape()) == shape, "mask of shape ", mask.shape(),
          " does not broadcast to scores of shape ", shape);
  return shape;
}

// Returns `x` as contiguous int64 with one element, or one for each index of the first batch axis.
Tensor prepare_sequence_values(const Tensor& x, const Dims& batch_shape, const char* name) {
  if (!x) return {};
  require<TypeError>(x.dtype() == DType::int32 || x.dtype() == DType::int64, name,
                     " must be int32 or int64, not ", x.dtype());
  require(x.size() == 1 || (!batch_shape.empty() && x.size() == batch_shape[0]), name,
          " must have one element or one per sequence, not shape ", x.shape());
  return make_contiguous(cast(x, DType::int64));
}

}  // namespace

OpResult attention(const AttentionInputs& inputs, const AttentionOptions& node_options) {
  require_dtype(inputs.q, DType::float32, "q");
  require_dtype(inputs.k_transposed, DType::float32, "k");
  require_dtype(inputs.v, DType::float32, "v");
  AttentionOptions options = node_options;
  for (int64_t* window : {&options.left_window, &options.right_window})
    *window = std::min(*window, kMaxPosition);
  const Tensor& v = inputs.v;
  const int64_t key_repeats =
      count_head_repeats(inputs.q, inputs.k_transposed, options.kv_heads, "k");
  const int64_t value_repeats = count_head_repeats(inputs.q, v, options.kv_heads, "v");
  const Dims score_shape =
      compute_score_shape(inputs, key_repeats, value_repeats, options.mask_heads == 0);
  const Dims batch_shape = {score_shape.begin(), score_shape.end() - 2};
  const int64_t length = score_shape[batch_shape.size()], key_count = score_shape.back();
  const Tensor key_lengths =
      prepare_sequence_values(inputs.key_lengths, batch_shape, "key_lengths");
  const Tensor query_offsets =
      prepare_sequence_values(inputs.query_offset, batch_shape, "query_offset");
  // A mask may broadcast a single key.
  Dims shape = inputs.k_transposed.shape();
  shape.back() = key_count;
  const Tensor k = inputs.k_transposed.broadcast_to(shape);
  shape = score_shape;
  shape.back() = inputs.q.dim(-1);
  const Tensor q = make_last_axis_contiguous(inputs.q).broadcast_to(shape);
  shape.back() = v.dim(-1);
  OpResult result = {Tensor::empty_like(q, DType::float32, shape), "attention"};
  if (result.y.size() == 0) return result;
  if (result.y.stride(-1) != 1) result.y = Tensor::empty(DType::float32, shape);
  const Dims mask_shape = compute_mask_shape(inputs.mask, score_shape, options.mask_heads);
  const Dims mask_batch_shape = {mask_shape.begin(), mask_shape.end() - 2};
  const Tensor bias = broadcast_attention_mask(inputs.bias, score_shape),
               mask = broadcast_attention_mask(inputs.mask, mask_shape);

  const int64_t head_count = result.y.size() / (length * v.dim(-1));
  const Tensor& token_mask = inputs.token_mask;
  const bool skips_padding = can_skip_padding(token_mask, score_shape);
  const auto get_sequence_value = [&](const Tensor& values, int64_t head, int64_t default_value) {
    if (!values) return default_value;
    return std::clamp(values.data<int64_t>()[head / (head_count / values.size())], -kMaxPosition,
                      kMaxPosition);
  };
  const auto get_head = [&](int64_t index) {
    return AttentionHead{MatrixBatch(q, batch_shape).get_floats(index),
                         MatrixBatch(k, batch_shape, key_repeats).get_floats(index),
                         MatrixBatch(v, batch_shape, value_repeats).get_floats(index),
                         MatrixBatch(result.y, batch_shape).get_floats(index),
                         get_head_mask_view(bias, batch_shape, index),
                         get_head_mask_view(mask, mask_batch_shape, index),
                         get_sequence_value(query_offsets, index, 0)};
  };
  result.multiply_adds =
      multiply_sizes(multiply_sizes(head_count * length, key_count), q.dim(-1) + v.dim(-1));
  const int thread_count =
      choose_thread_count(0.015 * static_cast<double>(result.multiply_adds) +
                          0.1 * double(inputs.k_transposed.size() + v.size()) + 300.0 * head_count);
  const int64_t block_rows =
      std::min(length, std::max<int64_t>(kScoreBlockBytes / (4 * key_count + 1) / kRowMultiple, 1) *
                           kRowMultiple);
  const int64_t tasks_per_head =
      thread_count == 1
          ? 1
          : std::min(ceil_div(4 * thread_count, head_count), ceil_div(length, block_rows));
  const AttentionHead first_head = get_head(0);
  const bool packs_values = length * value_repeats > kMaxUnpackedQueries || v.stride(-1) != 1;
  const bool prefetches = 4 * result.y.size() > kCachedResultBytes;
  run_parallel_workers(
      head_count * tasks_per_head, thread_count, HeadWorkspace::get_bytes(first_head, block_rows),
      [&](Worker& worker) {
        HeadWorkspace workspace(first_head, block_rows, packs_values, options, worker.scratch);
        for (int64_t task; worker.claim_task(task);) {
          const int64_t index = task / tasks_per_head, first_block = task % tasks_per_head;
          AttentionHead head = get_head(index);
          IndexRange queries = {0, length}, keys = {0, key_count};
          if (skips_padding) {
            queries = keys = find_unpadded_tokens(token_mask, index, head_count);
            if (first_block == 0) {
              head.zero_output_rows({0, queries.first});
              head.zero_output_rows({queries.end(), length - queries.end()});
            }
          }
          keys.count = std::clamp<int64_t>(
              get_sequence_value(key_lengths, index, key_count) - keys.first, 0, keys.count);
          head.slice(queries, keys);
          const std::optional next_head = prefetches && index + 1 < head_count
                                              ? std::optional(get_head(index + 1))
                                              : std::nullopt;
          for (int64_t row = first_block * block_rows; row < queries.count;
               row += tasks_per_head * block_rows) {
            const IndexRange block = {row, std::min(block_rows, queries.count - row)};
            if (next_head) prefetch_tokens(*next_head, block);
            workspace.compute_block(head, block);
          }
        }
      });
  return result;
}

}  // namespace qops
