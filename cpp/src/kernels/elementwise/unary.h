// Functions of one float32 element.
#pragma once

#include "kernels/dispatch.h"
#include "kernels/elementwise/block.h"

namespace qops {

enum class UnaryFunction : uint8_t {
  abs,
  acos,
  acosh,
  asin,
  asinh,
  atan,
  atanh,
  ceil,
  celu,  // alpha * (e^(x / alpha) - 1) below zero
  clip,  // to [alpha, beta]
  cos,
  cosh,
  elu,  // alpha * (e^x - 1) below zero
  erf,
  exp,
  expm1,
  floor,
  gelu,
  gelu_tanh,
  hard_sigmoid,  // alpha * x + beta, clipped to [0, 1]
  hard_swish,    // x * hard_sigmoid(x)
  leaky_relu,    // alpha * x below zero
  log,
  log1p,
  neg,
  reciprocal,
  round,
  round_to_float16,  // the nearest float16
  selu,              // beta * elu(x)
  shrink,            // x - beta above alpha, x + beta below -alpha, and otherwise 0
  sigmoid,
  sign,
  silu,  // x * sigmoid(alpha * x)
  sin,
  sinh,
  softplus,
  softsign,
  sqrt,
  tan,
  tanh,
  thresholded_relu,  // x above alpha, and otherwise 0
};

struct Unary {
  UnaryFunction function;
  float alpha = 0, beta = 0;
};

struct UnaryKernels {
  // Applies `unary` to block.in[0], which may alias block.out.
  void (*apply)(const Block& block, const Unary& unary);
};

QOPS_KERNEL_FAMILY(UnaryKernels)

}  // namespace qops
