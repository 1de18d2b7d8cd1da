// Per-column parameters, padded as the kernels require.
#pragma once

#include <algorithm>

#include "base/memory.h"
#include "kernels/requantize.h"

namespace qops {

// One element per output column, followed by kColumnPadding zeros. Copies share the memory.
template <class T>
class ColumnArray {
 public:
  ColumnArray() = default;
  explicit ColumnArray(int64_t column_count, bool zero_fill = true)
      : memory_(allocate((column_count + kColumnPadding) * sizeof(T))) {
    std::fill(data() + (zero_fill ? 0 : column_count), data() + column_count + kColumnPadding, T{});
  }

  explicit operator bool() const { return memory_ != nullptr; }
  T* data() const { return static_cast<T*>(memory_.get()); }
  T& operator[](int64_t column) const { return data()[column]; }

 private:
  std::shared_ptr<void> memory_;
};

// Each column's sum of (weight - zero point), and its sum of the positive terms only.
struct ColumnSums {
  ColumnArray<int32_t> total, positive;
};

}  // namespace qops
