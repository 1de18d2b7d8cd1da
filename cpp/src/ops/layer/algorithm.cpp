#include "ops/layer/algorithm.h"

namespace qops {

void LayerArguments::apply_post_ops(IndexRange pixels, IndexRange channels) const {
  if (post_ops.empty()) return;
  const int64_t stride = output.row_stride_bytes;
  const int64_t* const indices = output.row_indices;
  for (int64_t pixel = pixels.first, count; pixel < pixels.end(); pixel += count) {
    count = indices ? 1 : pixels.count;
    while (pixel + count < pixels.end() && indices[pixel + count] == indices[pixel] + count)
      ++count;
    const int64_t offset =
        (indices ? indices[pixel] : pixel) * stride + channels.first * output_item_size;
    const Operand result = {output.data + offset, stride};
    Block block = {count, channels.count, result, {result}};
    if (post_op_residual) block.in[1] = {const_cast<std::byte*>(post_op_residual) + offset, stride};
    if (channels.count * output_item_size == stride) block.columns *= std::exchange(block.rows, 1);
    for (const PostOp& op : post_ops) op.apply_in_place(block);
  }
}

const char* run_algorithm(const Algorithm& algorithm, const LayerArguments& arguments) {
  if (arguments.pixel_count() == 0) return algorithm.name();
  const TaskPlan plan = algorithm.make_plan(arguments);
  const int64_t chunks_per_group = ceil_div(plan.group_width, plan.chunk_width);
  const int64_t chunks_per_block = plan.group_count * chunks_per_group;
  run_parallel_workers(
      plan.block_count * chunks_per_block, plan.thread_count, plan.workspace_bytes,
      [&](Worker& worker) {
        algorithm.initialize_workspace(arguments, plan, worker.scratch);
        for (int64_t task; worker.claim_task(task);) {
          const int64_t chunk = task % chunks_per_block,
                        offset = chunk % chunks_per_group * plan.chunk_width;
          const IndexRange columns = {chunk / chunks_per_group * plan.group_width + offset,
                                      std::min(plan.chunk_width, plan.group_width - offset)};
          algorithm.run_rows(arguments, plan, task / chunks_per_block, columns, worker.scratch);
        }
      });
  return algorithm.name();
}

}  // namespace qops
