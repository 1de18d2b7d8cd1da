// If, Loop and the sequence nodes, which need programs of several steps.
#include <numeric>

#include "base/check.h"
#include "digest.h"
#include "runtime/executable.h"

namespace qops::test {
namespace {

StepDefinition make_step(const std::string& op, std::vector<int> input_ids,
                         std::vector<int> output_ids, const AttributeList& attributes = {}) {
  StepDefinition step = {Attributes(get_operator_schema(op)), "", input_ids, output_ids};
  for (const auto& [name, value] : attributes) step.attributes.set(name, value);
  return step;
}

void set_subprogram(StepDefinition& step, const std::string& name, ProgramDefinition definition) {
  step.attributes.set(name, std::make_shared<ProgramDefinition>(std::move(definition)));
}

// Runs `steps` on `inputs`, whose ids count from 0, and adds the values `output_ids`.
void add_program(Digest& digest, const std::vector<Tensor>& inputs,
                 std::vector<StepDefinition> steps, const std::vector<int>& output_ids) {
  std::vector<int> input_ids(inputs.size()), output_indices(output_ids.size());
  std::iota(input_ids.begin(), input_ids.end(), 0);
  std::iota(output_indices.begin(), output_indices.end(), 0);
  const Executable executable({input_ids, output_ids, {}, std::move(steps)});
  std::vector<StepProfile> profile;
  for (const Tensor& y : executable.run(inputs, output_indices, {.profile = &profile})) {
    digest.add(y);
  }
  for (const StepProfile& step : profile) Digest::executed_names.insert(step.kernel);
}

const Case kIf("If", [](Digest& digest) {
  for (bool condition : {true, false}) {
    StepDefinition step = make_step("If", {0, 1, 1, 2}, {3});
    set_subprogram(step, "then_branch", {{0}, {1}, {}, {make_step("Tanh", {0}, {1})}});
    set_subprogram(step, "else_branch", {{0, 1}, {2}, {}, {make_step("Mul", {0, 1}, {2})}});
    add_program(digest, {Tensor::scalar(condition), make_floats({3, 17}), make_floats({17}, 1)},
                {step}, {3});
  }
});

// A running sum over axis 1 in reverse, stacked along the last axis.
const Case kLoop("Loop", [](Digest& digest) {
  for (int64_t trip_count : {0, 1, 9, 99}) {
    StepDefinition step = make_step("Loop", {0, 1, 2, 3, 4}, {5, 6},
                                    {{"scan_input_axes", make_int64_list({1})},
                                     {"scan_input_directions", make_int64_list({1})},
                                     {"scan_output_axes", make_int64_list({-1})},
                                     {"scan_output_directions", make_int64_list({0})}});
    set_subprogram(step, "body", {{0, 1, 2, 3}, {1, 4, 4}, {}, {make_step("Add", {2, 3}, {4})}});
    add_program(digest,
                {Tensor::scalar(trip_count), Tensor::scalar(true), make_floats({5}),
                 make_floats({5, 12}, 1), make_floats({5, 0})},
                {step}, {5, 6});
  }
});

const Case kFail("Fail", [](Digest& digest) {
  std::string message;
  try {
    digest.run_node("Fail", {}, {{"message", "invalid branch"}});
  } catch (const std::invalid_argument& error) {
    message = error.what();
  }
  require(message == "Fail node: invalid branch", "Fail gives the message '", message, "'");
  Digest::executed_names.insert("Fail");
});

const Case kSequences("sequences", [](Digest& digest) {
  add_program(
      digest, {make_floats({4, 7}), make_floats({7}, 1), Tensor::scalar<int64_t>(-2)},
      {make_step("SplitToSequence", {0}, {3}, {{"keepdims", 0}}),
       make_step("SequenceInsert", {3, 1}, {4}), make_step("SequenceInsert", {3, 1, 2}, {5}),
       make_step("SequenceErase", {4, 2}, {6}), make_step("SequenceAt", {5, 2}, {7}),
       make_step("SequenceConstruct", {7, 1}, {8}), make_step("SequenceLength", {8}, {9}),
       make_step("ConcatFromSequence", {6}, {10}, {{"axis", 1}, {"new_axis", 1}})},
      {7, 9, 10});
});

}  // namespace
}  // namespace qops::test
