#include "ops/requantize.h"

#include <cstdlib>

#include "base/assert.h"
#include "base/float_mode.h"
#include "base/parallel.h"
#include "ops/arguments.h"
#include "ops/movement/copy.h"
#include "ops/scaling.h"

namespace qops {
namespace {

// Validates `x` and returns it contiguous, or undefined unless `is_required`.
Tensor prepare_offsets(const Tensor& x, bool is_required, const Dims& shape, const char* name,
                       const char* reason) {
  require(x || !is_required, name, " is needed, because ", reason);
  if (!x) return {};
  require_dtype(x, DType::int32, name);
  const bool is_single_group = shape.size() == 2 && shape[1] == 1 && x.shape() == Dims{shape[0]};
  require(is_single_group || x.shape() == shape, name, " must have shape ", shape, ", not ",
          x.shape());
  return is_required ? make_contiguous(x) : Tensor();
}

Granularity get_granularity(const QParams& b_params, int64_t column_count, int64_t groups) {
  require(groups >= 1 && column_count % groups == 0, "groups must divide the ", column_count,
          " columns, and ", groups, " does not");
  if (!b_params.axis()) return Granularity::TENSOR;
  require(*b_params.axis() == 1 || *b_params.axis() == -1, "b_params must have axis=1, not ",
          *b_params.axis());
  if (b_params.count() == groups) return Granularity::GROUP;
  require(b_params.count() == column_count, "b_params must have one entry for each of the ",
          column_count, " columns or each of the ", groups, " groups, not ", b_params.count());
  return Granularity::OUT_CHANNEL;
}

// Returns an upper bound of abs(values[i]).
int64_t compute_magnitude_bound(const int32_t* values, int64_t count) {
  // One's complement keeps the loop in int32, where it vectorizes.
  int32_t bits = 0;
  for (int64_t i = 0; i < count; ++i) bits |= values[i] ^ (values[i] >> 31);
  return int64_t{bits} + 1;
}

template <class T>
void repeat_to_columns(const T* values, int64_t count, T* destination, int64_t column_count) {
  if (count == column_count) return static_cast<void>(std::copy_n(values, count, destination));
  for (int64_t i = 0; i < count; ++i)
    std::fill_n(destination + i * (column_count / count), column_count / count, values[i]);
}

// The per-column arrays of one call, in one allocation.
struct ColumnTables {
  explicit ColumnTables(int64_t column_count)
      : stride(column_count + kColumnPadding), memory(1, 6 * 4 * stride) {
    for (int i = 0; i < 6; ++i)
      std::fill_n(get_table<int32_t>(i) + column_count, kColumnPadding, 0);
  }

  template <class T>
  T* get_table(int index) const {
    return memory.get<T>(0) + index * stride;
  }

