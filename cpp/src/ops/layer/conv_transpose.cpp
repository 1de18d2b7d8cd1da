#include "ops/layer/conv_transpose.h"

#include <numeric>

#include "ops/scaling.h"

namespace qops {

ConvTranspose::ConvTranspose(const Tensor& weight, const Tensor& bias, const ConvOptions& options)
    : options_(options) {
  require_dtype(weight, DType::float32, "weight");
  require(weight.rank() == 4 && weight.size() > 0,
          "weight must have shape [in, out / groups, h, w], not ", weight.shape());
  const int64_t groups = options.groups;
  input_channels_ = weight.dim(0);
  require(groups >= 1 && input_channels_ % groups == 0, "groups must divide the ", input_channels_,
          " input channels, and ", groups, " does not");
  validate_conv_options(options);
  output_channels_ = weight.dim(1) * groups;
  kernel_ = {weight.dim(2), weight.dim(3)};
  bias_ = bias ? clone(prepare_bias(bias, output_channels_)) : Tensor::scalar(0.0f);
  const Tensor conv_weight = reshape(
      reshape(weight, {groups, input_channels_ / groups, weight.dim(1), kernel_[0], kernel_[1]})
          .swapped(1, 2),
      {output_channels_, input_channels_ / groups, kernel_[0], kernel_[1]});
  if (prefers_subpixel_layer()) {
    subpixel_layer_.emplace(make_subpixel_layer(conv_weight));
    return;
  }
  ConvOptions phase_options = {.groups = groups};
  std::array<int64_t, 2> tap_stride;
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t divisor = std::gcd(options.stride[axis], options.dilation[axis]);
    tap_stride[axis] = options.stride[axis] / divisor;
    phase_options.dilation[axis] = options.dilation[axis] / divisor;
  }
  for (const PhaseTaps& vertical : list_phase_taps(0)) {
    for (const PhaseTaps& horizontal : list_phase_taps(1)) {
      const Tensor taps = conv_weight.sliced(2, vertical.last_tap, vertical.count, -tap_stride[0])
                              .sliced(3, horizontal.last_tap, horizontal.count, -tap_stride[1]);
      phases_.push_back(
          {{vertical, horizontal},
           LayerDefinition(std::make_shared<const PackedWeights>(taps, nullptr, phase_options),
                           nullptr, bias)});
    }
  }
}

std::vector<ConvTranspose::PhaseTaps> ConvTranspose::list_phase_taps(int axis) const {
  const int64_t stride = options_.stride[axis], dilation = options_.dilation[axis];
  const int64_t tap_stride = stride / std::gcd(stride, dilation);
  std::vector<PhaseTaps> phase_taps;
  for (int64_t first = 0; first < std::min(tap_stride, kernel_[axis]); ++first) {
    const int64_t count = ceil_div(kernel_[axis] - first, tap_stride),
                  last_tap = first + (count - 1) * tap_stride;
    phase_taps.push_back(
        {first * dilation % stride, count, last_tap, last_tap * dilation / stride});
  }
  return phase_taps;
}

// All phases must have equal windows. The layer computes up to one more position along each axis,
// which is profitable only in 1-D, where its output needs no copy, or if one phase cannot fill a
// GEMM panel.
bool ConvTranspose::prefers_subpixel_layer() const {
  constexpr int64_t kMinPhaseChannels = 32;
  return options_.groups == 1 && options_.dilation == std::array<int64_t, 2>{1, 1} &&
         kernel_[0] % options_.stride[0] == 0 && kernel_[1] % options_.stride[1] == 0 &&
         (kernel_[0] == 1 || output_channels_ < kMinPhaseChannels);
}

LayerDefinition ConvTranspose::make_subpixel_layer(const Tensor& conv_weight) const {
  const auto [stride_y, stride_x] = options_.stride;
  const int64_t height = kernel_[0] / stride_y, width = kernel_[1] / stride_x;
  const int64_t column_count = stride_y * stride_x * output_channels_;
  const Tensor taps =
      reshape(conv_weight, {output_channels_, input_channels_, height, stride_y, width, stride_x})
          .sliced(2, height - 1, height, -1)
          .sliced(4, width - 1, width, -1)
          .permuted({3, 5, 0, 1, 2, 4});
  return {std::make_shared<const PackedWeights>(
              reshape(taps, {column_count, input_channels_, height, width}), nullptr),
          nullptr,
          reshape(bias_.broadcast_to({stride_y * stride_x, output_channels_}), {column_count})};
}

