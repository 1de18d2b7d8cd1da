// Nodes that select boxes, and that sample images in regions or on grids.
#include "ops/detection/non_max_suppression.h"
#include "ops/detection/sampling.h"
#include "runtime/scalar_inputs.h"

namespace qops {
namespace {

Operator create_non_max_suppression(const Attributes& attributes) {
  return [has_center_format = attributes.get_boolean("center_point_box")](OpContext& context) {
    const SuppressionOptions options = {
        read_optional_integer(context, 2, "max_output_boxes_per_class").value_or(0),
        read_optional_float(context, 3, "iou_threshold").value_or(0),
        read_optional_float(context, 4, "score_threshold"), has_center_format};
    context.set_output(non_max_suppression(context.get_input(0), context.get_input(1), options));
  };
}

const Registration kNonMaxSuppression({.name = "NonMaxSuppression",
                                       .inputs = {"boxes", "scores", "max_output_boxes_per_class?",
                                                  "iou_threshold?", "score_threshold?"},
                                       .attributes = {attribute::boolean("center_point_box",
                                                                         false)},
                                       .traits = {Trait::compute_bound},
                                       .rank_rule = RankRule::matrix},
                                      create_non_max_suppression);

Operator create_grid_sample(const Attributes& attributes) {
  const GridSampleOptions options = {attributes.get_choice<GridInterpolation>("mode"),
                                     attributes.get_choice<GridPadding>("padding_mode"),
                                     attributes.get_boolean("align_corners")};
  return [options](OpContext& context) {
    context.set_output(grid_sample(context.get_input(0), context.get_input(1), options));
  };
}

const Registration kGridSample(
    {.name = "GridSample",
     .inputs = {"x", "grid"},
     .attributes = {attribute::choice("mode", {"linear", "nearest", "cubic"}),
                    attribute::choice("padding_mode", {"zeros", "border", "reflection"}),
                    attribute::boolean("align_corners", false)},
     .rank_rule = RankRule::first_input},
    create_grid_sample);

Operator create_affine_grid(const Attributes& attributes) {
  return [aligns_corners = attributes.get_boolean("align_corners")](OpContext& context) {
    const Dims shape = to_dims(context.get_input(1), "size");
    context.set_output(make_affine_grid(context.get_input(0), shape, aligns_corners));
  };
}

const Registration kAffineGrid({.name = "AffineGrid",
                                .inputs = {"theta", "size"},
                                .attributes = {attribute::boolean("align_corners", false)},
                                .rank_rule = RankRule::shape_input},
                               create_affine_grid);

Operator create_roi_align(const Attributes& attributes) {
  const RoiAlignOptions options = {
      .output_height = attributes.get_integer("output_height"),
      .output_width = attributes.get_integer("output_width"),
      .sampling_ratio = attributes.get_integer("sampling_ratio"),
      .spatial_scale = attributes.get_float("spatial_scale"),
      .is_max_mode = attributes.get_string("mode") == "max",
      .is_half_pixel = attributes.get_string("coordinate_transformation_mode") == "half_pixel"};
  return [options](OpContext& context) {
    context.set_output(
        roi_align(context.get_input(0), context.get_input(1), context.get_input(2), options));
  };
}

const Registration kRoiAlign(
    {.name = "RoiAlign",
     .inputs = {"x", "rois", "batch_indices"},
     .attributes = {attribute::integer("output_height", 1), attribute::integer("output_width", 1),
                    attribute::integer("sampling_ratio", 0), attribute::float32("spatial_scale", 1),
                    attribute::choice("mode", {"avg", "max"}),
                    attribute::choice("coordinate_transformation_mode",
                                      {"half_pixel", "output_half_pixel"})},
     .traits = {Trait::compute_bound},
     .rank_rule = RankRule::first_input},
    create_roi_align);

}  // namespace
}  // namespace qops
