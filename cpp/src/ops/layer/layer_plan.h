// Linear and convolution layers.
//
//   PackedWeights    the packed weights, which layers can share (packed_weights.h)
//   LayerDefinition  PackedWeights with one layer's scales, bias and padding
//   LayerPlan        a LayerDefinition with input and output formats and post-ops, ready to run
//   LayerCall        the optional operands of one call of a LayerPlan
//   Algorithm        GEMM, depthwise, Winograd or block-quantized (algorithm.h)
#pragma once

#include "ops/gemm/epilogue_factory.h"
#include "ops/layer/packed_weights.h"
#include "ops/op_result.h"

namespace qops {

// Top, left, bottom, right.
using ConvPadding = std::array<int64_t, 4>;

struct LayerDefinition {
  // `weight_params` is null for float32 weights, and otherwise has the zero points that `weights`
  // was packed with.
  LayerDefinition(std::shared_ptr<const PackedWeights> weights, const QParams* weight_params,
                  const Tensor& bias, const ConvPadding& padding = {},
                  Overflow overflow = Overflow::error);

  bool is_quantized() const { return epilogues.is_quantized(); }

  std::shared_ptr<const PackedWeights> weights;
  EpilogueFactory epilogues;
  ConvPadding padding;
};

// How the input of a quantized layer is, or is to be, quantized.
struct InputFormat {
  // Per tensor, or for an 8-bit input along axis 0 or along a Linear's rows.
  std::optional<QParams> params;
  // Without `params`: whether they are chosen for each row or image, or for the whole input.
  bool per_row = true;
};

struct LayerCall {
  // Any strides. If undefined, a convolution allocates a channels-last result, or a planar one for
  // DirectConv.
  Tensor out;
  // Replaces LayerDefinition::padding.
  std::optional<ConvPadding> padding;
  // For the add among the post-ops. It broadcasts with the result.
  Tensor residual;
  // For a Linear with a float32 result: the rows to compute, ascending. The others become zeros.
  const std::vector<int64_t>* row_indices = nullptr;
};

class LayerPlan {
 public:
  // `layer` and `post_ops`, which may be null, outlive this object.
  LayerPlan(const LayerDefinition& layer, InputFormat input, OutputFormat output,
            const PostOpList* post_ops = nullptr);

  // Validates `x`.
  Dims compute_output_shape(const Tensor& x, const std::optional<ConvPadding>& padding = {}) const;

  OpResult run(const Tensor& x, const LayerCall& call = {}) const;

 private:
  bool has_row_params() const {
    return layer_.is_quantized() &&
           (input_.params ? input_.params->axis().has_value() : input_.per_row);
  }
  void move_post_ops_into_epilogue();
  bool prefers_direct_conv(const Tensor& x, const Dims& output_shape, const LayerCall& call) const;
  OpResult run_unfused(const Tensor& x, LayerCall call) const;
  // Returns false, with nothing written, if the planar depthwise kernel does not apply.
  bool try_run_planar(const Tensor& out, const Tensor& x, const ConvPadding& padding) const;
  // `y` and `residual` are dense, with channels innermost.
  LayerArguments make_arguments(const Tensor& y, const Tensor& residual) const;
  // These return the name of the algorithm.
  const char* run_linear(const Tensor& x, LayerArguments& arguments, const LayerCall& call) const;
  const char* run_convolution(const Tensor& x, LayerArguments& arguments) const;
  const char* run_images(const Tensor& x, LayerArguments& arguments) const;

  const LayerDefinition& layer_;
  const PackedWeights& weights_;
  InputFormat input_;
  // The layer's own format, and that format with any clamp post-op that the epilogue computes.
  OutputFormat output_, epilogue_format_;
  const PostOpList* post_ops_;
  std::span<const PostOp> remaining_post_ops_;
  bool epilogue_adds_residual_ = false;
  // Empty if the epilogue depends on the input's values or on the image.
  std::optional<PreparedEpilogue> static_epilogue_;
};

}  // namespace qops
