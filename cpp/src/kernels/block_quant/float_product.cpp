// y = fma(x, (q - zero point) * scale, y) for each element of K in ascending order: bit-identical
// to a float32 layer with the dequantized weights.
#include "kernels/block_quant/tiles.h"

QOPS_TARGET_BEGIN
namespace {

constexpr int kTileRows = 6, kMaxSingleRows = 1;

int64_t get_row_bytes(const BlockFormat& format) { return 4 * format.depth; }

int64_t get_workspace_bytes(const BlockFormat& format) { return 4 * format.depth * kTileColumns; }

void prepare_row(const BlockFormat& format, const float* source, std::byte* row) {
  std::copy_n(source, format.depth, reinterpret_cast<float*>(row));
}

// Calls body(k, vector index, weights) for each k below format.depth, in ascending order.
template <int kBits, int kVectors, class Body>
QOPS_INLINE void for_each_weight_vector(const BlockFormat& format, const ColumnSlice& slice,
                                        const Body& body) {
  constexpr int kWordElements = 32 / kBits;
  const int64_t depth = format.depth, block_bytes = format.block_bytes();
  for (int64_t k = 0, panel_offset = 0; k < depth; panel_offset += block_bytes) {
    F32 scales[kVectors], zero_points[kVectors];
    unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
      scales[v] = load_vector<float>(slice.scales + panel_offset, v);
      if (format.zero_point_type == ZeroPointType::none) {
        zero_points[v] = splat(static_cast<float>(format.default_zero_point()));
      } else if (format.zero_point_type == ZeroPointType::float32) {
        zero_points[v] = load_vector<float>(slice.zero_points + panel_offset, v);
      } else {
        zero_points[v] = to_float(load_widened(reinterpret_cast<const uint8_t*>(slice.zero_points) +
                                               panel_offset + v * kLanes));
      }
    });
    const std::byte* words = slice.words + panel_offset;
    for (const int64_t end = std::min(depth, k + format.block_size); k < end;
         k += kWordElements, words += kWordStrideBytes) {
      prefetch_words<kVectors>(words);
      const auto dequantize_element = [&](int element) QOPS_LAMBDA {
        unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
          const U32 shifted = load_vector<uint32_t>(words, v) >> get_bit_offset(element, kBits);
          const F32 values = to_float((I32)(shifted & ((1u << kBits) - 1)));
          body(k + element, v, (values - zero_points[v]) * scales[v]);
        });
      };
      if (k + kWordElements <= end) {
        unroll_loop<kWordElements>(dequantize_element);
      } else {
        QOPS_NO_UNROLL
        for (int element = 0; k + element < end; ++element) dequantize_element(element);
      }
    }
  }
}

// Writes [k][column].
template <int kBits>
void unpack_slice(const BlockProduct& product, const ColumnSlice& slice) {
  auto* const destination = reinterpret_cast<float*>(product.workspace);
  for_each_weight_vector<kBits, kTileVectors>(
      product.format, slice, [&](int64_t k, int v, F32 weights) QOPS_LAMBDA {
        store(destination + k * kTileColumns + v * kLanes, weights);
      });
}

void multiply_tile(const BlockProduct& product, const ColumnSlice& slice, int64_t first_row,
                   PanelPrefetcher) {
  const int64_t row_bytes = get_row_bytes(product.format);
  Tile<kTileRows, kTileVectors> tile(product, first_row, row_bytes, slice.column);
  const std::byte* const workspace = product.workspace;
  for (int64_t offset = 0; offset < row_bytes; offset += 4) {
    unroll_loop<kTileRows>([&](int r) QOPS_LAMBDA {
      unroll_loop<kTileVectors>([&](int v) QOPS_LAMBDA {
        tile.accumulators[r][v] =
            fma(load_broadcast<float>(tile.rows[r] + offset),
                load_vector<float>(workspace + offset * kTileColumns, v), tile.accumulators[r][v]);
      });
    });
  }
  tile.store_rows(product, first_row, slice.column);
}

template <int kBits>
void multiply_row(const BlockProduct& product, const ColumnSlice& slice, int64_t row,
                  PanelPrefetcher) {
  Tile<1, kRowVectors> tile(product, row, get_row_bytes(product.format), slice.column);
  for_each_weight_vector<kBits, kRowVectors>(
      product.format, slice, [&](int64_t k, int v, F32 weights) QOPS_LAMBDA {
        tile.accumulators[0][v] =
            fma(load_broadcast<float>(tile.rows[0] + 4 * k), weights, tile.accumulators[0][v]);
      });
  tile.store_rows(product, row, slice.column);
}

void multiply(const BlockProduct& product) {
  dispatch_bits(product.format.bits, [&](auto bits) QOPS_LAMBDA {
    constexpr int kBits = decltype(bits)::value;
    multiply_panels(product, {kTileRows, kMaxSingleRows, unpack_slice<kBits>, multiply_tile,
                              multiply_row<kBits>});
  });
}

}  // namespace

const FloatBlockProduct kFloatBlockProduct = {
    {get_row_bytes, get_workspace_bytes, prepare_row, multiply}};

QOPS_TARGET_END
