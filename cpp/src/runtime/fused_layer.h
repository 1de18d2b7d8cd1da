// The attributes and the layer implementation that the Conv, Linear and MatMul nodes share.
#pragma once

#include "ops/layer/layer_plan.h"
#include "ops/layer/weight_scales.h"
#include "runtime/operator.h"

namespace qops {

// The attributes that FusedLayer reads:
//
//   weight, bias, w_scale, w_zero_point  8-bit weights without a scale give int32 sums
//   floored_bias                         see EpilogueFactory::set_floored_bias
//   x_scale, x_zero_point                without them, `dynamic` is "tensor" or "row"
//   y_scale, y_zero_point, min, max      the result is float32 without the first two
//   post_ops                             Clip, Add, QAdd, Lookup and activations, applied in order
//   residual_first                       whether input 1 is the operand a of the QAdd
AttributeSchemas make_layer_attributes();

// Empty if the operator `op` cannot be a post-op.
std::optional<PostOpKind> get_post_op_kind(const std::string& op);

// PREFIX_scale and PREFIX_zero_point along `axis`, with the scales made positive.
struct WeightParams {
  WeightParams(const Attributes& attributes, const std::string& prefix, int axis);

  ScaleSigns signs;
  QParams params;
};

// A layer and its post-ops. Nodes with the same weight, zero points and window share PackedWeights.
class FusedLayer {
 public:
  // `weight` is a view of the attribute, with rank 2 or 4.
  FusedLayer(const Attributes& attributes, const Tensor& weight, const ConvOptions& options = {});
  FusedLayer(const FusedLayer&) = delete;

  const ConvGeometry& geometry() const { return definition_.weights->geometry(); }
  OpResult run(const Tensor& x, const LayerCall& call) const;

 private:
  LayerDefinition definition_;
  OutputFormat output_;
  PostOpList post_ops_;
  LayerPlan plan_;
};

void set_result(OpContext& context, OpResult result);

// Converts a padding mask of any dtype to contiguous bool. Undefined if `mask` is undefined.
Tensor make_token_mask(const Tensor& mask);

}  // namespace qops
