#include "kernels/movement/copy.h"

#include "kernels/paired_lanes.h"

#ifdef __clang__
#define QOPS_IGNORE_DEPENDENCES
#else
#define QOPS_IGNORE_DEPENDENCES QOPS_PRAGMA(GCC ivdep)
#endif

QOPS_TARGET_BEGIN
namespace {

// 8-bit and 16-bit elements are transposed in lines of 16 bytes, since wider shuffles of them are
// slow or missing.
template <class T>
using Line = Vector<T, sizeof(T) <= 2 ? 16 : kVectorBytes>;

template <class T>
QOPS_INLINE Line<T> load_line(const std::byte* source, int count) {
  Line<T> line;
  if (count == kElementCount<Line<T>>) {
    std::memcpy(&line, source, sizeof line);
    return line;
  }
  return (Line<T>)extract_low_bytes<sizeof line>(
      (Bytes)load(reinterpret_cast<const T*>(source), PartialVector{count}));
}

template <class T>
QOPS_INLINE void store_line(std::byte* destination, Line<T> line, int count) {
  if (count == kElementCount<Line<T>>)
    return static_cast<void>(std::memcpy(destination, &line, sizeof line));
  Vector<T> full_vector = {};
  std::memcpy(&full_vector, &line, sizeof line);
  store(reinterpret_cast<T*>(destination), full_vector, PartialVector{count});
}

// Transposes the square of 16-byte blocks, each of kDistance elements or fewer, that `lines` holds.
template <int kDistance, class V, int kTileSize>
QOPS_INLINE void transpose_blocks(V (&lines)[kTileSize]) {
  if constexpr (kDistance < kTileSize) {
    QOPS_UNROLL
    for (int i = 0; i < kTileSize; ++i) {
      if (i & kDistance) continue;
      const V a = lines[i], b = lines[i + kDistance];
      lines[i] = shuffle<PairedLanes<kDistance, 0>>(a, b);
      lines[i + kDistance] = shuffle<PairedLanes<kDistance, 1>>(a, b);
    }
    transpose_blocks<2 * kDistance>(lines);
  }
}

// Transposes within 16-byte blocks by rounds of perfect shuffles, and then exchanges the blocks.
template <class T>
QOPS_INLINE void transpose_tile(Plane destination, Plane source, int rows, int columns) {
  constexpr int kTileSize = kElementCount<Line<T>>;
  Line<T> lines[kTileSize];
  QOPS_UNROLL
  for (int i = 0; i < kTileSize; ++i) {
    lines[i] =
        i < columns ? load_line<T>(source.data + i * source.column_stride_bytes, rows) : Line<T>{};
  }
  constexpr int kBlock = 16 / sizeof(T);
  QOPS_UNROLL
  for (int round = 1; round < kBlock; round *= 2) {
    Line<T> next[kTileSize];
    QOPS_UNROLL
    for (int i = 0; i < kTileSize / 2; ++i) {
      const int first = 2 * i / kBlock * kBlock + i % (kBlock / 2);
      next[2 * i] = zip_in_blocks<0>(lines[first], lines[first + kBlock / 2]);
      next[2 * i + 1] = zip_in_blocks<1>(lines[first], lines[first + kBlock / 2]);
    }
    QOPS_UNROLL
    for (int i = 0; i < kTileSize; ++i) lines[i] = next[i];
  }
  transpose_blocks<kBlock>(lines);
  QOPS_UNROLL
  for (int i = 0; i < kTileSize; ++i) {
    if (i < rows)
      store_line<T>(destination.data + i * destination.row_stride_bytes, lines[i], columns);
  }
}

QOPS_INLINE Plane offset_plane(Plane plane, int64_t row, int64_t column) {
  plane.data += row * plane.row_stride_bytes + column * plane.column_stride_bytes;
  return plane;
}

// Transposes 2 to 4 planes, which would leave a tile mostly empty. The compiler vectorizes the
// loop.
template <class T, int kPlanes>
void interleave_planes(T* __restrict destination, const T* __restrict source, int64_t plane_stride,
                       int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    QOPS_UNROLL
    for (int plane = 0; plane < kPlanes; ++plane)
      destination[i * kPlanes + plane] = source[plane * plane_stride + i];
  }
}

