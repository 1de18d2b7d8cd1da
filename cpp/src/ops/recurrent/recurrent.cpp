#include "ops/recurrent/recurrent.h"

#include <algorithm>
#include <cstring>

#include "ops/gemm/gemm.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

// The maximum number of sequences in one task. Their gates stay in cache.
constexpr int64_t kMaxBlockRows = 48;
constexpr double kNanosecondsPerGateElement = 0.7;

int get_gate_count(RecurrentCell cell) {
  return cell == RecurrentCell::rnn ? 1 : cell == RecurrentCell::lstm ? 4 : 3;
}

int get_activation_count(RecurrentCell cell) {
  return cell == RecurrentCell::rnn ? 1 : cell == RecurrentCell::lstm ? 3 : 2;
}

void validate_operand(const Tensor& x, DType dtype, const Dims& shape, const char* name) {
  require_dtype(x, dtype, name);
  require(x.shape() == shape, name, " must have shape ", shape, ", not ", x.shape());
}

// `x` is undefined, or has the shape [directions, columns, ...].
Tensor slice_columns(const Tensor& x, int64_t direction, IndexRange columns) {
  return x ? x.selected(0, direction).sliced(0, columns.first, columns.count) : x;
}

// `scales` may be undefined, which means 1.
QParams make_column_params(const Tensor& scales, const Tensor& zero_points) {
  std::vector<float> scale_values;
  std::vector<int64_t> zero_point_values;
  for (int64_t i = 0; i < zero_points.size(); ++i) {
    scale_values.push_back(scales ? scales.data<float>()[i * scales.stride(0)] : 1);
    const uint8_t bits = zero_points.data<uint8_t>()[i * zero_points.stride(0)];
    zero_point_values.push_back(zero_points.dtype() == DType::int8 ? int8_t(bits) : int{bits});
  }
  return QParams(std::move(scale_values), zero_point_values, zero_points.dtype(), 0);
}

Tensor make_state(const Tensor& initial, const Dims& shape, const char* name) {
  if (initial) validate_operand(initial, DType::float32, shape, name);
  const Tensor state = Tensor::empty(DType::float32, shape);
  copy(state, initial ? initial : Tensor::scalar(0.0f));
  return state;
}

// Returns `lengths` as a contiguous tensor, or an undefined one if every sequence has `step_count`.
Tensor read_lengths(const Tensor& lengths, int64_t batch_size, int64_t step_count) {
  if (!lengths) return {};
  validate_operand(lengths, DType::int32, {batch_size}, "sequence_lens");
  const Tensor contiguous = make_contiguous(lengths);
  for (int64_t row = 0; row < batch_size; ++row) {
    const int64_t length = contiguous.data<int32_t>()[row];
    require(length >= 0 && length <= step_count, "sequence_lens[", row, "] is ", length,
            ", but must be from 0 to ", step_count);
  }
  return contiguous;
}

}  // namespace

RecurrentWeights::RecurrentWeights(RecurrentCell cell, const Tensor& weight,
                                   const Tensor& zero_points)
    : cell_(cell) {
  const int gate_count = get_gate_count(cell);
  require(weight.rank() == 3 && weight.size() > 0 && weight.dim(0) <= 2 &&
              weight.dim(1) == gate_count * weight.dim(2),
          "R must have shape [1 or 2, ", gate_count, " * hidden_size, hidden_size], not ",
          weight.shape());
  hidden_size_ = weight.dim(2);
  column_count_ = weight.dim(1);
  if (zero_points) {
    require_8bit(weight, "R");
    validate_operand(zero_points, weight.dtype(), {weight.dim(0), column_count_}, "R_zero_point");
  } else {
    require_dtype(weight, DType::float32, "R");
  }
  const int64_t split = cell == RecurrentCell::gru ? 2 * hidden_size_ : column_count_;
  for (int64_t direction = 0; direction < weight.dim(0); ++direction) {
    std::vector<Part>& parts = parts_.emplace_back();
    for (const IndexRange columns : {IndexRange{0, split}, {split, column_count_ - split}}) {
      if (columns.count == 0) continue;
      RhsSource source = {slice_columns(weight, direction, columns)};
      if (zero_points) {
        source.zero_points = make_rhs_zero_points(
            make_column_params({}, slice_columns(zero_points, direction, columns)), columns.count);
      }
      parts.push_back({columns.first, PackedMatrix(source)});
    }
  }
}

