// The attribute values of one node, validated against its operator's schema.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "qops/quantization.h"
#include "runtime/schema.h"
#include "runtime/weight_cache.h"

namespace qops {

class Executable;
struct ProgramDefinition;

// Numbers and lists are stored as tensors. A tensor shares ownership of its memory, and keeping one
// keeps the whole buffer that it views, so an operator clones the small ones that it keeps.
//
// A getter returns the schema's default for an absent attribute, and throws if there is none.
class Attributes {
 public:
  using NodeList = std::vector<Attributes>;
  // The Executable's constructor replaces each ProgramDefinition with a nested Executable.
  using Value = std::variant<Tensor, std::string, NodeList, std::shared_ptr<ProgramDefinition>,
                             std::shared_ptr<const Executable>>;

  explicit Attributes(const OpSchema& schema) : schema_(&schema) {}

  const OpSchema& schema() const { return *schema_; }

  // Throws if the schema does not declare `name`, or declares it with another type.
  void set(const std::string& name, Value value);
  // Whether `name` was set. A default does not count.
  bool has(const std::string& name) const { return find_value(name) != nullptr; }

  // Calls visit(Alternative&) on each value of that type, also inside node lists.
  template <class Alternative, class Visit>
  void for_each(const Visit& visit) {
    for_each_value([&](Value& value) {
      if (Alternative* alternative = std::get_if<Alternative>(&value)) visit(*alternative);
    });
  }
  template <class Visit>
  void for_each_value(const Visit& visit) {
    for (auto& [name, value] : values_) {
      visit(value);
      NodeList* nodes = std::get_if<NodeList>(&value);
      for (size_t i = 0; nodes && i < nodes->size(); ++i) (*nodes)[i].for_each_value(visit);
    }
  }

  bool get_boolean(const std::string& name) const { return get_integer(name) != 0; }
  int64_t get_integer(const std::string& name) const;
  float get_float(const std::string& name) const;
  const std::string& get_string(const std::string& name) const;
  // `Enum` lists its enumerators in the order of the schema's choices.
  template <class Enum>
  Enum get_choice(const std::string& name) const {
    return static_cast<Enum>(get_choice_index(name));
  }
  const Tensor& get_tensor(const std::string& name) const;
  // An undefined Tensor if the attribute is absent.
  Tensor get_optional_tensor(const std::string& name) const;
  std::shared_ptr<const Executable> get_subprogram(const std::string& name) const;

  // These return an empty list if the attribute is absent.
  std::vector<int64_t> get_integers(const std::string& name) const;
  std::vector<float> get_floats(const std::string& name) const;
  Dims get_dims(const std::string& name) const;
  NodeList get_nodes(const std::string& name) const;

  // Reads PREFIX_scale and PREFIX_zero_point with make_qparams().
  QParams get_qparams(const std::string& prefix, std::optional<int> axis = {}) const;
  // Reads PREFIXmin and PREFIXmax.
  Clamp get_clamp(const std::string& prefix = "") const;

  // Returns pack(), a std::shared_ptr<const Packed>. Nodes of one Executable share the result if
  // their tensors `name` view the same memory and their `variant` is equal.
  template <class Packed, class Pack>
  std::shared_ptr<const Packed> get_packed(const std::string& name, const std::string& variant,
                                           const Pack& pack) const {
    if (!weight_cache_) return pack();
    return weight_cache_->get_or_pack<Packed>(get_tensor(name), variant, pack);
  }
  void set_weight_cache(WeightCache* weight_cache) { weight_cache_ = weight_cache; }

 private:
  const Value* find_value(const std::string& name) const;
  int get_choice_index(const std::string& name) const;
  template <class T>
  const T& get_default(const std::string& name) const;

  const OpSchema* schema_;
  std::map<std::string, Value> values_;
  WeightCache* weight_cache_ = nullptr;
};

// The elements of an integer or bool tensor, in row-major order. `name` is for the error message.
std::vector<int64_t> to_integers(const Tensor& x, const std::string& name);
// The elements of any tensor as float32, in row-major order.
std::vector<float> to_floats(const Tensor& x);

// An undefined `scale` means 1. Without `axis`, `scale` and `zero_point` must have one element.
// Error messages call them PREFIX_scale and PREFIX_zero_point.
QParams make_qparams(const Tensor& scale, const Tensor& zero_point, std::optional<int> axis,
                     const std::string& prefix);

}  // namespace qops
