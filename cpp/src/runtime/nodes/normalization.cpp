// Softmax and the normalization layers.
#include "ops/normalize/normalize.h"
#include "runtime/operator.h"

namespace qops {
namespace {

OperatorFactory make_softmax_factory(Tensor (*function)(const Tensor&, int64_t)) {
  return [=](const Attributes& attributes) -> Operator {
    return [=, axis = attributes.get_integer("axis")](OpContext& context) {
      context.set_output(function(context.get_input(0), axis));
    };
  };
}

OpSchema make_softmax_schema(const char* name) {
  return {.name = name,
          .inputs = {"x"},
          .attributes = {attribute::integer("axis", -1)},
          .traits = {Trait::works_along_axis},
          .rank_rule = RankRule::first_input,
          .min_rank = 1};
}

const Registration kSoftmax(make_softmax_schema("Softmax"), make_softmax_factory(softmax));
const Registration kLogSoftmax(make_softmax_schema("LogSoftmax"),
                               make_softmax_factory(log_softmax));

OperatorFactory make_normalization_factory(bool is_centered) {
  return [=](const Attributes& attributes) -> Operator {
    return [=, axis = attributes.get_integer("axis"),
            epsilon = attributes.get_float("epsilon")](OpContext& context) {
      const bool returns_statistics = context.has_output(1) || context.has_output(2);
      LayerNormResult result =
          layer_norm(context.get_input(0), context.get_input(1), context.get_optional_input(2),
                     {axis, epsilon, is_centered, returns_statistics});
      context.set_output(std::move(result.y));
      context.set_output(std::move(result.mean), 1);
      context.set_output(std::move(result.inverse_standard_deviation), 2);
    };
  };
}

OpSchema make_normalization_schema(const char* name) {
  return {.name = name,
          .inputs = {"x", "scale", "bias?"},
          .attributes = {attribute::integer("axis", -1), attribute::float32("epsilon", 1e-5f)},
          .traits = {Trait::works_along_axis},
          .rank_rule = RankRule::first_input,
          .min_rank = 1,
          .max_output_count = 3};
}

const Registration kLayerNormalization(make_normalization_schema("LayerNormalization"),
                                       make_normalization_factory(true));
const Registration kRmsNormalization(make_normalization_schema("RMSNormalization"),
                                     make_normalization_factory(false));

}  // namespace
}  // namespace qops
