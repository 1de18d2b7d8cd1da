// Nodes that copy their inputs into a new arrangement.
#include "base/check.h"
#include "ops/axes.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/assemble.h"
#include "ops/movement/copy.h"
#include "runtime/integer_inputs.h"
#include "runtime/operator.h"

namespace qops {
namespace {

Operator create_concat(const Attributes& attributes) {
  return [axis = attributes.get_integer("axis")](OpContext& context) {
    context.set_output(concat(context.inputs, axis));
  };
}

const Registration kConcat({.name = "Concat",
                            .inputs = {"inputs..."},
                            .attributes = {attribute::required("axis", AttributeType::integer)},
                            .traits = {Trait::copies_elements},
                            .rank_rule = RankRule::first_input,
                            .min_rank = 1},
                           create_concat);

void run_tile(OpContext& context) {
  context.set_output(tile(context.get_input(0), to_dims(context.get_input(1), "repeats")));
}

const Registration kTile({.name = "Tile",
                          .inputs = {"x", "repeats"},
                          .traits = {Trait::copies_elements},
                          .rank_rule = RankRule::first_input},
                         run_tile);

Operator create_pad(const Attributes& attributes) {
  const auto mode = attributes.get_choice<PadMode>("mode");
  return [mode](OpContext& context) {
    const Tensor &x = context.get_input(0), &pads = context.get_input(1),
                 &value = context.get_optional_input(2);
    const Dims axes = context.get_optional_input(3) ? to_dims(context.get_input(3), "axes")
                                                    : make_axis_range(x.rank());
    make_axis_mask(axes, x.rank());
    require(pads.size() == 2 * axes.size(), "there are ", pads.size(), " pads for ", axes.size(),
            " axes");
    const std::vector<int64_t> pad_counts = to_integers(pads, "pads");
    Dims before = Dims::filled(x.rank(), 0), after = before;
    for (int i = 0; i < axes.size(); ++i) {
      before[normalize_axis(axes[i], x.rank())] = pad_counts[i];
      after[normalize_axis(axes[i], x.rank())] = pad_counts[i + axes.size()];
    }
    const Tensor fill_value = value.size() ? reshape(value, {}) : make_scalar(x.dtype(), 0);
    require_dtype(fill_value, x.dtype(), "constant_value");
    context.set_output(pad(x, before, after, mode, fill_value));
  };
}

const Registration kPad({.name = "Pad",
                         .inputs = {"x", "pads", "constant_value?", "axes?"},
                         .attributes = {attribute::choice("mode",
                                                          {"constant", "edge", "reflect", "wrap"})},
                         .traits = {Trait::copies_elements, Trait::selects_elements},
                         .rank_rule = RankRule::first_input,
                         .non_selecting_choices = {{"mode", "constant"}}},
                        create_pad);

OperatorFactory make_block_move_factory(Tensor (*move_blocks)(const Tensor&, int64_t, BlockOrder)) {
  return [=](const Attributes& attributes) -> Operator {
    const int64_t block_size = attributes.get_integer("blocksize");
    require(block_size > 0, "blocksize must be positive, not ", block_size);
    return [=, order = attributes.get_choice<BlockOrder>("mode")](OpContext& context) {
      context.set_output(move_blocks(context.get_input(0), block_size, order));
    };
  };
}

OpSchema make_block_move_schema(const char* name) {
  return {.name = name,
          .inputs = {"x"},
          .attributes = {attribute::required("blocksize", AttributeType::integer),
                         attribute::choice("mode", {"DCR", "CRD"})},
          .traits = {Trait::rearranges, Trait::selects_elements, Trait::copies_elements},
          .rank_rule = RankRule::first_input};
}

const Registration kDepthToSpace(make_block_move_schema("DepthToSpace"),
                                 make_block_move_factory(depth_to_space));
const Registration kSpaceToDepth(make_block_move_schema("SpaceToDepth"),
                                 make_block_move_factory(space_to_depth));

}  // namespace
}  // namespace qops
