// The digest tests. Each case runs operators and hashes their outputs.
//
//   Case           a named test function, registered at static initialization
//   Digest         a running hash of tensors
//   AttributeList  the attributes of one node, as (name, Value) pairs
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "runtime/attributes.h"
#include "samples.h"

namespace qops::test {

// An attribute value, implicitly constructed from a literal or a tensor.
struct Value : Attributes::Value {
  Value(const Tensor& x) : Attributes::Value(x) {}
  Value(const char* text) : Attributes::Value(std::string(text)) {}
  Value(const Attributes::NodeList& nodes) : Attributes::Value(nodes) {}
  Value(int x) : Value(Tensor::scalar<int64_t>(x)) {}
  Value(float x) : Value(Tensor::scalar(x)) {}
};

struct AttributeList : std::vector<std::pair<std::string, Value>> {
  using vector::vector;
  AttributeList operator+(const AttributeList& other) const;
};

// The attributes PREFIX_scale and PREFIX_zero_point.
AttributeList make_param_attributes(const std::string& prefix, const QParams& params);

class Digest {
 public:
  // Hashes the dtype, shape and elements of `x`. All NaNs hash equally.
  void add(const Tensor& x);
  void add(const QTensor& q) { add(q.data); }
  void add(const QParams& params);
  // Runs a program of one node and adds its outputs.
  void run_node(const std::string& op, const std::vector<Tensor>& inputs,
                const AttributeList& attributes = {}, int output_count = 1);

  uint64_t value() const { return value_; }

  // The names of the nodes, and of their kernels, that any digest has run.
  static inline std::set<std::string> executed_names;

 private:
  void mix_word(uint64_t word);

  uint64_t value_ = 0;
};

struct Case {
  using Run = std::function<void(Digest&)>;
  Case(const std::string& name, Run run) { get_registry().emplace(name, std::move(run)); }
  static std::map<std::string, Run>& get_registry();
};

}  // namespace qops::test
