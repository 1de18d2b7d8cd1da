#include "ops/reduce/search.h"

#include <bit>
#include <cstring>
#include <numeric>
#include <span>
#include <vector>

#include "base/parallel.h"
#include "ops/axes.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"
#include "ops/reduce/sort_key.h"

namespace qops {
namespace {

constexpr int64_t kChunkSize = 1 << 14;

// Calls visit(first, flags) for each 8 of the bytes [begin, end). Bit 8i of `flags` is set if byte
// first + i is nonzero.
template <class Visit>
void for_each_flag_word(const uint8_t* bytes, int64_t begin, int64_t end, const Visit& visit) {
  static_assert(std::endian::native == std::endian::little);
  constexpr uint64_t kLowBits = 0x7f7f7f7f7f7f7f7f;
  for (int64_t first = begin; first < end; first += 8) {
    uint64_t word = 0;
    if (first + 8 <= end) {
      std::memcpy(&word, bytes + first, 8);
    } else {
      for (int64_t i = end - 1; i >= first; --i) word = word << 8 | bytes[i];
    }
    visit(first, ((((word & kLowBits) + kLowBits) | word) & ~kLowBits) >> 7);
  }
}

// The last row of `out` holds ascending row-major indices into `shape`. Replaces the columns
// [begin, end) by the coordinates of those indices.
void unravel_indices(const Tensor& out, const Dims& shape, int64_t begin, int64_t end) {
  const int64_t count = out.dim(1);
  for (int axis = 0; axis + 1 < shape.size(); ++axis) {
    const int64_t stride = multiply_extents(shape, axis + 1, shape.size());
    int64_t* const coordinates = out.data<int64_t>() + axis * count;
    int64_t* const remainders = out.data<int64_t>() + (shape.size() - 1) * count;
    for (int64_t i = begin, coordinate = 0, origin = 0; i < end; ++i) {
      if (uint64_t(remainders[i] - origin) >= uint64_t(stride)) {
        coordinate = remainders[i] / stride;
        origin = coordinate * stride;
      }
      coordinates[i] = coordinate;
      remainders[i] -= origin;
    }
  }
}

// Returns int64 [x.dim(axis), slice size], whose rows sort as the slices of `x` do.
Tensor make_slice_keys(const Tensor& x, int axis) {
  Dims axes = make_axis_range(x.rank());
  std::rotate(axes.begin(), axes.begin() + axis, axes.begin() + axis + 1);
  const Dims shape = {x.dim(axis), x.size() / std::max<int64_t>(x.dim(axis), 1)};
  const Tensor rows = make_contiguous(reshape(x.permuted(axes), shape));
  require<TypeError>(
      x.dtype() != DType::float64 && x.dtype() != DType::float16 && x.dtype() != DType::uint64,
      "x must be float32 or fit int64, but is ", x.dtype());
  if (x.dtype() != DType::float32) return cast(rows, DType::int64);
  Tensor keys = Tensor::empty(DType::int64, shape);
  std::transform(rows.data<float>(), rows.data<float>() + rows.size(), keys.data<int64_t>(),
                 make_sort_key<float>);
  return keys;
}

}  // namespace

Tensor find_nonzero(const Tensor& x) {
  const Tensor mask = make_contiguous(cast(x, DType::boolean));
  const int64_t chunk_count = ceil_div(x.size(), kChunkSize);
  const auto visit_chunk = [&](int64_t chunk, const auto& visit) {
    const int64_t begin = chunk * kChunkSize;
    for_each_flag_word(mask.data<uint8_t>(), begin, std::min(x.size(), begin + kChunkSize), visit);
  };
  std::vector<int64_t> offsets(chunk_count + 1);
  parallel_for(chunk_count, choose_thread_count(0.1 * x.size()), [&](int64_t chunk, int) {
    int64_t count = 0;
    visit_chunk(chunk, [&](int64_t, uint64_t flags) { count += flags * 0x0101010101010101 >> 56; });
    offsets[chunk + 1] = count;
  });
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  Tensor out = Tensor::empty(DType::int64, {x.rank(), offsets.back()});
  if (out.size() == 0) return out;
  const int thread_count = choose_thread_count(0.1 * x.size() + 1.0 * out.size());
  parallel_for(chunk_count, thread_count, [&](int64_t chunk, int) {
    int64_t* next_index = out.data<int64_t>() + (x.rank() - 1) * out.dim(1) + offsets[chunk];
    visit_chunk(chunk, [&](int64_t first, uint64_t flags) {
      for (; flags; flags &= flags - 1) *next_index++ = first + std::countr_zero(flags) / 8;
    });
    unravel_indices(out, x.shape(), offsets[chunk], offsets[chunk + 1]);
  });
  return out;
}

UniqueSlices find_unique_slices(const Tensor& x, int axis, bool is_sorted) {
  const Tensor keys = make_slice_keys(x, axis);
  const int64_t slice_count = keys.dim(0), slice_size = keys.dim(1);
  const auto get_key = [&](int64_t slice) {
    return std::span(keys.data<int64_t>() + slice * slice_size, slice_size);
  };
  const auto allocate_indices = [](int64_t count) { return Tensor::empty(DType::int64, {count}); };

  // A hash table with linear probing numbers the groups in order of first occurrence.
  UniqueSlices result = {.group_indices = allocate_indices(slice_count)};
  int64_t* const groups = result.group_indices.data<int64_t>();
  const int hash_bits = std::bit_width(uint64_t(slice_count)) + 1;
  const Tensor table = allocate_indices(int64_t{1} << hash_bits);
  int64_t* const slots = table.data<int64_t>();
  std::fill_n(slots, table.size(), -1);
  std::vector<int64_t> first_indices;
  for (int64_t slice = 0; slice < slice_count; ++slice) {
    uint64_t hash = 0;
    for (int64_t value : get_key(slice)) {
      hash = (hash ^ value) * 0x9e3779b97f4a7c15;
      hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
    }
    int64_t slot = hash >> (64 - hash_bits);
    while (slots[slot] >= 0 &&
           !std::ranges::equal(get_key(first_indices[slots[slot]]), get_key(slice))) {
      slot = (slot + 1) & (table.size() - 1);
    }
    if (slots[slot] < 0) {
      slots[slot] = std::ssize(first_indices);
      first_indices.push_back(slice);
    }
    groups[slice] = slots[slot];
  }

  const int64_t group_count = std::ssize(first_indices);
  if (is_sorted) {
    std::ranges::sort(first_indices, [&](int64_t a, int64_t b) {
      return std::ranges::lexicographical_compare(get_key(a), get_key(b));
    });
    std::vector<int64_t> ranks(group_count);
    for (int64_t rank = 0; rank < group_count; ++rank) ranks[groups[first_indices[rank]]] = rank;
    for (int64_t slice = 0; slice < slice_count; ++slice) groups[slice] = ranks[groups[slice]];
  }
  result.first_indices = allocate_indices(group_count);
  std::ranges::copy(first_indices, result.first_indices.data<int64_t>());
  result.counts = allocate_indices(group_count);
  std::fill_n(result.counts.data<int64_t>(), group_count, 0);
  for (int64_t slice = 0; slice < slice_count; ++slice)
    ++result.counts.data<int64_t>()[groups[slice]];
  return result;
}

}  // namespace qops
