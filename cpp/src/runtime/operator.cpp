#include "runtime/operator.h"

#include <map>

#include "base/assert.h"
#include "base/check.h"

namespace qops {
namespace {

struct RegistryEntry {
  OpSchema schema;
  OperatorFactory factory;
};

std::map<std::string, RegistryEntry>& get_registry() {
  // Never destroyed, because other threads may still be running models at exit.
  static auto& registry = *new std::map<std::string, RegistryEntry>;
  return registry;
}

const RegistryEntry& get_entry(const std::string& name) {
  const auto entry = get_registry().find(name);
  require(entry != get_registry().end(), "there is no operator named ", name);
  return entry->second;
}

const Tensor kOmittedInput;

}  // namespace

const Tensor& OpContext::get_input(int index) const {
  QOPS_ASSERT(has_input(index));
  return *inputs[index];
}

const Tensor& OpContext::get_optional_input(int index) const {
  return has_input(index) ? *inputs[index] : kOmittedInput;
}

Registration::Registration(OpSchema schema, OperatorFactory factory) {
  const std::string name = schema.name;
  QOPS_ASSERT(!get_registry().contains(name));
  get_registry().emplace(name, RegistryEntry{std::move(schema), std::move(factory)});
}

Registration::Registration(OpSchema schema, Operator run)
    : Registration(std::move(schema), OperatorFactory([run](const Attributes&) { return run; })) {}

const OpSchema& get_operator_schema(const std::string& name) { return get_entry(name).schema; }

Operator create_operator(const Attributes& attributes) {
  return get_entry(attributes.schema().name).factory(attributes);
}

std::vector<const OpSchema*> list_operator_schemas() {
  std::vector<const OpSchema*> schemas;
  for (const auto& [name, entry] : get_registry()) schemas.push_back(&entry.schema);
  return schemas;
}

}  // namespace qops
