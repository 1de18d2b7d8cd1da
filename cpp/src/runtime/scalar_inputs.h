// Reading the one-element inputs of a node. An optional input has no value if it is omitted or
// empty. `name` is for error messages.
#pragma once

#include <optional>

#include "base/check.h"
#include "runtime/integer_inputs.h"
#include "runtime/operator.h"

namespace qops {

inline std::optional<int64_t> read_optional_integer(const OpContext& context, int index,
                                                    const char* name) {
  const Tensor& x = context.get_optional_input(index);
  return x.size() == 0 ? std::nullopt : std::optional(to_integer(x, name));
}

inline float to_float(const Tensor& x, const char* name) {
  require_dtype(x, DType::float32, name);
  require(x.size() == 1, name, " must have one element, not shape ", x.shape());
  return *x.data<float>();
}

inline std::optional<float> read_optional_float(const OpContext& context, int index,
                                                const char* name) {
  const Tensor& x = context.get_optional_input(index);
  return x.size() == 0 ? std::nullopt : std::optional(to_float(x, name));
}

}  // namespace qops
