#include "operator_arguments.h"
#include "operators.h"
#include "ops/block_quant/block_matrix.h"
#include "qops/layers.h"
#include "runtime/fused_layer.h"

namespace qops::python {
namespace {

// About this many multiply-adds take as long as one element of an elementwise operator.
constexpr double kMultiplyAddsPerElement = 8;

struct BoundLayer {
  Layer layer;
  double work_per_input;
};

// Calls make_layer(weight, bias) with a QTensor or a Tensor as the weight.
template <class MakeLayer>
BoundLayer make_bound_layer(py::handle weight_array, OptionalParams params, py::handle bias_array,
                            const MakeLayer& make_layer) {
  const Input weight(weight_array, "weight"), bias(bias_array, "bias");
  const Layer layer = run_releasing_gil(weight.size(), [&] {
    return params ? make_layer(QTensor{weight, *params}, bias) : make_layer(weight, bias);
  });
  const double input_channels = std::max<int64_t>(weight.dim(1), 1);
  return {layer, 1 + weight.size() / input_channels / kMultiplyAddsPerElement};
}

// Reads the attributes of a Python BlockQTensor.
struct BlockInput {
  explicit BlockInput(py::handle weight)
      : data(weight.attr("data"), "data"),
        scales(weight.attr("scales"), "scales"),
        zero_points(weight.attr("zero_points"), "zero_points"),
        tensor{data,
               scales,
               zero_points,
               weight.attr("shape").cast<std::array<int64_t, 2>>()[1],
               weight.attr("bits").cast<int64_t>(),
               weight.attr("block_size").cast<int64_t>()} {}

  Input data, scales, zero_points;
  BlockQTensor tensor;
};

void bind_block_quantization(py::module_& module) {
  module.def(
      "quantize_blocks", [](py::handle array, int64_t bits, int64_t block_size, bool symmetric) {
        const Input weight(array, "weight");
        const BlockQTensor result = run_releasing_gil(
            weight.size(), [&] { return quantize_blocks(weight, {bits, block_size, symmetric}); });
        return py::make_tuple(to_numpy(result.data), to_numpy(result.scales),
                              symmetric ? py::object(py::none()) : to_numpy(result.zero_points));
      });

  module.def("check_blocks", [](py::handle weight) { validate_blocks(BlockInput(weight).tensor); });

  module.def("dequantize_blocks", [](py::handle weight_object) {
    const BlockInput weight(weight_object);
    return to_numpy(
        run_releasing_gil(weight.data.size(), [&] { return dequantize_blocks(weight.tensor); }));
  });

  module.def("block_linear", [](py::handle weight_object, py::handle bias_array) {
    const BlockInput weight(weight_object);
    const Input bias(bias_array, "bias");
    const Layer layer =
        run_releasing_gil(weight.data.size(), [&] { return Linear(weight.tensor, bias); });
    return BoundLayer{layer, 1 + weight.data.dim(0) / kMultiplyAddsPerElement};
  });
}

py::object call_layer(const BoundLayer& self, py::handle array, OptionalParams params,
                      OptionalParams out_params, bool relu, py::handle clamp,
                      py::handle out_array) {
  const Input x(array, "x");
  const Output out(out_array);
  const LayerOutput output = {out_params, parse_clamp(clamp, relu), out};
  return out.make_result(run_releasing_gil(x.size() * self.work_per_input, [&] {
    return params ? self.layer(QTensor{x, *params}, output) : self.layer(x, output);
  }));
}

bool can_append_post_op(const std::string& layer_dtype,
                        const std::vector<std::string>& existing_ops, const std::string& op) {
  std::vector<PostOpKind> existing;
  for (const std::string& existing_op : existing_ops) {
    const std::optional<PostOpKind> kind = get_post_op_kind(existing_op);
    require(kind.has_value(), "post_ops cannot contain ", existing_op);
    existing.push_back(*kind);
  }
  const std::optional<PostOpKind> next = get_post_op_kind(op);
  return next && std::ranges::any_of(
                     std::array{DType::float32, DType::uint8, DType::int8}, [&](DType dtype) {
                       return to_string(dtype) == layer_dtype && can_append(dtype, existing, *next);
                     });
}

}  // namespace

// `params` is None for a plain array.
void bind_layers(py::module_& module) {
  py::class_<BoundLayer>(module, "Layer", py::module_local());
  bind_block_quantization(module);
  module.def("call_layer", call_layer);
  module.def("can_append_post_op", can_append_post_op);

  module.def("linear", [](py::handle weight, OptionalParams params, py::handle bias) {
    return make_bound_layer(weight, params, bias,
                            [](const auto& w, const Tensor& b) { return Linear(w, b); });
  });

  module.def("conv2d", [](py::handle weight, OptionalParams params, py::handle bias,
                          py::handle stride, py::handle padding, py::handle dilation,
                          int64_t groups) {
    const ConvOptions options = {parse_pair(stride, "stride"), parse_padding(padding),
                                 parse_pair(dilation, "dilation"), groups};
    return make_bound_layer(weight, params, bias,
                            [&](const auto& w, const Tensor& b) { return Conv2d(w, b, options); });
  });

  module.def("matmul_int", [](py::handle a_data, const QParams& a_params, py::handle b_data,
                              const QParams& b_params) {
    const Input a(a_data, "a"), b(b_data, "b");
    const double depth = a.rank() ? std::max<int64_t>(a.dim(-1), 1) : 1;
    const double work = b.size() * (1 + a.size() / depth / kMultiplyAddsPerElement) + a.size();
    return to_numpy(run_releasing_gil(
        work, [&] { return matmul_int(QTensor{a, a_params}, QTensor{b, b_params}); }));
  });

  module.def("requantize",
             [](py::handle acc_array, const QParams& a_params, const QParams& b_params,
                OptionalParams out_params, py::handle row_offsets, py::handle col_offsets,
                py::handle bias_array, int64_t groups, bool relu, py::handle out_array) {
               const Input acc(acc_array, "acc"), rows(row_offsets, "row_offsets"),
                   columns(col_offsets, "col_offsets"), bias(bias_array, "bias");
               const Output out(out_array);
               return out.make_result(run_releasing_gil(acc.size(), [&] {
                 return requantize(acc, a_params, b_params, out_params,
                                   {rows, columns, bias, groups, relu}, out);
               }));
             });
}

}  // namespace qops::python