OpResult ConvTranspose::run_subpixel_layer(const Tensor& x, std::array<int64_t, 2> origin,
                                           std::array<int64_t, 2> extents) const {
  const std::array<int64_t, 2>& stride = options_.stride;
  std::array<int64_t, 2> counts;
  ConvPadding padding;
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t lag = kernel_[axis] / stride[axis] - 1;
    counts[axis] = ceil_div(add_sizes(origin[axis] % stride[axis], extents[axis]), stride[axis]);
    // Negative padding crops.
    padding[axis] = lag - origin[axis] / stride[axis];
    padding[2 + axis] = counts[axis] + lag - x.dim(2 + axis) - padding[axis];
  }
  OpResult result = LayerPlan(*subpixel_layer_, {}, {}).run(x, {.padding = padding});
  const Tensor phases =
      reshape(result.y, {x.dim(0), stride[0], stride[1], output_channels_, counts[0], counts[1]});
  const int64_t height = counts[0] * stride[0], width = counts[1] * stride[1];
  const Tensor uncropped = result.y.is_channels_last()
                               ? reshape(phases.permuted({0, 4, 1, 5, 2, 3}),
                                         {x.dim(0), height, width, output_channels_})
                                     .permuted({0, 3, 1, 2})
                               : reshape(phases.permuted({0, 3, 4, 1, 5, 2}),
                                         {x.dim(0), output_channels_, height, width});
  result.y = uncropped.sliced(2, origin[0] % stride[0], extents[0])
                 .sliced(3, origin[1] % stride[1], extents[1]);
  return result;
}

int64_t ConvTranspose::compute_full_extent(int axis, int64_t input_extent) const {
  return add_sizes(multiply_sizes(input_extent - 1, options_.stride[axis]),
                   (kernel_[axis] - 1) * options_.dilation[axis] + 1);
}

OpResult ConvTranspose::run(const Tensor& x, std::array<int64_t, 2> origin,
                            std::array<int64_t, 2> extents) const {
  require_dtype(x, DType::float32, "x");
  require(x.rank() == 4 && x.dim(1) == input_channels_, "x must have shape [N, ", input_channels_,
          ", H, W], not ", x.shape());
  if (subpixel_layer_ && x.dim(0) > 0 && extents[0] > 0 && extents[1] > 0)
    return run_subpixel_layer(x, origin, extents);
  OpResult result = {Tensor::empty_channels_last(
                         DType::float32, {x.dim(0), output_channels_, extents[0], extents[1]}),
                     "float gemm"};
  if (result.y.size() == 0) return result;
  if (std::ssize(phases_) < options_.stride[0] * options_.stride[1])
    copy(result.y, bias_.unsqueezed(-1).unsqueezed(-1));
  const Tensor images = make_channels_last(x);
  for (const Phase& phase : phases_) {
    LayerCall call = {result.y, ConvPadding{}};
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t stride = options_.stride[axis];
      const PhaseTaps& taps = phase.taps[axis];
      const int64_t first = ((taps.residue - origin[axis]) % stride + stride) % stride;
      const int64_t count = std::max<int64_t>(ceil_div(extents[axis] - first, stride), 0);
      call.out = call.out.sliced(2 + axis, first, count, stride);
      // Negative padding crops.
      const int64_t leading_padding =
          taps.input_lag - (origin[axis] + first - taps.residue) / stride;
      (*call.padding)[axis] = leading_padding;
      (*call.padding)[2 + axis] = phase.layer.weights->geometry().axes[axis].get_input_span(count) -
                                  x.dim(2 + axis) - leading_padding;
    }
    if (call.out.size() > 0)
      result.multiply_adds += LayerPlan(phase.layer, {}, {}).run(images, call).multiply_adds;
  }
  return result;
}

}  // namespace qops
