#include "ops/gemm/gemm.h"

#include "base/assert.h"
#include "ops/arguments.h"
#include "ops/quantize/quantize.h"

namespace qops {
namespace {

int64_t get_table_bytes(int64_t segment_count, int64_t max_rows) {
  return round_up(8 * segment_count + 20 * max_rows, kCacheLineBytes);
}

// The last K group may extend past the last element, and the norm bounds read whole vectors.
int64_t pad_lhs_bytes(int64_t lhs_bytes) {
  return round_up(lhs_bytes + kCacheLineBytes, kCacheLineBytes);
}

int64_t get_packed_row_bytes(const PackedMatrix& rhs) {
  return round_up(rhs.depth() * rhs.layout().element_bytes(), kKGroupBytes);
}

// The float16 kernel's workspace: one column block of four vectors, widened to float32.
int64_t get_widened_block_bytes(const PackedMatrix& rhs) {
  const GemmLayout& layout = rhs.layout();
  return layout.rhs_k_group_bytes == kKGroupBytes ? 0
                                                  : kKGroupBytes * rhs.depth() * 4 * layout.lanes;
}

bool needs_packing(const MatrixLhs& lhs, const PackedMatrix& rhs) {
  return lhs.quantization != LhsQuantization::none || lhs.row_params ||
         !can_read_in_place(rhs, lhs.sign_xor_mask);
}

// Converts `rows` into workspace.lhs_buffer, and stores their scales and zero points.
void pack_lhs_rows(const MatrixLhs& lhs, const PackedMatrix& rhs, IndexRange rows,
                   const GemmWorkspace& workspace) {
  const QuantizeKernels& quantizer = get_kernels<QuantizeKernels>();
  const GemmKernels& kernels = rhs.kernels();
  const int lhs_offset = kernels.layout.lhs_offset;
  const int64_t depth = rhs.depth(), packed_row_bytes = get_packed_row_bytes(rhs);
  const auto get_index = [&](int64_t i) {
    return lhs.row_indices ? lhs.row_indices[rows.first + i] : rows.first + i;
  };
  const auto get_row = [&](int64_t i) { return lhs.data + get_index(i) * lhs.row_stride_bytes; };
  const auto get_floats = [&](int64_t i) { return reinterpret_cast<const float*>(get_row(i)); };
  std::byte* destination = workspace.lhs_buffer;
  if (lhs.quantization == LhsQuantization::none && !lhs.row_params && !lhs.row_indices &&
      lhs.row_stride_bytes == depth && packed_row_bytes == depth * kernels.layout.element_bytes()) {
    return kernels.convert_lhs(destination, get_row(0), rows.count * depth, lhs.sign_xor_mask);
  }
  // A row's range, parameters and quantization form one dependency chain. Running each stage over
  // all the rows that fit L1 lets the CPU overlap the chains.
  constexpr int64_t kMaxBatchRows = 32;
  const int64_t batch_rows = std::clamp<int64_t>(4096 / (depth + 1), 1, kMaxBatchRows);
  const bool is_dynamic = lhs.quantization == LhsQuantization::dynamic_per_row;
  for (int64_t begin = 0; begin < rows.count; begin += batch_rows) {
    const int64_t end = std::min(rows.count, begin + batch_rows);
    ValueRange ranges[kMaxBatchRows];
    for (int64_t i = begin; i < end && is_dynamic; ++i)
      ranges[i - begin] = quantizer.extend_range({}, get_floats(i), depth);
    for (int64_t i = begin; i < end; ++i) {
      DynamicParams params = {lhs.scale, lhs.zero_point};
      if (is_dynamic) params = choose_dynamic_params(ranges[i - begin]);
      if (lhs.row_params)
        params = {lhs.row_params->scale(get_index(i)),
                  get_unsigned_zero_point(*lhs.row_params, get_index(i))};
      workspace.row_scales[i] = params.scale;
      workspace.row_zero_points[i] = params.zero_point - lhs_offset;
    }
    for (int64_t i = begin; i < end; ++i, destination += packed_row_bytes) {
      if (lhs.quantization == LhsQuantization::none) {
        kernels.convert_lhs(destination, get_row(i), depth, lhs.sign_xor_mask);
        continue;
      }
      std::byte* const quantized = destination + depth * (kernels.layout.element_bytes() - 1);
      quantizer.quantize_row(get_floats(i), reinterpret_cast<uint8_t*>(quantized), depth,
                             workspace.row_scales[i], workspace.row_zero_points[i] + lhs_offset);
      if (quantized != destination || lhs_offset)
        kernels.convert_lhs(destination, quantized, depth, 0);
    }
  }
}

}  // namespace

MatrixLhs MatrixLhs::from_floats(const FloatMatrix& matrix, int64_t first_k) {
  QOPS_ASSERT(matrix.column_stride == 1 || matrix.column_count <= 1);
  return {reinterpret_cast<const std::byte*>(matrix.data),
          4 * matrix.row_stride,
          {first_k, matrix.column_count}};
}

int64_t GemmWorkspace::get_bytes(const PackedMatrix& rhs, int64_t max_rows, int64_t lhs_bytes) {
  const int64_t buffer_bytes = pad_lhs_bytes(lhs_bytes);
  const auto get_kernel_bytes = rhs.kernels().get_workspace_bytes;
  return get_table_bytes(rhs.segment_count(), max_rows) + buffer_bytes +
         get_widened_block_bytes(rhs) +
         (get_kernel_bytes ? get_kernel_bytes(max_rows, rhs.k_group_count(), buffer_bytes) : 0);
}

int64_t get_float_workspace_bytes(int64_t max_rows) { return get_table_bytes(1, max_rows); }

GemmWorkspace::GemmWorkspace(const PackedMatrix& rhs, int64_t max_rows, int64_t lhs_bytes,
                             std::byte* memory)
    : row_offsets(reinterpret_cast<int64_t*>(memory)),
      segment_offsets(row_offsets + max_rows),
      row_sums(reinterpret_cast<int32_t*>(segment_offsets + rhs.segment_count())),
      row_zero_points(row_sums + max_rows),
      row_scales(reinterpret_cast<float*>(row_zero_points + max_rows)),
      lhs_buffer(memory + get_table_bytes(rhs.segment_count(), max_rows)),
      lhs_buffer_bytes(pad_lhs_bytes(lhs_bytes)) {}

bool can_read_in_place(const PackedMatrix& rhs, uint8_t sign_xor_mask) {
  const GemmLayout& layout = rhs.layout();
  return layout.is_float() ||
         (layout.operand_type == OperandType::int8 && sign_xor_mask == layout.lhs_offset &&
          !rhs.kernels().prepare_lhs &&
          rhs.depth() == rhs.segment_count() * rhs.k_group_count() * layout.kr);
}

int64_t get_lhs_bytes(const MatrixLhs& lhs, const PackedMatrix& rhs, int64_t max_rows) {
  return needs_packing(lhs, rhs) ? multiply_sizes(max_rows, get_packed_row_bytes(rhs)) : 0;
}

PreparedLhs prepare_lhs(const MatrixLhs& lhs, const PackedMatrix& rhs, IndexRange rows,
                        const GemmWorkspace& workspace) {
  const bool is_float = rhs.layout().is_float(), is_packed = needs_packing(lhs, rhs);
  QOPS_ASSERT(rhs.segment_count() == 1 && rows.count > 0);
  QOPS_ASSERT(is_float ? !is_packed && lhs.k.end() <= rhs.depth() : lhs.k.count == rhs.depth());
  if (is_packed) pack_lhs_rows(lhs, rhs, rows, workspace);
  int64_t* const row_offsets = workspace.row_offsets;
  const int64_t stride = is_packed ? get_packed_row_bytes(rhs) : lhs.row_stride_bytes;
  const bool is_gathered = !is_packed && lhs.row_indices;
  if (is_gathered) {
    for (int64_t i = 0; i < rows.count; ++i)
      row_offsets[i] = lhs.row_indices[rows.first + i] * stride;
    workspace.linear_offset_count = 0;
  } else if (workspace.linear_offset_count < rows.count ||
             row_offsets[rows.count - 1] != (rows.count - 1) * stride) {
    for (int64_t i = 0; i < rows.count; ++i) row_offsets[i] = i * stride;
    workspace.linear_offset_count = rows.count;
  }
  workspace.segment_offsets[0] = 0;
  const IndirectLhs indirect = {
      is_packed ? workspace.lhs_buffer : lhs.data + (is_gathered ? 0 : rows.first * stride),
      row_offsets,
      rows.count,
      workspace.segment_offsets,
      1,
      is_float ? lhs.k.count : rhs.k_group_count()};
  const int typical_zero_point =
      lhs.has_row_params() ? workspace.row_zero_points[rows.count / 2] + rhs.layout().lhs_offset
                           : lhs.zero_point;
  PreparedLhs prepared = prepare_lhs(indirect, rhs, typical_zero_point, false, workspace,
                                     lhs.has_row_params() ? workspace.row_zero_points : nullptr);
  prepared.first_k_group = lhs.k.first;
  if (lhs.has_row_params()) {
    prepared.row_scales = workspace.row_scales;
    prepared.row_zero_points = workspace.row_zero_points;
  }
  return prepared;
}

PreparedLhs prepare_lhs(const IndirectLhs& lhs, const PackedMatrix& rhs, int typical_zero_point,
                        bool rows_overlap, const GemmWorkspace& workspace,
                        int32_t* row_zero_points) {
  const GemmKernels& kernels = rhs.kernels();
  PreparedLhs prepared = {lhs};
  if (kernels.prepare_lhs) {
    prepared.rows.workspace =
        kernels.prepare_lhs(lhs,
                            {workspace.lhs_buffer, workspace.lhs_buffer_bytes, typical_zero_point,
                             rows_overlap, row_zero_points},
                            rhs.bounds(), rhs.k_group_bounds());
  }
  if (get_widened_block_bytes(rhs))
    prepared.rows.workspace = workspace.lhs_buffer + workspace.lhs_buffer_bytes;
  if (rhs.zero_points()) {
    kernels.multiply(prepared.rows, rhs.ones_column(), {},
                     {reinterpret_cast<std::byte*>(workspace.row_sums), sizeof(int32_t)});
    prepared.row_sums = workspace.row_sums;
  }
  return prepared;
}

void run_gemm(const PreparedLhs& lhs, const PackedMatrix& rhs, const Epilogue& epilogue,
              OutputView output, IndexRange columns) {
  ZeroPointCorrection* correction = output.corrections;
  output.row_scales = lhs.row_scales;
  if (lhs.row_zero_points) *correction++ = {lhs.row_zero_points, rhs.column_sums().total.data()};
  if (lhs.row_sums) *correction = {lhs.row_sums, rhs.zero_points().data()};
  if (lhs.rows.k_group_count == rhs.k_group_count())
    return rhs.kernels().multiply(lhs.rows, rhs.get_columns(columns), epilogue, output);
  // Part of K is contiguous only within each panel.
  const GemmLayout& layout = rhs.layout();
  for (int64_t column = columns.first; column < columns.end(); column += layout.nr) {
    PackedRhs panel =
        rhs.get_columns({column, std::min<int64_t>(layout.nr, columns.end() - column)});
    panel.data += layout.get_packed_bytes(lhs.first_k_group, panel.column_count);
    rhs.kernels().multiply(lhs.rows, panel, epilogue, output);
  }
}

void run_gemm(const MatrixLhs& lhs, const PackedMatrix& rhs, const Epilogue& epilogue,
              const OutputView& output, IndexRange rows, const GemmWorkspace& workspace) {
  QOPS_ASSERT(rhs.group_count() == 1);
  if (rows.count == 0 || rhs.column_count() == 0) return;
  run_gemm(prepare_lhs(lhs, rhs, rows, workspace), rhs, epilogue, output.skip_rows(rows.first),
           {0, rhs.column_count()});
}

}  // namespace qops
