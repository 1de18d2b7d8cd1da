// GatherBlocks: dequantizes the rows of a block-quantized `weight` that input 0 selects, or all.
#include "runtime/block_weights.h"
#include "runtime/operator.h"

namespace qops {
namespace {

Operator create_gather_blocks(const Attributes& attributes) {
  return [matrix = read_block_matrix(attributes)](OpContext& context) {
    context.set_output(matrix->dequantize_columns(context.get_optional_input(0)));
  };
}

const Registration kGatherBlocks(
    {.name = "GatherBlocks",
     .inputs = {"indices?"},
     .attributes = AttributeSchemas{attribute::required("weight", AttributeType::tensor)} +
                   make_block_attributes(),
     .rank_rule = RankRule::gather,
     .min_rank = 1},
    create_gather_blocks);

}  // namespace
}  // namespace qops
