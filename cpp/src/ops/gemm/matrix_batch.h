// The matrices of an array whose leading axes are broadcast to a batch shape.
#pragma once

#include "ops/gemm/packed_matrix.h"

namespace qops {

// All but the last two extents.
inline Dims get_batch_shape(const Tensor& x) { return {x.shape().begin(), x.shape().end() - 2}; }

class MatrixBatch {
 public:
  // `x` and `batch_shape` outlive this object. Each matrix along the last batch axis of `x` is
  // repeated for `repeat_count` consecutive indices.
  MatrixBatch(const Tensor& x, const Dims& batch_shape, int64_t repeat_count = 1)
      : x_(x), batch_shape_(batch_shape), repeat_count_(repeat_count) {}

  // Returns the offset of matrix `index`, in elements.
  int64_t get_offset(int64_t index) const {
    int64_t offset = 0;
    for (int axis = x_.rank() - 3, batch_axis = batch_shape_.size() - 1; axis >= 0; --axis) {
      const int64_t extent = batch_shape_[batch_axis--];
      int64_t axis_index = batch_axis < 0 ? index : index % extent;
      if (batch_axis >= 0) index /= extent;
      if (repeat_count_ > 1 && axis == x_.rank() - 3) axis_index /= repeat_count_;
      if (x_.dim(axis) > 1) offset += axis_index * x_.stride(axis);
    }
    return offset;
  }

  Tensor get_tensor(int64_t index) const {
    return x_.view({x_.dim(-2), x_.dim(-1)}, {x_.stride(-2), x_.stride(-1)}, get_offset(index));
  }

  FloatMatrix get_floats(int64_t index) const {
    return {x_.data<float>() + get_offset(index), x_.dim(-2), x_.dim(-1), x_.stride(-2),
            x_.stride(-1)};
  }

 private:
  const Tensor& x_;
  const Dims& batch_shape_;
  int64_t repeat_count_;
};

}  // namespace qops
