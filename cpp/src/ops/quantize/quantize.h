// Quantization helpers that other operators use.
//
//   DynamicParams    a scale and zero point that are chosen from a ValueRange at run time
//   BroadcastParams  scales and zero points that broadcast against a tensor
#pragma once

#include "kernels/quantize/quantize.h"
#include "qops/quantization.h"

namespace qops {

ValueRange compute_value_range(const Tensor& x);

// uint8 parameters as ONNX's DynamicQuantizeLinear chooses them. An all-zero range gives scale 1,
// and one that is not finite gives a NaN scale, which propagates to the results.
struct DynamicParams {
  float scale;
  int32_t zero_point;
};
DynamicParams choose_dynamic_params(ValueRange range);

// Quantizes to uint8, in x's memory order.
Tensor quantize_dynamic(const Tensor& x, DynamicParams params);

// Both functions take float32 scales and int32 zero points that broadcast to `out`, and check no
// values. `q` may be int32.
void quantize_into(const Tensor& out, const Tensor& x, const Tensor& scale,
                   const Tensor& zero_point, Rounding rounding = Rounding::half_even);
void dequantize_into(const Tensor& out, const Tensor& q, const Tensor& scale,
                     const Tensor& zero_point);

// The shape under which `count` values broadcast along `axis` of an array of this rank.
Dims make_axis_shape(int axis, int rank, int64_t count);

// Returns a view of the contiguous `values` that broadcasts along `axis` of `shape`. A single value
// gives a scalar; otherwise there must be one value per index of the axis.
Tensor broadcast_along_axis(const Tensor& values, int64_t axis, const Dims& shape);

// Scales and zero points, per tensor or along an axis, as arguments of quantize_into and
// dequantize_into. Unlike in QParams, a scale may be any float, since one that is computed at run
// time can be NaN, and the zero points may be int32.
class BroadcastParams {
 public:
  // Copies both tensors.
  BroadcastParams(const Tensor& scale, const Tensor& zero_point, int64_t axis);

  DType dtype() const { return dtype_; }
  Tensor get_scales(const Tensor& x) const {
    return broadcast_along_axis(scales_, axis_, x.shape());
  }
  Tensor get_zero_points(const Tensor& x) const {
    return broadcast_along_axis(zero_points_, axis_, x.shape());
  }

 private:
  Tensor scales_, zero_points_;
  int64_t axis_;
  DType dtype_;
};

}  // namespace qops
