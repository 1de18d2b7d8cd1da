// The runtime: native nodes, and the interpreter that runs a graph of them.
//
//   OpSchema           a node's inputs, attributes and traits (schema.h)
//   Attributes         one node's validated attribute values (attributes.h)
//   Operator           a prepared node, which an OperatorFactory creates from Attributes
//   OpContext          the inputs and outputs of one execution of an Operator
//   Registration       adds a schema and its factory to the registry
//   ProgramDefinition  a graph as plain data (program_definition.h)
//   Executable         the immutable, prepared form of a ProgramDefinition (executable.h)
//   ExecutionContext   the arena, limits, profile and state of one run (execution_context.h)
//
// One Registration in nodes/ adds an operator:
//
//   Operator create_transpose(const Attributes& attributes) {
//     return [axes = attributes.get_dims("perm")](OpContext& context) {
//       context.set_output(context.get_input(0).permuted(axes));
//     };
//   }
//
//   const Registration kTranspose({.name = "Transpose",
//                                  .inputs = {"x"},
//                                  .attributes = {attribute::integer_list("perm")},
//                                  .traits = {Trait::rearranges, Trait::selects_elements},
//                                  .rank_rule = RankRule::first_input},
//                                 create_transpose);
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "runtime/attributes.h"

namespace qops {

class ExecutionContext;

// Inputs are read-only, and an output may be a view of an input.
struct OpContext {
  // An entry is null for an input or output that the node omits.
  std::span<const Tensor* const> inputs;
  std::span<Tensor* const> outputs;
  ExecutionContext& execution;
  // Unique to this node in the process: the key for ExecutionState::get_or_create().
  uint64_t node_id;
  // For the profile: the kernel that ran, if the operator has several, and its work.
  const char* kernel = nullptr;
  int64_t multiply_adds = 0;

  int input_count() const { return static_cast<int>(inputs.size()); }
  // For an input that the schema requires, or that has_input() confirms.
  const Tensor& get_input(int index) const;
  // An undefined Tensor if the node omits the input.
  const Tensor& get_optional_input(int index) const;
  bool has_input(int index) const { return index < input_count() && inputs[index]; }
  bool has_output(int index) const { return index < std::ssize(outputs) && outputs[index]; }
  void set_output(Tensor value, int index = 0) const {
    if (has_output(index)) *outputs[index] = std::move(value);
  }
};

// Immutable, and callable from many threads at once. Validates its inputs' dtypes and shapes on
// every call, and throws std::invalid_argument for invalid ones.
using Operator = std::function<void(OpContext&)>;

using OperatorFactory = std::function<Operator(const Attributes&)>;

struct Registration {
  Registration(OpSchema schema, OperatorFactory factory);
  // For an operator without attributes.
  Registration(OpSchema schema, Operator run);
};

// These throw std::invalid_argument if no operator is registered as `name`.
const OpSchema& get_operator_schema(const std::string& name);
Operator create_operator(const Attributes& attributes);

// Sorted by name.
std::vector<const OpSchema*> list_operator_schemas();

}  // namespace qops
