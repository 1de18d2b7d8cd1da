#include "ops/elementwise/expression.h"

#include <vector>

#include "base/assert.h"
#include "kernels/elementwise/multiply_add.h"
#include "kernels/movement/copy.h"
#include "ops/elementwise/blocks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/loop_nest.h"

namespace qops {
namespace {

// A smaller result is computed step by step, since it is in cache anyway.
constexpr int64_t kMinTiledElements = 8192;
constexpr int64_t kMaxTileElements = 2048, kBufferElements = 12 << 10;
// Rows shorter than this are merged into one, and so are rows up to kMaxPeriodicRowLength if no
// array then has to be copied for each tile.
constexpr int64_t kMinRowLength = 32, kMaxPeriodicRowLength = 256;

// Array 0 is the output, and the others are the tensors that the tiled steps read.
constexpr int kMaxArrays = 1 + 2 * kMaxExpressionSteps;
using Nest = LoopNest<kMaxArrays>;

// A step that runs on tiles. A location is an array's index, or kMaxArrays plus a buffer's index.
struct TileStep {
  const Unary* unary;
  // Null if `unary` is set.
  BlockKernel kernel;
  int result_location;
  std::array<int, kMaxInputs> operand_locations;
};

struct TileProgram {
  std::array<const Tensor*, kMaxArrays> arrays = {};
  int array_count = 1, buffer_count = 0;
  std::vector<TileStep> steps;
};

// Translates the steps whose entry in `values` is undefined. A step's buffer is reused after the
// last step that reads it.
TileProgram compile_steps(std::span<const ExpressionStep> steps, std::span<const Tensor> values) {
  constexpr int kMaxValues = kMaxExpressionInputs + kMaxExpressionSteps;
  const int step_count = static_cast<int>(steps.size());
  const int input_count = static_cast<int>(values.size()) - step_count;
  std::array<int, kMaxValues> locations = {}, last_uses = {};
  for (int i = 0; i < step_count; ++i) {
    for (int operand : steps[i].operands) last_uses[operand] = i;
  }
  TileProgram program;
  unsigned live_buffers = 0;
  // The value that the last TileStep computes, if that step is a multiplication, and otherwise -1.
  int product = -1;
  for (int i = 0; i < step_count; ++i) {
    if (values[input_count + i]) continue;
    const auto& [function, operands] = steps[i];
    for (int operand : operands) {
      if (!values[operand]) {
        if (last_uses[operand] == i) live_buffers &= ~(1u << (locations[operand] - kMaxArrays));
      } else if (!locations[operand]) {
        program.arrays[locations[operand] = program.array_count++] = &values[operand];
      }
    }
    if (i + 1 < step_count) {
      const int buffer = std::countr_one(live_buffers);
      live_buffers |= 1u << buffer;
      program.buffer_count = std::max(program.buffer_count, buffer + 1);
      locations[input_count + i] = kMaxArrays + buffer;
    }
    const BinaryOp* op = std::get_if<BinaryOp>(&function);
    if (op && *op == BinaryOp::add && std::ranges::count(operands, product) == 1 &&
        last_uses[product] == i) {
      TileStep& step = program.steps.back();
      step.kernel = get_kernels<MultiplyAddKernels>().multiply_add;
      step.result_location = locations[input_count + i];
      step.operand_locations[2] = locations[operands[operands[0] == product]];
    } else {
      program.steps.push_back(
          {std::get_if<Unary>(&function),
           op ? get_kernels<BinaryKernels>().find_kernel(*op, DType::float32) : nullptr,
           locations[input_count + i],
           {locations[operands[0]], locations[operands[1]]}});
    }
    product = op && *op == BinaryOp::mul ? input_count + i : -1;
  }
  return program;
}

// Runs a TileProgram on the rectangles of a Nest. An input whose strides the kernels cannot read is
// copied through a buffer.
class TileEvaluator {
 public:
  TileEvaluator(const TileProgram& program, const Nest& nest)
      : program_(program),
        column_strides_(nest.axes[0].stride_bytes),
        row_strides_(nest.axes[1].stride_bytes) {
    const int64_t columns = nest.axes[0].extent;
    const auto has_contiguous_rows = [&](int k) {
      return row_strides_[k] == column_strides_[k] * columns;
    };
    bool is_periodic =
        columns <= kMaxPeriodicRowLength && nest.axes[1].extent * columns >= 8 * kMaxTileElements;
    for (int k = 1; k < program.array_count; ++k)
      is_periodic &= has_contiguous_rows(k) || row_strides_[k] == 0;
    merges_rows_ = has_contiguous_rows(0) && (columns < kMinRowLength || is_periodic);
    int buffer_count = program.buffer_count;
    for (int k = 1; k < program.array_count; ++k) {
      const bool is_strided = column_strides_[k] != 4 && column_strides_[k] != 0;
      transposes_ |= is_strided && row_strides_[k] == 4;
      input_buffers_[k] =
          is_strided || (merges_rows_ && !has_contiguous_rows(k)) ? buffer_count++ : -1;
    }
    uses_buffers_ = buffer_count > 0;
    tile_elements_ =
        std::min(kMaxTileElements, kBufferElements / std::max(buffer_count, 1) / 256 * 256);
  }

