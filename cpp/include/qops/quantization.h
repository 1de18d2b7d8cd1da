// Quantized tensors, and conversion to and from float32.
//
// Operators that take `out` write there and return it; otherwise they allocate the result. They
// check every argument before they write anything.
#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "qops/tensor.h"

namespace qops {

enum class Rounding { half_even, half_away };

// Bounds on a result, in real units.
struct Clamp {
  float min = -std::numeric_limits<float>::infinity();
  float max = std::numeric_limits<float>::infinity();

  static Clamp relu() { return {0.0f}; }
  bool is_open() const { return min == Clamp().min && max == Clamp().max; }
};

// real = (quantized - zero_point) * scale, for a whole tensor or for each index of one axis.
// Scales are positive and finite, and zero points fit the type, which is uint8 or int8.
class QParams {
 public:
  explicit QParams(float scale, int64_t zero_point = 0, DType dtype = DType::uint8);
  // Either list may hold a single value that serves every index.
  QParams(std::vector<float> scales, const std::vector<int64_t>& zero_points, DType dtype,
          int axis);

  DType dtype() const { return dtype_; }
  std::optional<int> axis() const {
    return axis_values_ ? std::optional<int>(axis_) : std::nullopt;
  }
  int64_t count() const {
    return axis_values_ ? static_cast<int64_t>(axis_values_->scales.size()) : 1;
  }
  const float* scales() const { return axis_values_ ? axis_values_->scales.data() : &scale_; }
  const int32_t* zero_points() const {
    return axis_values_ ? axis_values_->zero_points.data() : &zero_point_;
  }
  // Per-tensor parameters give their one value at every index.
  float scale(int64_t index = 0) const { return scales()[count() == 1 ? 0 : index]; }
  int32_t zero_point(int64_t index = 0) const { return zero_points()[count() == 1 ? 0 : index]; }

 private:
  struct AxisValues {
    std::vector<float> scales;
    std::vector<int32_t> zero_points;
  };
  std::shared_ptr<const AxisValues> axis_values_;
  float scale_ = 1;
  int32_t zero_point_ = 0;
  int axis_ = 0;
  DType dtype_;
};

struct QTensor {
  Tensor data;
  QParams params;
};

// Parameters whose range covers zero and every element of `x`, which must be finite.
QParams choose_qparams(const Tensor& x, DType dtype = DType::uint8,
                       std::optional<int> axis = std::nullopt, bool symmetric = false);

QTensor quantize(const Tensor& x, const QParams& params, Rounding rounding = Rounding::half_even,
                 const Tensor& out = {});

Tensor dequantize(const QTensor& q, const Tensor& out = {});

struct RequantizeOptions {
  // int32 [rows], or [rows, groups]: sums of A. Needed unless B's zero points are all 0.
  Tensor row_offsets;
  // int32 [columns]: sums of B, less K times its zero point. Needed unless A's zero point is 0.
  Tensor col_offsets;
  // [columns]: float32, or int32 in units of the product of A's and B's scales.
  Tensor bias;
  // Equal blocks of columns, each with one entry of `b_params`.
  int64_t groups = 1;
  bool relu = false;
};

// Turns an int32 [rows, columns] block of A x B into float32, or into `out_params`' type.
Tensor requantize(const Tensor& acc, const QParams& a_params, const QParams& b_params,
                  const std::optional<QParams>& out_params = std::nullopt,
                  const RequantizeOptions& options = {}, const Tensor& out = {});

}  // namespace qops
