// The Resize node: from scales or sizes to each axis's new extent.
#include "ops/resize/resize.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "ops/axes.h"
#include "runtime/integer_inputs.h"
#include "runtime/operator.h"

namespace qops {
namespace {

enum class AspectPolicy { stretch, not_larger, not_smaller };

ResizedAxis scale_axis(const Tensor& x, int axis, float scale, float rounding_offset = 0) {
  if (scale == 1) return {axis, x.dim(axis), static_cast<float>(x.dim(axis)), 1};
  const float length = static_cast<float>(x.dim(axis)) * scale;
  require(scale > 0 && length < 0x1p60f, "cannot scale ", x.dim(axis), " elements by ", scale);
  return {axis, static_cast<int64_t>(length + rounding_offset), length, scale};
}

std::vector<ResizedAxis> resolve_scales(const Tensor& x, const Dims& axes, const Tensor& scales) {
  require_dtype(scales, DType::float32, "scales");
  std::vector<ResizedAxis> resized;
  for (float scale : to_floats(scales)) {
    resized.push_back(scale_axis(x, normalize_axis(axes[resized.size()], x.rank()), scale));
  }
  return resized;
}

std::vector<ResizedAxis> resolve_sizes(const Tensor& x, const Dims& axes, const Dims& sizes,
                                       AspectPolicy policy) {
  std::vector<ResizedAxis> resized;
  float common_scale = policy == AspectPolicy::not_larger ? INFINITY : 0;
  for (int i = 0; i < axes.size(); ++i) {
    require(sizes[i] >= 0, "sizes ", sizes, " must not be negative");
    const int axis = normalize_axis(axes[i], x.rank());
    const auto length = static_cast<float>(sizes[i]);
    const float scale = x.dim(axis) ? length / static_cast<float>(x.dim(axis)) : 1;
    resized.push_back({axis, sizes[i], length, scale});
    common_scale = policy == AspectPolicy::not_larger ? std::min(common_scale, scale)
                                                      : std::max(common_scale, scale);
  }
  if (policy == AspectPolicy::stretch) return resized;
  for (ResizedAxis& resized_axis : resized)
    resized_axis = scale_axis(x, resized_axis.axis, common_scale, 0.5f);
  return resized;
}

void apply_roi(std::vector<ResizedAxis>& resized, const Tensor& roi) {
  const size_t count = resized.size();
  require(roi.size() == int64_t(2 * count), "roi must hold ", 2 * count, " values, not ",
          roi.size());
  const std::vector<float> bounds = to_floats(roi);
  for (size_t i = 0; i < count; ++i) {
    resized[i].start = bounds[i];
    resized[i].end = bounds[count + i];
  }
}

ResizeOptions read_resize_options(const Attributes& attributes) {
  return {
      attributes.get_choice<Interpolation>("mode"),
      attributes.get_choice<NearestRule>("nearest_mode"),
      attributes.get_choice<CoordinateRule>("coordinate_transformation_mode"),
      attributes.get_boolean("antialias"),
      attributes.get_boolean("exclude_outside"),
      attributes.get_float("cubic_coeff_a"),
      attributes.get_float("extrapolation_value"),
  };
}

Operator create_resize(const Attributes& attributes) {
  const auto policy = attributes.get_choice<AspectPolicy>("keep_aspect_ratio_policy");
  return [policy, options = read_resize_options(attributes),
          specified_axes = attributes.get_dims("axes")](OpContext& context) {
    const Tensor &x = context.get_input(0), &roi = context.get_optional_input(1);
    const Tensor &scales = context.get_optional_input(2), &sizes = context.get_optional_input(3);
    const Dims axes = specified_axes.empty() ? make_axis_range(x.rank()) : specified_axes;
    make_axis_mask(axes, x.rank());
    require(!scales.size() != !sizes.size(), "exactly one of scales and sizes must be given");
    require(scales.size() + sizes.size() == axes.size(), "there are ", scales.size() + sizes.size(),
            " scales or sizes for ", axes.size(), " axes");
    std::vector<ResizedAxis> resized =
        scales.size() ? resolve_scales(x, axes, scales)
                      : resolve_sizes(x, axes, to_dims(sizes, "sizes"), policy);
    if (options.coordinates == CoordinateRule::tf_crop_and_resize && roi.size())
      apply_roi(resized, roi);
    context.set_output(resize(x, std::move(resized), options));
  };
}

const Registration kResize(
    {.name = "Resize",
     .inputs = {"x", "roi?", "scales?", "sizes?"},
     .attributes = {attribute::choice("mode", {"nearest", "linear", "cubic"}),
                    attribute::choice("nearest_mode",
                                      {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
                    attribute::choice("coordinate_transformation_mode",
                                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                       "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                       "tf_crop_and_resize"}),
                    attribute::choice("keep_aspect_ratio_policy",
                                      {"stretch", "not_larger", "not_smaller"}),
                    attribute::boolean("antialias", false),
                    attribute::boolean("exclude_outside", false),
                    attribute::float32("cubic_coeff_a", -0.75f),
                    attribute::float32("extrapolation_value", 0), attribute::integer_list("axes")},
     .traits = {Trait::selects_elements, Trait::copies_elements},
     .rank_rule = RankRule::first_input,
     .non_selecting_choices = {{"mode", "linear"},
                               {"mode", "cubic"},
                               {"coordinate_transformation_mode", "tf_crop_and_resize"}}},
    create_resize);

}  // namespace
}  // namespace qops
