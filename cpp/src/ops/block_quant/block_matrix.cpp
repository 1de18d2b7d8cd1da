#include "ops/block_quant/block_matrix.h"

#include <bit>
#include <cstring>
#include <span>

#include "base/parallel.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

// Keeps byte counts inside int64.
constexpr int64_t kMaxDepth = int64_t{1} << 40;

// Moves element e of `word` from bit e * kBits to get_bit_offset(e, kBits).
template <int kBits>
uint32_t interleave_word(uint32_t word) {
  constexpr uint32_t kMask = (1u << kBits) - 1, kPairMask = (1u << 2 * kBits) - 1;
  uint32_t result = 0;
  for (int field = 0; field < 8 / kBits; ++field) {
    const uint32_t group = word >> 4 * kBits * field;
    const uint32_t pairs = (group & kPairMask) | (group >> 2 * kBits & kPairMask) << 16;
    result |= ((pairs & kMask * 0x10001) | (pairs >> kBits & kMask * 0x10001) << 8)
              << field * kBits;
  }
  return result;
}

template <class T>
T& get_element(std::byte* array, int64_t index) {
  return reinterpret_cast<T*>(array)[index];
}

}  // namespace

BlockFormat make_block_format(int64_t bits, int64_t block_size, int64_t depth,
                              ZeroPointType zero_point_type) {
  require(bits == 2 || bits == 4 || bits == 8, "bits must be 2, 4 or 8, not ", bits);
  require(block_size >= kMinBlockSize && block_size <= kMaxBlockSize &&
              std::has_single_bit(static_cast<uint64_t>(block_size)),
          "block_size must be 16, 32, 64, 128 or 256, not ", block_size);
  require(depth >= 0 && depth <= kMaxDepth, "column_count must be from 0 to ", kMaxDepth, ", not ",
          depth);
  return {static_cast<int>(bits), static_cast<int>(block_size), zero_point_type, depth};
}

BlockFormat validate_blocks(const BlockQTensor& weight) {
  require_dtype(weight.data, DType::uint8, "data");
  require_dtype(weight.scales, DType::float32, "scales");
  ZeroPointType zero_point_type = ZeroPointType::none;
  if (weight.zero_points) {
    const bool is_float = weight.zero_points.dtype() == DType::float32;
    if (!is_float) require_dtype(weight.zero_points, DType::uint8, "zero_points");
    zero_point_type = is_float ? ZeroPointType::float32 : ZeroPointType::uint8;
  }
  const BlockFormat format =
      make_block_format(weight.bits, weight.block_size, weight.column_count, zero_point_type);
  const int64_t row_bytes = 4 * format.word_count() * format.block_count();
  require(weight.data.rank() == 2 && weight.data.dim(1) == row_bytes,
          "data must have shape [rows, ", row_bytes, "] for ", format.depth,
          " columns, bits=", format.bits, " and block_size=", format.block_size, ", not ",
          weight.data.shape());
  const Dims shape = {weight.data.dim(0), format.block_count()};
  require(weight.scales.shape() == shape, "scales must have shape ", shape, ", not ",
          weight.scales.shape());
  require(!weight.zero_points || weight.zero_points.shape() == shape,
          "zero_points must have shape ", shape, ", not ", weight.zero_points.shape());
  if (zero_point_type == ZeroPointType::uint8) {
    const Tensor zero_points = make_contiguous(weight.zero_points);
    for (uint8_t zero_point : std::span(zero_points.data<uint8_t>(), zero_points.size())) {
      require(zero_point >> format.bits == 0, "zero_points must be below ", 1 << format.bits,
              " for bits=", format.bits, ", not ", zero_point);
    }
  }
  return format;
}

BlockMatrix::BlockMatrix(const BlockQTensor& weight)
    : format_(validate_blocks(weight)), column_count_(weight.data.dim(0)) {
  const int64_t panel_count = format_.depth ? ceil_div(column_count_, kPanelColumns) : 0;
  panels_ = allocate(multiply_sizes(panel_count, format_.panel_bytes()));
  BlockQTensor source = weight;
  for (Tensor* array : {&source.data, &source.scales, &source.zero_points}) {
    if (*array) *array = make_contiguous(*array);
  }
  const auto pack_panels = [&](int64_t begin, int64_t end) {
    const int64_t end_column = std::min(column_count_, end * kPanelColumns);
    if (end_column % kPanelColumns) std::memset(get_panel(end_column), 0, format_.panel_bytes());
    for (int64_t column = begin * kPanelColumns; column < end_column; ++column)
      pack_column(source, column);
  };
  parallel_for_ranges(panel_count, static_cast<double>(format_.panel_bytes()), pack_panels);
}

