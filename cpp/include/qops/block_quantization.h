// Weights of 2, 4 or 8 bits with one scale for each block of a row. Linear takes them.
#pragma once

#include "qops/tensor.h"

namespace qops {

// A matrix [rows, column_count] with real = (quantized - zero_point) * scale, in the layout of
// ONNX Runtime's MatMulNBits. A row has block_count = ceil(column_count / block_size) blocks.
struct BlockQTensor {
  // uint8 [rows, block_count * block_size * bits / 8]. The low bits of a byte come first.
  Tensor data;
  // float32 [rows, block_count], of either sign.
  Tensor scales;
  // uint8 [rows, block_count], one per byte, or undefined if all are 2^(bits - 1).
  Tensor zero_points;
  int64_t column_count = 0;
  // 2, 4 or 8.
  int64_t bits = 4;
  // 16, 32, 64, 128 or 256.
  int64_t block_size = 32;
};

struct BlockOptions {
  int64_t bits = 4, block_size = 32;
  // Whether the result has no zero points.
  bool symmetric = true;
};

// Rounds a finite float32 matrix to nearest, ties to even.
BlockQTensor quantize_blocks(const Tensor& weight, const BlockOptions& options = {});

// Returns float32 [rows, column_count].
Tensor dequantize_blocks(const BlockQTensor& weight);

}  // namespace qops
