// Several float32 elementwise operators, evaluated tile by tile so that their intermediate results
// stay in L1. The result is bit-identical to that of the separate operators.
#pragma once

#include <span>
#include <variant>

#include "kernels/elementwise/binary.h"
#include "kernels/elementwise/unary.h"

namespace qops {

constexpr int kMaxExpressionSteps = 15, kMaxExpressionInputs = kMaxExpressionSteps + 1;

// A BinaryOp must have a vector kernel with a float32 result.
using StepFunction = std::variant<Unary, BinaryOp>;

struct ExpressionStep {
  StepFunction function;
  // Indices into the inputs followed by the earlier steps' results. A Unary has two equal ones.
  std::array<int, 2> operands;
};

// Returns the result of the last of `steps`, which must not be empty. `inputs` broadcast.
Tensor evaluate_expression(std::span<const ExpressionStep> steps,
                           std::span<const Tensor* const> inputs);

}  // namespace qops
