// Nodes that accumulate along one axis.
#include "base/check.h"
#include "ops/reduce/scan.h"
#include "runtime/integer_inputs.h"
#include "runtime/operator.h"

namespace qops {
namespace {

OpSchema make_scan_schema(const char* name) {
  return {
      .name = name,
      .inputs = {"x", "axis"},
      .attributes = {attribute::boolean("exclusive", false), attribute::boolean("reverse", false)},
      .traits = {Trait::works_along_axis},
      .rank_rule = RankRule::first_input};
}

OperatorFactory make_scan_factory(BinaryOp op) {
  return [op](const Attributes& attributes) -> Operator {
    return [op, is_exclusive = attributes.get_boolean("exclusive"),
            is_reverse = attributes.get_boolean("reverse")](OpContext& context) {
      const Tensor& x = context.get_input(0);
      const int axis = normalize_axis(to_integer(context.get_input(1), "axis"), x.rank());
      context.set_output(scan(op, x, axis, is_exclusive, is_reverse));
    };
  };
}

const Registration kCumSum(make_scan_schema("CumSum"), make_scan_factory(BinaryOp::add));
const Registration kCumProd(make_scan_schema("CumProd"), make_scan_factory(BinaryOp::mul));

Operator create_log_cum_sum_exp(const Attributes& attributes) {
  return [axis = attributes.get_integer("axis")](OpContext& context) {
    const Tensor& x = context.get_input(0);
    context.set_output(cumulative_log_sum_exp(x, normalize_axis(axis, x.rank())));
  };
}

const Registration kLogCumSumExp({.name = "LogCumSumExp",
                                  .inputs = {"x"},
                                  .attributes = {attribute::integer("axis", 0)},
                                  .traits = {Trait::works_along_axis},
                                  .rank_rule = RankRule::first_input},
                                 create_log_cum_sum_exp);

}  // namespace
}  // namespace qops