// The inverse of interleave_planes.
template <class T, int kPlanes>
void deinterleave_planes(T* __restrict destination, const T* __restrict source,
                         int64_t plane_stride, int64_t count) {
  // The planes do not overlap, which the compiler cannot infer from `plane_stride`.
  QOPS_IGNORE_DEPENDENCES
  for (int64_t i = 0; i < count; ++i) {
    QOPS_UNROLL
    for (int plane = 0; plane < kPlanes; ++plane)
      destination[plane * plane_stride + i] = source[i * kPlanes + plane];
  }
}

template <class T>
void transpose(Plane destination, Plane source, int64_t rows, int64_t columns) {
  if (columns >= 2 && columns <= 4 &&
      destination.row_stride_bytes == columns * destination.column_stride_bytes) {
    constexpr std::array kKernelsByPlaneCount = {interleave_planes<T, 2>, interleave_planes<T, 3>,
                                                 interleave_planes<T, 4>};
    return kKernelsByPlaneCount[columns - 2](
        reinterpret_cast<T*>(destination.data), reinterpret_cast<const T*>(source.data),
        source.column_stride_bytes / destination.column_stride_bytes, rows);
  }
  if (rows <= 4 && source.column_stride_bytes == rows * source.row_stride_bytes) {
    constexpr std::array kKernelsByPlaneCount = {
        deinterleave_planes<T, 2>, deinterleave_planes<T, 3>, deinterleave_planes<T, 4>};
    return kKernelsByPlaneCount[rows - 2](
        reinterpret_cast<T*>(destination.data), reinterpret_cast<const T*>(source.data),
        destination.row_stride_bytes / destination.column_stride_bytes, columns);
  }
  constexpr int64_t kTileSize = kElementCount<Line<T>>;
  // A cache block uses each cache line fully while the line is in L1.
  constexpr int64_t kCacheBlockSize = 64;
  // Cache lines whose stride is a multiple of a large power of two conflict in L1, so the loop
  // order completes the lines of the array whose stride has more trailing zero bits.
  const bool is_column_major = std::countr_zero(uint64_t(source.column_stride_bytes)) >
                               std::countr_zero(uint64_t(destination.row_stride_bytes));
  for (int64_t top = 0; top < rows; top += kCacheBlockSize) {
    for (int64_t left = 0; left < columns; left += kCacheBlockSize) {
      const int64_t height = std::min(kCacheBlockSize, rows - top),
                    width = std::min(kCacheBlockSize, columns - left);
      for (int64_t i = 0; i < (is_column_major ? width : height); i += kTileSize) {
        for (int64_t j = 0; j < (is_column_major ? height : width); j += kTileSize) {
          const int64_t r = top + (is_column_major ? j : i), c = left + (is_column_major ? i : j);
          const Plane destination_tile = offset_plane(destination, r, c),
                      source_tile = offset_plane(source, r, c);
          if (r + kTileSize <= rows && c + kTileSize <= columns) {
            transpose_tile<T>(destination_tile, source_tile, kTileSize, kTileSize);
          } else {
            transpose_tile<T>(destination_tile, source_tile, std::min(kTileSize, rows - r),
                              std::min(kTileSize, columns - c));
          }
        }
      }
    }
  }
}

// The compiler vectorizes the loop for each constant `stride`.
template <class T, class Stride>
QOPS_INLINE void copy_strided(T* __restrict destination, const T* __restrict source, int64_t count,
                              Stride stride) {
  for (int64_t i = 0; i < count; ++i) destination[i] = source[i * stride];
}

// Copies `count` pairs of elements, each in reverse order. The compiler vectorizes the loop.
template <class T>
void swap_pairs(T* __restrict destination, const T* __restrict source, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    destination[2 * i] = source[2 * i + 1], destination[2 * i + 1] = source[2 * i];
}

