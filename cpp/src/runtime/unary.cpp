#include "runtime/unary.h"

#include <algorithm>
#include <limits>

#include "base/check.h"

namespace qops {
namespace {

using Function = UnaryFunction;

struct UnaryNode {
  const char* name;
  // Holds the defaults of alpha and beta.
  Unary unary;
  std::vector<Trait> traits;
  // The attributes that set Unary::alpha and Unary::beta. Null if there is none.
  const char* parameter_names[2] = {};
};

const std::vector<UnaryNode>& get_unary_nodes() {
  static const auto& nodes = *new std::vector<UnaryNode>{
      {"Abs", {Function::abs}},
      {"Acos", {Function::acos}},
      {"Acosh", {Function::acosh}, {Trait::undefined_at_zero}},
      {"Asin", {Function::asin}},
      {"Asinh", {Function::asinh}},
      {"Atan", {Function::atan}},
      {"Atanh", {Function::atanh}},
      {"Ceil", {Function::ceil}},
      {"Celu", {Function::celu, 1}, {}, {"alpha"}},
      {"Clip", {Function::clip}},
      {"Cos", {Function::cos}},
      {"Cosh", {Function::cosh}},
      {"Elu", {Function::elu, 1}, {}, {"alpha"}},
      {"Erf", {Function::erf}},
      {"Exp", {Function::exp}},
      {"Expm1", {Function::expm1}},
      {"Floor", {Function::floor}},
      {"Gelu", {Function::gelu}, {Trait::activation}},
      {"HardSigmoid", {Function::hard_sigmoid, 0.2f, 0.5f}, {Trait::activation}, {"alpha", "beta"}},
      {"HardSwish", {Function::hard_swish, 1.0f / 6, 0.5f}, {Trait::activation}, {"alpha", "beta"}},
      {"LeakyRelu", {Function::leaky_relu, 0.01f}, {Trait::activation}, {"alpha"}},
      {"Log", {Function::log}, {Trait::undefined_at_zero}},
      {"Log1p", {Function::log1p}},
      {"Neg", {Function::neg}},
      {"Reciprocal", {Function::reciprocal}, {Trait::undefined_at_zero}},
      {"Relu", {Function::clip, 0, std::numeric_limits<float>::infinity()}},
      {"Round", {Function::round}},
      {"Selu", {Function::selu, 1.67326319f, 1.05070102f}, {}, {"alpha", "gamma"}},
      {"Shrink", {Function::shrink, 0.5f, 0}, {}, {"lambd", "bias"}},
      {"Sigmoid", {Function::sigmoid}, {Trait::activation}},
      {"Sign", {Function::sign}},
      {"Silu", {Function::silu, 1}, {Trait::activation}, {"alpha"}},
      {"Sin", {Function::sin}},
      {"Sinh", {Function::sinh}},
      {"Softplus", {Function::softplus}},
      {"Softsign", {Function::softsign}},
      {"Sqrt", {Function::sqrt}},
      {"Tan", {Function::tan}},
      {"Tanh", {Function::tanh}, {Trait::activation}},
      {"ThresholdedRelu", {Function::thresholded_relu, 1}, {}, {"alpha"}},
  };
  return nodes;
}

AttributeSchemas make_unary_attributes(const UnaryNode& node) {
  if (node.name == std::string_view("Clip")) {
    // Tensors, because an integer Clip has integer bounds.
    return {attribute::optional("min", AttributeType::tensor),
            attribute::optional("max", AttributeType::tensor)};
  }
  if (node.unary.function == Function::gelu) {
    return {attribute::choice("approximate", {"none", "tanh"})};
  }
  AttributeSchemas parameters;
  const auto [alpha_name, beta_name] = node.parameter_names;
  if (alpha_name) parameters.push_back(attribute::float32(alpha_name, node.unary.alpha));
  if (beta_name) parameters.push_back(attribute::float32(beta_name, node.unary.beta));
  return parameters;
}

}  // namespace

std::vector<OpSchema> list_unary_schemas() {
  std::vector<OpSchema> schemas;
  for (const UnaryNode& node : get_unary_nodes()) {
    schemas.push_back(
        {node.name, {"x"}, make_unary_attributes(node), node.traits, RankRule::broadcast});
    schemas.back().traits.push_back(Trait::elementwise);
  }
  return schemas;
}

Unary read_unary_function(const std::string& op, const Attributes& attributes) {
  const auto node = std::ranges::find(get_unary_nodes(), op, &UnaryNode::name);
  require(node != get_unary_nodes().end(), op, " is not a unary function");
  if (op == "Clip") return {Function::clip, attributes.get_clamp().min, attributes.get_clamp().max};
  Unary unary = node->unary;
  if (unary.function == Function::gelu && attributes.get_string("approximate") == "tanh") {
    unary.function = Function::gelu_tanh;
  }
  const auto [alpha_name, beta_name] = node->parameter_names;
  if (alpha_name && attributes.has(alpha_name)) unary.alpha = attributes.get_float(alpha_name);
  if (beta_name && attributes.has(beta_name)) unary.beta = attributes.get_float(beta_name);
  return unary;
}

}  // namespace qops
