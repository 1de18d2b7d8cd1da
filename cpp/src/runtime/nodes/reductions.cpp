// Nodes that combine or rank the elements along axes.
#include "base/check.h"
#include "ops/axes.h"
#include "ops/movement/indexing.h"
#include "ops/reduce/reduce.h"
#include "runtime/integer_inputs.h"
#include "runtime/operator.h"

namespace qops {
namespace {

OpSchema make_reduce_schema(const char* name) {
  return {.name = name,
          .inputs = {"x", "axes?"},
          .attributes = {attribute::boolean("keepdims", true),
                         attribute::boolean("noop_with_empty_axes", false)},
          .traits = {Trait::reduces},
          .rank_rule = RankRule::reduce};
}

OperatorFactory make_reduce_factory(Tensor (*function)(const Tensor&, unsigned)) {
  return [=](const Attributes& attributes) -> Operator {
    return [=, keeps_dims = attributes.get_boolean("keepdims"),
            is_noop_without_axes =
                attributes.get_boolean("noop_with_empty_axes")](OpContext& context) {
      const Tensor& x = context.get_input(0);
      unsigned axes = 0;
      for (int64_t axis : to_dims(context.get_optional_input(1), "axes")) {
        axes |= 1u << normalize_axis(axis, x.rank());
      }
      if (!axes && !is_noop_without_axes) axes = ~0u;
      context.set_output(squeeze_axes(function(x, axes), keeps_dims ? 0 : axes));
    };
  };
}

template <BinaryOp kOp>
Tensor reduce_axes(const Tensor& x, unsigned axes) {
  return reduce(kOp, x, axes);
}

const Registration kReduceSum(make_reduce_schema("ReduceSum"),
                              make_reduce_factory(reduce_axes<BinaryOp::add>));
const Registration kReduceProd(make_reduce_schema("ReduceProd"),
                               make_reduce_factory(reduce_axes<BinaryOp::mul>));
const Registration kReduceMin(make_reduce_schema("ReduceMin"),
                              make_reduce_factory(reduce_axes<BinaryOp::min>));
const Registration kReduceMax(make_reduce_schema("ReduceMax"),
                              make_reduce_factory(reduce_axes<BinaryOp::max>));
const Registration kReduceMean(make_reduce_schema("ReduceMean"), make_reduce_factory(reduce_mean));
const Registration kReduceL2(make_reduce_schema("ReduceL2"), make_reduce_factory(reduce_l2));

OpSchema make_arg_schema(const char* name) {
  return {.name = name,
          .inputs = {"x"},
          .attributes = {attribute::integer("axis", 0), attribute::boolean("keepdims", true),
                         attribute::boolean("select_last_index", false)},
          .traits = {Trait::works_along_axis}};
}

OperatorFactory make_arg_factory(BinaryOp op) {
  return [=](const Attributes& attributes) -> Operator {
    return [=, signed_axis = attributes.get_integer("axis"),
            keeps_dims = attributes.get_boolean("keepdims"),
            selects_last = attributes.get_boolean("select_last_index")](OpContext& context) {
      const int axis = normalize_axis(signed_axis, context.get_input(0).rank());
      context.set_output(
          squeeze_axes(find_arg_extreme(op, context.get_input(0), axis, selects_last),
                       keeps_dims ? 0 : 1u << axis));
    };
  };
}

const Registration kArgMin(make_arg_schema("ArgMin"), make_arg_factory(BinaryOp::min));
const Registration kArgMax(make_arg_schema("ArgMax"), make_arg_factory(BinaryOp::max));

// The results are always sorted, which `sorted` = 0 also allows.
Operator create_top_k(const Attributes& attributes) {
  return [signed_axis = attributes.get_integer("axis"),
          largest = attributes.get_boolean("largest")](OpContext& context) {
    const Tensor& x = context.get_input(0);
    const int axis = normalize_axis(signed_axis, x.rank());
    const Tensor indices =
        find_top_k_indices(x, axis, to_integer(context.get_input(1), "k"), largest);
    context.set_output(gather_elements(x, indices, axis));
    context.set_output(indices, 1);
  };
}

const Registration kTopK({.name = "TopK",
                          .inputs = {"x", "k"},
                          .attributes = {attribute::integer("axis", -1),
                                         attribute::boolean("largest", true),
                                         attribute::boolean("sorted", true)},
                          .traits = {Trait::works_along_axis},
                          .rank_rule = RankRule::first_input,
                          .max_output_count = 2},
                         create_top_k);

}  // namespace
}  // namespace qops
