// The nodes that apply one function to each float32 element, standalone or as a layer's post-op.
#pragma once

#include <string>
#include <vector>

#include "kernels/elementwise/unary.h"
#include "runtime/attributes.h"

namespace qops {

std::vector<OpSchema> list_unary_schemas();

// The function that the operator `op` applies, with its parameters from `attributes`.
Unary read_unary_function(const std::string& op, const Attributes& attributes);

}  // namespace qops
