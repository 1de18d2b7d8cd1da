// Running an elementwise kernel over arrays with any strides.
#pragma once

#include <initializer_list>

#include "base/parallel.h"
#include "kernels/elementwise/block.h"
#include "qops/tensor.h"

namespace qops {

// Applies NumPy's broadcasting rule. An error message begins with `context`.
Dims broadcast_shapes(const Dims& a, const Dims& b, const char* context = "");

// A new array of the inputs' broadcast shape, in the memory order of the largest.
Tensor allocate_broadcast_output(DType dtype, std::initializer_list<const Tensor*> inputs);

// Calls `kernel` on Blocks that cover `out`, in parallel if the work is large enough. `inputs` must
// broadcast to `out`. An array with unsuitable strides, or with rows too short to fill vectors, is
// copied through a small buffer.
void for_each_block(const Tensor& out, std::initializer_list<const Tensor*> inputs,
                    double nanoseconds_per_item, FunctionRef<void(const Block&)> kernel);

}  // namespace qops
