// The recurrence of an RNN, GRU or LSTM. One Linear computes the input projections of all steps
// first.
//
//   RecurrentWeights  the packed hidden-to-hidden matrices, which layers can share
//   RecurrentOptions  the direction, activations, bias and peepholes
//   RecurrentLayer    weights and options, ready to run
#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "kernels/recurrent/gates.h"
#include "ops/gemm/epilogue_factory.h"
#include "ops/gemm/packed_matrix.h"

namespace qops {

// A linear_gru applies the reset gate after the candidate's product, and a gru before it.
enum class RecurrentCell { rnn, gru, linear_gru, lstm };

enum class RecurrentDirection { forward, reverse, bidirectional };

class RecurrentWeights {
 public:
  // The columns [first_column, first_column + matrix.column_count()) of one direction.
  struct Part {
    int64_t first_column;
    PackedMatrix matrix;
  };

  // `weight` is [directions, gates * hidden_size, hidden_size]. For 8-bit weights, `zero_points` is
  // [directions, gates * hidden_size], and for float32 it is undefined.
  RecurrentWeights(RecurrentCell cell, const Tensor& weight, const Tensor& zero_points);

  RecurrentCell cell() const { return cell_; }
  int64_t direction_count() const { return std::ssize(parts_); }
  int64_t hidden_size() const { return hidden_size_; }
  int64_t column_count() const { return column_count_; }
  // Two parts for RecurrentCell::gru, of which the second is the candidate's, and otherwise one.
  const std::vector<Part>& get_parts(int64_t direction) const { return parts_[direction]; }

 private:
  RecurrentCell cell_;
  int64_t hidden_size_, column_count_;
  std::vector<std::vector<Part>> parts_;
};

struct RecurrentOptions {
  RecurrentDirection direction = RecurrentDirection::forward;
  // For each direction in turn: f for an RNN, f and g for a GRU, or f, g and h for an LSTM.
  std::vector<GateActivation> activations;
  float clip = std::numeric_limits<float>::infinity();
  bool couples_gates = false;
  // Each is undefined or [directions, gates * hidden_size]. 8-bit weights require `scales`, and the
  // `zero_points` that they were packed with.
  Tensor bias, scales, zero_points;
  // Undefined or [directions, 3 * hidden_size].
  Tensor peepholes;
};

struct RecurrentResult {
  // [steps, directions, batch, hidden_size], with zeros beyond each sequence's length.
  Tensor y;
  // [directions, batch, hidden_size]: the final states, or zeros for a sequence of length 0.
  Tensor hidden, cell;
  int64_t multiply_adds = 0;
};

// Immutable. With 8-bit weights, each sequence's hidden state is quantized on its own at each step.
class RecurrentLayer {
 public:
  RecurrentLayer(std::shared_ptr<const RecurrentWeights> weights, const RecurrentOptions& options);
  RecurrentLayer(const RecurrentLayer&) = delete;

  // `projected` is [steps, batch, directions * gates * hidden_size]. The others may be undefined:
  // `lengths` is int32 [batch], and the initial states are [directions, batch, hidden_size].
  RecurrentResult run(const Tensor& projected, const Tensor& lengths, const Tensor& initial_hidden,
                      const Tensor& initial_cell) const;

 private:
  struct Product {
    const RecurrentWeights::Part& part;
    EpilogueFactory factory;
    PreparedEpilogue prepared;
  };
  struct Direction {
    bool is_reversed;
    GateParams params;
    std::vector<Product> products;
  };
  class BatchBlock;

  std::shared_ptr<const RecurrentWeights> weights_;
  Tensor peepholes_;
  std::vector<Direction> directions_;
};

}  // namespace qops
