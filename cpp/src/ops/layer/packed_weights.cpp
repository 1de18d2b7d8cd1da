#include "ops/layer/packed_weights.h"

#include "ops/arguments.h"
#include "ops/block_quant/block_algorithm.h"
#include "ops/depthwise/depthwise.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/conv_algorithm.h"
#include "ops/movement/copy.h"
#include "ops/winograd/winograd.h"

namespace qops {
namespace {

// Keeps the product of a window parameter and an extent well inside int64.
constexpr int64_t kMaxWindowParameter = 1 << 24;

void validate_range(std::span<const int64_t> values, int64_t min, const char* name) {
  for (int64_t value : values) {
    require(value >= min && value <= kMaxWindowParameter, name, " must be from ", min, " to ",
            kMaxWindowParameter, ", not ", value);
  }
}

ConvGeometry make_geometry(const Tensor& weight, const ConvOptions& options) {
  if (weight.rank() == 2) return {weight.dim(0), weight.dim(1), 1, {}};
  validate_conv_options(options);
  validate_range(std::array{weight.dim(2), weight.dim(3)}, 1, "weight's height and width");
  require(options.groups >= 1 && weight.dim(0) % options.groups == 0 &&
              options.groups <= std::max<int64_t>(weight.dim(0), 1),
          "groups must divide the ", weight.dim(0), " output channels, and ", options.groups,
          " does not");
  const auto make_axis = [&](int axis) {
    return WindowAxis{weight.dim(2 + axis), options.stride[axis], options.dilation[axis]};
  };
  return {
      weight.dim(0), weight.dim(1) * options.groups, options.groups, {make_axis(0), make_axis(1)}};
}

}  // namespace

void validate_conv_options(const ConvOptions& options) {
  validate_range(options.stride, 1, "stride");
  validate_range(options.dilation, 1, "dilation");
  validate_range(options.padding, 0, "padding");
}

PackedWeights::PackedWeights(const Tensor& weight, const QParams* params,
                             const ConvOptions& options)
    : is_linear_(weight.rank() == 2), geometry_(make_geometry(weight, options)) {
  RhsSource source = {weight};
  if (params) {
    validate_qtensor({weight, *params}, "weight");
    require(!params->axis() || normalize_axis(*params->axis(), weight.rank()) == 0,
            "weight must have one scale, or one for each output channel (axis=0)");
    require(geometry_.depth() <= kMaxQuantizedDepth, "weight has more than ", kMaxQuantizedDepth,
            " elements for each output");
    source.zero_points = make_rhs_zero_points(*params, geometry_.output_channels);
  } else if (weight.dtype() != DType::float16) {
    require_dtype(weight, DType::float32, "weight");
  }
  if (!params && !is_linear_ && DirectConv::supports(geometry_))
    direct_conv_ = std::make_unique<const DirectConv>(weight, geometry_);

  if (geometry_.group_count > 1 && geometry_.input_channels == geometry_.group_count) {
    // A depthwise weight is small, so its kernels have no float16 form.
    if (!params) source.values = cast(weight, DType::float32);
    PackedDepthwise packed = params ? pack_integer_depthwise(source, geometry_)
                                    : pack_float_depthwise(source.values, geometry_);
    algorithm_ = std::move(packed.algorithm);
    column_sums_ = packed.column_sums;
    layout_ = packed.layout;
    if (!params && geometry_.output_channels == geometry_.input_channels)
      planar_weights_ = clone(source.values);
    return;
  }
  matrix_ = pack_conv_matrix(source, geometry_);
  column_sums_ = matrix_->column_sums();
  layout_ = matrix_->layout();
  if (is_linear_) return;
  algorithm_ = make_conv_algorithm(*matrix_, geometry_);
  alternative_ = pack_winograd(source, geometry_, *matrix_);
}

PackedWeights::PackedWeights(std::shared_ptr<const BlockMatrix> matrix, bool quantizes_input)
    : is_linear_(true),
      geometry_{matrix->column_count(), matrix->format().depth, 1, {}},
      algorithm_(make_block_algorithm(matrix, quantizes_input)) {}

}  // namespace qops
