#include "ops/attention/head.h"

#include <cmath>

#include "kernels/attention/scores.h"
#include "kernels/elementwise/binary.h"
#include "kernels/elementwise/convert.h"
#include "kernels/normalize/normalize.h"
#include "ops/gemm/float_product.h"

namespace qops {
namespace {

constexpr float kMaskedScore = -std::numeric_limits<float>::infinity();
// A block's first key is a multiple of this. It is a multiple of every target's nr and of the
// softmax's 16 lanes, so skipping the earlier keys changes no sum.
constexpr int64_t kKeyAlignment = 64;

Operand make_operand(const float* data, int64_t row_stride) {
  return {reinterpret_cast<std::byte*>(const_cast<float*>(data)), 4 * row_stride};
}

Operand make_scalar_operand(const float& value) { return {make_operand(&value, 0).data, 0, true}; }

void apply_binary(BinaryOp op, const Block& block) {
  get_kernels<BinaryKernels>().find_kernel(op, DType::float32)(block);
}

}  // namespace

void AttentionHead::slice(IndexRange queries, IndexRange keys) {
  q = q.slice_rows(queries);
  output = output.slice_rows(queries);
  k_transposed = k_transposed.slice_columns(keys);
  v = v.slice_rows(keys);
  for (AttentionMaskView* term : {&bias, &mask}) {
    if (*term) term->values = term->get_operand(queries.first, keys.first);
  }
  query_offset += queries.first - keys.first;
}

void AttentionHead::zero_output_rows(IndexRange rows) const {
  for (int64_t row = rows.first; row < rows.end(); ++row)
    std::fill_n(const_cast<float*>(output.get_row(row)), output.column_count, 0.0f);
}

HeadWorkspace::Offsets::Offsets(const AttentionHead& largest, int64_t block_rows)
    : score_row_bytes(get_kernels<FloatGemm>().layout.get_packed_bytes(1, largest.key_count())),
      values(PackedMatrix::get_float_storage_bytes(largest.q.column_count, largest.key_count())),
      scores(values +
             PackedMatrix::get_float_storage_bytes(largest.key_count(), largest.v.column_count)),
      queries(scores + round_up(block_rows * score_row_bytes, kCacheLineBytes)),
      gemm(queries + round_up(block_rows * 4 * largest.q.column_count, kCacheLineBytes)),
      end(gemm + get_float_workspace_bytes(block_rows)) {}

int64_t HeadWorkspace::get_bytes(const AttentionHead& largest, int64_t block_rows) {
  return Offsets(largest, block_rows).end;
}

HeadWorkspace::HeadWorkspace(const AttentionHead& largest, int64_t block_rows, bool packs_values,
                             const AttentionOptions& options, std::byte* memory)
    : options_(options),
      offsets_(largest, block_rows),
      block_rows_(block_rows),
      packs_values_(packs_values),
      memory_(memory) {}

void HeadWorkspace::pack_keys_and_values(const AttentionHead& head) {
  if (keys_ && key_source_ == head.k_transposed.data && value_source_ == head.v.data &&
      keys_->column_count() == head.key_count())
    return;
  key_source_ = head.k_transposed.data;
  value_source_ = head.v.data;
  keys_.emplace(head.k_transposed, memory_);
  if (packs_values_) values_.emplace(head.v, memory_ + offsets_.values);
  if (options_.k_scale)
    apply_binary(BinaryOp::mul, {1,
                                 keys_->size_bytes() / 4,
                                 {memory_},
                                 {{memory_}, make_scalar_operand(*options_.k_scale)}});
}

IndexRange HeadWorkspace::get_visible_keys(const AttentionHead& head, int64_t query) const {
  const int64_t position = query + head.query_offset, key_count = head.key_count();
  const int64_t end = options_.right_window < 0
                          ? key_count
                          : std::clamp<int64_t>(position + options_.right_window + 1, 0, key_count);
  const int64_t first =
      options_.left_window < 0 ? 0 : std::clamp<int64_t>(position - options_.left_window, 0, end);
  return {first, end - first};
}

bool HeadWorkspace::is_fully_masked(const AttentionHead& head, int64_t query) const {
  const auto masks_key = [&](const AttentionMaskView& term, int64_t key) {
    if (!term) return false;
    const Operand element = term.get_operand(query, key);
    if (term.dtype == DType::float32) return *element.row<float>(0) == kMaskedScore;
    return options_.fill == kMaskedScore && (*element.row<uint8_t>(0) != 0) == options_.fill_where;
  };
  const IndexRange keys = get_visible_keys(head, query);
  if (!options_.zero_masked_rows) return keys.count == 0;
  for (int64_t key = keys.first; key < keys.end(); ++key) {
    if (!masks_key(head.mask, key) && !masks_key(head.bias, key)) return false;
  }
  return true;
}

void HeadWorkspace::apply_term(const AttentionMaskView& term, IndexRange queries, IndexRange keys,
                               float fill) const {
  const Operand scores = make_operand(get_scores(0) + keys.first, offsets_.score_row_bytes / 4);
  const Operand values = term.get_operand(queries.first, keys.first);
  if (term.dtype == DType::float32)
    return apply_binary(BinaryOp::add, {queries.count, keys.count, scores, {scores, values}});
  Block block = {queries.count, keys.count, scores, {values, scores, scores}};
  block.in[options_.fill_where ? 1 : 2] = make_scalar_operand(fill);
  get_kernels<ConvertKernels>().find_select(sizeof(float))(block);
}

void HeadWorkspace::compute_scores(const AttentionHead& head, IndexRange queries,
                                   IndexRange keys) const {
  FloatMatrix q = head.q.slice_rows(queries);
  if (options_.q_scale) {
    const auto* const scaled = reinterpret_cast<const float*>(memory_ + offsets_.queries);
    apply_binary(BinaryOp::mul,
                 {q.row_count,
                  q.column_count,
                  make_operand(scaled, q.column_count),
                  {make_operand(q.data, q.row_stride), make_scalar_operand(*options_.q_scale)}});
    q = {scaled, q.row_count, q.column_count, q.column_count, 1};
  }
  // The epilogue scales the scores, and adds the first term if that has a float for each key.
  const AttentionMaskView& first_term = head.bias ? head.bias : head.mask;
  const bool fuses_term = first_term && first_term.dtype == DType::float32 &&
                          !first_term.values.is_broadcast && !(options_.softcap > 0);
  const Operand residual = fuses_term ? first_term.get_operand(queries.first, 0) : Operand();
  const GemmWorkspace workspace(*keys_, block_rows_, 0, memory_ + offsets_.gemm);
  const int64_t panel_end = std::min(head.key_count(), round_up(keys.end(), keys_->layout().nr));
  run_gemm(prepare_lhs(MatrixLhs::from_floats(q), *keys_, {0, q.row_count}, workspace), *keys_,
           {.kind = EpilogueKind::float32, .scale = options_.scale, .divisor = options_.divisor},
           {memory_ + offsets_.scores, offsets_.score_row_bytes, residual.data,
            residual.row_stride_bytes},
           {keys.first, panel_end - keys.first});
  for (int64_t row = 0; options_.softcap > 0 && row < queries.count; ++row)
    get_kernels<AttentionKernels>().apply_softcap(get_scores(row) + keys.first, keys.count,
                                                  options_.softcap);
  for (const AttentionMaskView* term : {&head.bias, &head.mask}) {
    if (*term && !(fuses_term && term == &first_term))
      apply_term(*term, queries, keys, options_.fill);
  }
  if (options_.left_window < 0 && options_.right_window < 0) return;
  for (int64_t row = 0; row < queries.count; ++row) {
    const IndexRange visible = get_visible_keys(head, queries.first + row);
    float* const scores = get_scores(row);
    std::fill(scores + keys.first, scores + visible.first, kMaskedScore);
    std::fill(scores + visible.end(), scores + keys.end(), kMaskedScore);
  }
}

void HeadWorkspace::compute_block(const AttentionHead& head, IndexRange queries) {
  const int64_t first_key =
      get_visible_keys(head, queries.first).first / kKeyAlignment * kKeyAlignment;
  const IndexRange keys = {first_key, get_visible_keys(head, queries.end() - 1).end() - first_key};
  if (keys.count == 0) return head.zero_output_rows(queries);
  pack_keys_and_values(head);
  compute_scores(head, queries, keys);

  float* const scores = get_scores(0) + keys.first;
  const int64_t stride = offsets_.score_row_bytes / 4;
  get_kernels<NormalizeKernels>().softmax(
      {scores, stride, scores, stride, queries.count, keys.count});
  // A row of the softmax is NaN entirely or not at all.
  const auto is_nan_row = [&](int64_t row) { return std::isnan(scores[row * stride]); };
  for (int64_t row = 0; options_.nan_to_zero && row < queries.count; ++row) {
    if (is_nan_row(row)) std::fill_n(scores + row * stride, keys.count, 0.0f);
  }
  if (options_.zero_filled_weights && head.mask.dtype == DType::boolean)
    apply_term(head.mask, queries, keys, 0);

  const FloatMatrix weights = {scores, queries.count, keys.count, stride, 1};
  const Operand output = make_operand(head.output.get_row(queries.first), head.output.row_stride);
  if (packs_values_) {
    run_gemm(MatrixLhs::from_floats(weights, keys.first), *values_, {},
             {output.data, output.row_stride_bytes}, {0, queries.count},
             {*values_, block_rows_, 0, memory_ + offsets_.gemm});
  } else {
    multiply_unpacked(weights, head.v.slice_rows(keys), output.row<float>(0),
                      head.output.row_stride);
  }
  for (int64_t row = 0; row < queries.count; ++row) {
    if (is_nan_row(row) && is_fully_masked(head, queries.first + row))
      head.zero_output_rows({queries.first + row, 1});
  }
}

}  // namespace qops