  void run(const Nest::Pointers& data, int64_t rows, int64_t columns) const {
    alignas(kCacheLineBytes) std::byte buffers[4 * kBufferElements];
    const auto copy = get_kernels<CopyKernels>().copy;
    const auto apply_unary = get_kernels<UnaryKernels>().apply;
    // A single step that uses no buffer takes the whole rectangle at once.
    const int64_t capacity = uses_buffers_ ? tile_elements_ : round_up(rows, 16) * columns;
    const int64_t width =
        std::min(columns, transposes_ && !merges_rows_ ? capacity / 16 : capacity);
    const int64_t height = capacity / width >= 16 ? capacity / width / 16 * 16 : capacity / width;
    const auto get_buffer = [&](int index) {
      return Operand{buffers + 4 * tile_elements_ * index, 4 * width};
    };
    Operand operands[kMaxArrays + kMaxExpressionSteps];
    for (int i = 0; i < program_.buffer_count; ++i) operands[kMaxArrays + i] = get_buffer(i);
    for (int64_t row = 0; row < rows; row += height) {
      for (int64_t column = 0; column < columns; column += width) {
        Block block = {std::min(height, rows - row), std::min(width, columns - column), {}, {}};
        for (int k = 0; k < program_.array_count; ++k) {
          std::byte* const source = data[k] + row * row_strides_[k] + column * column_strides_[k];
          if (k == 0 || input_buffers_[k] < 0) {
            operands[k] = {source, row_strides_[k], column_strides_[k] == 0};
            continue;
          }
          operands[k] = get_buffer(input_buffers_[k]);
          // A broadcast row is still in its buffer from the previous tile.
          if (row_strides_[k] == 0 && row > 0 && width == columns) continue;
          copy({operands[k].data, 4 * width, 4}, {source, row_strides_[k], column_strides_[k]},
               block.rows, block.columns, 4);
        }
        if (merges_rows_) block.columns *= std::exchange(block.rows, 1);
        for (const TileStep& step : program_.steps) {
          block.out = operands[step.result_location];
          for (int i = 0; i < kMaxInputs; ++i) block.in[i] = operands[step.operand_locations[i]];
          step.unary ? apply_unary(block, *step.unary) : step.kernel(block);
        }
      }
    }
  }

 private:
  const TileProgram& program_;
  std::array<int64_t, kMaxArrays> column_strides_, row_strides_;
  // Each input's buffer index, or -1 if it is read in place.
  std::array<int, kMaxArrays> input_buffers_ = {};
  int64_t tile_elements_;
  bool uses_buffers_, merges_rows_, transposes_ = false;
};

void run_tile_program(const TileProgram& program) {
  Nest nest(program.arrays);
  for (int i = 2; i < nest.rank; ++i) {
    // Call overhead dominates for a small rectangle, and a transposed input needs its innermost
    // axis as rows.
    bool should_swap = nest.axes[1].extent * nest.axes[0].extent < kMaxTileElements / 8 &&
                       nest.axes[i].extent > nest.axes[1].extent;
    for (int k = 1; k < program.array_count; ++k)
      should_swap |= nest.axes[0].stride_bytes[k] > 4 && nest.axes[i].stride_bytes[k] == 4;
    if (should_swap) std::swap(nest.axes[1], nest.axes[i]);
  }
  const TileEvaluator evaluator(program, nest);
  nest.for_each_rectangle(
      0.05 * double(program.steps.size()),
      [&](const auto& data, int64_t rows, int64_t columns) { evaluator.run(data, rows, columns); });
}

}  // namespace

Tensor evaluate_expression(std::span<const ExpressionStep> steps,
                           std::span<const Tensor* const> inputs) {
  QOPS_ASSERT(!steps.empty() && steps.size() <= kMaxExpressionSteps &&
              inputs.size() <= kMaxExpressionInputs);
  std::vector<Tensor> values;
  values.reserve(inputs.size() + steps.size());
  for (const Tensor* input : inputs) {
    require_dtype(*input, DType::float32, "each input");
    values.push_back(*input);
  }
  std::vector<Dims> shapes;
  shapes.reserve(values.capacity());
  for (const Tensor& input : values) shapes.push_back(input.shape());
  for (const ExpressionStep& step : steps)
    shapes.push_back(broadcast_shapes(shapes[step.operands[0]], shapes[step.operands[1]]));
  const auto count_elements = [](const Dims& shape) {
    int64_t count = 1;
    for (int64_t extent : shape) count = multiply_sizes(count, extent);
    return count;
  };
  const int64_t output_size = count_elements(shapes.back());

  // A step with a smaller result than the last runs separately, so that it is not repeated.
  for (const auto& [function, operands] : steps) {
    const Tensor &a = values[operands[0]], &b = values[operands[1]];
    const Unary* const unary_function = std::get_if<Unary>(&function);
    const bool is_separate =
        output_size < kMinTiledElements || count_elements(shapes[values.size()]) < output_size;
    values.push_back(!is_separate || !a || !b ? Tensor()
                     : unary_function         ? unary(*unary_function, a)
                                              : binary(std::get<BinaryOp>(function), a, b));
  }
  if (values.back()) return values.back();

  TileProgram program = compile_steps(steps, values);
  const Tensor* const largest =
      *std::max_element(program.arrays.begin() + 1, program.arrays.begin() + program.array_count,
                        [](const Tensor* a, const Tensor* b) { return a->size() < b->size(); });
  Tensor out = Tensor::empty_like(*largest, DType::float32, shapes.back());
  program.arrays[0] = &out;
  run_tile_program(program);
  return out;
}

}  // namespace qops
