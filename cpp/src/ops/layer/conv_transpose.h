// Transposed convolution, as one ordinary convolution for each position within a stride (a phase),
// or as a single sub-pixel convolution whose output channels include the phase.
#pragma once

#include "ops/layer/layer_plan.h"

namespace qops {

class ConvTranspose {
 public:
  // float32 weight [in, out / groups, h, w]. The options' padding is not used.
  ConvTranspose(const Tensor& weight, const Tensor& bias, const ConvOptions& options);

  // The extent of the whole result along `axis`, before any is cropped.
  int64_t compute_full_extent(int axis, int64_t input_extent) const;

  // Returns the region of the uncropped result that starts at `origin` and has `extents`. Positions
  // outside the uncropped result hold the bias.
  OpResult run(const Tensor& x, std::array<int64_t, 2> origin,
               std::array<int64_t, 2> extents) const;

 private:
  // The taps along one axis that reach outputs at `residue` modulo the stride.
  struct PhaseTaps {
    int64_t residue, count;
    // The index of the last tap, and how many input positions before the output it reads.
    int64_t last_tap, input_lag;
  };
  struct Phase {
    std::array<PhaseTaps, 2> taps;
    LayerDefinition layer;
  };

  std::vector<PhaseTaps> list_phase_taps(int axis) const;
  bool prefers_subpixel_layer() const;
  // `conv_weight` is [out, in, h, w].
  LayerDefinition make_subpixel_layer(const Tensor& conv_weight) const;
  OpResult run_subpixel_layer(const Tensor& x, std::array<int64_t, 2> origin,
                              std::array<int64_t, 2> extents) const;

  ConvOptions options_;
  int64_t input_channels_, output_channels_;
  std::array<int64_t, 2> kernel_;
  Tensor bias_;
  // Exactly one of these is empty.
  std::vector<Phase> phases_;
  std::optional<LayerDefinition> subpixel_layer_;
};

}  // namespace qops