std::byte* BlockMatrix::get_panel(int64_t column) const {
  return static_cast<std::byte*>(panels_.get()) + column / kPanelColumns * format_.panel_bytes();
}

void BlockMatrix::pack_column(const BlockQTensor& weight, int64_t column) const {
  const BlockFormat format = format_;
  const int64_t lane = column % kPanelColumns, block_count = format.block_count();
  const std::byte* source = weight.data.data() + column * weight.data.dim(1);
  std::byte* block = get_panel(column);
  for (int64_t index = column * block_count; index < (column + 1) * block_count;
       ++index, block += format.block_bytes()) {
    for (int word = 0; word < format.word_count(); ++word, source += 4) {
      uint32_t value;
      std::memcpy(&value, source, 4);
      get_element<uint32_t>(block, word * kPanelColumns + lane) =
          format.bits == 4   ? interleave_word<4>(value)
          : format.bits == 2 ? interleave_word<2>(value)
                             : value;
    }
    get_element<float>(block + format.scales_offset(), lane) = weight.scales.data<float>()[index];
    std::byte* const zero_points = block + format.zero_points_offset();
    if (format.zero_point_type == ZeroPointType::uint8) {
      get_element<uint8_t>(zero_points, lane) = weight.zero_points.data<uint8_t>()[index];
    } else if (format.zero_point_type == ZeroPointType::float32) {
      get_element<float>(zero_points, lane) = weight.zero_points.data<float>()[index];
    }
  }
}

void BlockMatrix::dequantize_column(int64_t column, float* destination) const {
  const BlockFormat format = format_;
  const int64_t lane = column % kPanelColumns;
  const int word_elements = 32 / format.bits;
  const uint32_t mask = (1u << format.bits) - 1;
  std::byte* block = get_panel(column);
  for (int64_t k = 0; k < format.depth; block += format.block_bytes()) {
    const float scale = get_element<float>(block + format.scales_offset(), lane);
    std::byte* const zero_points = block + format.zero_points_offset();
    const float zero_point =
        format.zero_point_type == ZeroPointType::none    ? format.default_zero_point()
        : format.zero_point_type == ZeroPointType::uint8 ? get_element<uint8_t>(zero_points, lane)
                                                         : get_element<float>(zero_points, lane);
    for (int word = 0; word < format.word_count(); ++word) {
      const uint32_t value = get_element<uint32_t>(block, word * kPanelColumns + lane);
      for (int element = 0; element < word_elements && k < format.depth; ++element, ++k) {
        const auto quantized =
            static_cast<int>(value >> get_bit_offset(element, format.bits) & mask);
        destination[k] = (static_cast<float>(quantized) - zero_point) * scale;
      }
    }
  }
}

Tensor BlockMatrix::dequantize_columns(const Tensor& indices) const {
  require<TypeError>(!indices || indices.dtype() == DType::int32 || indices.dtype() == DType::int64,
                     "indices must be int32 or int64, not ", indices.dtype());
  const int64_t depth = format_.depth;
  Dims shape = indices ? indices.shape() : Dims{column_count_};
  shape.push_back(depth);
  const Tensor y = Tensor::empty(DType::float32, shape);
  if (y.size() == 0) return y;
  const Tensor columns = indices ? make_contiguous(cast(indices, DType::int64)) : Tensor();
  parallel_for_ranges(y.size() / depth, 2.0 * depth, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t column = columns ? columns.data<int64_t>()[row] : row;
      float* const destination = y.data<float>() + row * depth;
      if (column < -column_count_ || column >= column_count_) {
        std::fill_n(destination, depth, 0.0f);
      } else {
        dequantize_column(column < 0 ? column + column_count_ : column, destination);
      }
    }
  });
  return y;
}

}  // namespace qops
