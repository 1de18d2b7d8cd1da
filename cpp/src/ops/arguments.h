// Argument validation for the operators. An operator validates its arguments, allocates its result
// and schedules kernel calls. Each subdirectory holds one algorithm, and these types are shared:
//
//   InPlace    whether `out` may alias an input
//   AxisSplit  a dense array viewed as [outer, extent, inner] around one axis (axes.h)
//   LoopNest   the merged loop axes of several broadcast arrays (loop_nest.h)
//   OpResult   an operator's output, with its kernel name and multiply-add count (op_result.h)
#pragma once

#include <initializer_list>

#include "kernels/elementwise/block.h"
#include "qops/quantization.h"

namespace qops {

enum class InPlace : bool { forbidden, allowed };

// `out` must have this type and shape, have no self-overlap, and not overlap any input. With
// InPlace::allowed it may be exactly an input, element for element.
void validate_output(const Tensor& out, DType dtype, const Dims& shape,
                     std::initializer_list<const Tensor*> inputs,
                     InPlace in_place = InPlace::forbidden);

// Throws unless `params` fit an array of `shape`. The message begins with `name`.
void validate_params(const QParams& params, const Dims& shape, const char* name);

// Throws unless q.data has the type of q.params and a shape that fits them.
void validate_qtensor(const QTensor& q, const char* name);

void require_per_tensor(const QParams& params, const char* name);

void validate_clamp(const Clamp& clamp);

inline int get_unsigned_zero_point(const QParams& params, int64_t index = 0) {
  return params.zero_point(index) + get_sign_xor_mask(params.dtype());
}

// Returns the bounds of `clamp` quantized by per-tensor `params`, relative to the zero point and
// within the type's range.
Clamp quantize_clamp(const Clamp& clamp, const QParams& params);

}  // namespace qops
