// The Recurrent node: every cell, activation and weight type.
#include "digest.h"

namespace qops::test {
namespace {

struct Cell {
  const char* name;
  int64_t gate_count;
  // The default activations of both directions.
  std::vector<int64_t> activations;
};

const Cell kLstm = {"lstm", 4, {0, 1, 1, 0, 1, 1}};
const Cell kCells[] = {
    {"rnn", 1, {1, 1}}, {"gru", 3, {0, 1, 0, 1}}, {"linear_gru", 3, {0, 1, 0, 1}}, kLstm};

// `attributes` override the defaults.
void add_recurrent(Digest& digest, const Cell& cell, int64_t hidden_size, int64_t batch_size,
                   const AttributeList& attributes = {}) {
  constexpr int64_t kStepCount = 6;
  const int64_t column_count = cell.gate_count * hidden_size;
  const Dims state_shape = {2, batch_size, hidden_size};
  const AttributeList defaults = {{"cell", cell.name},
                                  {"direction", "bidirectional"},
                                  {"activations", make_int64_list(cell.activations)},
                                  {"weight", make_floats({2, column_count, hidden_size}, 1, 0.25f)},
                                  {"bias", make_floats({2, column_count}, 2, 1)}};
  digest.run_node(
      "Recurrent",
      {make_floats({kStepCount, batch_size, 2 * column_count}),
       batch_size > 1 ? make_integers(DType::int32, {batch_size}, 0, kStepCount) : Tensor(),
       make_floats(state_shape, 3, 1), make_floats(state_shape, 4, 1)},
      defaults + attributes, 3);
}

const Case kRecurrent("Recurrent", [](Digest& digest) {
  for (const Cell& cell : kCells) {
    for (int64_t hidden_size : {1, 16, 37}) add_recurrent(digest, cell, hidden_size, 1);
    add_recurrent(digest, cell, 67, 13, {{"clip", 2.0f}});
  }
  for (int64_t function = 2; function <= 10; ++function) {
    add_recurrent(digest, kLstm, 19, 2,
                  {{"activations", make_int64_list({0, function, 1, 0, 1, function})},
                   {"alphas", make_scales({6}, 0.25f)},
                   {"betas", make_scales({6}, 0.5f)},
                   {"peepholes", make_floats({2, 3 * 19}, 5, 1)},
                   {"input_forget", int(function % 2)}});
  }
});

const Case kQuantizedRecurrent("Recurrent.quantized", [](Digest& digest) {
  for (DType dtype : kQuantizedTypes) {
    for (int64_t batch_size : {1, 7}) {
      add_recurrent(digest, kLstm, 37, batch_size,
                    {{"weight", make_integers(dtype, {2, 4 * 37, 37})},
                     {"w_scale", make_scales({2, 4 * 37}, 0x1p-10f)},
                     {"w_zero_point", make_integers(dtype, {2, 4 * 37}, 1)}});
    }
  }
});

}  // namespace
}  // namespace qops::test
