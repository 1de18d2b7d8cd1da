#include <algorithm>

#include "base/parallel.h"
#include "base/visit.h"
#include "ops/axes.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/sort_key.h"

namespace qops {
namespace {

struct Candidate {
  int64_t key, index;

  // Orders by descending key, and then by ascending index.
  bool operator<(const Candidate& other) const {
    return key != other.key ? key > other.key : index < other.index;
  }
};

// Returns the first index from `i` whose element may rank above `threshold`, or `count`.
template <class T>
int64_t find_next_candidate(const T* x, int64_t i, int64_t count, T threshold, bool largest) {
  // The compiler vectorizes the comparison of a chunk.
  constexpr int kChunkLength = 16;
  for (; i + kChunkLength <= count; i += kChunkLength) {
    int rejected_count = 0;
#pragma GCC unroll 1
    for (int j = 0; j < kChunkLength; ++j)
      rejected_count += largest ? x[i + j] <= threshold : x[i + j] >= threshold;
    if (rejected_count < kChunkLength) break;
  }
  while (i < count && (largest ? x[i] <= threshold : x[i] >= threshold)) ++i;
  return i;
}

// Up to this k, inserting into a sorted list is faster than selecting and then sorting.
constexpr int64_t kMaxInsertedCount = 32;

template <class T>
Candidate make_candidate(const T* x, int64_t i, bool largest) {
  return {largest ? make_sort_key(x[i]) : ~make_sort_key(x[i]), i};
}

// Writes the top `k` of `count` elements to `top`, in order.
template <class T>
void insert_top_candidates(const T* x, int64_t count, int64_t k, bool largest, Candidate* top) {
  const auto insert = [&](Candidate candidate, int64_t position) {
    for (; position > 0 && top[position - 1].key < candidate.key; --position)
      top[position] = top[position - 1];
    top[position] = candidate;
  };
  for (int64_t i = 0; i < k; ++i) insert(make_candidate(x, i, largest), i);
  for (int64_t i = k; (i = find_next_candidate(x, i, count, x[top[k - 1].index], largest)) < count;
       ++i) {
    const Candidate candidate = make_candidate(x, i, largest);
    if (candidate.key > top[k - 1].key) insert(candidate, k - 1);
  }
}

// Collects elements that rank above the current kth, and keeps the top k whenever `capacity` is
// reached. Returns the number of candidates.
template <class T>
int64_t collect_candidates(const T* x, int64_t count, int64_t k, bool largest,
                           Candidate* candidates, int64_t capacity) {
  int64_t size = 0, i = 0;
  for (; i < capacity; ++i) candidates[size++] = make_candidate(x, i, largest);
  while (i < count) {
    std::nth_element(candidates, candidates + k - 1, candidates + size);
    const T threshold = x[candidates[k - 1].index];
    for (size = k;
         size < capacity && (i = find_next_candidate(x, i, count, threshold, largest)) < count;
         ++i) {
      candidates[size++] = make_candidate(x, i, largest);
    }
  }
  return size;
}

}  // namespace

Tensor find_top_k_indices(const Tensor& x, int axis, int64_t k, bool largest) {
  const int64_t extent = x.dim(axis);
  require(k >= 0 && k <= extent, "k is ", k, ", but axis ", axis, " has ", extent, " elements");
  if (k == 1 && largest) return find_arg_extreme(BinaryOp::max, x, axis, false);
  const Tensor in = make_dense_along(x, axis);
  Tensor out = allocate_with_extent(in, axis, k, DType::int64);
  if (out.size() == 0) return out;
  const int64_t row_count = x.size() / extent, capacity = std::min(extent, 2 * k + 8);
  const int thread_count = choose_thread_count(x.size() + 30.0 * out.size());
  const Scratch scratch(thread_count, multiply_sizes(capacity, sizeof(Candidate)));
  const int64_t grain_size = ceil_div(row_count, 4 * thread_count);
  parallel_for(ceil_div(row_count, grain_size), thread_count, [&](int64_t task, int thread) {
    Candidate* candidates = scratch.get<Candidate>(thread);
    for (int64_t r = task * grain_size; r < std::min(row_count, (task + 1) * grain_size); ++r) {
      visit_type(x.dtype(), [&]<class T>(T) {
        const T* const row = in.data<T>() + r * extent;
        if (k <= kMaxInsertedCount)
          return insert_top_candidates(row, extent, k, largest, candidates);
        const int64_t size = collect_candidates(row, extent, k, largest, candidates, capacity);
        std::nth_element(candidates, candidates + k - 1, candidates + size);
        std::sort(candidates, candidates + k);
      });
      for (int64_t i = 0; i < k; ++i) out.data<int64_t>()[r * k + i] = candidates[i].index;
    }
  });
  return out;
}

}  // namespace qops
