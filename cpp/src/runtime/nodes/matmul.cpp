// Linear, MatMul and QMatMul.
#include "ops/gemm/matmul.h"

#include "ops/elementwise/blocks.h"
#include "ops/gemm/matrix_batch.h"
#include "ops/movement/copy.h"
#include "runtime/block_weights.h"
#include "runtime/fused_layer.h"

namespace qops {
namespace {

// The indices of the unmasked rows of `x`. Empty if no row is masked, or if the rows of `x` are not
// the tokens of `mask`.
std::optional<std::vector<int64_t>> find_unmasked_rows(const Tensor& x, const Tensor& mask) {
  if (mask.rank() != 2 ||
      !(x.rank() == 2 ? x.dim(0) == mask.size()
                      : x.rank() == 3 && x.dim(0) == mask.dim(0) && x.dim(1) == mask.dim(1))) {
    return std::nullopt;
  }
  const Tensor token_mask = make_token_mask(mask);
  const std::span flags(token_mask.data<bool>(), token_mask.size());
  if (std::ranges::find(flags, false) == flags.end()) return std::nullopt;
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < token_mask.size(); ++row) {
    if (flags[row]) rows.push_back(row);
  }
  return rows;
}

Operator create_linear(const Attributes& attributes) {
  const Tensor& weight = attributes.get_tensor("weight");
  require(weight.rank() == 2, "weight must be a matrix, not of shape ", weight.shape());
  return [layer = std::make_shared<const FusedLayer>(attributes, weight)](OpContext& context) {
    const Tensor& x = context.get_input(0);
    const auto rows = find_unmasked_rows(x, context.get_optional_input(2));
    set_result(context, layer->run(x, {.residual = context.get_optional_input(1),
                                       .row_indices = rows ? &*rows : nullptr}));
  };
}

const Registration kLinear({.name = "Linear",
                            .inputs = {"x", "residual?", "token_mask?"},
                            .attributes = make_layer_attributes() + make_block_attributes() +
                                          AttributeSchemas{
                                              attribute::boolean("quantizes_input", false)},
                            .traits = {Trait::layer, Trait::compute_bound},
                            .rank_rule = RankRule::linear,
                            .min_rank = 1},
                           create_linear);

void run_matmul(OpContext& context) {
  set_result(context, matmul(context.get_input(0), context.get_input(1)));
}

const Registration kMatMul({.name = "MatMul",
                            .inputs = {"a", "b"},
                            .traits = {Trait::compute_bound},
                            .rank_rule = RankRule::matmul},
                           Operator(run_matmul));

OutputFormat read_product_format(const Attributes& attributes) {
  if (attributes.has("y_zero_point"))
    return OutputFormat::from_params(attributes.get_qparams("y"), attributes.get_clamp());
  return {attributes.has("a_scale") ? DType::float32 : DType::int32};
}

// A product whose parameters are equal for all matrices of the batch.
struct QuantizedProduct {
  explicit QuantizedProduct(const Attributes& attributes)
      : format(read_product_format(attributes)),
        a_params(attributes.get_qparams("a", -2)),
        b_params(attributes, "b", -1) {}

  OpResult run(const Tensor& a, const Tensor& b) const {
    return matmul({a, a_params},
                  {b_params.signs.normalize_weight(b, b_params.params), b_params.params}, format,
                  Overflow::wrap);
  }

  OutputFormat format;
  QParams a_params;
  WeightParams b_params;
};

bool varies_by_matrix(const Tensor& x) { return x.rank() > 2 && x.size() != x.dim(-2) * x.dim(-1); }

OpResult multiply_each_matrix(const Attributes& attributes, const Tensor& a, const Tensor& b) {
  require(a.rank() >= 2 && b.rank() >= 2, "parameters for each matrix do not fit shapes ",
          a.shape(), " and ", b.shape());
  const OpResult result = allocate_product(a, b, read_product_format(attributes).dtype);
  const Dims batch_shape = get_batch_shape(result.y);
  const int64_t matrix_count = result.y.size() ? result.y.size() / (a.dim(-2) * b.dim(-1)) : 0;
  for (int64_t index = 0; index < matrix_count; ++index) {
    const auto get_matrix = [&](const Tensor& x) {
      return MatrixBatch(x, batch_shape).get_tensor(index);
    };
    Attributes matrix_attributes = attributes;
    matrix_attributes.for_each<Tensor>([&](Tensor& x) {
      if (!varies_by_matrix(x)) return;
      require(broadcast_shapes(batch_shape, get_batch_shape(x)) == batch_shape,
              "a parameter of shape ", x.shape(), " does not fit a product of shape ",
              result.y.shape());
      x = get_matrix(x);
    });
    copy(get_matrix(result.y),
         QuantizedProduct(matrix_attributes).run(get_matrix(a), get_matrix(b)).y);
  }
  return result;
}

// The a_* and b_* parameters are per tensor, or per row of a and per column of b, and may also vary
// along the leading axes. The result is int32 without scales, and float32 without y_*.
Operator create_qmatmul(const Attributes& attributes) {
  Attributes owned_attributes = attributes;
  bool has_matrix_params = false;
  owned_attributes.for_each<Tensor>(
      [&](const Tensor& x) { has_matrix_params |= varies_by_matrix(x); });
  if (has_matrix_params) {
    owned_attributes.for_each<Tensor>([](Tensor& x) { x = clone(x); });
    return [owned_attributes](OpContext& context) {
      set_result(context, multiply_each_matrix(owned_attributes, context.get_input(0),
                                               context.get_input(1)));
    };
  }
  return [product = QuantizedProduct(attributes)](OpContext& context) {
    set_result(context, product.run(context.get_input(0), context.get_input(1)));
  };
}

const Registration kQMatMul({.name = "QMatMul",
                             .inputs = {"a", "b"},
                             .attributes = attribute::qparams("a", false) +
                                           attribute::qparams("b", false) +
                                           attribute::qparams("y", false) + attribute::clamp(),
                             .traits = {Trait::compute_bound},
                             .rank_rule = RankRule::matmul},
                            create_qmatmul);

}  // namespace
}  // namespace qops
