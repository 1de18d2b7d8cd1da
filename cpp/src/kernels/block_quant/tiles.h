// The traversal and the epilogue that the integer and float32 block products share.
//
//   ColumnSlice      adjacent columns of one panel
//   Tile             the float32 accumulators of some rows of one ColumnSlice
//   PanelPrefetcher  one tile's share of the prefetches for the next panel
//   TileFunctions    the kernels for one format, which multiply_panels() calls
#pragma once

#include "base/memory.h"
#include "kernels/block_quant/block_quant.h"
#include "simd/simd.h"

QOPS_TARGET_BEGIN

// The width of a tile of several rows, which reads unpacked weights.
constexpr int kTileVectors = std::min(kRegisters / 8, kPanelColumns / kLanes);
constexpr int kTileColumns = kTileVectors * kLanes;
// The width of a tile of one row, which reads packed weights.
constexpr int kRowVectors = std::min(kRegisters / 4, kPanelColumns / kLanes);
constexpr int64_t kWordStrideBytes = 4 * kPanelColumns;

struct ColumnSlice {
  // The index of the first column in the output.
  int64_t column;
  // That column's first word, scale and zero point in block 0.
  const std::byte *words, *scales, *zero_points;
};

QOPS_INLINE ColumnSlice get_column_slice(const BlockProduct& product, int64_t column) {
  const BlockFormat& format = product.format;
  const std::byte* const panel = product.panels + column / kPanelColumns * format.panel_bytes();
  const int64_t offset = column % kPanelColumns;
  const int64_t zero_point_bytes = format.zero_point_type == ZeroPointType::float32 ? 4 : 1;
  return {column, panel + 4 * offset, panel + format.scales_offset() + 4 * offset,
          format.zero_point_type == ZeroPointType::none
              ? nullptr
              : panel + format.zero_points_offset() + zero_point_bytes * offset};
}

template <class T>
QOPS_INLINE Vector<T> load_vector(const std::byte* source, int vector_index) {
  return load(reinterpret_cast<const T*>(source) + vector_index * kLanes);
}

template <class T>
QOPS_INLINE Vector<T> load_broadcast(const std::byte* source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return splat(value);
}

// Prefetches the words that a tile of one row reads a few blocks after those at `words`.
template <int kVectors>
QOPS_INLINE void prefetch_words(const std::byte* words) {
  unroll_loop<ceil_div(kVectors * kVectorBytes, kCacheLineBytes)>(
      [&](int line) QOPS_LAMBDA { prefetch_ahead(words + line * kCacheLineBytes); });
}

// The tiles of a panel together prefetch the next one into L2. A few lines per block overlap the
// arithmetic, where a burst would stall it.
struct PanelPrefetcher {
  // Called once per block.
  QOPS_INLINE void advance() {
    unroll_loop<3>([&](int line) QOPS_LAMBDA {
      prefetch_ahead<false, 2>(panels, offset + line * kCacheLineBytes);
    });
    offset += bytes_per_block;
  }

  const std::byte* panels;
  int64_t offset, bytes_per_block;
};

