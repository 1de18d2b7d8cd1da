#include "ops/quantize/quantize.h"

#include <cmath>
#include <mutex>

#include "base/float_mode.h"
#include "ops/arguments.h"
#include "ops/elementwise/blocks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/loop_nest.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

constexpr double kRangeNanosecondsPerElement = 0.03;

// Returns params.scales() or params.zero_points() as a view that broadcasts to `shape`.
template <class T>
Tensor view_param_values(const T* values, const QParams& params, const Dims& shape) {
  if (!params.axis()) return {values, {}};
  return broadcast_along_axis({values, {params.count()}}, *params.axis(), shape);
}

ValueRange merge_ranges(ValueRange a, ValueRange b) {
  const float bounds[] = {b.min, b.max};
  return get_kernels<QuantizeKernels>().extend_range(a, bounds, 2);
}

// The range of each index of `axis`.
std::vector<ValueRange> compute_axis_ranges(const Tensor& x, int axis) {
  const int64_t count = x.dim(axis);
  std::vector<ValueRange> ranges(count);
  if (x.size() == 0) return ranges;
  if (x.stride(axis) != 1 || count < 4) {
    parallel_for_ranges(count, 100 + kRangeNanosecondsPerElement * x.size() / count,
                        [&](int64_t i, int64_t end) {
                          for (; i < end; ++i) ranges[i] = compute_value_range(x.selected(axis, i));
                        });
    return ranges;
  }
  const auto extend_kernel = get_kernels<QuantizeKernels>().extend_ranges;
  const Tensor first = x.selected(axis, 0);
  const LoopNest<1> nest({&first});
  std::mutex mutex;
  nest.for_each_rectangle(kRangeNanosecondsPerElement * count, [&](auto data, int64_t rows,
                                                                   int64_t columns) {
    std::vector<float> minima(count), maxima(count);
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < columns; ++c) {
        const std::byte* values =
            data[0] + r * nest.axes[1].stride_bytes[0] + c * nest.axes[0].stride_bytes[0];
        extend_kernel(minima.data(), maxima.data(), reinterpret_cast<const float*>(values), count);
      }
    }
    const std::lock_guard lock(mutex);
    for (int64_t i = 0; i < count; ++i) ranges[i] = merge_ranges(ranges[i], {minima[i], maxima[i]});
  });
  return ranges;
}

DynamicParams choose_range_params(ValueRange range, DType dtype, bool symmetric) {
  require(std::isfinite(range.min) && std::isfinite(range.max), "x holds NaN or infinity");
  const int min_value = -get_sign_xor_mask(dtype);
  if (!symmetric) {
    const DynamicParams params = choose_dynamic_params(range);
    return {params.scale, params.zero_point + min_value};
  }
  const float scale = std::max(-range.min, range.max) / 127;
  return {scale > 0 ? scale : 1, 128 + min_value};
}

}  // namespace

Dims make_axis_shape(int axis, int rank, int64_t count) {
  Dims shape = Dims::filled(rank - normalize_axis(axis, rank), 1);
  shape[0] = count;
  return shape;
}

Tensor broadcast_along_axis(const Tensor& values, int64_t signed_axis, const Dims& shape) {
  if (values.size() == 1) return values.view({}, {});
  const int axis = normalize_axis(signed_axis, shape.size());
  require(values.size() == shape[axis], values.size(), " scales do not fit axis ", axis,
          " of shape ", shape);
  return reshape(values, make_axis_shape(axis, shape.size(), values.size()));
}

BroadcastParams::BroadcastParams(const Tensor& scale, const Tensor& zero_point, int64_t axis)
    : axis_(axis), dtype_(zero_point.dtype()) {
  require_dtype(scale, DType::float32, "scale");
  require(scale.rank() <= 1 && (zero_point.size() == scale.size() || zero_point.size() == 1),
          "a scale of shape ", scale.shape(), " is incompatible with a zero point of shape ",
          zero_point.shape());
  scales_ = clone(scale);
  zero_points_ = clone(cast(zero_point, DType::int32));
}

