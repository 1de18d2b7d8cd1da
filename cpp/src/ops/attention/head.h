// Attention for one head, on one thread.
#pragma once

#include "ops/attention/attention.h"
#include "ops/attention/operands.h"
#include "ops/gemm/gemm.h"

namespace qops {

struct AttentionHead {
  // `q` and `output` have adjacent columns.
  FloatMatrix q, k_transposed, v, output;
  AttentionMaskView bias, mask;
  int64_t query_offset = 0;

  int64_t key_count() const { return k_transposed.column_count; }
  // Restricts the head to these queries and keys, which keep their relative positions.
  void slice(IndexRange queries, IndexRange keys);
  void zero_output_rows(IndexRange rows) const;
};

class HeadWorkspace {
 public:
  // `largest` has the dimensions of the largest head. Without `packs_values`, v has adjacent
  // columns and is read in place, which is faster for a few queries.
  static int64_t get_bytes(const AttentionHead& largest, int64_t block_rows);
  HeadWorkspace(const AttentionHead& largest, int64_t block_rows, bool packs_values,
                const AttentionOptions& options, std::byte* memory);

  // Computes at most `block_rows` queries. Consecutive heads with equal keys and values share one
  // packed copy.
  void compute_block(const AttentionHead& head, IndexRange queries);

 private:
  // Byte offsets in the workspace. The packed keys are at 0.
  struct Offsets {
    Offsets(const AttentionHead& largest, int64_t block_rows);
    int64_t score_row_bytes, values, scores, queries, gemm, end;
  };

  void pack_keys_and_values(const AttentionHead& head);
  IndexRange get_visible_keys(const AttentionHead& head, int64_t query) const;
  bool is_fully_masked(const AttentionHead& head, int64_t query) const;
  void compute_scores(const AttentionHead& head, IndexRange queries, IndexRange keys) const;
  void apply_term(const AttentionMaskView& term, IndexRange queries, IndexRange keys,
                  float fill) const;
  float* get_scores(int64_t row) const {
    return reinterpret_cast<float*>(memory_ + offsets_.scores + row * offsets_.score_row_bytes);
  }

  const AttentionOptions& options_;
  Offsets offsets_;
  int64_t block_rows_;
  bool packs_values_;
  std::byte* memory_;
  const float *key_source_ = nullptr, *value_source_ = nullptr;
  std::optional<PackedMatrix> keys_, values_;
};

}  // namespace qops
