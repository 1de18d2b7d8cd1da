#include "runtime/fused_layer.h"

#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"
#include "runtime/block_weights.h"
#include "runtime/unary.h"

namespace qops {
namespace {

bool has_int32_result(const Attributes& attributes) {
  return attributes.has("w_zero_point") && !attributes.has("w_scale");
}

// Identifies everything besides the weight tensor that PackedWeights depends on.
std::string make_packing_key(const Attributes& attributes, const WeightParams* weight_params,
                             const ConvOptions& options) {
  std::string key = to_string(Dims{options.stride[0], options.stride[1], options.dilation[0],
                                   options.dilation[1], options.groups});
  if (!weight_params) return key;
  const QParams& params = weight_params->params;
  key += to_string(params.dtype());
  for (int64_t i = 0; i < params.count(); ++i) key += static_cast<char>(params.zero_point(i));
  if (weight_params->signs.are_all_positive()) return key + "+";
  for (float scale : attributes.get_floats("w_scale"))
    key += scale > 0 ? 'p' : scale < 0 ? 'n' : 'z';
  return key;
}

LayerDefinition read_definition(const Attributes& attributes, const Tensor& weight,
                                const ConvOptions& options) {
  if (attributes.schema().name == "Linear" && attributes.has("block_scales")) {
    return {std::make_shared<const PackedWeights>(read_block_matrix(attributes),
                                                  attributes.get_boolean("quantizes_input")),
            nullptr, attributes.get_optional_tensor("bias")};
  }
  validate_conv_options(options);
  std::optional<WeightParams> quantized;
  if (attributes.has("w_zero_point")) quantized.emplace(attributes, "w", 0);
  const QParams* const params = quantized ? &quantized->params : nullptr;
  const auto pack_weights = [&] {
    return std::make_shared<const PackedWeights>(
        quantized ? quantized->signs.normalize_weight(weight, *params) : weight, params, options);
  };
  const std::string key = make_packing_key(attributes, quantized ? &*quantized : nullptr, options);
  const Tensor bias = attributes.get_optional_tensor("bias");
  LayerDefinition definition = {attributes.get_packed<PackedWeights>("weight", key, pack_weights),
                                params, quantized ? quantized->signs.normalize_bias(bias) : bias,
                                options.padding,
                                has_int32_result(attributes) ? Overflow::wrap : Overflow::error};
  if (attributes.has("floored_bias")) {
    require(weight.rank() == 4 && quantized && quantized->signs.are_all_positive(),
            "floored_bias requires a convolution with positive w_scale");
    definition.epilogues.set_floored_bias(attributes.get_tensor("floored_bias"));
  }
  return definition;
}

InputFormat read_input_format(const Attributes& attributes) {
  if (attributes.has("x_zero_point")) return {attributes.get_qparams("x")};
  return {std::nullopt, attributes.get_string("dynamic") == "row"};
}

OutputFormat read_output_format(const Attributes& attributes) {
  if (has_int32_result(attributes)) return {DType::int32};
  return OutputFormat::from_params(
      attributes.has("y_zero_point") ? std::optional(attributes.get_qparams("y")) : std::nullopt,
      attributes.get_clamp());
}

PostOp read_post_op(const Attributes& node, bool residual_first) {
  const std::string& op = node.schema().name;
  const std::optional<PostOpKind> kind = get_post_op_kind(op);
  require(kind.has_value(), "post_ops cannot contain ", op);
  switch (*kind) {
    case PostOpKind::clamp:
      return make_clamp_post_op(node.get_clamp());
    case PostOpKind::add:
      return make_add_post_op();
    case PostOpKind::quantized_add:
      return make_quantized_add_post_op(node.get_qparams("a"), node.get_qparams("b"),
                                        node.get_qparams("y"), node.get_clamp(), residual_first);
    case PostOpKind::lookup:
      return make_lookup_post_op(node.get_tensor("table"));
    case PostOpKind::activation:
      break;
  }
  return make_activation_post_op(read_unary_function(op, node));
}

PostOpList read_post_ops(const Attributes& attributes, DType layer_dtype) {
  PostOpList post_ops(layer_dtype);
  for (const Attributes& node : attributes.get_nodes("post_ops"))
    post_ops.append(read_post_op(node, attributes.get_boolean("residual_first")));
  return post_ops;
}

}  // namespace

AttributeSchemas make_layer_attributes() {
  AttributeSchemas attributes = {attribute::required("weight", AttributeType::tensor),
                                 attribute::optional("bias", AttributeType::tensor),
                                 attribute::optional("floored_bias", AttributeType::tensor),
                                 attribute::choice("dynamic", {"tensor", "row"}),
                                 attribute::optional("post_ops", AttributeType::node_list),
                                 attribute::boolean("residual_first", false)};
  for (const char* prefix : {"x", "w", "y"})
    attributes = attributes + attribute::qparams(prefix, false);
  return attributes + attribute::clamp();
}

std::optional<PostOpKind> get_post_op_kind(const std::string& op) {
  if (op == "Clip") return PostOpKind::clamp;
  if (op == "Add") return PostOpKind::add;
  if (op == "QAdd") return PostOpKind::quantized_add;
  if (op == "Lookup") return PostOpKind::lookup;
  if (std::ranges::count(get_operator_schema(op).traits, Trait::activation))
    return PostOpKind::activation;
  return std::nullopt;
}

WeightParams::WeightParams(const Attributes& attributes, const std::string& prefix, int axis)
    : signs(attributes.get_floats(prefix + "_scale"), axis),
      params(
          make_qparams(signs.normalize_scales(attributes.get_optional_tensor(prefix + "_scale")),
                       signs.normalize_zero_points(attributes.get_tensor(prefix + "_zero_point")),
                       axis, prefix)) {}

FusedLayer::FusedLayer(const Attributes& attributes, const Tensor& weight,
                       const ConvOptions& options)
    : definition_(read_definition(attributes, weight, options)),
      output_(read_output_format(attributes)),
      post_ops_(read_post_ops(attributes, output_.dtype)),
      plan_(definition_, read_input_format(attributes), output_, &post_ops_) {}

OpResult FusedLayer::run(const Tensor& x, const LayerCall& call) const {
  return plan_.run(x, call);
}

void set_result(OpContext& context, OpResult result) {
  context.kernel = result.kernel;
  context.multiply_adds = result.multiply_adds;
  context.set_output(std::move(result.y));
}

Tensor make_token_mask(const Tensor& mask) {
  return mask ? make_contiguous(cast(mask, DType::boolean)) : Tensor();
}

}  // namespace qops
