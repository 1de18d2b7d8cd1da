#include "ops/pool/pool.h"

#include "base/check.h"
#include "base/float_mode.h"
#include "ops/arguments.h"
#include "qops/pooling.h"

namespace qops {
namespace {

const Tensor& require_image(const Tensor& x) {
  require(x.rank() == 4, "x must be [N, C, H, W], not ", x.shape());
  return x;
}

PoolGeometry make_geometry(const PoolWindow& window) {
  const auto make_dims = [](const auto& values) { return Dims(values.begin(), values.end()); };
  return {make_dims(window.kernel),
          make_dims(window.stride.value_or(window.kernel)),
          make_dims(window.dilation),
          make_dims(window.padding),
          AutoPad::none,
          window.ceil_mode};
}

}  // namespace

PoolFormat make_max_format(const Tensor& x) {
  require(bool(x), "x is missing");
  require<TypeError>(x.dtype() == DType::float32 || is_8bit(x.dtype()),
                     "x must be float32, uint8 or int8, not ", x.dtype());
  return {Pooling::max, x.dtype(), x.dtype()};
}

PoolFormat make_average_format(const Tensor& x, Clamp clamp) {
  require_dtype(x, DType::float32, "x");
  validate_clamp(clamp);
  return {.pooling = Pooling::average, .x = x.dtype(), .out = x.dtype(), .bounds = clamp};
}

PoolFormat make_average_format(const QTensor& x, const QParams& out_params, Clamp clamp) {
  validate_qtensor(x, "x");
  require_per_tensor(x.params, "x");
  require_per_tensor(out_params, "out_params");
  validate_clamp(clamp);
  return {.pooling = Pooling::average,
          .x = x.params.dtype(),
          .out = out_params.dtype(),
          .x_scale = x.params.scale(),
          .out_scale = out_params.scale(),
          .x_zero_point = x.params.zero_point(),
          .out_zero_point = out_params.zero_point(),
          .bounds = quantize_clamp(clamp, out_params)};
}

Tensor avg_pool2d(const Tensor& x, const PoolWindow& window, const AverageOptions& options) {
  const StandardFloatMode float_mode;
  return window_pool(require_image(x), make_average_format(x, options.clamp), make_geometry(window),
                     options.count_include_pad);
}

QTensor avg_pool2d(const QTensor& x, const PoolWindow& window, const AverageOptions& options,
                   const std::optional<QParams>& out_params) {
  const StandardFloatMode float_mode;
  const QParams& params = out_params ? *out_params : x.params;
  return {window_pool(require_image(x.data), make_average_format(x, params, options.clamp),
                      make_geometry(window), options.count_include_pad),
          params};
}

Tensor global_avg_pool2d(const Tensor& x, Clamp clamp) {
  const StandardFloatMode float_mode;
  return global_pool(require_image(x), make_average_format(x, clamp));
}

QTensor global_avg_pool2d(const QTensor& x, Clamp clamp, const std::optional<QParams>& out_params) {
  const StandardFloatMode float_mode;
  const QParams& params = out_params ? *out_params : x.params;
  return {global_pool(require_image(x.data), make_average_format(x, params, clamp)), params};
}

Tensor max_pool2d(const Tensor& x, const PoolWindow& window) {
  const StandardFloatMode float_mode;
  return window_pool(require_image(x), make_max_format(x), make_geometry(window));
}

QTensor max_pool2d(const QTensor& x, const PoolWindow& window) {
  validate_qtensor(x, "x");
  require(normalize_axis(x.params.axis().value_or(0), require_image(x.data).rank()) < 2,
          "x must not have parameters along a pooled axis");
  return {max_pool2d(x.data, window), x.params};
}

}  // namespace qops
