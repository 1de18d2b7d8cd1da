#include "digest.h"

#include <cstring>

#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"
#include "runtime/executable.h"

namespace qops::test {

AttributeList AttributeList::operator+(const AttributeList& other) const {
  AttributeList combined = *this;
  for (const auto& entry : other) combined.push_back(entry);
  return combined;
}

AttributeList make_param_attributes(const std::string& prefix, const QParams& params) {
  const Dims shape = params.axis() ? Dims{params.count()} : Dims();
  return {{prefix + "_scale", clone({params.scales(), shape})},
          {prefix + "_zero_point", cast({params.zero_points(), shape}, params.dtype())}};
}

void Digest::mix_word(uint64_t word) {
  value_ = (value_ + word + 1) * 0x9e3779b97f4a7c15u;
  value_ ^= value_ >> 29;
}

// Tests the bits, because -ffast-math would fold a comparison away.
static bool is_nan(DType dtype, uint64_t bits) {
  if (dtype == DType::float16) return (bits & 0x7fff) > 0x7c00;
  if (dtype == DType::float64) return (bits & INT64_MAX) > 0x7ff0000000000000;
  return dtype == DType::float32 && (bits & 0x7fffffff) > 0x7f800000;
}

void Digest::add(const Tensor& x) {
  mix_word(static_cast<uint64_t>(x.dtype()));
  for (int64_t extent : x.shape()) mix_word(extent);
  const Tensor dense = make_contiguous(x);
  for (int64_t i = 0; i < x.size(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, dense.data() + i * x.item_size(), x.item_size());
    mix_word(is_nan(x.dtype(), bits) ? 0x7fc00000 : bits);
  }
}

void Digest::add(const QParams& params) {
  add(Tensor(params.scales(), {params.count()}));
  add(Tensor(params.zero_points(), {params.count()}));
}

void Digest::run_node(const std::string& op, const std::vector<Tensor>& inputs,
                      const AttributeList& attributes, int output_count) {
  StepDefinition step = {Attributes(get_operator_schema(op))};
  ProgramDefinition definition;
  std::vector<Tensor> present_inputs;
  for (const Tensor& input : inputs) {
    step.input_ids.push_back(input ? static_cast<int>(present_inputs.size()) : kOmittedValue);
    if (!input) continue;
    definition.input_ids.push_back(step.input_ids.back());
    present_inputs.push_back(input);
  }
  std::vector<int> output_indices;
  for (int i = 0; i < output_count; ++i) {
    output_indices.push_back(i);
    step.output_ids.push_back(static_cast<int>(present_inputs.size()) + i);
  }
  for (const auto& [name, value] : attributes) step.attributes.set(name, value);
  definition.output_ids = step.output_ids;
  definition.steps = {step};
  const Executable executable(std::move(definition));
  std::vector<StepProfile> profile;
  for (const Tensor& y : executable.run(present_inputs, output_indices, {.profile = &profile}))
    add(y);
  executed_names.insert({op, profile[0].kernel});
}

std::map<std::string, Case::Run>& Case::get_registry() {
  static std::map<std::string, Run> cases;
  return cases;
}

}  // namespace qops::test
