#include "runtime/program_definition.h"

#include <algorithm>
#include <new>

#include "base/check.h"

namespace qops {
namespace {

struct OutOfMemory : std::bad_alloc {
  explicit OutOfMemory(std::string text) : message(std::move(text)) {}
  const char* what() const noexcept override { return message.c_str(); }
  std::string message;
};

void validate_inputs(const std::vector<InputSchema>& declared, const std::vector<int>& input_ids) {
  const bool is_variadic = !declared.empty() && declared.back().is_variadic;
  for (size_t i = 0; i < std::max(declared.size(), input_ids.size()); ++i) {
    const bool is_present = i < input_ids.size() && input_ids[i] != kOmittedValue;
    if (i >= declared.size() && !is_variadic) {
      require(!is_present, "input ", i, " was given, but the limit is ", declared.size(),
              " inputs");
      continue;
    }
    const InputSchema& input = declared[std::min(i, declared.size() - 1)];
    require(is_present || input.is_optional, "input ", i, " (", input.name, ") is missing");
  }
}

}  // namespace

void validate_step(const StepDefinition& step) {
  const OpSchema& schema = step.attributes.schema();
  validate_inputs(schema.inputs, step.input_ids);
  for (size_t i = size_t(schema.max_output_count); i < step.output_ids.size(); ++i) {
    require(step.output_ids[i] == kOmittedValue, "output ", i, " was requested, but ", schema.name,
            " does not produce it");
  }
  std::vector<const AttributeSchema*> dynamic_schemas;
  for (const auto& [name, id] : step.dynamic_attributes) {
    dynamic_schemas.push_back(&schema.get_attribute(name));
  }
  for (const AttributeSchema& declared : schema.attributes) {
    require(!declared.is_required || step.attributes.has(declared.name) ||
                std::ranges::count(dynamic_schemas, &declared),
            declared.name, " is missing");
  }
}

void rethrow_with_node_name(const OpSchema& schema, const std::string& name) {
  const std::string prefix = schema.name + " node" + (name.empty() ? "" : " '" + name + "'") + ": ";
  try {
    throw;
  } catch (const TypeError& error) {
    fail<TypeError>(prefix, error.what());
  } catch (const std::logic_error& error) {
    fail(prefix, error.what());
  } catch (const std::bad_alloc&) {
    fail<OutOfMemory>(prefix, "out of memory");
  }
}

}  // namespace qops
