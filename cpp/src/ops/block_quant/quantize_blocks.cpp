#include <cmath>
#include <span>

#include "base/float_mode.h"
#include "base/parallel.h"
#include "ops/block_quant/block_matrix.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

struct BlockParams {
  float scale;
  int zero_point;
};

// Returns `value` / `scale`, rounded, plus `zero_point`, and saturated to `bits`.
int quantize_value(float value, float scale, int zero_point, int bits) {
  const long rounded = scale == 0 ? 0 : std::lrint(value / scale);
  return static_cast<int>(std::clamp<long>(rounded + zero_point, 0, (1 << bits) - 1));
}

BlockParams choose_block_params(std::span<const float> values, const BlockFormat& format) {
  float low = 0, high = 0;
  for (float value : values) {
    require(std::isfinite(value), "weight must be finite, but has the element ", value);
    low = std::min(low, value);
    high = std::max(high, value);
  }
  if (format.zero_point_type == ZeroPointType::none) {
    // The value of largest magnitude maps to -2^(bits - 1), the level with no positive counterpart.
    const int zero_point = format.default_zero_point();
    return {(high > -low ? -high : std::abs(low)) / static_cast<float>(zero_point), zero_point};
  }
  const auto scale = static_cast<float>((double{high} - double{low}) / ((1 << format.bits) - 1));
  return {scale, quantize_value(-low, scale, 0, format.bits)};
}

}  // namespace

BlockQTensor quantize_blocks(const Tensor& weight, const BlockOptions& options) {
  const StandardFloatMode float_mode;
  require_dtype(weight, DType::float32, "weight");
  require(weight.rank() == 2, "weight must have shape [out, in], not ", weight.shape());
  const BlockFormat format =
      make_block_format(options.bits, options.block_size, weight.dim(1),
                        options.symmetric ? ZeroPointType::none : ZeroPointType::uint8);
  const int64_t block_count = format.block_count(), block_bytes = 4 * format.word_count();
  const Dims shape = {weight.dim(0), block_count};
  const BlockQTensor result = {Tensor::empty(DType::uint8, {shape[0], block_count * block_bytes}),
                               Tensor::empty(DType::float32, shape),
                               options.symmetric ? Tensor() : Tensor::empty(DType::uint8, shape),
                               format.depth,
                               format.bits,
                               format.block_size};
  const Tensor rows = flatten_to_rows(weight);
  const auto quantize_block = [&](int64_t index) {
    const int64_t first = index % block_count * format.block_size;
    const std::span<const float> values(
        rows.data<float>() + index / block_count * rows.stride(0) + first,
        std::min<int64_t>(format.block_size, format.depth - first));
    const auto [scale, zero_point] = choose_block_params(values, format);
    result.scales.data<float>()[index] = scale;
    if (result.zero_points) result.zero_points.data<uint8_t>()[index] = uint8_t(zero_point);
    uint8_t* const bytes = result.data.data<uint8_t>() + index * block_bytes;
    std::fill_n(bytes, block_bytes, 0);
    for (int k = 0; k < format.block_size; ++k) {
      const float value = k < std::ssize(values) ? values[k] : 0;
      bytes[k * format.bits / 8] |= quantize_value(value, scale, zero_point, format.bits)
                                    << k * format.bits % 8;
    }
  };
  parallel_for_ranges(result.scales.size(), 4.0 * format.block_size,
                      [&](int64_t begin, int64_t end) {
                        for (int64_t index = begin; index < end; ++index) quantize_block(index);
                      });
  return result;
}

Tensor dequantize_blocks(const BlockQTensor& weight) {
  const StandardFloatMode float_mode;
  return BlockMatrix(weight).dequantize_columns();
}

}  // namespace qops
