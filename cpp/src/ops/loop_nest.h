// Iteration over several arrays of one shape.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/parallel.h"
#include "qops/tensor.h"

namespace qops {

// The axes of kArrays arrays that broadcast to the first one's shape, innermost first in its
// memory order, and merged wherever every array allows. There are always at least two.
template <int kArrayCount>
struct LoopNest {
  struct Axis {
    int64_t extent = 1;
    std::array<int64_t, kArrayCount> stride_bytes = {};
  };
  using Pointers = std::array<std::byte*, kArrayCount>;

  Axis axes[kMaxRank + 1];
  int rank = 0;
  Pointers data = {};

  // Null entries are skipped.
  explicit LoopNest(const std::array<const Tensor*, kArrayCount>& arrays) {
    const Tensor& first_array = *arrays[0];
    for (int reverse_axis = 1; reverse_axis <= first_array.rank(); ++reverse_axis) {
      if (first_array.dim(-reverse_axis) == 1) continue;
      Axis axis = {first_array.dim(-reverse_axis)};
      for (int k = 0; k < kArrayCount; ++k) {
        const Tensor* x = arrays[k];
        if (x && reverse_axis <= x->rank() && x->dim(-reverse_axis) != 1) {
          axis.stride_bytes[k] = x->stride(-reverse_axis) * x->item_size();
        }
      }
      int position = rank++;
      for (; position > 0 &&
             std::abs(axes[position - 1].stride_bytes[0]) > std::abs(axis.stride_bytes[0]);
           --position) {
        axes[position] = axes[position - 1];
      }
      axes[position] = axis;
    }
    int last_merged = 0;
    for (int i = 1; i < rank; ++i) {
      bool is_mergeable = true;
      for (int k = 0; k < kArrayCount; ++k) {
        is_mergeable &=
            axes[i].stride_bytes[k] == axes[last_merged].stride_bytes[k] * axes[last_merged].extent;
      }
      if (is_mergeable) {
        axes[last_merged].extent *= axes[i].extent;
      } else {
        axes[++last_merged] = axes[i];
      }
    }
    if (last_merged == 0) axes[1] = {};
    rank = std::max(last_merged + 1, 2);
    for (int k = 0; k < kArrayCount; ++k) data[k] = arrays[k] ? arrays[k]->data() : nullptr;
  }

  // Calls body(pointers, rows, columns) on rectangles of axes 1 and 0 that cover every element,
  // in parallel if the work is large enough.
  template <class Body>
  void for_each_rectangle(double nanoseconds_per_item, const Body& body) const {
    const int64_t columns = axes[0].extent, rows = axes[1].extent;
    int64_t plane_count = 1;
    for (int i = 2; i < rank; ++i) plane_count *= axes[i].extent;
    const int thread_count = choose_thread_count(nanoseconds_per_item *
                                                 static_cast<double>(plane_count * rows * columns));
    if (thread_count == 1 && plane_count == 1) return body(data, rows, columns);
    const int64_t splits_per_plane =
        thread_count == 1 ? 1 : ceil_div(4 * thread_count, plane_count);
    const bool splits_rows = rows >= 16 * splits_per_plane;
    const int64_t tile_rows = splits_rows ? round_up(ceil_div(rows, splits_per_plane), 16) : rows;
    const int64_t tile_columns =
        splits_rows ? columns : round_up(ceil_div(columns, splits_per_plane), 256);
    const int64_t tiles_per_plane =
        splits_rows ? ceil_div(rows, tile_rows) : ceil_div(columns, tile_columns);
    const int64_t tile_count = plane_count * tiles_per_plane,
                  grain_size = ceil_div(tile_count, 8 * thread_count);
    parallel_for(ceil_div(tile_count, grain_size), thread_count, [&](int64_t task, int) {
      for (int64_t index = task * grain_size; index < std::min(tile_count, (task + 1) * grain_size);
           ++index) {
        const int64_t row = splits_rows ? index % tiles_per_plane * tile_rows : 0;
        const int64_t column = splits_rows ? 0 : index % tiles_per_plane * tile_columns;
        Pointers pointers = data;
        advance_pointers(pointers, 0, column);
        advance_pointers(pointers, 1, row);
        for (int64_t i = 2, plane_index = index / tiles_per_plane; i < rank;
             plane_index /= axes[i++].extent) {
          advance_pointers(pointers, i, plane_index % axes[i].extent);
        }
        body(pointers, std::min(tile_rows, rows - row), std::min(tile_columns, columns - column));
      }
    });
  }

  void advance_pointers(Pointers& pointers, int64_t axis, int64_t count) const {
    for (int k = 0; k < kArrayCount; ++k) pointers[k] += count * axes[axis].stride_bytes[k];
  }
};

}  // namespace qops
