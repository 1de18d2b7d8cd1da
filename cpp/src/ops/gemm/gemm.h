// The matrix product on one thread. Convolution, Linear, MatMul and attention are its clients.
//
//   PackedMatrix     the right operand (packed_matrix.h)
//   MatrixLhs        a left operand with evenly spaced rows, and how it is quantized
//   GemmWorkspace    one thread's memory for a block of rows
//   PreparedLhs      a block of rows in the kernel's operand type, reusable for any columns
//   EpilogueFactory  derives an Epilogue from scales, zero points and a bias (epilogue_factory.h)
//
// Nothing here allocates or starts threads.
#pragma once

#include "ops/gemm/packed_matrix.h"

namespace qops {

enum class LhsQuantization {
  // The elements already have the product's type: float32, or 8 bits.
  none,
  // float32, quantized with MatrixLhs::scale and MatrixLhs::zero_point.
  per_tensor,
  // float32, quantized with parameters that are chosen from each row's range.
  dynamic_per_row,
};

struct MatrixLhs {
  // The elements of a row are adjacent.
  const std::byte* data = nullptr;
  int64_t row_stride_bytes = 0;
  // The rows of the right operand that a row is multiplied by. All of them, unless it is float32.
  IndexRange k = {};
  // XORed into 8-bit elements to make them uint8.
  uint8_t sign_xor_mask = 0;
  LhsQuantization quantization = LhsQuantization::none;
  float scale = 1;
  // As uint8.
  int zero_point = 0;
  // For 8-bit rows that each have their own parameters.
  const QParams* row_params = nullptr;
  // The source row of each row of the product, or null if they are equal.
  const int64_t* row_indices = nullptr;

  static MatrixLhs from_floats(const FloatMatrix& matrix, int64_t first_k = 0);
  bool has_row_params() const {
    return row_params || quantization == LhsQuantization::dynamic_per_row;
  }
};

struct GemmWorkspace {
  // `lhs_bytes` is the size of the converted left operand, or 0 if it is read in place.
  static int64_t get_bytes(const PackedMatrix& rhs, int64_t max_rows, int64_t lhs_bytes);
  GemmWorkspace(const PackedMatrix& rhs, int64_t max_rows, int64_t lhs_bytes, std::byte* memory);

  int64_t *row_offsets, *segment_offsets;
  int32_t *row_sums, *row_zero_points;
  float* row_scales;
  // The converted left operand, followed by the kernel's own workspace.
  std::byte* lhs_buffer;
  int64_t lhs_buffer_bytes;
  // This many row_offsets are evenly spaced from 0, and are reused for a block of equal stride.
  mutable int64_t linear_offset_count = 0;
};

struct PreparedLhs {
  IndirectLhs rows = {};
  int64_t first_k_group = 0;
  // Null unless the right operand has zero points.
  const int32_t* row_sums = nullptr;
  // Null unless each row has its own parameters. GemmLayout::lhs_offset is subtracted from the zero
  // points.
  const float* row_scales = nullptr;
  const int32_t* row_zero_points = nullptr;
};

// Whether the kernel can read unpadded elements with this sign_xor_mask without a conversion.
bool can_read_in_place(const PackedMatrix& rhs, uint8_t sign_xor_mask);

// The `lhs_bytes` of a GemmWorkspace for up to `max_rows` rows of `lhs`.
int64_t get_lhs_bytes(const MatrixLhs& lhs, const PackedMatrix& rhs, int64_t max_rows);

// The result is valid until the next call with `workspace`.
PreparedLhs prepare_lhs(const MatrixLhs& lhs, const PackedMatrix& rhs, IndexRange rows,
                        const GemmWorkspace& workspace);

// For rows that the caller has converted into workspace.lhs_buffer, or that are read in place.
// `typical_zero_point` is uint8. `row_zero_points` is LhsBuffer::row_zero_points.
PreparedLhs prepare_lhs(const IndirectLhs& lhs, const PackedMatrix& rhs, int typical_zero_point,
                        bool rows_overlap, const GemmWorkspace& workspace,
                        int32_t* row_zero_points = nullptr);

// Computes `columns` of the product. `output` addresses the first prepared row.
void run_gemm(const PreparedLhs& lhs, const PackedMatrix& rhs, const Epilogue& epilogue,
              OutputView output, IndexRange columns);

// Computes all columns of `rows`, for a right operand of one group. `output` addresses row 0.
void run_gemm(const MatrixLhs& lhs, const PackedMatrix& rhs, const Epilogue& epilogue,
              const OutputView& output, IndexRange rows, const GemmWorkspace& workspace);

// The approximate time of one thread for `multiply_adds`.
inline double estimate_nanoseconds(const GemmLayout& layout, double multiply_adds) {
  return multiply_adds / (6.0 * layout.kr * layout.lanes);
}

// The workspace of a float32 product, which reads its left operand in place.
int64_t get_float_workspace_bytes(int64_t max_rows);

}  // namespace qops
