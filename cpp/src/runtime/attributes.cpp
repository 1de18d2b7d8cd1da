#include "runtime/attributes.h"

#include <algorithm>

#include "base/check.h"
#include "base/visit.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

template <class T>
std::vector<T> convert_elements(const Tensor& tensor) {
  const Tensor x = make_contiguous(tensor);
  return visit_type(x.dtype(), [&]<class Element>(Element) {
    return std::vector<T>(x.data<Element>(), x.data<Element>() + x.size());
  });
}

template <class T>
T get_single_value(const std::vector<T>& values, const std::string& name) {
  require(values.size() == 1, name, " must be a single value, not ", values.size());
  return values[0];
}

void validate_choice(const AttributeSchema& declared, const std::string& choice) {
  if (std::ranges::count(declared.choices, choice)) return;
  std::string choices;
  for (const std::string& name : declared.choices) choices += (choices.empty() ? "" : ", ") + name;
  fail(declared.name, " '", choice, "' is not supported; the choices are ", choices);
}

void validate_value(const AttributeSchema& declared, const Attributes::Value& value) {
  const auto require_type = [&](bool is_valid, const char* expected_type) {
    require<TypeError>(is_valid, declared.name, " must be ", expected_type);
  };
  const AttributeType type = declared.type;
  if (type == AttributeType::choice || type == AttributeType::string) {
    require_type(std::holds_alternative<std::string>(value), "a string");
    if (type == AttributeType::choice) validate_choice(declared, std::get<std::string>(value));
  } else if (type == AttributeType::node_list) {
    require_type(std::holds_alternative<Attributes::NodeList>(value), "a list of nodes");
  } else if (type == AttributeType::subprogram) {
    require_type(std::holds_alternative<std::shared_ptr<ProgramDefinition>>(value), "a program");
  } else {
    require_type(std::holds_alternative<Tensor>(value), "numeric");
    const Tensor& x = std::get<Tensor>(value);
    if (type == AttributeType::tensor) return;
    require<TypeError>(type == AttributeType::float32 || x.dtype() != DType::float32 || !x.size(),
                       declared.name, " must hold integers, not float32");
    require(type == AttributeType::integer_list || x.size() == 1, declared.name,
            " must be a single value, not ", x.size());
  }
}

}  // namespace

std::vector<int64_t> to_integers(const Tensor& x, const std::string& name) {
  require<TypeError>(x.dtype() != DType::float32 || x.size() == 0, name,
                     " must hold integers, not float32");
  return convert_elements<int64_t>(x);
}

std::vector<float> to_floats(const Tensor& x) { return convert_elements<float>(x); }

QParams make_qparams(const Tensor& scale, const Tensor& zero_point, std::optional<int> axis,
                     const std::string& prefix) {
  const std::string zero_point_name = prefix + "_zero_point";
  std::vector<float> scales = scale ? to_floats(scale) : std::vector<float>{1};
  const std::vector<int64_t> zero_points = to_integers(zero_point, zero_point_name);
  if (axis && (scales.size() != 1 || zero_points.size() != 1)) {
    return QParams(std::move(scales), zero_points, zero_point.dtype(), *axis);
  }
  return QParams(get_single_value(scales, prefix + "_scale"),
                 get_single_value(zero_points, zero_point_name), zero_point.dtype());
}

void Attributes::set(const std::string& name, Value value) {
  validate_value(schema_->get_attribute(name), value);
  values_.insert_or_assign(name, std::move(value));
}

const Attributes::Value* Attributes::find_value(const std::string& name) const {
  if (const auto entry = values_.find(name); entry != values_.end()) return &entry->second;
  schema_->get_attribute(name);  // throws if a factory reads an undeclared attribute
  return nullptr;
}

template <class T>
const T& Attributes::get_default(const std::string& name) const {
  const T* value = std::get_if<T>(&schema_->get_attribute(name).default_value);
  require(value != nullptr, name, " is missing");
  return *value;
}

int64_t Attributes::get_integer(const std::string& name) const {
  return has(name) ? get_single_value(get_integers(name), name) : get_default<int64_t>(name);
}

float Attributes::get_float(const std::string& name) const {
  return has(name) ? get_single_value(get_floats(name), name) : get_default<float>(name);
}

const std::string& Attributes::get_string(const std::string& name) const {
  const Value* value = find_value(name);
  return value ? std::get<std::string>(*value) : get_default<std::string>(name);
}

int Attributes::get_choice_index(const std::string& name) const {
  const std::vector<std::string>& choices = schema_->get_attribute(name).choices;
  return static_cast<int>(std::ranges::find(choices, get_string(name)) - choices.begin());
}

const Tensor& Attributes::get_tensor(const std::string& name) const {
  require(has(name), name, " is missing");
  return std::get<Tensor>(values_.at(name));
}

Tensor Attributes::get_optional_tensor(const std::string& name) const {
  return has(name) ? get_tensor(name) : Tensor();
}

std::shared_ptr<const Executable> Attributes::get_subprogram(const std::string& name) const {
  require(has(name), name, " is missing");
  return std::get<std::shared_ptr<const Executable>>(values_.at(name));
}

std::vector<int64_t> Attributes::get_integers(const std::string& name) const {
  return has(name) ? to_integers(get_tensor(name), name) : std::vector<int64_t>();
}

std::vector<float> Attributes::get_floats(const std::string& name) const {
  return has(name) ? to_floats(get_tensor(name)) : std::vector<float>();
}

Dims Attributes::get_dims(const std::string& name) const {
  const std::vector<int64_t> values = get_integers(name);
  return {values.begin(), values.end()};
}

Attributes::NodeList Attributes::get_nodes(const std::string& name) const {
  return has(name) ? std::get<NodeList>(values_.at(name)) : NodeList();
}

QParams Attributes::get_qparams(const std::string& prefix, std::optional<int> axis) const {
  return make_qparams(get_optional_tensor(prefix + "_scale"), get_tensor(prefix + "_zero_point"),
                      axis, prefix);
}

Clamp Attributes::get_clamp(const std::string& prefix) const {
  const auto get_bound = [&](const char* suffix, float open_bound) {
    return has(prefix + suffix) ? get_float(prefix + suffix) : open_bound;
  };
  const float max = get_bound("max", Clamp().max);
  // ONNX's Clip gives max everywhere when min exceeds max.
  return {std::min(get_bound("min", Clamp().min), max), max};
}

}  // namespace qops
