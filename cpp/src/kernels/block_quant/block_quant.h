// Products of float32 rows and block-quantized weights, on one thread.
//
//   BlockFormat           the bit width, block size and zero point type of a weight
//   BlockProduct          the operands of one multiply() call
//   BlockProductKernels   the functions of one arithmetic on one target
//   IntegerBlockProduct   quantizes each block of a row to int8, and sums each block exactly
//   FloatBlockProduct     dequantizes the weights, and multiplies in float32
//
// Lanes are output columns and every column accumulates in ascending K, so a row's bytes do not
// depend on the other rows or on the vector width.
//
// The packed layout is equal on all targets. A panel holds kPanelColumns columns, as consecutive
// blocks of K. A block holds [word][column] 32-bit words, [column] float32 scales, and [column]
// zero points if there are any. Bit field f of byte j of a word is the word's element 4 * f + j, so
// one shift and one mask extract four consecutive elements of K.
#pragma once

#include "base/check.h"
#include "kernels/dispatch.h"
#include "kernels/gemm/epilogue_params.h"

namespace qops {

constexpr int kPanelColumns = 32;
constexpr int kMinBlockSize = 16, kMaxBlockSize = 256;
// A common multiple of every tile's row count.
constexpr int64_t kBlockTileRowMultiple = 12;

// The position of a word's `element` in the packed layout.
constexpr int get_bit_offset(int element, int bits) { return element % 4 * 8 + element / 4 * bits; }

// With `none`, every zero point is BlockFormat::default_zero_point().
enum class ZeroPointType : uint8_t { none, uint8, float32 };

struct BlockFormat {
  // 2, 4 or 8.
  int bits;
  // A power of two from kMinBlockSize to kMaxBlockSize.
  int block_size;
  ZeroPointType zero_point_type;
  int64_t depth;

  int default_zero_point() const { return 1 << (bits - 1); }
  int64_t block_count() const { return ceil_div(depth, block_size); }
  // The 32-bit words of one column in one block.
  int word_count() const { return block_size * bits / 32; }
  // Byte offsets within a block.
  int64_t scales_offset() const { return 4 * kPanelColumns * word_count(); }
  int64_t zero_points_offset() const { return scales_offset() + 4 * kPanelColumns; }
  int64_t block_bytes() const {
    constexpr int kZeroPointBytes[] = {0, 1, 4};
    return zero_points_offset() + kPanelColumns * kZeroPointBytes[int(zero_point_type)];
  }
  int64_t panel_bytes() const { return block_count() * block_bytes(); }
};

struct BlockProduct {
  BlockFormat format;
  // The panel of column 0.
  const std::byte* panels;
  // `first_column` is a multiple of kPanelColumns.
  int64_t first_column, column_count;
  // Results of prepare_row(), get_row_bytes() apart.
  const std::byte* rows;
  int64_t row_count;
  // The initial accumulators, padded to whole panels, or null for zeros.
  const float* bias;
  // Applied after the residual of `output` is added.
  Clamp clamp;
  OutputView output;
  // get_workspace_bytes(), aligned to a cache line.
  std::byte* workspace;
};

struct BlockProductKernels {
  int64_t (*get_row_bytes)(const BlockFormat& format);
  int64_t (*get_workspace_bytes)(const BlockFormat& format);
  // Converts format.depth elements to the left operand of multiply().
  void (*prepare_row)(const BlockFormat& format, const float* source, std::byte* row);
  void (*multiply)(const BlockProduct& product);
};

// Does not support ZeroPointType::float32.
struct IntegerBlockProduct : BlockProductKernels {};
struct FloatBlockProduct : BlockProductKernels {};

QOPS_DOT_KERNEL_FAMILY(IntegerBlockProduct)
QOPS_KERNEL_FAMILY(FloatBlockProduct)

}  // namespace qops
