// A prepared program, and the interpreter that runs it. operator.h lists the runtime's types.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "runtime/arena_pool.h"
#include "runtime/execution_context.h"
#include "runtime/operator.h"
#include "runtime/program_definition.h"

namespace qops {

// Immutable. Any number of threads may run it at once.
class Executable {
 public:
  // Prepares every step, and releases each step's attributes once its weights are packed. If
  // several steps are invalid, the error message has a line for each.
  explicit Executable(ProgramDefinition definition);
  Executable(const Executable&) = delete;

  int input_count() const { return input_count_; }
  int output_count() const { return static_cast<int>(outputs_.size()); }

  // Returns the outputs at `output_indices`. Unless `options` binds them or allows views, they are
  // row-major and share memory with nothing. An error names the step that failed.
  std::vector<Tensor> run(std::vector<Tensor> inputs, std::span<const int> output_indices,
                          const RunOptions& options) const;

  // Runs a subprogram inside its parent's run, and returns all outputs as they are in memory.
  // The steps that compute them allocate as the calling step does.
  std::vector<Tensor> run_nested(std::vector<Tensor> inputs, ExecutionContext& context) const;

 private:
  // A run has few slots, which values reuse, so they stay in cache. Inputs take the first slots.
  struct ValueLocation {
    enum Kind : uint8_t { omitted, constant, slot } kind = omitted;
    int index = 0;
  };
  struct Output {
    ValueLocation location;
    // The step that computes the value, or -1.
    int step_index;
  };
  struct Step {
    // Empty if the step has dynamic attributes.
    Operator prepared;
    std::vector<ValueLocation> inputs;
    // An omitted output has slot -1.
    std::vector<int> output_slots, released_slots;
    std::vector<std::pair<std::string, ValueLocation>> dynamic_attributes;
    // Holds values only if the step has dynamic attributes.
    Attributes static_attributes;
    std::string name;
    uint64_t node_id;
    int profile_index;
    bool computes_output = false;
  };
  class Builder;
  class Frame;

  Executable() = default;

  int input_count_ = 0, slot_count_ = 0;
  // Includes the steps of subprograms.
  int total_step_count_ = 0;
  std::vector<Tensor> constants_;
  std::vector<Step> steps_;
  std::vector<Output> outputs_;
  // The size of the constants and attributes, counted by count_arena_bytes().
  int64_t weight_bytes_ = 0;
  mutable std::optional<ArenaPool> arena_pool_;
};

// A program whose tensors total less than this uses the heap and not an arena: clearing a huge page
// takes longer than such a program runs.
constexpr int64_t kMinArenaBytes = 128 << 10;

// The size of `x`, capped at kMinArenaBytes so that sums cannot overflow.
inline int64_t count_arena_bytes(const Tensor& x) {
  return std::min(x.size() * x.item_size(), kMinArenaBytes);
}

}  // namespace qops
