// The product of LayerArguments::matrix and a PackedMatrix, as an Algorithm.
#pragma once

#include "ops/layer/algorithm.h"

namespace qops {

const char* get_gemm_name(const GemmLayout& layout);

// The number of rows in a block that suits the caches, for a right operand of `rhs_bytes`.
int64_t choose_block_rows(int64_t rhs_bytes, int64_t lhs_row_bytes, int64_t output_row_bytes);

// Divides each output image into blocks of whole pixel rows, or of parts of one pixel row.
// `pixel_input_count` is the number of input elements that each output pixel adds to a block.
// Leaves workspace_bytes unset.
TaskPlan plan_gemm_tasks(const PackedMatrix& rhs, const LayerArguments& arguments,
                         int64_t pixel_input_count);

class MatrixAlgorithm final : public Algorithm {
 public:
  // `rhs` has one group and one segment, and outlives this object.
  explicit MatrixAlgorithm(const PackedMatrix& rhs) : rhs_(rhs) {}

  const char* name() const override { return get_gemm_name(rhs_.layout()); }
  TaskPlan make_plan(const LayerArguments& arguments) const override;
  void initialize_workspace(const LayerArguments& arguments, const TaskPlan& plan,
                            std::byte* workspace) const override;
  void run_rows(const LayerArguments& arguments, const TaskPlan& plan, int64_t block,
                IndexRange columns, std::byte* workspace) const override;

 private:
  struct State {
    GemmWorkspace workspace;
    int64_t prepared_block = -1;
    PreparedLhs lhs = {};
  };

  const PackedMatrix& rhs_;
};

}  // namespace qops
