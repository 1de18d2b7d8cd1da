// y = fma(float(S), activation scale * weight scale, y) for each block in ascending order, where
// S = sum(a * (q - zero point)) is exact.
#include "base/assert.h"
#include "kernels/block_quant/block_dot.h"

QOPS_TARGET_BEGIN
namespace {

constexpr int kTileRows = kRegisters == 32 ? 12 / kTileVectors : 4;
constexpr int kMaxSingleRows = 2;
// The block size whose loops are fully unrolled. As a template argument, 0 is any other size.
constexpr int kUnrolledBlockSize = 32;
// Below this, 127 / magnitude could overflow, and a block of activations quantizes to zeros.
constexpr float kMinMagnitude = 0x1p-120f;

// Precedes each block of a prepared row.
struct BlockHeader {
  float scale;
  // Minus the sum of the activations. Without zero points, it is multiplied by the default one.
  int32_t correction;
};

template <class Dot>
constexpr int64_t get_prepared_block_bytes(int block_size) {
  return sizeof(BlockHeader) + Dot::kPlanes * block_size;
}

int64_t get_row_bytes(const BlockFormat& format) {
  return format.block_count() *
         (format.bits == 8 ? get_prepared_block_bytes<ByteBlockDot>
                           : get_prepared_block_bytes<SubByteBlockDot>)(format.block_size);
}

int64_t get_workspace_bytes(const BlockFormat& format) {
  return format.block_count() * format.block_size * kTileColumns;
}

// An infinity or NaN in `source` gives zeros with a non-finite scale, so the row's results are NaN.
template <class Dot>
QOPS_INLINE void quantize_block(const float* source, int block_size, int32_t zero_point,
                                std::byte* block) {
  // Magnitudes are ordered as their bit patterns, in which NaN is the largest.
  I32 max_magnitude_bits = {};
  for_each_vector(block_size, [&](int64_t i, auto extent) QOPS_LAMBDA {
    max_magnitude_bits = max(max_magnitude_bits, (I32)abs(load(source + i, extent)));
  });
  const F32 magnitude =
      (F32)reduce_lanes(max_magnitude_bits, [](I32 a, I32 b) QOPS_LAMBDA { return max(a, b); });
  const I32 is_quantizable =
      (magnitude >= kMinMagnitude) & (magnitude <= std::numeric_limits<float>::max());
  const F32 multiplier = 127.0f / magnitude;
  I32 sum = {};
  for_each_vector<4 * kLanes>(block_size, [&](int64_t i, auto extent) QOPS_LAMBDA {
    I32 values[4];
    unroll_loop<4>([&](int v) QOPS_LAMBDA {
      const F32 x = load(source + i + v * kLanes, slice_extent(extent, v * kLanes));
      values[v] = round_to_int((F32)((I32)(x * multiplier) & is_quantizable));
      sum += values[v];
    });
    const Bytes packed =
        pack_bytes(values[0], values[1], values[2], values[3], splat<int16_t>(128));
    Dot::store_activations(block + sizeof(BlockHeader) + i, block_size, packed ^ 0x80, extent);
  });
  sum = reduce_lanes(sum, [](I32 a, I32 b) QOPS_LAMBDA { return a + b; });
  const BlockHeader header = {magnitude[0] / 127.0f, -zero_point * sum[0]};
  std::memcpy(block, &header, sizeof header);
}

template <class Dot, int kBlockSize>
void quantize_row(const BlockFormat& format, const float* source, std::byte* row) {
  const int block_size = kBlockSize ? kBlockSize : format.block_size;
  const int32_t zero_point = format.zero_point_type == ZeroPointType::none
                                 ? format.default_zero_point() - Dot::kWeightOffset
                                 : 1;
  float padded[kMaxBlockSize];
  for (int64_t remaining_count = format.depth; remaining_count > 0; remaining_count -= block_size) {
    if (remaining_count < block_size) {
      std::fill(std::copy_n(source, remaining_count, padded), padded + block_size, 0.0f);
      source = padded;
    }
    quantize_block<Dot>(source, block_size, zero_point, row);
    source += block_size;
    row += get_prepared_block_bytes<Dot>(block_size);
  }
}

// Calls body(std::integral_constant<int, kUnrolledBlockSize or 0>).
template <class Body>
QOPS_INLINE void dispatch_block_size(int block_size, const Body& body) {
  if (block_size == kUnrolledBlockSize)
    return body(std::integral_constant<int, kUnrolledBlockSize>());
  body(std::integral_constant<int, 0>());
}

void prepare_row(const BlockFormat& format, const float* source, std::byte* row) {
  dispatch_block_size(format.block_size, [&](auto block_size) QOPS_LAMBDA {
    (format.bits == 8 ? quantize_row<ByteBlockDot, block_size()>
                      : quantize_row<SubByteBlockDot, block_size()>)(format, source, row);
  });
}

// Returns the K group in bit field `field` of each byte of `words`.
template <int kBits>
QOPS_INLINE I32 extract_k_group(I32 words, int field) {
  constexpr uint32_t kMask = ((1u << kBits) - 1) * 0x01010101u;
  return (I32)((U32)words >> (field * kBits) & kMask);
}

// Writes [K group][column], with one byte per weight.
template <int kBits>
void unpack_slice(const BlockProduct& product, const ColumnSlice& slice) {
  const int64_t block_count = product.format.block_count(),
                block_bytes = product.format.block_bytes();
  const int word_count = product.format.word_count();
  auto* destination = reinterpret_cast<int32_t*>(product.workspace);
  const std::byte* words = slice.words;
  for (int64_t block = 0; block < block_count; ++block, words += block_bytes) {
    for (int word = 0; word < word_count; ++word, destination += 8 / kBits * kTileColumns) {
      unroll_loop<kTileVectors>([&](int v) QOPS_LAMBDA {
        const I32 packed = load_vector<int32_t>(words + word * kWordStrideBytes, v);
        unroll_loop<8 / kBits>([&](int field) QOPS_LAMBDA {
          store(destination + field * kTileColumns + v * kLanes,
                extract_k_group<kBits>(packed, field));
        });
      });
    }
  }
}

// A tile of one row reads the panel, whose fields have kBits. A tile of several rows reads the
// workspace.
template <class Dot, int kBits, int kRows, int kBlockSize, bool kHasZeroPoints>
void multiply_tile(const BlockProduct& product, const ColumnSlice& slice, int64_t first_row,
                   PanelPrefetcher prefetcher) {
  constexpr bool kIsPacked = kRows == 1;
  constexpr int kVectors = kIsPacked ? kRowVectors : kTileVectors, kFields = 8 / kBits;
  constexpr int64_t kStrideBytes = kIsPacked ? kWordStrideBytes : 4 * kTileColumns;
  constexpr int kChunkLength = kBlockSize ? kBlockSize : kMinBlockSize;
  const int block_size = kBlockSize ? kBlockSize : product.format.block_size;
  const int64_t block_bytes = product.format.block_bytes();
  const int64_t prepared_bytes = get_prepared_block_bytes<Dot>(block_size);
  const int64_t row_bytes = ceil_div(product.format.depth, block_size) * prepared_bytes;
  const auto for_each_accumulator = [](const auto& body) QOPS_LAMBDA {
    unroll_loop<kRows>(
        [&](int r) QOPS_LAMBDA { unroll_loop<kVectors>([&](int v) QOPS_LAMBDA { body(r, v); }); });
  };

  Tile<kRows, kVectors> tile(product, first_row, row_bytes, slice.column);
  const std::byte* words = product.workspace;
  for (int64_t offset = 0, panel_offset = 0; offset < row_bytes;
       offset += prepared_bytes, panel_offset += block_bytes) {
    if (kIsPacked) {
      words = slice.words + panel_offset;
    } else {
      prefetcher.advance();
    }
    const auto compute_correction = [&](int r, int v) QOPS_LAMBDA {
      const I32 correction =
          load_broadcast<int32_t>(tile.rows[r] + offset + offsetof(BlockHeader, correction));
      if constexpr (!kHasZeroPoints) return correction;
      // A block's sum fits int16, and the other int16 of each lane of `zero_points` is 0.
      I32 zero_points = load_widened(reinterpret_cast<const uint8_t*>(slice.zero_points) +
                                     panel_offset + v * kLanes);
      if (Dot::kWeightOffset) zero_points = (zero_points - Dot::kWeightOffset) & 0xffff;
      return multiply_pairs((I16)zero_points, (I16)correction);
    };
    // With one chunk of int16 accumulators, adding the correction last saves registers.
    constexpr bool kCorrectsLast = Dot::kIsAcc16 && kBlockSize;
    I32 int32_sums[kRows][kVectors], acc16_sums[kRows][kVectors];
    if (!kCorrectsLast)
      for_each_accumulator([&](int r, int v)
                               QOPS_LAMBDA { int32_sums[r][v] = compute_correction(r, v); });
    int k = 0;
    do {
      unroll_loop<kChunkLength / 4>([&](int group) QOPS_LAMBDA {
        const std::byte* const word = words + group / kFields * kStrideBytes;
        if (kIsPacked && group % kFields == 0) prefetch_words<kVectors>(word);
        I32 weights[kVectors];
        unroll_loop<kVectors>([&](int v) QOPS_LAMBDA {
          weights[v] = extract_k_group<kBits>(load_vector<int32_t>(word, v), group % kFields);
          if (!kIsPacked) keep_in_register(weights[v]);
        });
        for_each_accumulator([&](int r, int v) QOPS_LAMBDA {
          const std::byte* const activations =
              tile.rows[r] + offset + sizeof(BlockHeader) + k + 4 * group;
          I32& sum = Dot::kIsAcc16 ? acc16_sums[r][v] : int32_sums[r][v];
          if constexpr (Dot::kIsAcc16) {
            if (group == 0) return static_cast<void>(sum = Dot::multiply(weights[v], activations));
          }
          sum = Dot::multiply_accumulate(sum, weights[v], activations, block_size);
        });
      });
      words += kChunkLength / 4 / kFields * kStrideBytes;
      if constexpr (Dot::kIsAcc16 && !kCorrectsLast) {
        for_each_accumulator([&](int r, int v) QOPS_LAMBDA {
          int32_sums[r][v] += multiply_pairs((I16)acc16_sums[r][v], splat<int16_t>(1));
        });
      }
    } while ((k += kChunkLength) < block_size);
    for_each_accumulator([&](int r, int v) QOPS_LAMBDA {
      if constexpr (kCorrectsLast)
        int32_sums[r][v] =
            multiply_pairs((I16)acc16_sums[r][v], splat<int16_t>(1)) + compute_correction(r, v);
      const F32 scale = load_broadcast<float>(tile.rows[r] + offset) *
                        load_vector<float>(slice.scales + panel_offset, v);
      tile.accumulators[r][v] = fma(to_float(int32_sums[r][v]), scale, tile.accumulators[r][v]);
    });
  }
  tile.store_rows(product, first_row, slice.column);
}

template <int kBits, int kBlockSize, bool kHasZeroPoints>
constexpr TileFunctions kTileFunctions = {
    kTileRows, kMaxSingleRows, unpack_slice<kBits>,
    multiply_tile<BlockDot<kBits>, 8, kTileRows, kBlockSize, kHasZeroPoints>,
    multiply_tile<BlockDot<kBits>, kBits, 1, kBlockSize, kHasZeroPoints>};

void multiply(const BlockProduct& product) {
  const BlockFormat& format = product.format;
  QOPS_ASSERT(format.zero_point_type != ZeroPointType::float32);
  dispatch_bits(format.bits, [&](auto bits) QOPS_LAMBDA {
    constexpr int kBits = decltype(bits)::value;
    dispatch_block_size(format.block_size, [&](auto block_size) QOPS_LAMBDA {
      constexpr int kBlockSize = decltype(block_size)::value;
      multiply_panels(product, format.zero_point_type == ZeroPointType::none
                                   ? kTileFunctions<kBits, kBlockSize, false>
                                   : kTileFunctions<kBits, kBlockSize, true>);
    });
  });
}

}  // namespace

const IntegerBlockProduct kIntegerBlockProduct = {
    {get_row_bytes, get_workspace_bytes, prepare_row, multiply}};

QOPS_TARGET_END
