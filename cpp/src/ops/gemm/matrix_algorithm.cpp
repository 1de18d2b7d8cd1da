#include "ops/gemm/matrix_algorithm.h"

namespace qops {
namespace {

// A right operand up to this size stays in L2 between blocks of rows, so the blocks can be sized
// for L1. A larger one is streamed once per block, so the blocks are sized for L2.
constexpr int64_t kResidentRhsBytes = 192 << 10;
constexpr int64_t kL1BlockBytes = 24 << 10, kL2BlockBytes = 256 << 10;
constexpr int64_t kMaxBlockRows = 384;
// The input of the post-ops should still be in L2.
constexpr int64_t kPostOpBlockBytes = 128 << 10;

}  // namespace

const char* get_gemm_name(const GemmLayout& layout) {
  return layout.is_float() ? "float gemm" : "int8 gemm";
}

int64_t choose_block_rows(int64_t rhs_bytes, int64_t lhs_row_bytes, int64_t output_row_bytes) {
  return rhs_bytes <= kResidentRhsBytes
             ? std::clamp(kL1BlockBytes / (lhs_row_bytes + output_row_bytes), 4 * kRowMultiple,
                          kMaxBlockRows)
             : std::clamp(kL2BlockBytes / (lhs_row_bytes + 1), 2 * kRowMultiple, kMaxBlockRows);
}

TaskPlan plan_gemm_tasks(const PackedMatrix& rhs, const LayerArguments& arguments,
                         int64_t pixel_input_count) {
  const int64_t height = arguments.output_height, width = arguments.output_width;
  const int64_t output_row_bytes = rhs.column_count() * arguments.output_item_size;
  const int64_t target_rows = choose_block_rows(
      rhs.size_bytes(), pixel_input_count * rhs.layout().element_bytes(), output_row_bytes);
  TaskPlan plan = {.group_count = rhs.group_count(), .group_width = rhs.group_width()};
  const int thread_count = plan.thread_count = choose_thread_count(
      estimate_nanoseconds(rhs.layout(), double(std::max<int64_t>(arguments.pixel_count(), 4)) *
                                             double(rhs.column_count() * (rhs.depth() + 16))));
  // Threads divide the rows if each still gets a few tiles, so that each packs different input.
  const int64_t min_block_count = ceil_div(height * width, target_rows + target_rows / 4);
  const int64_t blocks_per_image =
      std::max(min_block_count,
               std::min(round_up(min_block_count, ceil_div(thread_count, arguments.image_count)),
                        height * width / kRowMultiple));
  plan.block_height = ceil_div(height, std::min(blocks_per_image, height));
  if (width == 1 && blocks_per_image > 1)
    plan.block_height =
        std::min(height, round_up(plan.block_height, thread_count == 1 ? kRowMultiple : 2));
  plan.block_width = std::min(
      width,
      round_up(ceil_div(width, std::max<int64_t>(blocks_per_image / height, 1)), kRowMultiple));
  plan.block_count = arguments.image_count * ceil_div(height, plan.block_height) *
                     ceil_div(width, plan.block_width);
  int64_t chunk_count =
      thread_count == 1 ? 1 : ceil_div(4 * thread_count, plan.block_count * plan.group_count);
  if (!arguments.post_ops.empty()) {
    const int64_t block_bytes = plan.block_height * plan.block_width * output_row_bytes;
    chunk_count = std::max(chunk_count, block_bytes / plan.group_count / kPostOpBlockBytes);
  }
  plan.chunk_width = round_up(ceil_div(plan.group_width, chunk_count), rhs.layout().nr);
  return plan;
}

TaskPlan MatrixAlgorithm::make_plan(const LayerArguments& arguments) const {
  TaskPlan plan = plan_gemm_tasks(rhs_, arguments, rhs_.depth());
  const int64_t lhs_bytes = get_lhs_bytes(arguments.matrix, rhs_, plan.block_height);
  plan.workspace_bytes =
      kStateBytes<State> + GemmWorkspace::get_bytes(rhs_, plan.block_height, lhs_bytes);
  return plan;
}

void MatrixAlgorithm::initialize_workspace(const LayerArguments& arguments, const TaskPlan& plan,
                                           std::byte* workspace) const {
  const int64_t lhs_bytes = get_lhs_bytes(arguments.matrix, rhs_, plan.block_height);
  new (workspace) State{{rhs_, plan.block_height, lhs_bytes, workspace + kStateBytes<State>}};
}

void MatrixAlgorithm::run_rows(const LayerArguments& arguments, const TaskPlan& plan, int64_t block,
                               IndexRange columns, std::byte* workspace) const {
  State& state = get_state<State>(workspace);
  const int64_t first_row = block * plan.block_height;
  const IndexRange rows = {first_row,
                           std::min(plan.block_height, arguments.output_height - first_row)};
  if (std::exchange(state.prepared_block, block) != block)
    state.lhs = prepare_lhs(arguments.matrix, rhs_, rows, state.workspace);
  run_gemm(state.lhs, rhs_, arguments.epilogue, arguments.output.skip_rows(first_row), columns);
  arguments.apply_post_ops(rows, columns);
}

}  // namespace qops
