#include "kernels/requantize.h"

#include "base/assert.h"
#include "kernels/output_stage.h"

QOPS_TARGET_BEGIN
namespace {

// The rows and columns of one group within a range of rows.
struct RowBlock {
  int64_t first_row, end_row, group, first_column, column_count;
};

template <class Body>
QOPS_INLINE void for_each_row_block(const RequantizeJob& job, const Body& body) {
  const int64_t group_width = job.column_count / job.group_count;
  // Four rows are few enough streams for the hardware prefetcher. Short rows merge into one stream.
  const int64_t block_height = std::max<int64_t>(4, 2048 / job.column_count);
  for (int64_t row = 0; row < job.row_count; row += block_height) {
    for (int64_t group = 0; group < job.group_count; ++group) {
      body(RowBlock{row, std::min(job.row_count, row + block_height), group, group * group_width,
                    group_width});
    }
  }
}

// Processes four vectors of columns at a time, whose parameters stay in registers for all rows of a
// block.
template <bool kIs8Bit, bool kHasColumnOffsets, bool kHasRowOffsets>
bool requantize_row_blocks(const RequantizeJob& arguments) {
  const RequantizeJob job = arguments;
  const BytePacker packer(job.range);
  U32 overflow_bits = {};
  for_each_row_block(job, [&](const RowBlock& block) QOPS_LAMBDA {
    // The hardware prefetcher does not predict the jump to the next block.
    const int64_t block_height = block.end_row - block.first_row;
    const int64_t input_prefetch_bytes = 4 * block_height * job.accumulator_row_stride;
    const int64_t output_prefetch_bytes = block_height * job.output_row_stride_bytes;
    for_each_vector<kVectorBytes>(block.column_count, [&](int64_t offset, auto extent) QOPS_LAMBDA {
      const int64_t column = block.first_column + offset;
      F32 multipliers[4], bias[4];
      I32 column_offsets[4] = {}, zero_points[4] = {};
      unroll_loop<4>([&](int v) QOPS_LAMBDA {
        multipliers[v] = load(job.scaling.multipliers + column + v * kLanes);
        bias[v] = load(job.scaling.bias + column + v * kLanes);
        if (kHasColumnOffsets) column_offsets[v] = load(job.column_offsets + column + v * kLanes);
        if (kHasRowOffsets) zero_points[v] = load(job.rhs_zero_points + column + v * kLanes);
      });
      for (int64_t row = block.first_row; row < block.end_row; ++row) {
        std::byte* const output = job.output + row * job.output_row_stride_bytes;
        const int32_t* const input = job.accumulators + row * job.accumulator_row_stride + column;
        F32 results[4];
        unroll_loop<4>([&](int v) QOPS_LAMBDA {
          prefetch_ahead(input + v * kLanes, input_prefetch_bytes);
          I32 sum = load(input + v * kLanes, slice_extent(extent, v * kLanes));
          if constexpr (kHasColumnOffsets) {
            overflow_bits |= (U32)sum + kHalfInt32;
            sum = wrapping_add(sum, column_offsets[v]);
          }
          if constexpr (kHasRowOffsets) {
            sum = subtract_product(sum, zero_points[v],
                                   splat(job.row_offsets[row * job.group_count + block.group]));
          }
          results[v] =
              kIs8Bit ? scale_to_quantized(sum, multipliers[v], bias[v])
                      : max(splat(job.float_min), scale_to_float(sum, multipliers[v], bias[v]));
          if (kIs8Bit) results[v] = BytePacker::limit_value(results[v]);
        });
        if constexpr (kIs8Bit) {
          prefetch_ahead(output + column, output_prefetch_bytes);
          store(reinterpret_cast<uint8_t*>(output) + column, packer.pack(results), extent);
        } else {
          unroll_loop<4>([&](int v) QOPS_LAMBDA {
            if constexpr (std::is_same_v<decltype(extent), PartialVector>) {
              if (v * kLanes >= extent.count) return;
            }
            float* const destination = reinterpret_cast<float*>(output) + column + v * kLanes;
            prefetch_ahead(destination, output_prefetch_bytes);
            store(destination, results[v], slice_extent(extent, v * kLanes));
          });
        }
      }
    });
  });
  return !is_any_lane_set((I32)overflow_bits < 0);
}

template <bool kIs8Bit>
bool dispatch_offsets(const RequantizeJob& job) {
  QOPS_ASSERT(job.column_offsets || !job.row_offsets);
  return job.row_offsets      ? requantize_row_blocks<kIs8Bit, true, true>(job)
         : job.column_offsets ? requantize_row_blocks<kIs8Bit, true, false>(job)
                              : requantize_row_blocks<kIs8Bit, false, false>(job);
}

bool requantize(const RequantizeJob& job) {
  QOPS_ASSERT(!job.scaling.adds_bias_first);
  return job.is_8bit ? dispatch_offsets<true>(job) : dispatch_offsets<false>(job);
}

void requantize_vector_f64(const RequantizeJob& job, int64_t row, int64_t group, int64_t column,
                           PartialVector extent) {
  F64 sum = QOPS_TO_F64(load(job.accumulators + row * job.accumulator_row_stride + column, extent));
  if (job.column_sums)
    sum -= QOPS_TO_F64(load(job.column_sums + column, extent)) * double(job.lhs_zero_point);
  if (job.row_offsets) {
    sum -= QOPS_TO_F64(load(job.rhs_zero_points + column)) *
           double(job.row_offsets[row * job.group_count + group]);
  }
  std::byte* const output = job.output + row * job.output_row_stride_bytes;
  if (job.is_8bit) {
    const F32 scaled[] = {
        scale_f64_to_quantized(sum, load_quantized_scaling(job.scales, column, extent))};
    return store_low_bytes(output + column, BytePacker(job.range).pack(scaled), extent);
  }
  const F32 result = __builtin_convertvector(sum, F32) * load(job.scaling.multipliers + column) +
                     load(job.scaling.bias + column);
  store(reinterpret_cast<float*>(output) + column, max(splat(job.float_min), result), extent);
}

void requantize_f64(const RequantizeJob& job) {
  for_each_row_block(job, [&](const RowBlock& block) QOPS_LAMBDA {
    for (int64_t row = block.first_row; row < block.end_row; ++row) {
      for (int64_t i = 0; i < block.column_count; i += kLanes) {
        requantize_vector_f64(job, row, block.group, block.first_column + i,
                              {int(std::min<int64_t>(kLanes, block.column_count - i))});
      }
    }
  });
}

void compute_float_scaling(const ScaleParams& arguments, int64_t column_count, float* multipliers,
                           float* bias) {
  const ScaleParams scales = arguments;
  for_each_vector(column_count, [&](int64_t i, auto extent) QOPS_LAMBDA {
    const F32 product = scales.lhs_scale * load(scales.rhs_scales + i, extent);
    store(multipliers + i, product, extent);
    // -0 is the additive identity: it preserves the sign of a zero.
    store(bias + i,
          scales.float_bias     ? load(scales.float_bias + i, extent)
          : scales.integer_bias ? to_float(load(scales.integer_bias + i, extent)) * product
                                : splat(-0.0f),
          extent);
  });
}

BiasMode compute_quantized_scaling(const ScaleParams& arguments, int64_t column_count,
                                   const int32_t* headroom, float* multipliers, float* bias,
                                   int32_t* initial_accumulators) {
  const ScaleParams scales = arguments;
  I32 any_split = {}, any_float64 = {};
  for_each_vector(column_count, [&](int64_t i, auto extent) QOPS_LAMBDA {
    const QuantizedScaling scaling = load_quantized_scaling(scales, i, extent);
    const I32 limit = load(headroom + i, extent), integer_bias = scaling.integer_bias;
    const I32 is_split = (integer_bias > limit) | (integer_bias < -limit);
    const F32 max_sum = to_float(INT32_MAX - limit), high_bits = to_float(integer_bias & ~255);
    // A float bias is limited to a magnitude that saturates the result for every sum.
    const F32 max_scaled = (max_sum + abs(high_bits)) * scaling.multiplier,
              bias_limit = max_scaled * 1.001f + 1024.0f;
    const F32 float_bias = clamp(scaling.bias, -bias_limit, bias_limit);
    const I32 is_in_range = max_scaled + abs(float_bias) < 0x1.fp30f;
    any_split |= is_split;
    any_float64 |=
        fill_tail((is_split & (max_sum > 0x1p24f - 256)) | ~is_in_range | (scaling.divisor != 1.0f),
                  I32{}, extent);
    store(multipliers + i, scaling.multiplier, extent);
    store(bias + i, is_split ? high_bits : float_bias, extent);
    store(initial_accumulators + i, is_split ? integer_bias & 255 : integer_bias, extent);
  });
  return is_any_lane_set(any_float64) ? BiasMode::float64
         : is_any_lane_set(any_split) ? BiasMode::split_int32
                                      : BiasMode::direct;
}

void subtract_zero_point(int32_t* values, int32_t zero_point, const int32_t* column_sums,
                         int64_t column_count) {
  for_each_vector(column_count, [=](int64_t i, auto extent) QOPS_LAMBDA {
    store(values + i,
          subtract_product(load(values + i, extent), splat(zero_point),
                           load(column_sums + i, extent)),
          extent);
  });
}

}  // namespace

const RequantizeKernels kRequantizeKernels = {requantize, requantize_f64, compute_float_scaling,
                                              compute_quantized_scaling, subtract_zero_point};

QOPS_TARGET_END
