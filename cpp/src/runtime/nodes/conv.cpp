// Conv and ConvTranspose. A 1-D node runs as a 2-D one with a height of 1.
#include "ops/layer/conv_transpose.h"
#include "runtime/fused_layer.h"

namespace qops {
namespace {

AttributeSchemas make_conv_attributes() {
  return {attribute::integer_list("kernel_shape"),
          attribute::integer_list("strides"),
          attribute::integer_list("dilations"),
          attribute::integer_list("pads"),
          attribute::choice("auto_pad", {"none", "same_upper", "same_lower"}),
          attribute::integer("group", 1)};
}

struct ConvAttributes {
  explicit ConvAttributes(const Attributes& attributes)
      : auto_pad(attributes.get_choice<AutoPad>("auto_pad")) {
    const Tensor& weight = attributes.get_tensor("weight");
    require(weight.rank() == 3 || weight.rank() == 4,
            "only 1-D and 2-D convolutions are supported, not weights of shape ", weight.shape());
    is_1d = weight.rank() == 3;
    const Dims kernel = {weight.shape().begin() + 2, weight.shape().end()};
    const Dims declared_kernel = attributes.get_dims("kernel_shape");
    require(declared_kernel.empty() || declared_kernel == kernel, "kernel_shape ", declared_kernel,
            " disagrees with weights of shape ", weight.shape());
    options.stride = read_axis_values(attributes, "strides", 1);
    options.dilation = read_axis_values(attributes, "dilations", 1);
    options.groups = attributes.get_integer("group");
    const Dims pads = auto_pad == AutoPad::none ? attributes.get_dims("pads") : Dims();
    if (pads.empty()) return;
    require(pads.size() == 2 * kernel.size(), "pads must have ", 2 * kernel.size(), " values, not ",
            pads);
    options.padding = is_1d ? ConvPadding{0, pads[0], 0, pads[1]}
                            : ConvPadding{pads[0], pads[1], pads[2], pads[3]};
  }

  // Reads a list with one value for each spatial axis.
  std::array<int64_t, 2> read_axis_values(const Attributes& attributes, const char* name,
                                          int64_t default_value) const {
    const Dims values = attributes.get_dims(name);
    if (values.empty()) return {default_value, default_value};
    require(values.size() == (is_1d ? 1 : 2), name,
            " must have one value for each spatial axis, not ", values);
    return {is_1d ? default_value : values[0], values.back()};
  }

  Tensor view_as_2d(const Tensor& x) const {
    require(x.rank() == (is_1d ? 3 : 4), "the input must have ", is_1d ? 3 : 4,
            " dimensions, not shape ", x.shape());
    return is_1d ? x.unsqueezed(2) : x;
  }

  void set_output(OpContext& context, OpResult result) const {
    if (is_1d) result.y = result.y.selected(-2, 0);
    set_result(context, std::move(result));
  }

  AutoPad auto_pad;
  bool is_1d;
  ConvOptions options;
};

Operator create_conv(const Attributes& attributes) {
  const ConvAttributes conv(attributes);
  const auto layer = std::make_shared<const FusedLayer>(
      attributes, conv.view_as_2d(attributes.get_tensor("weight")), conv.options);
  return [conv, layer](OpContext& context) {
    const Tensor x = conv.view_as_2d(context.get_input(0));
    LayerCall call = {.residual = context.get_optional_input(1)};
    if (conv.auto_pad != AutoPad::none) {
      const auto& axes = layer->geometry().axes;
      const auto [top, bottom] = axes[0].resolve_padding(x.dim(2), conv.auto_pad, {});
      const auto [left, right] = axes[1].resolve_padding(x.dim(3), conv.auto_pad, {});
      call.padding = {top, left, bottom, right};
    }
    if (conv.is_1d && call.residual.rank() > 0) call.residual = call.residual.unsqueezed(-2);
    conv.set_output(context, layer->run(x, call));
  };
}

const Registration kConv({.name = "Conv",
                          .inputs = {"x", "residual?"},
                          .attributes = make_layer_attributes() + make_conv_attributes(),
                          .traits = {Trait::layer, Trait::compute_bound},
                          .rank_rule = RankRule::weight,
                          .min_rank = 1},
                         create_conv);

Operator create_conv_transpose(const Attributes& attributes) {
  const ConvAttributes conv(attributes);
  const auto layer =
      std::make_shared<const ConvTranspose>(conv.view_as_2d(attributes.get_tensor("weight")),
                                            attributes.get_optional_tensor("bias"), conv.options);
  const auto output_padding = conv.read_axis_values(attributes, "output_padding", 0);
  const auto output_shape = conv.read_axis_values(attributes, "output_shape", -1);
  for (int64_t padding : output_padding)
    require(padding >= 0, "output_padding must not be negative, not ", padding);
  return [conv, layer, output_padding, output_shape](OpContext& context) {
    const Tensor x = conv.view_as_2d(context.get_input(0));
    std::array<int64_t, 2> origin, extents;
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t full_extent =
          add_sizes(layer->compute_full_extent(axis, x.dim(2 + axis)), output_padding[axis]);
      origin[axis] = conv.options.padding[axis];
      extents[axis] = full_extent - origin[axis] - conv.options.padding[2 + axis];
      if (output_shape[axis] >= 0 || conv.auto_pad != AutoPad::none) {
        extents[axis] = output_shape[axis] >= 0 ? output_shape[axis]
                                                : x.dim(2 + axis) * conv.options.stride[axis];
        origin[axis] =
            split_padding(std::max<int64_t>(full_extent - extents[axis], 0), conv.auto_pad).before;
      }
    }
    conv.set_output(context, layer->run(x, origin, extents));
  };
}

const Registration kConvTranspose(
    {.name = "ConvTranspose",
     .inputs = {"x"},
     .attributes = make_conv_attributes() +
                   AttributeSchemas{attribute::required("weight", AttributeType::tensor),
                                    attribute::optional("bias", AttributeType::tensor),
                                    attribute::integer_list("output_padding"),
                                    attribute::integer_list("output_shape")},
     .traits = {Trait::compute_bound},
     .rank_rule = RankRule::first_input},
    create_conv_transpose);

}  // namespace
}  // namespace qops