  int64_t stride;
  Scratch memory;
  float *b_scales = get_table<float>(0), *multipliers = get_table<float>(1),
        *bias = get_table<float>(2);
  int32_t *b_zero_points = get_table<int32_t>(3), *headroom = get_table<int32_t>(4),
          *column_offsets = get_table<int32_t>(5);
};

// Sets job.scaling and job.column_offsets. Returns false if the job needs requantize_f64.
bool compute_scaling(RequantizeJob& job, const ColumnTables& tables) {
  const RequantizeKernels& kernels = get_kernels<RequantizeKernels>();
  int64_t headroom = kHalfInt32 - 1;
  if (job.column_sums)
    headroom -=
        std::abs(job.lhs_zero_point) * compute_magnitude_bound(job.column_sums, job.column_count);
  if (job.row_offsets)
    headroom -= 256 * compute_magnitude_bound(job.row_offsets, job.row_count * job.group_count);
  bool fits_int32 = headroom >= 0;
  const bool has_offsets =
      job.column_sums || job.row_offsets || (job.is_8bit && job.scales.integer_bias);
  if (job.is_8bit) {
    // Without offsets the kernel accepts every int32 accumulator, which leaves no headroom.
    std::fill_n(tables.headroom, job.column_count,
                static_cast<int32_t>(has_offsets ? std::max<int64_t>(headroom, 0) : 0));
    fits_int32 &= kernels.compute_quantized_scaling(job.scales, job.column_count, tables.headroom,
                                                    tables.multipliers, tables.bias,
                                                    tables.column_offsets) == BiasMode::direct;
  } else {
    kernels.compute_float_scaling(job.scales, job.column_count, tables.multipliers, tables.bias);
    if (has_offsets) std::fill_n(tables.column_offsets, job.column_count, 0);
  }
  if (job.column_sums)
    kernels.subtract_zero_point(tables.column_offsets, job.lhs_zero_point, job.column_sums,
                                job.column_count);
  job.scaling = {tables.multipliers, tables.bias};
  if (has_offsets) job.column_offsets = tables.column_offsets;
  return fits_int32;
}

}  // namespace

void requantize_block(const RequantizeBlock& block, const RequantizeVariant& variant) {
  const Tensor &accumulators = block.accumulators, &output = block.output;
  const int64_t column_count = accumulators.dim(1);
  const int64_t entry_count = variant.granularity == Granularity::TENSOR  ? 1
                              : variant.granularity == Granularity::GROUP ? block.group_count
                                                                          : column_count;
  QOPS_ASSERT(entry_count == block.b_params.count() && output.size() > 0);
  const ColumnTables tables(column_count);
  repeat_to_columns(block.b_params.scales(), entry_count, tables.b_scales, column_count);
  if (!variant.is_b_symmetric)
    repeat_to_columns(block.b_params.zero_points(), entry_count, tables.b_zero_points,
                      column_count);
  const Clamp clamp = variant.has_relu ? Clamp::relu() : Clamp();
  RequantizeJob job = {
      .accumulators = accumulators.data<int32_t>(),
      .output = output.data(),
      .row_count = accumulators.dim(0),
      .column_count = column_count,
      .accumulator_row_stride = accumulators.stride(0),
      .output_row_stride_bytes = output.stride(0) * output.item_size(),
      .row_offsets = variant.is_b_symmetric ? nullptr : block.row_offsets.data<int32_t>(),
      // Only the row offsets differ between groups.
      .group_count = variant.is_b_symmetric ? 1 : block.group_count,
      .rhs_zero_points = tables.b_zero_points,
      .lhs_zero_point = block.a_params.zero_point(),
      .column_sums = variant.is_a_symmetric ? nullptr : block.col_offsets.data<int32_t>(),
      .scales = make_scale_params(block.a_params.scale(), tables.b_scales, block.out_params,
                                  variant.has_bias ? block.bias : Tensor()),
      .is_8bit = block.out_params.has_value(),
      .float_min = clamp.min,
      .range =
          block.out_params ? make_quantized_range(*block.out_params, clamp) : QuantizedRange()};
  const bool fits_int32 = compute_scaling(job, tables);
  const RequantizeKernels& kernels = get_kernels<RequantizeKernels>();
  parallel_for_ranges(job.row_count, 0.06 * column_count, [&](int64_t begin, int64_t end) {
    RequantizeJob slice = job;
    slice.row_count = end - begin;
    slice.accumulators += begin * job.accumulator_row_stride;
    slice.output += begin * job.output_row_stride_bytes;
    if (job.row_offsets) slice.row_offsets += begin * job.group_count;
    if (!fits_int32 || !kernels.requantize(slice)) kernels.requantize_f64(slice);
  });
}

Tensor requantize(const Tensor& acc, const QParams& a_params, const QParams& b_params,
                  const std::optional<QParams>& out_params, const RequantizeOptions& options,
                  const Tensor& out) {
  const StandardFloatMode float_mode;
  require_dtype(acc, DType::int32, "acc");
  require(acc.rank() == 2, "acc must be [rows, columns], not ", acc.shape());
  require_per_tensor(a_params, "a_params");
  if (out_params) require_per_tensor(*out_params, "out_params");
  const int64_t row_count = acc.dim(0), column_count = acc.dim(1);
  const Granularity granularity = get_granularity(b_params, column_count, options.groups);
  const bool is_b_symmetric =
      std::all_of(b_params.zero_points(), b_params.zero_points() + b_params.count(),
                  [](int32_t zero_point) { return zero_point == 0; });
  const Tensor col_offsets =
      prepare_offsets(options.col_offsets, a_params.zero_point() != 0, {column_count},
                      "col_offsets", "A's zero point is not 0");
  const Tensor row_offsets =
      prepare_offsets(options.row_offsets, !is_b_symmetric, {row_count, options.groups},
                      "row_offsets", "a zero point of B is not 0");
  const Tensor bias = prepare_bias(options.bias, column_count);
  const DType dtype = out_params ? out_params->dtype() : DType::float32;
  if (out) validate_output(out, dtype, acc.shape(), {&acc, &row_offsets, &col_offsets, &bias});
  const Tensor result = out ? out : Tensor::empty_like(acc, dtype);
  if (result.size() == 0) return result;

  const Tensor source = flatten_to_rows(acc);
  const bool writes_in_place = result.stride(1) == 1 || column_count == 1;
  const Tensor destination = writes_in_place ? result : Tensor::empty(dtype, acc.shape());
  requantize_block(
      {source, destination, a_params, b_params, out_params, row_offsets, col_offsets, bias,
       options.groups},
      {granularity, a_params.zero_point() == 0, is_b_symmetric, bool(bias), options.relu});
  if (!writes_in_place) copy(result, destination);
  return result;
}

}  // namespace qops
