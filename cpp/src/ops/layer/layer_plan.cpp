#include "ops/layer/layer_plan.h"

#include <cstring>

#include "ops/arguments.h"
#include "ops/depthwise/planar.h"
#include "ops/gemm/matrix_algorithm.h"
#include "ops/movement/copy.h"
#include "ops/quantize/quantize.h"

namespace qops {
namespace {

EpilogueFactory make_epilogue_factory(const PackedWeights& weights, const QParams* params,
                                      const Tensor& bias, Overflow overflow) {
  const int64_t column_count = weights.geometry().output_channels;
  if (params)
    return {column_count, bias, *params, weights.column_sums(), weights.layout().lhs_offset,
            overflow};
  EpilogueFactory factory(column_count, bias);
  if (bias) require_dtype(bias, DType::float32, "a float layer's bias");
  return factory;
}

Tensor repeat_channels(const Tensor& x, int64_t repeat_count) {
  Tensor repeated = Tensor::empty_channels_last(
      x.dtype(), {x.dim(0), x.dim(1) * repeat_count, x.dim(2), x.dim(3)});
  for (int64_t i = 0; i < repeat_count; ++i) copy(repeated.sliced(1, i, x.dim(1), repeat_count), x);
  return repeated;
}

// Converts parameters along a leading axis of `shape` to one entry per row.
QParams broadcast_to_rows(const QParams& params, const Dims& shape) {
  int64_t row_count = 1, rows_per_entry = 1;
  for (int axis = 0; axis + 1 < shape.size(); ++axis) {
    row_count *= shape[axis];
    if (axis > normalize_axis(*params.axis(), shape.size())) rows_per_entry *= shape[axis];
  }
  if (row_count == params.count()) return params;
  std::vector<float> scales(row_count);
  std::vector<int64_t> zero_points(row_count);
  for (int64_t row = 0; row < row_count; ++row) {
    scales[row] = params.scale(row / rows_per_entry % params.count());
    zero_points[row] = params.zero_point(row / rows_per_entry % params.count());
  }
  return QParams(std::move(scales), zero_points, params.dtype(), 0);
}

bool fits_add_epilogue(const QuantizedAdd& add) {
  const BinaryFormat& format = add.format;
  return format.a == DType::uint8 && format.b == DType::uint8 && format.out == DType::uint8 &&
         !add.params.needs_float64;
}

void zero_skipped_rows(const OutputView& output, int64_t row_count,
                       const std::vector<int64_t>& row_indices) {
  int64_t next_row = 0;
  const auto zero_rows_until = [&](int64_t end) {
    std::memset(output.data + next_row * output.row_stride_bytes, 0,
                (end - next_row) * output.row_stride_bytes);
    next_row = end + 1;
  };
  for (int64_t row : row_indices) zero_rows_until(row);
  zero_rows_until(row_count);
}

}  // namespace

LayerDefinition::LayerDefinition(std::shared_ptr<const PackedWeights> packed,
                                 const QParams* weight_params, const Tensor& bias,
                                 const ConvPadding& padding, Overflow overflow)
    : weights(std::move(packed)),
      epilogues(make_epilogue_factory(*weights, weight_params, bias, overflow)),
      padding(padding) {}

LayerPlan::LayerPlan(const LayerDefinition& layer, InputFormat input, OutputFormat output,
                     const PostOpList* post_ops)
    : layer_(layer),
      weights_(*layer.weights),
      input_(std::move(input)),
      output_(std::move(output)),
      epilogue_format_(output_),
      post_ops_(post_ops) {
  validate_clamp(output_.clamp);
  if (output_.params) require_per_tensor(*output_.params, "out_params");
  if (post_ops) move_post_ops_into_epilogue();
  if (!layer.is_quantized()) {
    require<TypeError>(!input_.params,
                       "x must be float32 for a layer with float or block-quantized weights");
    require<TypeError>(output_.dtype == DType::float32,
                       "a layer with float weights has a float32 result, not ", output_.dtype);
    static_epilogue_ = layer.epilogues.make_epilogue(1, 0, epilogue_format_);
  } else if (has_row_params() || !input_.params) {
    // This call also rejects an int32 bias, which needs one static input scale.
    PreparedEpilogue per_row_epilogue = layer.epilogues.make_per_row_epilogue(epilogue_format_);
    if (has_row_params() && weights_.is_linear()) static_epilogue_ = std::move(per_row_epilogue);
  } else {
    static_epilogue_ = layer.epilogues.make_epilogue(
        input_.params->scale(), get_unsigned_zero_point(*input_.params), epilogue_format_);
  }

  if (static_epilogue_ && static_epilogue_->epilogue.kind == EpilogueKind::requantize &&
      weights_.matrix() && !remaining_post_ops_.empty()) {
    const PostOp& op = remaining_post_ops_.front();
    const QuantizedAdd& add = op.quantized_add;
    if (op.kind != PostOpKind::quantized_add || !fits_add_epilogue(add)) return;
    Epilogue& epilogue = static_epilogue_->epilogue;
    epilogue.kind = EpilogueKind::requantize_add;
    epilogue.add = {add.params,
                    add.residual_first,
                    {0, uint8_t(add.format.bounds.min), uint8_t(add.format.bounds.max)}};
    epilogue_adds_residual_ = true;
    remaining_post_ops_ = remaining_post_ops_.subspan(1);
  }
}

// The float32 epilogue adds a residual and then clamps, so it absorbs those leading post-ops.
void LayerPlan::move_post_ops_into_epilogue() {
  std::span<const PostOp>& ops = remaining_post_ops_ = post_ops_->ops();
  if (!output_.clamp.is_open()) return;
  if (!ops.empty() && ops.front().kind == PostOpKind::add) {
    epilogue_adds_residual_ = true;
    ops = ops.subspan(1);
  }
  if (!ops.empty() && ops.front().kind == PostOpKind::clamp) {
    epilogue_format_.clamp = ops.front().clamp;
    ops = ops.subspan(1);
  }
}

Dims LayerPlan::compute_output_shape(const Tensor& x,
                                     const std::optional<ConvPadding>& padding) const {
  const ConvGeometry& geometry = weights_.geometry();
  const QParams* params = input_.params ? &*input_.params : nullptr;
  if (!params || params->axis() || x.dtype() != DType::float32)
    require_dtype(x, params ? params->dtype() : DType::float32, "x");
  Dims shape = x.shape();
  if (params && params->axis()) {
    validate_params(*params, shape, "x");
    const int axis = normalize_axis(*params->axis(), x.rank());
    require(weights_.is_linear() ? axis != x.rank() - 1 : axis == 0,
            "x may have a scale for each row or image, but not along axis ", *params->axis());
  }
  if (weights_.is_linear()) {
    require(x.rank() >= 1 && x.dim(-1) == geometry.input_channels, "x must have shape [..., ",
            geometry.input_channels, "], not ", shape);
    shape.back() = geometry.output_channels;
    return shape;
  }
  require(x.rank() == 4 && x.dim(1) == geometry.input_channels, "x must have shape [N, ",
          geometry.input_channels, ", H, W], not ", shape);
  shape[1] = geometry.output_channels;
  const ConvPadding& pads = padding ? *padding : layer_.padding;
  for (int axis = 0; axis < 2; ++axis) {
    shape[2 + axis] =
        geometry.axes[axis].get_output_extent(x.dim(2 + axis), {pads[axis], pads[2 + axis]});
    require(shape[2 + axis] > 0, "x of shape ", x.shape(),
            " is smaller than the kernel, even with its padding");
  }
  return shape;
}

OpResult LayerPlan::run(const Tensor& x, const LayerCall& call) const {
  const Dims shape = compute_output_shape(x, call.padding);
  if (post_ops_ && post_ops_->residual_dtype()) {
    require_dtype(call.residual, *post_ops_->residual_dtype(), "residual");
    if (call.residual.shape() != shape) return run_unfused(x, call);
  } else {
    require(!call.residual, "residual is given, but post_ops has no add");
  }
  const bool is_linear = weights_.is_linear(), is_direct = prefers_direct_conv(x, shape, call);
  if (is_direct && post_ops_ && !post_ops_->ops().empty()) return run_unfused(x, call);
  const auto allocate_output = [&] {
    return (is_linear || is_direct ? Tensor::empty : Tensor::empty_channels_last)(
        post_ops_ ? post_ops_->output_dtype() : output_.dtype, shape);
  };
  OpResult result = {call.out ? call.out : allocate_output()};
  if (result.y.size() == 0) return result;
  const ConvGeometry& geometry = weights_.geometry();
  result.multiply_adds = geometry.depth() * (call.row_indices ? std::ssize(*call.row_indices) *
                                                                    geometry.output_channels
                                                              : result.y.size());
  const ConvPadding& padding = call.padding ? *call.padding : layer_.padding;
  const bool writes_in_place =
      !call.out || (is_linear ? call.out.is_contiguous() : call.out.is_channels_last());
  if (!writes_in_place && !post_ops_ && try_run_planar(call.out, x, padding)) {
    result.kernel = "planar depthwise";
    return result;
  }
  if (is_direct) {
    weights_.direct_conv()->run(result.y, x, padding[0], padding[1], layer_.epilogues.float_bias(),
                                output_.clamp);
    result.kernel = "float direct";
    return result;
  }
  const Tensor temporary = writes_in_place ? Tensor() : allocate_output();
  const Tensor residual =
      call.residual ? (is_linear ? make_contiguous : make_channels_last)(call.residual) : Tensor();
  LayerArguments arguments = make_arguments(writes_in_place ? result.y : temporary, residual);
  arguments.pad_top = padding[0];
  arguments.pad_left = padding[1];
  result.kernel = is_linear ? run_linear(x, arguments, call) : run_convolution(x, arguments);
  if (!writes_in_place) copy(call.out, temporary);
  return result;
}

bool LayerPlan::prefers_direct_conv(const Tensor& x, const Dims& output_shape,
                                    const LayerCall& call) const {
  // The depthwise algorithm fills its vectors too, and applies post-ops while blocks are in cache.
  const bool has_post_ops = post_ops_ && !post_ops_->ops().empty();
  if (!weights_.matrix() && (has_post_ops || (call.out && !call.out.is_contiguous()))) return false;
  return weights_.direct_conv() && weights_.direct_conv()->is_profitable(x, output_shape);
}

OpResult LayerPlan::run_unfused(const Tensor& x, LayerCall call) const {
  const Tensor residual = std::exchange(call.residual, {});
  OpResult result = LayerPlan(layer_, input_, output_).run(x, call);
  for (const PostOp& op : post_ops_->ops()) result.y = op.apply(result.y, residual);
  return result;
}

bool LayerPlan::try_run_planar(const Tensor& out, const Tensor& x,
                               const ConvPadding& padding) const {
  const auto& axes = weights_.geometry().axes;
  if (!weights_.planar_weights() || !supports_planar_depthwise(axes, padding)) return false;
  for (const Tensor* image : {&out, &x}) {
    if (image->dim(3) > 1 && image->stride(3) != 1) return false;
  }
  run_planar_depthwise(out, x, weights_.planar_weights().data<float>(),
                       layer_.epilogues.float_bias(), static_cast<int>(axes[0].kernel),
                       static_cast<int>(axes[0].stride), output_.clamp);
  return true;
}

LayerArguments LayerPlan::make_arguments(const Tensor& y, const Tensor& residual) const {
  const int64_t channel_count = weights_.geometry().output_channels;
  LayerArguments arguments;
  if (weights_.is_linear()) {
    arguments.output_height = y.size() / channel_count;
  } else {
    arguments.image_count = y.dim(0);
    arguments.output_height = y.dim(2);
    arguments.output_width = y.dim(3);
  }
  arguments.output_item_size = y.item_size();
  const int64_t row_stride_bytes = channel_count * y.item_size();
  arguments.output = {y.data(), row_stride_bytes, nullptr, row_stride_bytes};
  (epilogue_adds_residual_ ? arguments.output.residual : arguments.post_op_residual) =
      residual.data();
  arguments.post_ops = remaining_post_ops_;
  if (static_epilogue_) arguments.epilogue = static_epilogue_->epilogue;
  return arguments;
}

const char* LayerPlan::run_linear(const Tensor& x, LayerArguments& arguments,
                                  const LayerCall& call) const {
  const Tensor rows = flatten_to_rows(x);
  MatrixLhs& lhs = arguments.matrix;
  lhs = {rows.data(),
         rows.stride(0) * rows.item_size(),
         {0, rows.dim(1)},
         get_sign_xor_mask(x.dtype())};
  const bool is_float_input = x.dtype() == DType::float32;
  std::optional<QParams> row_params;
  PreparedEpilogue dynamic_epilogue;
  if (has_row_params() && is_float_input) {
    lhs.quantization = LhsQuantization::dynamic_per_row;
  } else if (has_row_params()) {
    lhs.row_params = &row_params.emplace(broadcast_to_rows(*input_.params, x.shape()));
  } else if (layer_.is_quantized()) {
    const DynamicParams params =
        input_.params
            ? DynamicParams{input_.params->scale(), get_unsigned_zero_point(*input_.params)}
            : choose_dynamic_params(compute_value_range(rows));
    if (is_float_input) lhs.quantization = LhsQuantization::per_tensor;
    lhs.scale = params.scale;
    lhs.zero_point = params.zero_point;
    if (!static_epilogue_) {
      dynamic_epilogue =
          layer_.epilogues.make_epilogue(params.scale, params.zero_point, epilogue_format_);
      arguments.epilogue = dynamic_epilogue.epilogue;
    }
  }
  if (call.row_indices) {
    require(output_.dtype == DType::float32, "token_mask needs a float32 result, not ",
            output_.dtype);
    zero_skipped_rows(arguments.output, arguments.output_height, *call.row_indices);
    lhs.row_indices = arguments.output.row_indices = call.row_indices->data();
    arguments.output_height = std::ssize(*call.row_indices);
  }
  if (!weights_.matrix()) return run_algorithm(weights_.choose_algorithm(arguments), arguments);
  return run_algorithm(MatrixAlgorithm(*weights_.matrix()), arguments);
}

const char* LayerPlan::run_convolution(const Tensor& x, LayerArguments& arguments) const {
  if (!layer_.is_quantized()) return run_images(x, arguments);
  const auto run_quantized = [&](const Tensor& images, int64_t params_index,
                                 LayerArguments& call_arguments) {
    const DynamicParams params =
        input_.params ? DynamicParams{input_.params->scale(params_index),
                                      get_unsigned_zero_point(*input_.params, params_index)}
                      : choose_dynamic_params(compute_value_range(images));
    PreparedEpilogue dynamic_epilogue;
    if (!static_epilogue_) {
      dynamic_epilogue =
          layer_.epilogues.make_epilogue(params.scale, params.zero_point, epilogue_format_);
      call_arguments.epilogue = dynamic_epilogue.epilogue;
    }
    Image& image = call_arguments.image;
    image.sign_xor_mask = get_sign_xor_mask(images.dtype());
    image.padding_value = static_cast<uint8_t>(params.zero_point ^ image.sign_xor_mask);
    return images.dtype() == DType::float32
               ? run_images(quantize_dynamic(images, params), call_arguments)
               : run_images(images, call_arguments);
  };
  if (!has_row_params()) return run_quantized(x, 0, arguments);
  const char* kernel = "";
  arguments.image_count = 1;
  for (int64_t index = 0; index < x.dim(0); ++index) {
    LayerArguments image_arguments = arguments;
    const int64_t first_pixel = index * arguments.pixel_count();
    image_arguments.output = arguments.output.skip_rows(first_pixel);
    if (arguments.post_op_residual)
      image_arguments.post_op_residual += first_pixel * arguments.output.row_stride_bytes;
    kernel = run_quantized(x.sliced(0, index, 1), index, image_arguments);
  }
  return kernel;
}

const char* LayerPlan::run_images(const Tensor& x, LayerArguments& arguments) const {
  const ConvGeometry& geometry = weights_.geometry();
  const int64_t repeat_count =
      weights_.matrix() ? 1 : geometry.output_channels / geometry.input_channels;
  const Tensor converted = repeat_count > 1                   ? repeat_channels(x, repeat_count)
                           : x.dim(1) > 1 && x.stride(1) != 1 ? make_channels_last(x)
                                                              : Tensor();
  const Tensor& images = converted ? converted : x;
  const int64_t item_size = x.item_size();
  Image& image = arguments.image;
  // The pixels of a pointwise convolution are the rows of a matrix, so a block may span images.
  if (geometry.axes == std::array<WindowAxis, 2>{} && geometry.group_count == 1 &&
      !arguments.pad_top && !arguments.pad_left && arguments.output_height == x.dim(2) &&
      arguments.output_width == x.dim(3) && images.is_channels_last()) {
    arguments.matrix = {.data = images.data(),
                        .row_stride_bytes = geometry.input_channels * item_size,
                        .k = {0, geometry.input_channels},
                        .sign_xor_mask = image.sign_xor_mask,
                        .zero_point = image.unsigned_zero_point()};
    arguments.output_height = arguments.pixel_count();
    arguments.output_width = arguments.image_count = 1;
    return run_algorithm(MatrixAlgorithm(*weights_.matrix()), arguments);
  }
  image = {images.data(),
           x.dim(2),
           x.dim(3),
           images.stride(2) * item_size,
           images.stride(3) * item_size,
           image.sign_xor_mask,
           image.padding_value};
  arguments.image_stride_bytes = images.stride(0) * item_size;
  return run_algorithm(weights_.choose_algorithm(arguments), arguments);
}

}  // namespace qops
