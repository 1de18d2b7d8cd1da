#include "ops/block_quant/block_algorithm.h"

namespace qops {
namespace {

// A block's prepared rows, and the results that its post-ops read, should each stay in L2.
constexpr int64_t kCachedBytes = 128 << 10;
// Each block of rows unpacks every weight again, which takes as long as about two rows.
constexpr int64_t kMinBlockRows = 24, kMaxBlockRows = 192;
// The height of the integer tile on targets with 16 registers.
constexpr int64_t kShortBlockRowMultiple = 4;
// Reading a weight from memory takes as long as multiplying it by this many rows.
constexpr double kRowsPerWeightRead = 4;

const BlockProductKernels& select_block_kernels(bool quantizes_input) {
  if (quantizes_input) return get_kernels<IntegerBlockProduct>();
  return get_kernels<FloatBlockProduct>();
}

class BlockAlgorithm final : public Algorithm {
 public:
  BlockAlgorithm(std::shared_ptr<const BlockMatrix> matrix, bool quantizes_input)
      : matrix_(std::move(matrix)), format_(matrix_->format()), quantizes_input_(quantizes_input) {}

  const char* name() const override {
    return quantizes_input_ ? "int8 block gemm" : "float block gemm";
  }

  TaskPlan make_plan(const LayerArguments& arguments) const override {
    const int64_t row_count = arguments.output_height, column_count = matrix_->column_count();
    const int64_t row_bytes = kernels_.get_row_bytes(format_);
    const double multiply_adds_per_nanosecond = quantizes_input_ ? 100 : 40;
    TaskPlan plan = {.group_width = column_count};
    const int thread_count = plan.thread_count =
        choose_thread_count((double(row_count) + kRowsPerWeightRead) * double(column_count) *
                            double(format_.depth + 16) / multiply_adds_per_nanosecond);
    // Threads divide the rows if there are enough, so that each prepares different input.
    const int64_t min_block_count = ceil_div(
        row_count, std::clamp(kCachedBytes / (row_bytes + 1), 2 * kMinBlockRows, kMaxBlockRows));
    const int64_t target_block_count =
        std::max(min_block_count,
                 std::min(round_up(min_block_count, thread_count), row_count / kMinBlockRows));
    // Whole tiles are faster, unless rounding to them unbalances the threads.
    const int64_t balanced_height = ceil_div(row_count, target_block_count);
    const int64_t row_multiple = balanced_height > 8 * kBlockTileRowMultiple
                                     ? kBlockTileRowMultiple
                                     : kShortBlockRowMultiple;
    plan.block_height = std::min(row_count, round_up(balanced_height, row_multiple));
    plan.block_count = ceil_div(row_count, plan.block_height);
    int64_t chunk_count = thread_count == 1 ? 1 : ceil_div(6 * thread_count, plan.block_count);
    if (!arguments.post_ops.empty())
      chunk_count = std::max(chunk_count, 4 * plan.block_height * column_count / kCachedBytes);
    plan.chunk_width = round_up(ceil_div(column_count, chunk_count), kPanelColumns);
    plan.workspace_bytes = get_rows_offset() + multiply_sizes(plan.block_height, row_bytes);
    return plan;
  }

  void initialize_workspace(const LayerArguments&, const TaskPlan&,
                            std::byte* workspace) const override {
    new (workspace) State;
  }

  void run_rows(const LayerArguments& arguments, const TaskPlan& plan, int64_t block,
                IndexRange columns, std::byte* workspace) const override {
    const int64_t first_row = block * plan.block_height;
    const int64_t row_count = std::min(plan.block_height, arguments.output_height - first_row);
    std::byte* const rows = workspace + get_rows_offset();
    if (std::exchange(get_state<State>(workspace).prepared_block, block) != block) {
      const MatrixLhs& lhs = arguments.matrix;
      const int64_t row_bytes = kernels_.get_row_bytes(format_);
      for (int64_t row = first_row; row < first_row + row_count; ++row) {
        const std::byte* const source =
            lhs.data + (lhs.row_indices ? lhs.row_indices[row] : row) * lhs.row_stride_bytes;
        kernels_.prepare_row(format_, reinterpret_cast<const float*>(source),
                             rows + (row - first_row) * row_bytes);
      }
    }
    kernels_.multiply({format_, matrix_->panels(), columns.first, columns.count, rows, row_count,
                       static_cast<const float*>(arguments.epilogue.initial_accumulators),
                       arguments.epilogue.clamp, arguments.output.skip_rows(first_row),
                       workspace + kStateBytes<State>});
    arguments.apply_post_ops({first_row, row_count}, columns);
  }

 private:
  struct State {
    int64_t prepared_block = -1;
  };

  // A workspace holds the State, the kernel's workspace, and then the prepared rows.
  int64_t get_rows_offset() const {
    return kStateBytes<State> + round_up(kernels_.get_workspace_bytes(format_), kCacheLineBytes);
  }

  std::shared_ptr<const BlockMatrix> matrix_;
  BlockFormat format_;
  bool quantizes_input_;
  const BlockProductKernels& kernels_ = select_block_kernels(quantizes_input_);
};

}  // namespace

std::unique_ptr<const Algorithm> make_block_algorithm(std::shared_ptr<const BlockMatrix> matrix,
                                                      bool quantizes_input) {
  require<TypeError>(!quantizes_input || matrix->format().zero_point_type != ZeroPointType::float32,
                     "zero_points must be uint8 for an int8 product, not float32");
  return std::make_unique<const BlockAlgorithm>(std::move(matrix), quantizes_input);
}

}  // namespace qops
