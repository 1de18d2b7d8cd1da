// Matrix products and convolutions, as operators and as fused nodes.
#include "digest.h"
#include "ops/movement/copy.h"
#include "qops/qops.h"
#include "runtime/operator.h"

namespace qops::test {
namespace {

struct ProductShape {
  int64_t row_count, depth, column_count;
};

// Every tile height and panel width, a depth in each residue of 4, and enough work for threads.
constexpr ProductShape kProducts[] = {{1, 1, 1},    {2, 6, 5},    {3, 19, 9},   {5, 32, 17},
                                      {7, 13, 33},  {9, 67, 50},  {17, 40, 70}, {1, 300, 131},
                                      {2, 5000, 3}, {61, 96, 144}};

struct Convolution {
  Dims input, weight;
  ConvOptions options;
};

Convolution make_square_convolution(int64_t channels, int64_t height, int64_t output_channels,
                                    int64_t kernel, int64_t stride, int64_t groups = 1) {
  const int64_t pad = kernel / 2;
  return {{1, channels, height, height + 2},
          {output_channels, channels / groups, kernel, kernel},
          {{stride, stride}, {pad, pad, pad, pad}, {1, 1}, groups}};
}

std::vector<Convolution> list_dense_convolutions() {
  return {make_square_convolution(3, 13, 20, 3, 2),
          make_square_convolution(3, 12, 9, 7, 2),
          make_square_convolution(24, 6, 70, 1, 1),
          make_square_convolution(10, 7, 6, 1, 2),
          make_square_convolution(12, 5, 18, 3, 1, 3),
          make_square_convolution(8, 13, 6, 3, 1, 2),
          {{2, 5, 8, 9}, {7, 5, 2, 3}, {{1, 2}, {0, 3, 1, 2}, {2, 2}}}};
}

std::vector<Convolution> list_depthwise_convolutions() {
  std::vector<Convolution> cases = {
      make_square_convolution(5, 6, 10, 3, 1, 5),
      make_square_convolution(9, 8, 9, 7, 1, 9),
      make_square_convolution(3, 37, 3, 3, 1, 3),
      {{2, 20, 7, 8}, {20, 1, 2, 4}, {{1, 3}, {1, 0, 2, 3}, {2, 1}, 20}}};
  for (int64_t kernel : {3, 5}) {
    for (int64_t stride : {1, 2}) {
      cases.push_back(make_square_convolution(7, 19, 7, kernel, stride, 7));
      cases.push_back(make_square_convolution(83, 7, 83, kernel, stride, 83));
    }
  }
  return cases;
}

// Symmetric int8, asymmetric int8 and uint8.
std::vector<QTensor> make_quantized_weights(const Dims& shape) {
  const Tensor values = make_integers(DType::int8, shape);
  return {{values, make_per_axis_params(DType::int8, 0, shape[0], 0x1p-9f, true)},
          {values, make_per_axis_params(DType::int8, 0, shape[0], 0x1p-9f, false)},
          {make_integers(DType::uint8, shape), QParams(0.003f, 131)}};
}

void add_quantized_calls(Digest& digest, const Layer& layer, const Dims& shape) {
  const auto convert_to_preferred_layout = [](const Tensor& x) {
    return x.rank() == 4 ? make_channels_last(x) : x;
  };
  const QTensor x = make_qtensor(DType::uint8, shape);
  digest.add(layer({convert_to_preferred_layout(x.data), x.params}, {QParams(0.11f, 125)}));
  digest.add(layer(x, {std::nullopt, Clamp::relu()}));
  digest.add(layer(make_qtensor(DType::int8, shape), {QParams(0.07f, -5, DType::int8), {-1, 6}}));
  digest.add(layer(make_floats(shape)));
  digest.add(layer(make_floats_with_specials(shape, 400), {QParams(0.11f, 125)}));
}

const Case kMatmulInt("matmul_int", [](Digest& digest) {
  for (auto [m, k, n] : kProducts) {
    for (DType a : kQuantizedTypes) {
      for (DType b : kQuantizedTypes)
        digest.add(matmul_int(make_integers(a, {m, k}), make_integers(b, {k, n}, 1)));
    }
    digest.add(matmul_int({make_integers(DType::uint8, {2, m, k}),
                           make_per_axis_params(DType::uint8, 1, m, 1, false)},
                          {make_integers(DType::int8, {n, k}).swapped(0, 1),
                           make_per_axis_params(DType::int8, 1, n, 1, false)}));
  }
  // The extremes, where a byte multiply-add would saturate.
  digest.add(matmul_int(make_integers(DType::uint8, {3, 999}, 255, 255),
                        make_integers(DType::int8, {999, 20}, -128, -128)));
});

// Small enough for AVX2 to accumulate in int16, with and without an offset row.
const Case kSmallOperands("small_operands", [](Digest& digest) {
  for (int64_t zero_point : {0, 120}) {
    const auto make_input = [&](const Dims& shape) {
      return QTensor{make_integers(DType::uint8, shape, zero_point, zero_point + 40),
                     QParams(1, zero_point)};
    };
    const auto make_weight = [](const Dims& shape) {
      return QTensor{make_integers(DType::int8, shape, -90, 90), QParams(1, 3, DType::int8)};
    };
    for (int64_t row_count : {5, 23, 130})
      digest.add(Linear(make_weight({53, 77}))(make_input({row_count, 77})));
    const auto [image, weight_shape, options] = make_square_convolution(25, 7, 50, 3, 2);
    digest.add(Conv2d(make_weight(weight_shape), {}, options)(make_input(image)));
  }
});

const Case kIntegerLinear("linear_int8", [](Digest& digest) {
  for (auto [m, k, n] : kProducts) {
    for (const QTensor& weight : make_quantized_weights({n, k})) {
      add_quantized_calls(digest, Linear(weight, make_floats({n})), {m, k});
    }
    // Biases beyond or near the limits of int32.
    const QTensor weight = make_quantized_weights({n, k})[0],
                  x = make_qtensor(DType::uint8, {m, k});
    digest.add(Linear(weight, make_floats({n}, 0, 0x1p20f))(x, {QParams(9000, 128)}));
    digest.add(Linear(weight, make_integers(DType::int32, {n}))(x, {QParams(2000, 128)}));
  }
});

const Case kFloatLinear("linear_float", [](Digest& digest) {
  for (auto [m, k, n] : kProducts) {
    const Linear layer(make_floats({n, k}), make_floats({n}));
    digest.add(layer(make_floats_with_specials({m, k}, 400)));
    digest.add(layer(make_floats({m, k}, 1), {std::nullopt, Clamp::relu()}));
    // Subnormal products.
    digest.add(Linear(make_floats({n, k}, 0, 0x1p-70f))(make_floats({m, k}, 1, 0x1p-65f)));
  }
});

// More output channels than any accumulator buffer has elements.
const Case kWideLinear("linear_wide", [](Digest& digest) {
  const Dims weight_shape = {8200, 9}, input_shape = {2, 9};
  digest.add(Linear(make_floats(weight_shape))(make_floats(input_shape, 1)));
  digest.add(
      Linear(make_quantized_weights(weight_shape)[0])(make_qtensor(DType::uint8, input_shape)));
});

Case::Run make_integer_case(std::vector<Convolution> (*list_convolutions)()) {
  return [=](Digest& digest) {
    for (const auto& [input, shape, options] : list_convolutions()) {
      for (const QTensor& weight : make_quantized_weights(shape)) {
        add_quantized_calls(digest, Conv2d(weight, make_floats({shape[0]}), options), input);
      }
    }
  };
}

Case::Run make_float_case(std::vector<Convolution> (*list_convolutions)()) {
  return [=](Digest& digest) {
    for (const auto& [input, shape, options] : list_convolutions()) {
      const Conv2d layer(make_floats(shape), make_floats({shape[0]}), options);
      digest.add(layer(make_floats_with_specials(input, 400)));
      digest.add(layer(make_channels_last(make_floats(input)), {std::nullopt, {0, 6}}));
    }
  };
}

const Case kIntegerConv("conv_int8", make_integer_case(list_dense_convolutions));
const Case kIntegerDepthwise("depthwise_int8", make_integer_case(list_depthwise_convolutions));
const Case kFloatConv("conv_float", make_float_case(list_dense_convolutions));
const Case kFloatDepthwise("depthwise_float", make_float_case(list_depthwise_convolutions));

using OpList = std::vector<std::pair<std::string, AttributeList>>;

Attributes::NodeList make_node_list(const OpList& ops) {
  Attributes::NodeList nodes;
  for (const auto& [op, attributes] : ops) {
    Attributes& node = nodes.emplace_back(get_operator_schema(op));
    for (const auto& [name, value] : attributes) node.set(name, value);
  }
  return nodes;
}

AttributeList make_post_ops(const OpList& ops) { return {{"post_ops", make_node_list(ops)}}; }

AttributeList make_static_layer(const QTensor& weight, const QTensor& x) {
  return AttributeList{{"weight", weight.data},
                       {"bias", make_integers(DType::int32, {weight.data.dim(0)}, -5000, 5000)}} +
         make_param_attributes("w", weight.params) + make_param_attributes("x", x.params);
}

// Each target chooses independently between Winograd and the direct product.
const Case kWinograd("winograd", [](Digest& digest) {
  for (const Dims& shape : {Dims{1, 64, 15, 18}, Dims{2, 71, 8, 8}}) {
    const QTensor x = make_qtensor(DType::uint8, shape);
    const AttributeList layer =
        make_static_layer(make_quantized_weights({shape[1] + 8, shape[1], 3, 3})[0], x) +
        AttributeList{{"pads", make_int64_list({1, 1, 1, 1})}};
    digest.run_node("Conv", {make_channels_last(x.data)},
                    layer + make_param_attributes("y", QParams(0.5f, 120)));
    digest.run_node("Conv", {x.data}, layer);
  }
});

// The special values make some tiles fall back to the direct product.
const Case kFloatWinograd("winograd_float", [](Digest& digest) {
  for (const Dims& shape : {Dims{1, 17, 33, 34}, Dims{2, 71, 7, 9}}) {
    const int64_t output_channels = shape[1] + 8;
    const AttributeList layer = {{"weight", make_floats({output_channels, shape[1], 3, 3})},
                                 {"bias", make_floats({output_channels})},
                                 {"pads", make_int64_list({1, 1, 1, 1})}};
    digest.run_node("Conv", {make_channels_last(make_floats(shape))}, layer);
    digest.run_node("Conv",
                    {make_floats_with_specials(shape, 3000),
                     make_floats({shape[0], output_channels, shape[2], shape[3]}, 1)},
                    layer + make_post_ops({{"Add", {}}, {"Silu", {}}}));
  }
});

const Case kFusedConv("fused_conv", [](Digest& digest) {
  for (int groups : {1, 22}) {
    const Dims shape = {1, 22, 6, 7}, weight_shape = {22, 22 / groups, 3, 3};
    const QTensor x = make_qtensor(DType::uint8, shape),
                  residual = make_qtensor(DType::uint8, shape, 1);
    const AttributeList window = {{"pads", make_int64_list({1, 1, 1, 1})}, {"group", groups}};
    const AttributeList layer =
        make_static_layer(make_quantized_weights(weight_shape)[0], x) + window;
    const AttributeList requantized_layer = layer + make_param_attributes("y", QParams(0.09f, 120));
    const AttributeList add = make_param_attributes("a", QParams(0.09f, 120)) +
                              make_param_attributes("b", residual.params) +
                              make_param_attributes("y", QParams(0.1f, 99)) +
                              AttributeList{{"min", 0.0f}};
    const AttributeList table = {{"table", make_integers(DType::uint8, {256})}};
    digest.run_node("Conv", {make_floats(shape)},
                    requantized_layer + make_post_ops({{"Lookup", table}}));
    digest.run_node("Conv", {x.data, make_channels_last(residual.data)},
                    requantized_layer + make_post_ops({{"QAdd", add}}));
    digest.run_node("Conv", {x.data, make_floats(shape)},
                    layer + make_post_ops({{"Add", {}}, {"HardSwish", {}}}));
    digest.run_node("Conv", {make_floats(shape), make_floats(shape, 1)},
                    window + AttributeList{{"weight", make_floats(weight_shape)}} +
                        make_post_ops({{"Add", {}}, {"Silu", {}}}));
    digest.run_node("Conv", {x.data},
                    window + AttributeList{{"weight", make_integers(DType::int8, weight_shape)},
                                           {"w_zero_point", Tensor::scalar<int8_t>(3)},
                                           {"x_zero_point", Tensor::scalar<uint8_t>(77)}});
  }
  digest.run_node("ConvTranspose", {make_floats({1, 12, 11, 13})},
                  {{"weight", make_floats({12, 3, 4, 4})},
                   {"pads", make_int64_list({1, 1, 1, 1})},
                   {"strides", make_int64_list({2, 2})}});
  digest.run_node("ConvTranspose", {make_floats({1, 6, 5, 7})},
                  {{"weight", make_floats({6, 9, 3, 3})},
                   {"bias", make_floats({9})},
                   {"strides", make_int64_list({2, 2})}});
});

const Case kDynamicLinear("dynamic_linear", [](Digest& digest) {
  const Tensor x = make_floats({2, 9, 45}), token_mask = make_integers(DType::boolean, {2, 9});
  for (const QTensor& weight : make_quantized_weights({70, 45})) {
    const AttributeList layer =
        AttributeList{{"weight", weight.data}, {"bias", make_floats({70})}} +
        make_param_attributes("w", weight.params);
    digest.run_node("Linear", {x},
                    layer + AttributeList{{"dynamic", "tensor"}} + make_post_ops({{"Gelu", {}}}));
    digest.run_node("Linear", {x, make_floats({2, 9, 70}), token_mask},
                    layer + AttributeList{{"dynamic", "row"}} + make_post_ops({{"Add", {}}}));
  }
});

const Case kMatMul("matmul_nodes", [](Digest& digest) {
  for (auto [m, k, n] : kProducts) {
    digest.run_node("MatMul", {make_floats({2, m, k}), make_floats({k, n}, 1)});
    const QTensor a = make_qtensor(DType::uint8, {m, k}), b = make_qtensor(DType::int8, {k, n});
    const AttributeList operand_params =
        make_param_attributes("a", a.params) + make_param_attributes("b", b.params);
    digest.run_node("QMatMul", {a.data, b.data}, operand_params);
    digest.run_node("QMatMul", {a.data, b.data},
                    operand_params + make_param_attributes("y", QParams(0.9f, 128)));
  }
});

const Case kAttention("attention", [](Digest& digest) {
  for (auto [query_count, head_size, key_count] :
       {ProductShape{1, 3, 1}, {7, 16, 19}, {35, 24, 35}, {9, 64, 150}}) {
    const Tensor q = make_floats({2, 2, query_count, head_size}),
                 v = make_floats({2, 2, key_count, head_size}, 1);
    const Tensor k_transposed = make_floats({2, 2, key_count, head_size}, 2, 1).swapped(2, 3);
    const Tensor bool_mask = make_integers(DType::boolean, {2, 1, 1, key_count});
    digest.run_node("Attention", {q, k_transposed, v}, {{"scale", 0.17f}});
    digest.run_node(
        "Attention",
        {q, k_transposed, v, make_floats_with_specials({2, 1, query_count, key_count}, 100)},
        {{"q_scale", 0.4f}, {"k_scale", 0.4f}, {"nan_to_zero", 1}});
    digest.run_node("Attention", {q, k_transposed, v, bool_mask},
                    {{"divisor", 5.6f}, {"fill", -3e38f}});
    if (query_count != key_count) continue;
    digest.run_node("Attention",
                    {q, k_transposed, v, bool_mask, reshape(bool_mask, {2, key_count})},
                    {{"fill", -3e38f}});
  }
});

const Case kBoundedAttention("attention_bounds", [](Digest& digest) {
  for (int query_count : {1, 70}) {
    const Tensor q = make_floats({2, 4, query_count, 24}), v = make_floats({2, 2, 150, 19}, 1);
    const Tensor k_transposed = make_floats({2, 2, 150, 24}, 2, 1).swapped(2, 3);
    digest.run_node(
        "Attention",
        {q, k_transposed, v, {}, {}, make_int64_list({150, 99}), make_int64_list({80, 3})},
        {{"causal", 1}, {"window", 9}, {"kv_heads", 2}, {"softcap", 5.0f}});
  }
});

const Case kMergedHeadAttention("attention_merged_heads", [](Digest& digest) {
  digest.run_node("Attention",
                  {make_floats({6, 19, 8}), make_floats({6, 8, 19}, 1), make_floats({6, 19, 5}, 2),
                   make_integers(DType::boolean, {2, 1, 19, 19})},
                  {{"mask_heads", 3}, {"fill", -3e38f}, {"zero_filled_weights", 1}});
});

const Case kFlexAttention("flex_attention", [](Digest& digest) {
  const QParams operand(0.02f, 120), score(0.1f, 130), weight(1 / 255.0f, 0);
  const auto make_binary_params = [](const QParams& a, const QParams& b, const QParams& y) {
    return make_param_attributes("a", a) + make_param_attributes("b", b) +
           make_param_attributes("y", y);
  };
  const OpList quantized_ops = {{"QMatMul", make_binary_params(operand, operand, score)},
                                {"QAdd", make_binary_params(score, operand, score)},
                                {"DequantizeLinear", make_param_attributes("x", score)},
                                {"Softmax", {{"axis", -1}}},
                                {"QuantizeLinear", make_param_attributes("y", weight)},
                                {"QMatMul", make_binary_params(weight, operand, operand)}};
  const OpList float_ops = {
      {"MatMul", {}}, {"Where", {}}, {"Add", {}}, {"Softmax", {{"axis", -1}}}, {"MatMul", {}}};
  for (int length : {1, 19, 150}) {
    const Tensor x = make_integers(DType::uint8, {2, 2, length, 24});
    const Tensor y = make_floats({2, 2, length, 24});
    const Tensor mask = make_integers(DType::boolean, {2, 1, 1, length});
    digest.run_node(
        "FlexAttention",
        {x, x.swapped(2, 3), x, reshape(mask, {2, length}), make_integers(DType::uint8, {length})},
        {{"ops", make_node_list(quantized_ops)}, {"score_indices", make_int64_list({0, 0, 0, 0})}});
    digest.run_node(
        "FlexAttention",
        {y, y.swapped(2, 3), y, {}, mask, Tensor::scalar(-1e4f), make_floats({length}, 1)},
        {{"ops", make_node_list(float_ops)}, {"score_indices", make_int64_list({1, 0, 0})}});
  }
});

}  // namespace
}  // namespace qops::test
