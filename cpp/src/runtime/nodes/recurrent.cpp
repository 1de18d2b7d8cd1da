// Recurrent: the part of an RNN, GRU or LSTM that follows the Linear of its input projections.
#include "ops/recurrent/recurrent.h"

#include "runtime/operator.h"

namespace qops {
namespace {

// `activations` lists GateFunction values, and `alphas` and `betas` have an entry for each.
std::vector<GateActivation> read_activations(const Attributes& attributes) {
  const std::vector<int64_t> functions = attributes.get_integers("activations");
  std::vector<float> alphas = attributes.get_floats("alphas"),
                     betas = attributes.get_floats("betas");
  alphas.resize(functions.size());
  betas.resize(functions.size());
  std::vector<GateActivation> activations;
  for (size_t i = 0; i < functions.size(); ++i) {
    require(functions[i] >= 0 && functions[i] <= static_cast<int>(GateFunction::softplus),
            "activation ", functions[i], " is out of range");
    activations.push_back({static_cast<GateFunction>(functions[i]), alphas[i], betas[i]});
  }
  return activations;
}

std::shared_ptr<const RecurrentWeights> pack_weights(const Attributes& attributes) {
  const Tensor zero_points = attributes.get_optional_tensor("w_zero_point");
  std::string variant = attributes.get_string("cell");
  if (zero_points) variant += format_value(zero_points.dtype()) + format_value(zero_points.shape());
  for (int64_t zero_point : attributes.get_integers("w_zero_point")) variant += char(zero_point);
  return attributes.get_packed<RecurrentWeights>("weight", variant, [&] {
    return std::make_shared<const RecurrentWeights>(attributes.get_choice<RecurrentCell>("cell"),
                                                    attributes.get_tensor("weight"), zero_points);
  });
}

Operator create_recurrent(const Attributes& attributes) {
  const RecurrentOptions options = {
      .direction = attributes.get_choice<RecurrentDirection>("direction"),
      .activations = read_activations(attributes),
      .clip = attributes.get_float("clip"),
      .couples_gates = attributes.get_boolean("input_forget"),
      .bias = attributes.get_optional_tensor("bias"),
      .scales = attributes.get_optional_tensor("w_scale"),
      .zero_points = attributes.get_optional_tensor("w_zero_point"),
      .peepholes = attributes.get_optional_tensor("peepholes")};
  const auto layer = std::make_shared<const RecurrentLayer>(pack_weights(attributes), options);
  return [layer](OpContext& context) {
    RecurrentResult result =
        layer->run(context.get_input(0), context.get_optional_input(1),
                   context.get_optional_input(2), context.get_optional_input(3));
    context.multiply_adds = result.multiply_adds;
    context.set_output(std::move(result.y), 0);
    context.set_output(std::move(result.hidden), 1);
    context.set_output(std::move(result.cell), 2);
  };
}

const Registration kRecurrent(
    {.name = "Recurrent",
     .inputs = {"projected", "sequence_lens?", "initial_h?", "initial_c?"},
     .attributes = attribute::qparams("w", false) +
                   AttributeSchemas{
                       attribute::required("weight", AttributeType::tensor),
                       attribute::optional("bias", AttributeType::tensor),
                       attribute::optional("peepholes", AttributeType::tensor),
                       attribute::choice("cell", {"rnn", "gru", "linear_gru", "lstm"}),
                       attribute::choice("direction", {"forward", "reverse", "bidirectional"}),
                       attribute::integer_list("activations"),
                       attribute::optional("alphas", AttributeType::tensor),
                       attribute::optional("betas", AttributeType::tensor),
                       attribute::float32("clip", std::numeric_limits<float>::infinity()),
                       attribute::boolean("input_forget", false),
                       attribute::integer_list("output_ranks")},
     .traits = {Trait::compute_bound},
     .rank_rule = RankRule::declared,
     .max_output_count = 3},
    create_recurrent);

}  // namespace
}  // namespace qops
