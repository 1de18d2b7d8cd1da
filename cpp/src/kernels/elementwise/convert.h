// Elementwise kernels whose operands differ in type: casts, selection and tables.
#pragma once

#include "kernels/dispatch.h"
#include "kernels/elementwise/block.h"
#include "qops/tensor.h"

namespace qops {

struct ConvertKernels {
  // Floats round toward zero and saturate to int32 or int64, with NaN as 0. Integers then wrap.
  // float16 converts only to and from float32.
  BlockKernel (*find_cast)(DType from, DType to);
  // Rounds float32 to the nearest value that bfloat16 holds, ties to even. The result is float32.
  BlockKernel round_to_bfloat16;
  // Converts float64 to float32, and sets the last bit of an inexact result, so that a second
  // rounding to fewer bits equals a single one.
  BlockKernel round_to_odd;
  // The inputs are a bool condition, the values where it holds, and the values elsewhere.
  BlockKernel (*find_select)(int64_t item_size);
  // Indexes a table of 256 entries by each input byte.
  void (*lookup_bytes)(const Block& block, const uint8_t* table);
  void (*lookup_floats)(const Block& block, const float* table);
};

QOPS_KERNEL_FAMILY(ConvertKernels)

}  // namespace qops