RecurrentLayer::RecurrentLayer(std::shared_ptr<const RecurrentWeights> weights,
                               const RecurrentOptions& options)
    : weights_(std::move(weights)) {
  const int64_t direction_count = options.direction == RecurrentDirection::bidirectional ? 2 : 1;
  const int64_t hidden_size = weights_->hidden_size();
  const int activation_count = get_activation_count(weights_->cell());
  require(weights_->direction_count() == direction_count, "R has ", weights_->direction_count(),
          " directions, not ", direction_count);
  require(std::ssize(options.activations) == direction_count * activation_count, "there are ",
          options.activations.size(), " activations, not ", direction_count * activation_count);
  require(options.clip > 0, "clip must be positive, not ", options.clip);
  const Dims column_shape = {direction_count, weights_->column_count()};
  if (options.bias) validate_operand(options.bias, DType::float32, column_shape, "the bias");
  if (options.zero_points)
    validate_operand(options.scales, DType::float32, column_shape, "R_scale");
  if (options.peepholes) {
    validate_operand(options.peepholes, DType::float32, {direction_count, 3 * hidden_size}, "P");
    peepholes_ = clone(options.peepholes);
  }
  for (int64_t index = 0; index < direction_count; ++index) {
    Direction& direction = directions_.emplace_back();
    direction.is_reversed = index == 1 || options.direction == RecurrentDirection::reverse;
    direction.params = {
        .hidden_size = hidden_size,
        .clip = options.clip,
        .peepholes = peepholes_ ? peepholes_.data<float>() + index * 3 * hidden_size : nullptr,
        .couples_gates = options.couples_gates};
    std::copy_n(&options.activations[index * activation_count], activation_count,
                direction.params.activations);
    for (const RecurrentWeights::Part& part : weights_->get_parts(index)) {
      const PackedMatrix& matrix = part.matrix;
      const IndexRange columns = {part.first_column, matrix.column_count()};
      const Tensor bias = slice_columns(options.bias, index, columns);
      if (matrix.layout().is_float()) {
        const EpilogueFactory factory(columns.count, bias);
        direction.products.push_back({part, factory, factory.make_epilogue(1, 0, {})});
        continue;
      }
      const QParams params = make_column_params(slice_columns(options.scales, index, columns),
                                                slice_columns(options.zero_points, index, columns));
      const EpilogueFactory factory(columns.count, bias, params, matrix.column_sums(),
                                    matrix.layout().lhs_offset, Overflow::error);
      direction.products.push_back({part, factory, factory.make_per_row_epilogue({})});
    }
  }
}

// Runs all time steps of a block of a batch's sequences, in one direction.
class RecurrentLayer::BatchBlock {
 public:
  static int64_t get_workspace_bytes(const RecurrentLayer& layer, int64_t row_count) {
    int64_t gemm_bytes = 0;
    for (const Direction& direction : layer.directions_) {
      for (const Product& product : direction.products) {
        const PackedMatrix& rhs = product.part.matrix;
        const int64_t lhs_bytes = get_lhs_bytes(make_lhs(rhs, nullptr), rhs, row_count);
        gemm_bytes = std::max(gemm_bytes, GemmWorkspace::get_bytes(rhs, row_count, lhs_bytes));
      }
    }
    return get_product_bytes(layer, row_count) + gemm_bytes;
  }

  BatchBlock(const RecurrentLayer& layer, int64_t direction_index, IndexRange rows,
             bool may_use_threads, std::byte* workspace)
      : weights_(*layer.weights_),
        direction_(layer.directions_[direction_index]),
        direction_index_(direction_index),
        rows_(rows),
        may_use_threads_(may_use_threads),
        products_(reinterpret_cast<float*>(workspace)),
        gemm_memory_(workspace + get_product_bytes(layer, rows.count)) {}

  // Updates result.hidden and result.cell from their initial values, and writes result.y.
  void run(const Tensor& projected, const Tensor& lengths, const RecurrentResult& result) const {
    const int64_t hidden_size = weights_.hidden_size(), column_count = weights_.column_count();
    const int64_t step_count = projected.dim(0), state_bytes = 4 * hidden_size;
    const int64_t offset = (direction_index_ * projected.dim(1) + rows_.first) * hidden_size;
    float *const hidden = result.hidden.data<float>() + offset, *const cell =
                                                                    result.cell.data<float>() +
                                                                    offset;
    const auto get_length = [&](int64_t row) -> int64_t {
      return lengths ? lengths.data<int32_t>()[rows_.first + row] : step_count;
    };
    const auto get_output = [&](int64_t time, int64_t row) {
      return result.y.data<float>() + time * result.y.stride(0) + offset + row * hidden_size;
    };
    int64_t max_length = 0;
    for (int64_t row = 0; row < rows_.count; ++row) {
      max_length = std::max(max_length, get_length(row));
      for (int64_t time = get_length(row); time < step_count; ++time) {
        std::memset(get_output(time, row), 0, state_bytes);
      }
      if (get_length(row) > 0) continue;
      std::memset(hidden + row * hidden_size, 0, state_bytes);
      std::memset(cell + row * hidden_size, 0, state_bytes);
    }

    const RecurrentKernels& kernels = get_kernels<RecurrentKernels>();
    const GateKernel update_kernels[] = {kernels.update_rnn, kernels.update_gru,
                                         kernels.update_linear_gru, kernels.update_lstm};
    for (int64_t step = 0; step < max_length; ++step) {
      const auto apply_gates = [&](GateKernel kernel, bool writes_output) {
        for (int64_t row = 0; row < rows_.count; ++row) {
          if (step >= get_length(row)) continue;
          const int64_t time = direction_.is_reversed ? get_length(row) - 1 - step : step;
          const float* inputs = projected.data<float>() + time * projected.stride(0) +
                                (rows_.first + row) * projected.stride(1) +
                                direction_index_ * column_count;
          float* const state = hidden + row * hidden_size;
          kernel(direction_.params,
                 {inputs, products_ + row * column_count, state, cell + row * hidden_size});
          if (writes_output) std::memcpy(get_output(time, row), state, state_bytes);
        }
      };
      multiply_state(direction_.products[0], hidden);
      if (weights_.cell() == RecurrentCell::gru) {
        apply_gates(kernels.apply_gru_reset_gate, false);
        multiply_state(direction_.products[1], cell);
      }
      apply_gates(update_kernels[static_cast<int>(weights_.cell())], true);
    }
  }

