// The declaration of a native node. The runtime validates nodes against it, and Python reads it
// through _core.get_operator_schemas(), so no other table needs to name an operator.
//
//   OpSchema         name, inputs, attributes, traits and rank rule of one operator
//   AttributeSchema  name, type and default value of one attribute
//   Trait            a property that graph passes may rely on
//   RankRule         how the outputs' rank follows from the inputs
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace qops {

enum class AttributeType {
  boolean,
  integer,
  float32,
  // One of AttributeSchema::choices.
  choice,
  string,
  integer_list,
  tensor,
  // A list of (operator, attributes) pairs, each validated against that operator's schema.
  node_list,
  subprogram,
};

struct AttributeSchema {
  std::string name;
  AttributeType type;
  // std::monostate if there is no default. An absent list is empty.
  std::variant<std::monostate, int64_t, float, std::string> default_value;
  bool is_required = false;
  std::vector<std::string> choices;
};

using AttributeSchemas = std::vector<AttributeSchema>;

AttributeSchemas operator+(AttributeSchemas first, const AttributeSchemas& second);

namespace attribute {

AttributeSchema required(std::string name, AttributeType type);
AttributeSchema optional(std::string name, AttributeType type);
AttributeSchema boolean(std::string name, bool default_value);
AttributeSchema integer(std::string name, int64_t default_value);
AttributeSchema float32(std::string name, float default_value);
// The first of `choices` is the default.
AttributeSchema choice(std::string name, std::vector<std::string> choices);
AttributeSchema integer_list(std::string name);

// The tensors PREFIX_scale and PREFIX_zero_point, which Attributes::get_qparams() reads.
AttributeSchemas qparams(const std::string& prefix, bool is_required);
// The floats PREFIXmin and PREFIXmax, which Attributes::get_clamp() reads.
AttributeSchemas clamp(const std::string& prefix = "");

}  // namespace attribute

enum class Trait {
  // Each output element depends only on the same element of each broadcast input.
  elementwise,
  // The output has exactly the first input's elements, under other indices.
  rearranges,
  // Each output element is a copy of one element of the first input, or the maximum of several, so
  // the node commutes with non-decreasing functions. See OpSchema::non_selecting_choices.
  selects_elements,
  // Each output element is a constant or a copy of one input element.
  copies_elements,
  // The output depends on the first input's shape and not on its elements.
  reads_shape_only,
  // Combines the elements along the axes that input 1 lists.
  reduces,
  // Combines or ranks the elements along the attribute `axis`.
  works_along_axis,
  // A float32 function of one element that a layer may apply as a post-op.
  activation,
  // Multiplies by the attribute `weight`, and may apply post-ops to the result.
  layer,
  // The run time is not bounded by the size of the inputs and outputs.
  compute_bound,
  // An input of 0 may give NaN, an infinity or an error.
  undefined_at_zero,
  // The node is neither folded nor merged: two executions on equal inputs may differ, or an output
  // is valid only during one run.
  stateful,
};

enum class RankRule {
  unknown,
  scalar,
  vector,
  matrix,
  // Every output has the rank of input 0.
  first_input,
  // Output 0 has the rank of input 0, and the other outputs are scalars.
  first_input_then_scalars,
  // The highest rank among the inputs.
  broadcast,
  // As numpy.matmul of inputs 0 and 1, broadcast with inputs 2 and 3 if there are any.
  matmul,
  // The higher rank of inputs 0 and 1.
  linear,
  // The rank of the attribute `weight`.
  weight,
  // The element count of the last input.
  shape_input,
  // The higher of input 0's rank and input 1's element count.
  expand,
  // The sum of the ranks of inputs 0 and 1, minus 1.
  gather,
  // The rank of input 0, minus the number of reduced axes unless `keepdims` is set.
  reduce,
  // The rank of input 0, minus or plus the element count of input 1.
  squeeze,
  unsqueeze,
  // The attribute `output_ranks` lists each output's rank, or -1 where that is unknown.
  declared,
};

struct InputSchema {
  // `declaration` is a name, followed by "?" if the input is optional or by "..." if it repeats.
  InputSchema(const char* declaration);

  std::string name;
  bool is_optional, is_variadic;
};

constexpr int kVariadicOutputs = -1;

struct OpSchema {
  std::string name;
  std::vector<InputSchema> inputs;
  AttributeSchemas attributes;
  std::vector<Trait> traits;
  RankRule rank_rule = RankRule::unknown;
  // A lower bound on output 0's rank that holds even if the inputs' ranks are unknown.
  int min_rank = 0;
  int max_output_count = 1;
  // (attribute, choice) pairs under which Trait::selects_elements does not hold.
  std::vector<std::pair<std::string, std::string>> non_selecting_choices;

  // Throws std::invalid_argument if `attribute_name` is not declared.
  const AttributeSchema& get_attribute(const std::string& attribute_name) const;
};

}  // namespace qops