template <int kRows, int kVectors>
struct Tile {
  // Rows past product.row_count repeat the last row, and are not stored.
  QOPS_INLINE Tile(const BlockProduct& product, int64_t first_row, int64_t row_bytes,
                   int64_t column) {
    unroll_loop<kRows>([&](int r) QOPS_LAMBDA {
      rows[r] = product.rows + std::min(first_row + r, product.row_count - 1) * row_bytes;
      unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
        accumulators[r][v] = product.bias ? load(product.bias + column + v * kLanes) : F32{};
      });
    });
  }

  QOPS_INLINE void store_rows(const BlockProduct& product, int64_t first_row,
                              int64_t column) const {
    // Indexing a copy in a loop leaves `accumulators` in registers.
    F32 results[kRows][kVectors];
    unroll_loop<kRows>([&](int r) QOPS_LAMBDA {
      unroll_loop<kVectors>([&](int v) QOPS_LAMBDA { results[r][v] = accumulators[r][v]; });
    });
    const OutputView output = product.output;
    const Clamp bounds = product.clamp;
    const int64_t row_count = std::min<int64_t>(kRows, product.row_count - first_row);
    const int64_t column_count = product.first_column + product.column_count - column;
    const int width = static_cast<int>(std::min<int64_t>(kVectors * kLanes, column_count));
    dispatch_extent<kVectors * kLanes>(width, [&](auto extent) QOPS_LAMBDA {
      QOPS_NO_UNROLL
      for (int64_t r = 0; r < row_count; ++r) {
        const int64_t row = output.row_indices ? output.row_indices[first_row + r] : first_row + r;
        float* const y = reinterpret_cast<float*>(output.data + row * output.row_stride_bytes);
        unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
          const auto part = slice_extent(extent, v * kLanes);
          F32 value = results[r][v];
          if (output.residual) {
            const std::byte* const residual =
                output.residual + row * output.residual_row_stride_bytes;
            value += load(reinterpret_cast<const float*>(residual) + column + v * kLanes, part);
          }
          if (!bounds.is_open()) value = clamp(value, splat(bounds.min), splat(bounds.max));
          store(y + column + v * kLanes, value, part);
        });
      }
    });
  }

  const std::byte* rows[kRows];
  F32 accumulators[kRows][kVectors];
};

// Calls body(std::integral_constant<int, bits>).
template <class Body>
QOPS_INLINE void dispatch_bits(int bits, const Body& body) {
  if (bits == 2) return body(std::integral_constant<int, 2>());
  if (bits == 4) return body(std::integral_constant<int, 4>());
  body(std::integral_constant<int, 8>());
}

// The functions that compute one product, chosen for its format.
struct TileFunctions {
  int tile_rows;
  // Up to this many rows after the last whole tile are faster one at a time.
  int max_single_rows;
  // Fills BlockProduct::workspace from kTileColumns columns.
  void (*unpack_slice)(const BlockProduct&, const ColumnSlice&);
  void (*multiply_tile)(const BlockProduct&, const ColumnSlice&, int64_t first_row,
                        PanelPrefetcher);
  void (*multiply_row)(const BlockProduct&, const ColumnSlice&, int64_t row, PanelPrefetcher);
};

inline void multiply_panels(const BlockProduct& product, const TileFunctions& functions) {
  const int64_t remainder = product.row_count % functions.tile_rows;
  const int64_t tiled_rows =
      product.row_count - (remainder <= functions.max_single_rows ? remainder : 0);
  const int64_t end_column = product.first_column + product.column_count;
  const int64_t block_count = product.format.block_count();
  const int64_t tiles_per_panel =
      ceil_div(tiled_rows, functions.tile_rows) * (kPanelColumns / kTileColumns);
  const int64_t prefetch_bytes =
      tiled_rows ? ceil_div(product.format.block_bytes(), tiles_per_panel) : 0;
  for (int64_t first = product.first_column; first < end_column; first += kPanelColumns) {
    const int64_t end = std::min(end_column, first + kPanelColumns);
    PanelPrefetcher prefetcher = {
        product.panels, (first / kPanelColumns + 1) * product.format.panel_bytes(), prefetch_bytes};
    for (int64_t column = first; tiled_rows && column < end; column += kTileColumns) {
      const ColumnSlice slice = get_column_slice(product, column);
      functions.unpack_slice(product, slice);
      for (int64_t row = 0; row < tiled_rows; row += functions.tile_rows) {
        functions.multiply_tile(product, slice, row, prefetcher);
        prefetcher.offset += block_count * prefetch_bytes;
      }
    }
    for (int64_t row = tiled_rows; row < product.row_count; ++row) {
      for (int64_t column = first; column < end; column += kRowVectors * kLanes)
        functions.multiply_row(product, get_column_slice(product, column), row, {});
    }
  }
}

QOPS_TARGET_END
