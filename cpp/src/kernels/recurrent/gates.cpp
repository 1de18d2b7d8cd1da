#include "kernels/recurrent/gates.h"

#include "simd/functions.h"

QOPS_TARGET_BEGIN
namespace {

[[gnu::noinline, gnu::cold]] F32 apply_activation_slow_path(F32 x,
                                                            const GateActivation& activation) {
  const float alpha = activation.alpha, beta = activation.beta;
  switch (activation.function) {
    case GateFunction::affine:
      return x * alpha + beta;
    case GateFunction::leaky_relu:
      return x < 0.0f ? alpha * x : x;
    case GateFunction::thresholded_relu:
      return x <= alpha ? F32{} : x;
    case GateFunction::scaled_tanh:
      return alpha * tanh(beta * x);
    case GateFunction::hard_sigmoid:
      return clamp(x * alpha + beta, F32{}, splat(1.0f));
    case GateFunction::elu:
      return x < 0.0f ? alpha * expm1_nonpositive(x) : x;
    case GateFunction::softsign:
      return x / (1.0f + abs(x));
    case GateFunction::softplus:
      return softplus(x);
    default:
      return x < 0.0f ? F32{} : x;
  }
}

QOPS_INLINE F32 apply_activation(F32 x, const GateActivation& activation) {
  if (activation.function == GateFunction::sigmoid) return sigmoid(x);
  if (activation.function == GateFunction::tanh) return tanh(x);
  return apply_activation_slow_path(x, activation);
}

// One vector of hidden units.
template <class Extent>
struct GateVector {
  const GateParams& params;
  const GateOperands& operands;
  int64_t first_unit;
  Extent extent;

  QOPS_LAMBDA F32 load_units(const float* data, int gate = 0) const {
    return load(data + gate * params.hidden_size + first_unit, extent);
  }
  QOPS_LAMBDA void store_state(float* state, F32 x) const { store(state + first_unit, x, extent); }
  QOPS_LAMBDA F32 sum_products(int gate) const {
    return load_units(operands.projected, gate) + load_units(operands.recurrent, gate);
  }
  QOPS_LAMBDA F32 apply_gate_activation(int activation_index, F32 x) const {
    return apply_activation(clamp(x, splat(-params.clip), splat(params.clip)),
                            params.activations[activation_index]);
  }
};

template <class Body>
QOPS_INLINE void for_each_gate_vector(const GateParams& params, const GateOperands& operands,
                                      const Body& body) {
  for_each_vector(params.hidden_size, [&](int64_t i, auto extent) QOPS_LAMBDA {
    body(GateVector<decltype(extent)>{params, operands, i, extent});
  });
}

void update_rnn(const GateParams& params, const GateOperands& operands) {
  for_each_gate_vector(params, operands, [&](auto units) QOPS_LAMBDA {
    units.store_state(operands.hidden, units.apply_gate_activation(0, units.sum_products(0)));
  });
}

// Two loops, because one dependency chain through both exceeds the CPU's reorder window.
void update_lstm(const GateParams& params, const GateOperands& operands) {
  enum Gate { kInput, kOutput, kForget, kCandidate };
  const auto compute_gate = [&](auto units, Gate gate, F32 cell) QOPS_LAMBDA {
    const F32 sum = units.sum_products(gate);
    return units.apply_gate_activation(
        0, params.peepholes ? sum + units.load_units(params.peepholes, gate) * cell : sum);
  };
  for_each_gate_vector(params, operands, [&](auto units) QOPS_LAMBDA {
    const F32 cell = units.load_units(operands.cell), input = compute_gate(units, kInput, cell);
    const F32 forget = params.couples_gates ? 1.0f - input : compute_gate(units, kForget, cell);
    const F32 candidate = units.apply_gate_activation(1, units.sum_products(kCandidate));
    units.store_state(operands.cell, forget * cell + input * candidate);
  });
  for_each_gate_vector(params, operands, [&](auto units) QOPS_LAMBDA {
    const F32 cell = units.load_units(operands.cell), output = compute_gate(units, kOutput, cell);
    units.store_state(operands.hidden, output * apply_activation(cell, params.activations[2]));
  });
}

enum GruGate { kUpdate, kReset, kGruCandidate };

void apply_gru_reset_gate(const GateParams& params, const GateOperands& operands) {
  for_each_gate_vector(params, operands, [&](auto units) QOPS_LAMBDA {
    const F32 reset = units.apply_gate_activation(0, units.sum_products(kReset));
    units.store_state(operands.cell, reset * units.load_units(operands.hidden));
  });
}

template <bool kLinearBeforeReset>
void update_gru(const GateParams& params, const GateOperands& operands) {
  for_each_gate_vector(params, operands, [&](auto units) QOPS_LAMBDA {
    F32 product = units.load_units(operands.recurrent, kGruCandidate);
    if (kLinearBeforeReset) product *= units.apply_gate_activation(0, units.sum_products(kReset));
    const F32 update = units.apply_gate_activation(0, units.sum_products(kUpdate));
    const F32 candidate = units.apply_gate_activation(
        1, units.load_units(operands.projected, kGruCandidate) + product);
    units.store_state(operands.hidden,
                      (1.0f - update) * candidate + update * units.load_units(operands.hidden));
  });
}

}  // namespace

const RecurrentKernels kRecurrentKernels = {update_rnn, update_lstm, apply_gru_reset_gate,
                                            update_gru<false>, update_gru<true>};

QOPS_TARGET_END
