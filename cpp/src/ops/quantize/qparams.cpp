#include <bit>
#include <cmath>

#include "base/check.h"
#include "qops/quantization.h"

namespace qops {
namespace {

float validate_scale(float scale) {
  // Compares the bits, since a subnormal compares equal to zero in some float modes.
  require(std::bit_cast<int32_t>(scale) > 0 && std::isfinite(scale),
          "scale must be positive and finite, not ", scale);
  return scale;
}

int32_t validate_zero_point(int64_t zero_point, DType dtype) {
  const int min_value = dtype == DType::int8 ? -128 : 0;
  require(zero_point >= min_value && zero_point <= min_value + 255, "zero_point ", zero_point,
          " does not fit ", dtype);
  return static_cast<int32_t>(zero_point);
}

DType validate_dtype(DType dtype) {
  require<TypeError>(is_8bit(dtype), "dtype must be uint8 or int8, not ", dtype);
  return dtype;
}

}  // namespace

QParams::QParams(float scale, int64_t zero_point, DType dtype) : dtype_(validate_dtype(dtype)) {
  scale_ = validate_scale(scale);
  zero_point_ = validate_zero_point(zero_point, dtype);
}

QParams::QParams(std::vector<float> scales, const std::vector<int64_t>& zero_points, DType dtype,
                 int axis)
    : axis_(axis), dtype_(validate_dtype(dtype)) {
  const size_t count = scales.size() == 1 ? zero_points.size() : scales.size();
  require(zero_points.size() == count || zero_points.size() == 1, "scale has ", scales.size(),
          " entries but zero_point has ", zero_points.size());
  for (float scale : scales) validate_scale(scale);
  if (scales.size() == 1) scales.assign(count, float{scales[0]});
  std::vector<int32_t> expanded_zero_points(count);
  for (size_t i = 0; i < count; ++i) {
    expanded_zero_points[i] =
        validate_zero_point(zero_points[zero_points.size() == 1 ? 0 : i], dtype);
  }
  axis_values_ = std::make_shared<const AxisValues>(
      AxisValues{std::move(scales), std::move(expanded_zero_points)});
}

}  // namespace qops
