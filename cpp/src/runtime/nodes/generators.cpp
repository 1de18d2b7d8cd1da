// Nodes that make a tensor from a shape or from scalars.
#include <algorithm>

#include "ops/movement/copy.h"
#include "ops/range.h"
#include "runtime/integer_inputs.h"
#include "runtime/operator.h"

namespace qops {
namespace {

Operator create_shape(const Attributes& attributes) {
  return [start = attributes.get_integer("start"),
          end = attributes.get_integer("end")](OpContext& context) {
    const Dims& shape = context.get_input(0).shape();
    const auto find_axis = [&](int64_t axis) {
      return shape.begin() +
             std::clamp<int64_t>(axis < 0 ? axis + shape.size() : axis, 0, shape.size());
    };
    const int64_t *first = find_axis(start), *last = std::max(first, find_axis(end));
    Tensor out = Tensor::empty(DType::int64, {last - first});
    std::copy(first, last, out.data<int64_t>());
    context.set_output(std::move(out));
  };
}

const Registration kShape({.name = "Shape",
                           .inputs = {"x"},
                           .attributes = {attribute::integer("start", 0),
                                          attribute::integer("end", kMaxRank)},
                           .traits = {Trait::reads_shape_only},
                           .rank_rule = RankRule::vector},
                          create_shape);

void run_size(OpContext& context) {
  context.set_output(Tensor::scalar(context.get_input(0).size()));
}

const Registration kSize({.name = "Size",
                          .inputs = {"x"},
                          .traits = {Trait::reads_shape_only},
                          .rank_rule = RankRule::scalar},
                         run_size);

Operator create_constant_of_shape(const Attributes& attributes) {
  const Tensor fill_value =
      attributes.has("value") ? attributes.get_tensor("value") : Tensor::scalar(0.0f);
  return [value = clone(reshape(fill_value, {}))](OpContext& context) {
    context.set_output(value.broadcast_to(to_dims(context.get_input(0), "shape")));
  };
}

const Registration kConstantOfShape({.name = "ConstantOfShape",
                                     .inputs = {"shape"},
                                     .attributes = {attribute::optional("value",
                                                                        AttributeType::tensor)},
                                     .rank_rule = RankRule::shape_input},
                                    create_constant_of_shape);

void run_range(OpContext& context) {
  context.set_output(make_range(context.get_input(0), context.get_input(1), context.get_input(2)));
}

const Registration kRange({.name = "Range",
                           .inputs = {"start", "limit", "delta"},
                           .rank_rule = RankRule::vector},
                          run_range);

}  // namespace
}  // namespace qops
