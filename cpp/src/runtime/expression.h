// The operators that an Expression node can evaluate.
#pragma once

#include <string>

namespace qops {

// Whether the operator `op`, applied to float32 inputs, can be one of an Expression's `steps`.
bool is_expression_step(const std::string& op);

}  // namespace qops