 private:
  static int64_t get_product_bytes(const RecurrentLayer& layer, int64_t row_count) {
    return round_up(4 * row_count * layer.weights_->column_count(), kCacheLineBytes);
  }

  static MatrixLhs make_lhs(const PackedMatrix& rhs, const float* state) {
    return {.data = reinterpret_cast<const std::byte*>(state),
            .row_stride_bytes = 4 * rhs.depth(),
            .k = {0, rhs.depth()},
            .quantization =
                rhs.layout().is_float() ? LhsQuantization::none : LhsQuantization::dynamic_per_row};
  }

  void multiply_state(const Product& product, const float* state) const {
    const PackedMatrix& rhs = product.part.matrix;
    const MatrixLhs lhs = make_lhs(rhs, state);
    const OutputView output = {reinterpret_cast<std::byte*>(products_ + product.part.first_column),
                               4 * weights_.column_count()};
    const GemmWorkspace workspace(rhs, rows_.count, get_lhs_bytes(lhs, rhs, rows_.count),
                                  gemm_memory_);
    const PreparedLhs prepared = prepare_lhs(lhs, rhs, {0, rows_.count}, workspace);
    const auto multiply_columns = [&](int64_t begin, int64_t end) {
      run_gemm(prepared, rhs, product.prepared.epilogue, output, {begin, end - begin});
    };
    // An 8-bit kernel may write to the workspace, so its threads could not share `prepared`.
    if (!may_use_threads_ || !rhs.layout().is_float())
      return multiply_columns(0, rhs.column_count());
    // Reading a weight costs about as much as multiplying it by two more rows.
    const double multiply_adds = double(rows_.count + 2) * double(rhs.depth());
    parallel_for_ranges(rhs.column_count(), estimate_nanoseconds(rhs.layout(), multiply_adds),
                        multiply_columns, 4 * rhs.layout().nr);
  }

  const RecurrentWeights& weights_;
  const Direction& direction_;
  int64_t direction_index_;
  IndexRange rows_;
  bool may_use_threads_;
  float* products_;
  std::byte* gemm_memory_;
};

RecurrentResult RecurrentLayer::run(const Tensor& projected, const Tensor& lengths,
                                    const Tensor& initial_hidden,
                                    const Tensor& initial_cell) const {
  const int64_t direction_count = weights_->direction_count();
  const int64_t hidden_size = weights_->hidden_size(), column_count = weights_->column_count();
  require(projected.rank() == 3, "X must have rank 3, not ", projected.rank());
  const int64_t step_count = projected.dim(0), batch_size = projected.dim(1);
  validate_operand(projected, DType::float32,
                   {step_count, batch_size, direction_count * column_count},
                   "the product of X and W");
  const Tensor inputs = projected.stride(2) == 1 ? projected : clone(projected);
  const Tensor valid_lengths = read_lengths(lengths, batch_size, step_count);
  const Dims state_shape = {direction_count, batch_size, hidden_size};
  RecurrentResult result = {
      Tensor::empty(DType::float32, {step_count, direction_count, batch_size, hidden_size}),
      make_state(initial_hidden, state_shape, "initial_h"),
      make_state(initial_cell, state_shape, "initial_c")};
  if (batch_size == 0) return result;
  result.multiply_adds = multiply_sizes(projected.size(), hidden_size);

  // The steps of a sequence are serial, so the tasks are directions and blocks of sequences. A
  // single task divides each step's product instead.
  const GemmLayout& layout = weights_->get_parts(0)[0].matrix.layout();
  const int thread_count =
      choose_thread_count(estimate_nanoseconds(layout, double(result.multiply_adds)) +
                          kNanosecondsPerGateElement * double(projected.size()));
  const int64_t block_rows = ceil_div(batch_size, std::max(ceil_div(thread_count, direction_count),
                                                           ceil_div(batch_size, kMaxBlockRows)));
  const int64_t block_count = ceil_div(batch_size, block_rows);
  const int64_t task_count = direction_count * block_count;
  run_parallel_workers(
      task_count, int(std::min<int64_t>(thread_count, task_count)),
      BatchBlock::get_workspace_bytes(*this, block_rows), [&](Worker& worker) {
        for (int64_t task; worker.claim_task(task);) {
          const int64_t first_row = task % block_count * block_rows;
          const IndexRange rows = {first_row, std::min(block_rows, batch_size - first_row)};
          BatchBlock(*this, task / block_count, rows, task_count == 1, worker.scratch)
              .run(inputs, valid_lengths, result);
        }
      });
  return result;
}

}  // namespace qops
