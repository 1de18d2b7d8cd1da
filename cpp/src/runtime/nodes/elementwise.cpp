// Nodes that compute each element independently.
#include "ops/elementwise/elementwise.h"

#include <limits>

#include "base/check.h"
#include "ops/elementwise/composite.h"
#include "ops/movement/copy.h"
#include "runtime/integer_inputs.h"
#include "runtime/operator.h"
#include "runtime/unary.h"

namespace qops {
namespace {

Operator create_clip(const Attributes& attributes) {
  const auto get_bound = [&](const char* name) {
    return attributes.has(name) ? clone(reshape(attributes.get_tensor(name), {})) : Tensor();
  };
  return [function = read_unary_function("Clip", attributes), low = get_bound("min"),
          high = get_bound("max")](OpContext& context) {
    const Tensor& x = context.get_input(0);
    context.set_output(x.dtype() == DType::float32 ? unary(function, x)
                                                   : clip_integers(x, low, high));
  };
}

Operator create_unary(const Attributes& attributes) {
  return
      [function = read_unary_function(attributes.schema().name, attributes)](OpContext& context) {
        const Tensor& x = context.get_input(0);
        const bool is_float = is_floating_point(x.dtype());
        context.set_output(is_float ? unary(function, x) : apply_integer_unary(function, x));
      };
}

[[maybe_unused]] const bool kAreUnaryNodesRegistered = [] {
  for (const OpSchema& schema : list_unary_schemas()) {
    const Registration registration(schema, schema.name == "Clip" ? create_clip : create_unary);
  }
  return true;
}();

Operator create_binary(BinaryOp op, bool swaps_operands = false) {
  return [=](OpContext& context) {
    context.set_output(
        binary(op, context.get_input(swaps_operands), context.get_input(!swaps_operands)));
  };
}

OpSchema make_binary_schema(const char* name, std::vector<Trait> traits = {}) {
  traits.push_back(Trait::elementwise);
  return {.name = name, .inputs = {"a", "b"}, .traits = traits, .rank_rule = RankRule::broadcast};
}

const Registration kAdd(make_binary_schema("Add"), create_binary(BinaryOp::add));
const Registration kSub(make_binary_schema("Sub"), create_binary(BinaryOp::sub));
const Registration kMul(make_binary_schema("Mul"), create_binary(BinaryOp::mul));
const Registration kDiv(make_binary_schema("Div", {Trait::undefined_at_zero}),
                        create_binary(BinaryOp::div));
const Registration kMin(make_binary_schema("Min"), create_binary(BinaryOp::min));
const Registration kMax(make_binary_schema("Max"), create_binary(BinaryOp::max));
const Registration kPRelu(make_binary_schema("PRelu"), create_binary(BinaryOp::prelu));
const Registration kEqual(make_binary_schema("Equal"), create_binary(BinaryOp::equal));
const Registration kLess(make_binary_schema("Less"), create_binary(BinaryOp::less));
const Registration kLessOrEqual(make_binary_schema("LessOrEqual"),
                                create_binary(BinaryOp::less_equal));
const Registration kGreater(make_binary_schema("Greater"), create_binary(BinaryOp::less, true));
const Registration kGreaterOrEqual(make_binary_schema("GreaterOrEqual"),
                                   create_binary(BinaryOp::less_equal, true));
const Registration kAnd(make_binary_schema("And"), create_binary(BinaryOp::logical_and));
const Registration kOr(make_binary_schema("Or"), create_binary(BinaryOp::logical_or));
const Registration kXor(make_binary_schema("Xor"), create_binary(BinaryOp::logical_xor));

Operator create_mod(const Attributes& attributes) {
  return create_binary(attributes.get_boolean("fmod") ? BinaryOp::remainder : BinaryOp::mod);
}

const Registration kMod({.name = "Mod",
                         .inputs = {"a", "b"},
                         .attributes = {attribute::boolean("fmod", false)},
                         .traits = {Trait::elementwise, Trait::undefined_at_zero},
                         .rank_rule = RankRule::broadcast},
                        create_mod);

void run_pow(OpContext& context) {
  context.set_output(power(context.get_input(0), context.get_input(1)));
}

const Registration kPow({.name = "Pow",
                         .inputs = {"base", "exponent"},
                         .traits = {Trait::elementwise, Trait::undefined_at_zero},
                         .rank_rule = RankRule::broadcast},
                        run_pow);

void run_not(OpContext& context) {
  context.set_output(binary(BinaryOp::logical_xor, context.get_input(0), Tensor::scalar(true)));
}

const Registration kNot({.name = "Not",
                         .inputs = {"x"},
                         .traits = {Trait::elementwise},
                         .rank_rule = RankRule::broadcast},
                        run_not);

void run_is_nan(OpContext& context) {
  const Tensor& x = context.get_input(0);
  const Tensor nan = Tensor::scalar(std::numeric_limits<float>::quiet_NaN());
  context.set_output(
      binary(BinaryOp::equal_or_nan, x, x.dtype() == DType::float64 ? cast(nan, x.dtype()) : nan));
}

const Registration kIsNaN({.name = "IsNaN",
                           .inputs = {"x"},
                           .traits = {Trait::elementwise},
                           .rank_rule = RankRule::broadcast},
                          run_is_nan);

void run_where(OpContext& context) {
  context.set_output(where(context.get_input(0), context.get_input(1), context.get_input(2)));
}

const Registration kWhere({.name = "Where",
                           .inputs = {"condition", "a", "b"},
                           .traits = {Trait::elementwise},
                           .rank_rule = RankRule::broadcast},
                          run_where);

// "nearest_float16" and "nearest_bfloat16" give float32 that is rounded to that type's values.
Operator create_cast(const Attributes& attributes) {
  const std::string& to = attributes.get_string("to");
  if (to.starts_with("nearest_")) {
    const auto round = to == "nearest_float16" ? round_to_float16 : round_to_bfloat16;
    return [round](OpContext& context) { context.set_output(round(context.get_input(0))); };
  }
  return [dtype = attributes.get_choice<DType>("to")](OpContext& context) {
    context.set_output(cast(context.get_input(0), dtype));
  };
}

// The first choices are in the order of DType.
AttributeSchema make_cast_target_schema() {
  AttributeSchema schema = attribute::required("to", AttributeType::choice);
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i) {
    schema.choices.push_back(to_string(static_cast<DType>(i)));
  }
  schema.choices.insert(schema.choices.end(), {"nearest_float16", "nearest_bfloat16"});
  return schema;
}

const Registration kCast({.name = "Cast",
                          .inputs = {"x"},
                          .attributes = {make_cast_target_schema()},
                          .traits = {Trait::elementwise},
                          .rank_rule = RankRule::broadcast},
                         create_cast);

Operator create_lookup(const Attributes& attributes) {
  return [table = clone(attributes.get_tensor("table"))](OpContext& context) {
    context.set_output(lookup(context.get_input(0), table));
  };
}

const Registration kLookup({.name = "Lookup",
                            .inputs = {"x"},
                            .attributes = {attribute::required("table", AttributeType::tensor)},
                            .traits = {Trait::elementwise},
                            .rank_rule = RankRule::broadcast},
                           create_lookup);

}  // namespace
}  // namespace qops
