// F(4x4, 3x3) Winograd convolution: exact in int16, or rounded in float32.
//
//   WinogradTile     4 x 4 output pixels, computed from 36 products of transformed operands
//   WinogradBlock    the tiles that are transformed together, and their workspace
//   WinogradKernels  the input transform and the product, for one operand type on one target
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/image.h"

namespace qops {

struct WinogradTile {
  static constexpr int kOutputSize = 4, kInputSize = 6, kProductCount = kInputSize * kInputSize;

  const std::byte* image_data;
  // The input position of the first tap.
  int64_t top, left;
  // The index of the first output pixel, and the part of the tile that is inside the output.
  int64_t first_pixel;
  int height, width;
};

struct WinogradBlock {
  // Image::data is ignored.
  Image image;
  int64_t channel_count, output_width;
  const WinogradTile* tiles;
  int64_t tile_count;
  // One input pixel whose bytes are Image::padding_value.
  const std::byte* padding_pixel;
  // Transformed inputs, as [channel slice][product][tile][channel]. Integers have one slice.
  std::byte* inputs;
  int64_t input_product_stride_bytes;
  const int64_t* input_tile_offsets;
  // One panel's accumulators, as [product][tile][nr].
  std::byte* accumulators;
  int64_t accumulator_product_stride_bytes;
  // Integers only: each output channel's sum of weights.
  const int32_t* column_sums;
  // Floats only: whether the panels hold float16.
  bool has_float16_weights;
};

struct WinogradKernels {
  GemmLayout layout;
  void (*transform_inputs)(const WinogradBlock& block);
  // `output` addresses pixel 0 of the whole result.
  void (*multiply)(const WinogradBlock& block, const PackedRhs& weights, const Epilogue& epilogue,
                   const OutputView& output);
};

// Multiplies by transformed weights, packed as [panel][product][K group][column].
struct IntegerWinograd : WinogradKernels {
  // The sums are known modulo 2^26, so each channel's sum of abs(weight) must be below this.
  static constexpr int64_t kWeightSumLimit = (1 << 25) / 128;

  // `source` has nine segments, one per tap. `scratch` holds them as one untransformed panel.
  void (*pack_weights)(const PanelSource& source, std::byte* scratch, std::byte* panel);
};

// Multiplies by the GEMM's panels, [panel][tap][channel][column], which it transforms as it reads.
struct FloatWinograd : WinogradKernels {
  // Each slice of this many input channels is summed from zero, which limits the rounding error.
  static constexpr int kSliceChannels = 32;

  // Whether Winograd is accurate for `weights`. If not, the layer must use the direct product.
  bool (*accepts_weights)(const PackedRhs& weights, int64_t channel_count, bool is_float16);
  // Whether Winograd is accurate for the inputs of `tile`. If not, it must use the direct product.
  bool (*accepts_tile)(const WinogradBlock& block, const WinogradTile& tile);
};

QOPS_DOT_KERNEL_FAMILY(IntegerWinograd)
QOPS_KERNEL_FAMILY(FloatWinograd)

}  // namespace qops
