// Nodes that gather or scatter elements by index.
#include "ops/movement/indexing.h"

#include "base/check.h"
#include "ops/movement/assemble.h"
#include "runtime/integer_inputs.h"
#include "runtime/operator.h"

namespace qops {
namespace {

OperatorFactory make_gather_factory(Tensor (*function)(const Tensor&, const Tensor&, int)) {
  return [=](const Attributes& attributes) -> Operator {
    return [=, axis = attributes.get_integer("axis")](OpContext& context) {
      const Tensor& x = context.get_input(0);
      context.set_output(function(x, context.get_input(1), normalize_axis(axis, x.rank())));
    };
  };
}

const Registration kGather({.name = "Gather",
                            .inputs = {"x", "indices"},
                            .attributes = {attribute::integer("axis", 0)},
                            .traits = {Trait::selects_elements, Trait::copies_elements},
                            .rank_rule = RankRule::gather},
                           make_gather_factory(gather));
const Registration kGatherElements({.name = "GatherElements",
                                    .inputs = {"x", "indices"},
                                    .attributes = {attribute::integer("axis", 0)},
                                    .traits = {Trait::selects_elements, Trait::copies_elements},
                                    .rank_rule = RankRule::first_input},
                                   make_gather_factory(gather_elements));

Operator create_gather_nd(const Attributes& attributes) {
  return [batch_dims = attributes.get_integer("batch_dims")](OpContext& context) {
    context.set_output(gather_nd(context.get_input(0), context.get_input(1), batch_dims));
  };
}

const Registration kGatherNd({.name = "GatherND",
                              .inputs = {"x", "indices"},
                              .attributes = {attribute::integer("batch_dims", 0)},
                              .traits = {Trait::selects_elements, Trait::copies_elements}},
                             create_gather_nd);

AttributeSchema make_reduction_attribute() {
  return attribute::choice("reduction", {"none", "add", "mul", "min", "max"});
}

std::optional<BinaryOp> read_reduction(const Attributes& attributes) {
  constexpr std::optional<BinaryOp> kReductions[] = {std::nullopt, BinaryOp::add, BinaryOp::mul,
                                                     BinaryOp::min, BinaryOp::max};
  return kReductions[attributes.get_choice<int>("reduction")];
}

Operator create_scatter_nd(const Attributes& attributes) {
  return [reduction = read_reduction(attributes)](OpContext& context) {
    context.set_output(
        scatter_nd(context.get_input(0), context.get_input(1), context.get_input(2), reduction));
  };
}

const Registration kScatterNd({.name = "ScatterND",
                               .inputs = {"x", "indices", "updates"},
                               .attributes = {make_reduction_attribute()},
                               .rank_rule = RankRule::first_input},
                              create_scatter_nd);

Operator create_scatter_elements(const Attributes& attributes) {
  return [axis = attributes.get_integer("axis"),
          reduction = read_reduction(attributes)](OpContext& context) {
    const Tensor& x = context.get_input(0);
    context.set_output(scatter_elements(x, context.get_input(1), context.get_input(2),
                                        normalize_axis(axis, x.rank()), reduction));
  };
}

const Registration kScatterElements({.name = "ScatterElements",
                                     .inputs = {"x", "indices", "updates"},
                                     .attributes = {attribute::integer("axis", 0),
                                                    make_reduction_attribute()},
                                     .rank_rule = RankRule::first_input},
                                    create_scatter_elements);

Operator create_trilu(const Attributes& attributes) {
  return [upper = attributes.get_boolean("upper")](OpContext& context) {
    const int64_t k = context.get_optional_input(1) ? to_integer(context.get_input(1), "k") : 0;
    context.set_output(extract_triangle(context.get_input(0), k, upper));
  };
}

const Registration kTrilu({.name = "Trilu",
                           .inputs = {"x", "k?"},
                           .attributes = {attribute::boolean("upper", true)},
                           .rank_rule = RankRule::first_input},
                          create_trilu);

}  // namespace
}  // namespace qops
