// Copies between any two memory orders.
#pragma once

#include "qops/tensor.h"

namespace qops {

// `source` broadcasts to `destination`, has its element size, and does not overlap it.
void copy(const Tensor& destination, const Tensor& source);

// A row-major copy that owns its memory.
Tensor clone(const Tensor& x);

// These functions return a view if the strides allow one, and otherwise a copy.
Tensor make_contiguous(const Tensor& x);
Tensor make_channels_last(const Tensor& x);
Tensor reshape(const Tensor& x, const Dims& shape);
// [rows, last extent], with adjacent elements along each row. A scalar is one row of one.
Tensor flatten_to_rows(const Tensor& x);

}  // namespace qops
