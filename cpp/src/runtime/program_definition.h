// A graph of native nodes as plain data.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "runtime/attributes.h"

namespace qops {

// Values are identified by non-negative integers. This id marks an omitted input or output.
constexpr int kOmittedValue = -1;

struct StepDefinition {
  // Its schema names the operator.
  Attributes attributes;
  std::string name;
  std::vector<int> input_ids, output_ids;
  // (attribute, value id) pairs. A step that has any is prepared again on every run.
  std::vector<std::pair<std::string, int>> dynamic_attributes;
};

// Each value is defined once: as an input, as a constant, or by a step that precedes its uses.
// Every tensor owns its memory, or outlives the Executable, and is never modified.
struct ProgramDefinition {
  std::vector<int> input_ids, output_ids;
  std::vector<std::pair<int, Tensor>> constants;
  std::vector<StepDefinition> steps;
};

// Throws std::invalid_argument if `step` has inputs, outputs or attributes that its schema forbids,
// or lacks required ones.
void validate_step(const StepDefinition& step);

// Rethrows the current exception with the node's operator and name before its message.
[[noreturn]] void rethrow_with_node_name(const OpSchema& schema, const std::string& name);

}  // namespace qops
