// FlexAttention: a chain of nodes from one matrix product to another, run a block of rows at a
// time.
//
//   ops            MatMul or QMatMul, row-wise operators, and MatMul or QMatMul
//   score_indices  for each row-wise operator, the index of the input that is the previous result.
//                  Its other inputs are the next `terms`.
//   nan_to_zero    every NaN that a Softmax gives becomes 0, as after IsNaN and Where
#include <cmath>

#include "kernels/elementwise/binary.h"
#include "kernels/elementwise/convert.h"
#include "kernels/normalize/normalize.h"
#include "kernels/quantize/quantize.h"
#include "ops/attention/flex.h"
#include "ops/elementwise/add.h"
#include "ops/movement/copy.h"
#include "runtime/fused_layer.h"

namespace qops {
namespace {

constexpr int kFirstTermInput = 4;
constexpr DType kFloat = DType::float32;

FlexProduct read_product(const Attributes& node) {
  const std::string& op = node.schema().name;
  if (op == "MatMul") return {};
  require(op == "QMatMul" && node.has("a_scale"),
          "ops must start and end with MatMul or a QMatMul with scales, not ", op);
  return {node.get_qparams("a"), node.get_qparams("b"),
          node.has("y_zero_point")
              ? OutputFormat::from_params(node.get_qparams("y"), node.get_clamp())
              : OutputFormat()};
}

// A row of a softmax is NaN entirely or not at all.
void zero_nan_rows(float* weights, int64_t row_count, int64_t column_count) {
  for (int64_t row = 0; row < row_count; ++row, weights += column_count) {
    if (std::isnan(*weights)) std::fill_n(weights, column_count, 0.0f);
  }
}

ScoreOp make_softmax_op(const Attributes& node, bool nan_to_zero) {
  require(node.get_integer("axis") == -1, "a Softmax in ops must have axis -1, not ",
          node.get_integer("axis"));
  return {
      {kFloat}, kFloat, [nan_to_zero](Block block) {
        float* const weights = block.out.row<float>(0);
        get_kernels<NormalizeKernels>().softmax({weights, block.columns, block.in[0].row<float>(0),
                                                 block.columns, block.rows, block.columns});
        if (nan_to_zero) zero_nan_rows(weights, block.rows, block.columns);
      }};
}

ScoreOp make_conversion_op(const QParams& params, bool quantizes) {
  const DType dtype = params.dtype();
  return {{quantizes ? kFloat : dtype}, quantizes ? dtype : kFloat, [=](Block block) {
            float scale = params.scale();
            int32_t zero_point = params.zero_point();
            block.in[1] = {reinterpret_cast<std::byte*>(&scale), 0, true};
            block.in[2] = {reinterpret_cast<std::byte*>(&zero_point), 0, true};
            const QuantizeKernels& kernels = get_kernels<QuantizeKernels>();
            if (quantizes) return kernels.quantize(block, dtype, Rounding::half_even);
            kernels.dequantize(block, dtype);
          }};
}

ScoreOp make_lookup_op(const Tensor& table, DType input_dtype) {
  require(is_8bit(input_dtype) && table.size() == 256 &&
              (is_8bit(table.dtype()) || table.dtype() == kFloat),
          "a Lookup in ops cannot map ", input_dtype, " with a ", table.dtype(), " table of shape ",
          table.shape());
  return {{input_dtype}, table.dtype(), [entries = clone(table)](Block block) {
            const ConvertKernels& kernels = get_kernels<ConvertKernels>();
            if (entries.dtype() == kFloat)
              return kernels.lookup_floats(block, entries.data<float>());
            kernels.lookup_bytes(block, entries.data<uint8_t>());
          }};
}

ScoreOp make_quantized_add_op(const Attributes& node) {
  const QParams a = node.get_qparams("a"), b = node.get_qparams("b"), y = node.get_qparams("y");
  return {{a.dtype(), b.dtype()},
          y.dtype(),
          [params = make_qlinear_add_params(a, b, y),
           format = make_qlinear_add_format(a.dtype(), b.dtype(), y, node.get_clamp())](
              Block block) { get_kernels<AddKernels>().add(block, params, format); }};
}

ScoreOp make_score_op(const Attributes& node, DType score_dtype, bool nan_to_zero) {
  const std::string& op = node.schema().name;
  if (op == "Softmax") return make_softmax_op(node, nan_to_zero);
  if (op == "QuantizeLinear") return make_conversion_op(node.get_qparams("y"), true);
  if (op == "DequantizeLinear") return make_conversion_op(node.get_qparams("x"), false);
  if (op == "Lookup") return make_lookup_op(node.get_tensor("table"), score_dtype);
  if (op == "QAdd") return make_quantized_add_op(node);
  if (op == "Where") {
    return {{DType::boolean, score_dtype, score_dtype}, score_dtype, [score_dtype](Block block) {
              get_kernels<ConvertKernels>().find_select(get_element_bytes(score_dtype))(block);
            }};
  }
  require(op == "Add" || op == "Mul" || op == "Div", "ops cannot contain ", op,
          " between the products");
  const BinaryOp kind = op == "Add" ? BinaryOp::add : op == "Mul" ? BinaryOp::mul : BinaryOp::div;
  return {{kFloat, kFloat}, kFloat, [kind](Block block) {
            get_kernels<BinaryKernels>().find_kernel(kind, kFloat)(block);
          }};
}

class FlexAttention {
 public:
  explicit FlexAttention(const Attributes& attributes) {
    const Attributes::NodeList nodes = attributes.get_nodes("ops");
    const std::vector<int64_t> score_indices = attributes.get_integers("score_indices");
    require(nodes.size() == score_indices.size() + 2, "ops must have ", score_indices.size() + 2,
            " entries, two more than score_indices, not ", nodes.size());
    plan_ = {read_product(nodes.front()), read_product(nodes.back()), {}};
    const bool nan_to_zero = attributes.get_boolean("nan_to_zero");
    DType dtype = plan_.score_product.format.dtype;
    for (size_t index = 0; index < score_indices.size(); ++index) {
      ScoreOp op = make_score_op(nodes[index + 1], dtype, nan_to_zero);
      op.score_index = score_indices[index];
      require(op.score_index >= 0 && op.score_index < std::ssize(op.input_dtypes) &&
                  op.input_dtypes[op.score_index] == dtype,
              nodes[index + 1].schema().name, " in ops has no ", dtype, " input at index ",
              op.score_index);
      term_count_ += std::ssize(op.input_dtypes) - 1;
      dtype = op.output_dtype;
      plan_.ops.push_back(std::move(op));
    }
    require(dtype == plan_.value_product.lhs_dtype(), "the last product in ops takes ",
            plan_.value_product.lhs_dtype(), ", not ", dtype);
    for (const Attributes& node : nodes) {
      operators_.push_back(create_operator(node));
      zeroes_nan_.push_back(nan_to_zero && node.schema().name == "Softmax");
    }
  }

