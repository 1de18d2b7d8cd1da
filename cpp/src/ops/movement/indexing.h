// Gathering and scattering elements by index, as ONNX defines it. Indices are int32 or int64,
// negative ones count from the end, and one that is out of range is an error.
#pragma once

#include <optional>

#include "base/check.h"
#include "kernels/elementwise/binary.h"
#include "qops/tensor.h"

namespace qops {

inline int64_t normalize_index(int64_t index, int64_t extent) {
  if (static_cast<uint64_t>(index) < static_cast<uint64_t>(extent)) [[likely]]
    return index;
  if (index < -extent || index >= extent) {
    fail("index ", +index, " is out of range for an axis of ", +extent, " elements");
  }
  return index + extent;
}

// Returns a row-major int64 copy of `indices`, each in [0, extent).
Tensor normalize_indices(const Tensor& indices, int64_t extent);

// `indices` must have the rank of `x`, and no larger extent except on `axis`.
void validate_element_indices(const Tensor& x, const Tensor& indices, int axis);

// Keeps x's memory order. A scalar index gives a view.
Tensor gather(const Tensor& x, const Tensor& indices, int axis);

Tensor gather_elements(const Tensor& x, const Tensor& indices, int axis);

Tensor gather_nd(const Tensor& x, const Tensor& indices, int64_t batch_dims);

// A copy of x whose indexed slices are replaced by, or combined with, each update in turn.
Tensor scatter_nd(const Tensor& x, const Tensor& indices, const Tensor& updates,
                  std::optional<BinaryOp> reduction);

// Returns a copy of x in which each of `updates`, in index order, replaces or is combined with the
// element that gather_elements() reads for its index. `reduction` is add, mul, min or max.
Tensor scatter_elements(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
                        std::optional<BinaryOp> reduction);

}  // namespace qops
