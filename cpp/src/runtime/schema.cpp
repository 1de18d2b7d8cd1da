#include "runtime/schema.h"

#include <limits>
#include <string_view>

#include "base/check.h"

namespace qops {

AttributeSchemas operator+(AttributeSchemas first, const AttributeSchemas& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

namespace attribute {

AttributeSchema required(std::string name, AttributeType type) {
  return {std::move(name), type, {}, true};
}

AttributeSchema optional(std::string name, AttributeType type) { return {std::move(name), type}; }

AttributeSchema boolean(std::string name, bool default_value) {
  return {std::move(name), AttributeType::boolean, int64_t{default_value}};
}

AttributeSchema integer(std::string name, int64_t default_value) {
  return {std::move(name), AttributeType::integer, default_value};
}

AttributeSchema float32(std::string name, float default_value) {
  return {std::move(name), AttributeType::float32, default_value};
}

AttributeSchema choice(std::string name, std::vector<std::string> choices) {
  return {std::move(name), AttributeType::choice, choices.front(), false, choices};
}

AttributeSchema integer_list(std::string name) {
  return optional(std::move(name), AttributeType::integer_list);
}

AttributeSchemas qparams(const std::string& prefix, bool is_required) {
  return {{prefix + "_scale", AttributeType::tensor, {}, is_required},
          {prefix + "_zero_point", AttributeType::tensor, {}, is_required}};
}

AttributeSchemas clamp(const std::string& prefix) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  return {float32(prefix + "min", -kInfinity), float32(prefix + "max", kInfinity)};
}

}  // namespace attribute

InputSchema::InputSchema(const char* declaration) {
  const std::string_view text = declaration;
  name = text.substr(0, text.find_first_of("?."));
  is_variadic = text.ends_with("...");
  is_optional = text.find('?') != std::string_view::npos;
}

const AttributeSchema& OpSchema::get_attribute(const std::string& attribute_name) const {
  for (const AttributeSchema& declared : attributes) {
    if (declared.name == attribute_name) return declared;
  }
  fail(name, " has no attribute '", attribute_name, "'");
}

}  // namespace qops