// Copies rows of kChunkBytes to 2 * kChunkBytes bytes as two chunks, which may overlap.
template <int kChunkBytes>
void copy_short_rows(Plane destination, Plane source, int64_t rows, int64_t row_bytes) {
  const int64_t offset = row_bytes - kChunkBytes;
  for (int64_t r = 0; r < rows; ++r) {
    std::byte* out = destination.data + r * destination.row_stride_bytes;
    const std::byte* in = source.data + r * source.row_stride_bytes;
    std::memcpy(out, in, kChunkBytes);
    std::memcpy(out + offset, in + offset, kChunkBytes);
  }
}

template <class T>
void copy_elements(Plane destination, Plane source, int64_t rows, int64_t columns) {
  constexpr int64_t kItemSize = sizeof(T);
  constexpr int kCount = kVectorBytes / kItemSize;
  const int64_t stride = source.column_stride_bytes / kItemSize;
  const bool is_narrow_broadcast = stride == 0 && columns > 1 && columns <= 4 &&
                                   destination.row_stride_bytes == columns * kItemSize;
  if (destination.column_stride_bytes == kItemSize && source.row_stride_bytes == kItemSize &&
      rows > 1 && (stride < 0 || stride > 1 || is_narrow_broadcast)) {
    return transpose<T>(destination, source, rows, columns);
  }
  if (columns == 2 && stride == -1 && destination.column_stride_bytes == kItemSize &&
      destination.row_stride_bytes == 2 * kItemSize && source.row_stride_bytes == 2 * kItemSize) {
    return swap_pairs(reinterpret_cast<T*>(destination.data),
                      reinterpret_cast<const T*>(source.data) - 1, rows);
  }
  if (destination.column_stride_bytes == kItemSize && stride == 1 && columns * kItemSize < 64) {
    constexpr std::array kKernelsByLog2Bytes = {copy_short_rows<1>,  copy_short_rows<2>,
                                                copy_short_rows<4>,  copy_short_rows<8>,
                                                copy_short_rows<16>, copy_short_rows<32>};
    return kKernelsByLog2Bytes[std::bit_width(uint64_t(columns * kItemSize)) - 1](
        destination, source, rows, columns * kItemSize);
  }
  for (int64_t r = 0; r < rows; ++r) {
    T* out = reinterpret_cast<T*>(offset_plane(destination, r, 0).data);
    const T* in = reinterpret_cast<const T*>(offset_plane(source, r, 0).data);
    if (destination.column_stride_bytes != kItemSize) {
      for (int64_t c = 0; c < columns; ++c)
        out[c * (destination.column_stride_bytes / kItemSize)] = in[c * stride];
    } else if (stride == 1 && columns * kItemSize >= 2048) {
      std::memcpy(out, in, columns * kItemSize);
    } else if (stride == 1 || stride == 0) {
      const Vector<T> first = splat(*in);
      for_each_vector<kCount>(columns, [&](int64_t c, auto extent) QOPS_LAMBDA {
        store(out + c, stride ? load(in + c, extent) : first, extent);
      });
    } else if (stride == -1) {
      copy_strided(out, in, columns, std::integral_constant<int, -1>());
    } else if (stride == 2) {
      copy_strided(out, in, columns, std::integral_constant<int, 2>());
    } else {
      copy_strided(out, in, columns, stride);
    }
  }
}

void copy_matrix(Plane destination, Plane source, int64_t rows, int64_t columns, int item_size) {
  if (rows == 0 || columns == 0) return;
  const auto kernel = item_size == 1   ? copy_elements<uint8_t>
                      : item_size == 2 ? copy_elements<uint16_t>
                      : item_size == 4 ? copy_elements<uint32_t>
                                       : copy_elements<uint64_t>;
  kernel(destination, source, rows, columns);
}

}  // namespace

const CopyKernels kCopyKernels = {copy_matrix};

QOPS_TARGET_END
