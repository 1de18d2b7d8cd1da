// The gate arithmetic of one time step of an RNN, GRU or LSTM, for one sequence.
//
//   GateActivation    a GateFunction with its parameters
//   GateParams        one direction's activations, clip and peepholes
//   GateOperands      the products and states of one time step
//   RecurrentKernels  the kernels of one target
#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace qops {

enum class GateFunction : uint8_t {
  sigmoid,
  tanh,
  relu,
  affine,            // alpha * x + beta
  leaky_relu,        // alpha * x below zero
  thresholded_relu,  // 0 unless x > alpha
  scaled_tanh,       // alpha * tanh(beta * x)
  hard_sigmoid,      // alpha * x + beta, clipped to [0, 1]
  elu,               // alpha * (e^x - 1) below zero
  softsign,
  softplus,
};

struct GateActivation {
  GateFunction function = GateFunction::sigmoid;
  float alpha = 0, beta = 0;
};

// The parameters that are constant over the steps of one direction.
struct GateParams {
  int64_t hidden_size = 0;
  // ONNX's f, g and h.
  GateActivation activations[3];
  // The input of f and g is clamped to [-clip, clip].
  float clip = 0;
  // For an LSTM: null, or hidden_size weights for each of the input, output and forget gates.
  const float* peepholes = nullptr;
  // For an LSTM: whether the forget gate is 1 minus the input gate.
  bool couples_gates = false;
};

// `projected` and `recurrent` are the products of the input and of the hidden state, with their
// biases. Each has hidden_size elements per gate, in ONNX's order: z, r, h or i, o, f, c.
struct GateOperands {
  const float *projected, *recurrent;
  // Updated in place.
  float* hidden;
  // An LSTM's cell state, or the reset hidden state of a GRU.
  float* cell;
};

using GateKernel = void (*)(const GateParams&, const GateOperands&);

struct RecurrentKernels {
  GateKernel update_rnn, update_lstm;
  // Writes the reset gate times `hidden` to `cell`, and reads only the reset gate's products.
  GateKernel apply_gru_reset_gate;
  // For a candidate product that is computed from the result of apply_gru_reset_gate.
  GateKernel update_gru;
  // For a candidate product that is computed from `hidden`, and then multiplied by the reset gate.
  GateKernel update_linear_gru;
};

QOPS_KERNEL_FAMILY(RecurrentKernels)

}  // namespace qops
