// Matrix products and convolutions. A layer packs its weights once, is immutable, and may be
// called from any number of threads.
#pragma once

#include <array>

#include "qops/block_quantization.h"
#include "qops/quantization.h"

namespace qops {

// The exact int32 product of uint8 or int8 arrays [..., M, K] and [..., K, N], as numpy.matmul.
Tensor matmul_int(const Tensor& a, const Tensor& b);

// (a - its zero point) x (b - its zero point). `a` may have one per row and `b` one per column.
Tensor matmul_int(const QTensor& a, const QTensor& b);

// A layer's result: float32, or the type of `params`.
struct LayerOutput {
  std::optional<QParams> params;
  Clamp clamp;
  Tensor out;
};

struct LayerDefinition;

// The base of Linear and Conv2d. Float weights make a float layer. A quantized layer quantizes a
// float input dynamically, per row (per image for a convolution).
class Layer {
 public:
  Tensor operator()(const Tensor& x, const LayerOutput& output = {}) const;
  Tensor operator()(const QTensor& x, const LayerOutput& output = {}) const;

 protected:
  explicit Layer(std::shared_ptr<const LayerDefinition> definition)
      : definition_(std::move(definition)) {}

 private:
  std::shared_ptr<const LayerDefinition> definition_;
};

// x [..., in] -> [..., out], with weight [out, in]. Quantized weights have one scale, or one for
// each output (axis 0). The bias is float32, or int32 in units of input scale x weight scale.
class Linear : public Layer {
 public:
  explicit Linear(const Tensor& weight, const Tensor& bias = {});
  explicit Linear(const QTensor& weight, const Tensor& bias = {});
  // x and `bias` are float32. Each block of each row of x is quantized to int8 dynamically.
  explicit Linear(const BlockQTensor& weight, const Tensor& bias = {});
};

struct ConvOptions {
  std::array<int64_t, 2> stride = {1, 1};
  // Top, left, bottom, right.
  std::array<int64_t, 4> padding = {0, 0, 0, 0};
  std::array<int64_t, 2> dilation = {1, 1};
  int64_t groups = 1;
};

// x [N, in, H, W] -> [N, out, H', W'], with weight [out, in / groups, h, w]. A quantized layer
// returns channels-last memory, and a float layer keeps the memory order of its input.
class Conv2d : public Layer {
 public:
  explicit Conv2d(const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
  explicit Conv2d(const QTensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
};

}  // namespace qops