  void operator()(OpContext& context) const {
    FlexInputs inputs = {context.get_input(0),
                         context.get_input(1),
                         context.get_input(2),
                         make_token_mask(context.get_optional_input(3)),
                         {}};
    for (int index = kFirstTermInput; index < context.input_count(); ++index) {
      if (context.has_input(index)) inputs.terms.push_back(context.get_input(index));
    }
    require(std::ssize(inputs.terms) == term_count_, "ops take ", term_count_, " terms, not ",
            inputs.terms.size());
    if (std::optional<OpResult> result = try_flex_attention(inputs, plan_))
      return set_result(context, std::move(*result));
    context.set_output(run_unfused(inputs, context));
  }

 private:
  // Runs each operator on whole tensors, which defines the result or the error for any inputs.
  Tensor run_unfused(const FlexInputs& inputs, OpContext& context) const {
    const auto run_operator = [&](size_t index, const std::vector<const Tensor*>& operands) {
      Tensor result;
      Tensor* const outputs[] = {&result};
      OpContext nested = {operands, outputs, context.execution, context.node_id};
      operators_[index](nested);
      context.multiply_adds += nested.multiply_adds;
      if (zeroes_nan_[index] && result.size() > 0)
        zero_nan_rows(result.data<float>(), result.size() / result.dim(-1), result.dim(-1));
      return result;
    };
    Tensor scores = run_operator(0, {&inputs.q, &inputs.k_transposed});
    const Tensor* term = inputs.terms.data();
    size_t index = 1;
    for (const ScoreOp& op : plan_.ops) {
      std::vector<const Tensor*> operands;
      for (int64_t input = 0; input < std::ssize(op.input_dtypes); ++input)
        operands.push_back(input == op.score_index ? &scores : term++);
      scores = run_operator(index++, operands);
    }
    return run_operator(index, {&scores, &inputs.v});
  }

  FlexPlan plan_;
  int64_t term_count_ = 0;
  // These two have an entry for each of `ops`.
  std::vector<Operator> operators_;
  std::vector<bool> zeroes_nan_;
};

const Registration kFlexAttention(
    {.name = "FlexAttention",
     .inputs = {"q", "k_transposed", "v", "token_mask?", "terms?..."},
     .attributes = {attribute::required("ops", AttributeType::node_list),
                    attribute::integer_list("score_indices"),
                    attribute::boolean("nan_to_zero", false)},
     .traits = {Trait::compute_bound}},
    OperatorFactory([](const Attributes& attributes) { return FlexAttention(attributes); }));

}  // namespace
}  // namespace qops
