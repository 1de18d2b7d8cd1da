// The elementwise kernels, and their arguments.
//
//   Block, Operand        a rectangle of elements, and one input or output array of it
//   OperandRow            reads one row of an Operand as vectors (operand_row.h)
//   Unary                 a UnaryFunction with its parameters (unary.h)
//   BinaryOp              a function of two elements of one type (binary.h)
//   AddParams, MulParams  the scale ratios and zero points of a quantized add or mul (add.h)
//   BinaryFormat          the element types, rounding and bounds of a quantized add or mul (add.h)
#pragma once

#include <cstddef>
#include <cstdint>

#include "qops/tensor.h"

namespace qops {

// Kernels compute in uint8. XOR with this mask converts between an int8 value and that value + 128.
constexpr uint8_t get_sign_xor_mask(DType dtype) { return dtype == DType::int8 ? 0x80 : 0; }

// One array of a Block. The elements of a row are adjacent, or one element if `is_broadcast`.
struct Operand {
  std::byte* data = nullptr;
  int64_t row_stride_bytes = 0;
  bool is_broadcast = false;

  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(data + index * row_stride_bytes);
  }
};

constexpr int kMaxInputs = 3;

// A rectangle of elements. `out` is never broadcast, and may alias an input.
struct Block {
  int64_t rows, columns;
  Operand out;
  Operand in[kMaxInputs];
  // True if the rows are long and the whole result is too large to stay in cache.
  bool uses_streaming_stores = false;
};

using BlockKernel = void (*)(const Block&);

}  // namespace qops
