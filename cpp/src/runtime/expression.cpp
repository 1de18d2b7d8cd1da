// The Expression node: float32 elementwise operators that run together, tile by tile.
#include "runtime/expression.h"

#include "base/check.h"
#include "ops/elementwise/expression.h"
#include "runtime/operator.h"
#include "runtime/unary.h"

namespace qops {
namespace {

std::optional<BinaryOp> find_binary_op(const std::string& op) {
  if (op == "Add") return BinaryOp::add;
  if (op == "Sub") return BinaryOp::sub;
  if (op == "Mul") return BinaryOp::mul;
  if (op == "Div") return BinaryOp::div;
  if (op == "Min") return BinaryOp::min;
  if (op == "Max") return BinaryOp::max;
  if (op == "PRelu") return BinaryOp::prelu;
  return std::nullopt;
}

// `operands` has two entries for each of `steps`: see ExpressionStep::operands.
Operator create_expression(const Attributes& attributes) {
  const Attributes::NodeList nodes = attributes.get_nodes("steps");
  const std::vector<int64_t> operands = attributes.get_integers("operands");
  const int64_t input_count = attributes.get_integer("input_count");
  require(input_count >= 1 && input_count <= kMaxExpressionInputs, "input_count must be from 1 to ",
          kMaxExpressionInputs, ", not ", input_count);
  require(!nodes.empty() && nodes.size() <= kMaxExpressionSteps, "steps must have 1 to ",
          kMaxExpressionSteps, " entries, not ", std::ssize(nodes));
  require(operands.size() == 2 * nodes.size(), "operands must have ", 2 * std::ssize(nodes),
          " entries, not ", std::ssize(operands));
  std::vector<ExpressionStep> steps;
  for (const Attributes& node : nodes) {
    const int64_t index = std::ssize(steps), a = operands[2 * index], b = operands[2 * index + 1];
    const std::string& name = node.schema().name;
    const std::optional<BinaryOp> op = find_binary_op(name);
    require(std::min(a, b) >= 0 && std::max(a, b) < input_count + index && (op || a == b), "step ",
            index, " (", name, ") cannot read operands ", a, " and ", b);
    require(index + 1 == std::ssize(nodes) || std::ranges::count(operands, input_count + index),
            "no step reads the result of step ", index, " (", name, ")");
    steps.push_back({op ? StepFunction(*op) : StepFunction(read_unary_function(name, node)),
                     {static_cast<int>(a), static_cast<int>(b)}});
  }
  return [steps, input_count](OpContext& context) {
    require(context.input_count() == input_count && !std::ranges::count(context.inputs, nullptr),
            "the node must have input_count = ", input_count, " inputs, with none omitted");
    context.set_output(evaluate_expression(steps, context.inputs));
  };
}

const Registration kExpression(
    {.name = "Expression",
     .inputs = {"inputs..."},
     .attributes = {attribute::required("steps", AttributeType::node_list),
                    attribute::integer_list("operands"),
                    attribute::required("input_count", AttributeType::integer)},
     .traits = {Trait::elementwise, Trait::undefined_at_zero},
     .rank_rule = RankRule::broadcast},
    create_expression);

}  // namespace

bool is_expression_step(const std::string& op) {
  return find_binary_op(op) || std::ranges::count(list_unary_schemas(), op, &OpSchema::name);
}

}  // namespace qops