ValueRange compute_value_range(const Tensor& x) {
  if (x.size() == 0) return {};
  const LoopNest<1> nest({&x});
  if (nest.axes[0].extent > 1 && nest.axes[0].stride_bytes[0] != sizeof(float))
    return compute_value_range(clone(x));
  const auto extend_kernel = get_kernels<QuantizeKernels>().extend_range;
  ValueRange total_range;
  std::mutex mutex;
  nest.for_each_rectangle(
      kRangeNanosecondsPerElement, [&](auto data, int64_t rows, int64_t columns) {
        ValueRange range;
        for (int64_t r = 0; r < rows; ++r, nest.advance_pointers(data, 1, 1)) {
          range = extend_kernel(range, reinterpret_cast<const float*>(data[0]), columns);
        }
        const std::lock_guard lock(mutex);
        total_range = merge_ranges(total_range, range);
      });
  return total_range;
}

DynamicParams choose_dynamic_params(ValueRange range) {
  if (!std::isfinite(range.min) || !std::isfinite(range.max)) return {NAN, 0};
  float scale = (range.max - range.min) / 255;
  if (std::isinf(scale)) scale = range.max / 255 - range.min / 255;
  if (scale == 0) return {1, 0};
  return {scale, static_cast<int32_t>(__builtin_rintf(std::min(-range.min / scale, 255.0f)))};
}

QParams choose_qparams(const Tensor& x, DType dtype, std::optional<int> axis, bool symmetric) {
  const StandardFloatMode float_mode;
  require_dtype(x, DType::float32, "x");
  if (!axis) {
    const DynamicParams params = choose_range_params(compute_value_range(x), dtype, symmetric);
    return QParams(params.scale, params.zero_point, dtype);
  }
  std::vector<float> scales;
  std::vector<int64_t> zero_points;
  for (ValueRange range : compute_axis_ranges(x, normalize_axis(*axis, x.rank()))) {
    const DynamicParams params = choose_range_params(range, dtype, symmetric);
    scales.push_back(params.scale);
    zero_points.push_back(params.zero_point);
  }
  return QParams(std::move(scales), zero_points, dtype, *axis);
}

void quantize_into(const Tensor& out, const Tensor& x, const Tensor& scale,
                   const Tensor& zero_point, Rounding rounding) {
  const auto kernel = get_kernels<QuantizeKernels>().quantize;
  for_each_block(out, {&x, &scale, &zero_point}, 0.08,
                 [&](const Block& block) { kernel(block, out.dtype(), rounding); });
}

Tensor quantize_dynamic(const Tensor& x, DynamicParams params) {
  Tensor q = Tensor::empty_like(x, DType::uint8);
  quantize_into(q, x, {&params.scale, {}}, {&params.zero_point, {}});
  return q;
}

void dequantize_into(const Tensor& out, const Tensor& q, const Tensor& scale,
                     const Tensor& zero_point) {
  const auto kernel = get_kernels<QuantizeKernels>().dequantize;
  for_each_block(out, {&q, &scale, &zero_point}, 0.04,
                 [&](const Block& block) { kernel(block, q.dtype()); });
}

QTensor quantize(const Tensor& x, const QParams& params, Rounding rounding, const Tensor& out) {
  const StandardFloatMode float_mode;
  require_dtype(x, DType::float32, "x");
  validate_params(params, x.shape(), "params");
  if (out) validate_output(out, params.dtype(), x.shape(), {&x});
  QTensor q = {out ? out : Tensor::empty_like(x, params.dtype()), params};
  quantize_into(q.data, x, view_param_values(params.scales(), params, x.shape()),
                view_param_values(params.zero_points(), params, x.shape()), rounding);
  return q;
}

Tensor dequantize(const QTensor& q, const Tensor& out) {
  const StandardFloatMode float_mode;
  validate_qtensor(q, "q");
  if (out) validate_output(out, DType::float32, q.data.shape(), {&q.data});
  Tensor x = out ? out : Tensor::empty_like(q.data, DType::float32);
  dequantize_into(x, q.data, view_param_values(q.params.scales(), q.params, x.shape()),
                  view_param_values(q.params.zero_points(), q.params, x.shape()));
  return x;
}

}  // namespace qops
