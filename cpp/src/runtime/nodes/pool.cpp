// AveragePool, MaxPool, their global forms, and Col2Im, which shares their window geometry.
#include "ops/pool/pool.h"

#include "base/check.h"
#include "ops/movement/copy.h"
#include "ops/pool/col2im.h"
#include "ops/reduce/reduce.h"
#include "runtime/integer_inputs.h"
#include "runtime/operator.h"

namespace qops {
namespace {

using FormatSelector = std::function<PoolFormat(const Tensor&)>;

FormatSelector make_average_selector(const Attributes& attributes) {
  const auto read_params = [&](const std::string& prefix) {
    return attributes.has(prefix + "_scale") ? std::optional(attributes.get_qparams(prefix))
                                             : std::nullopt;
  };
  return [x_params = read_params("x"), y_params = read_params("y")](const Tensor& x) {
    if (!is_8bit(x.dtype())) {
      require<TypeError>(!x_params && !y_params,
                         "attributes x_scale and y_scale require an 8-bit x, not ", x.dtype());
      return make_average_format(x);
    }
    require<TypeError>(x_params && y_params, "x of dtype ", x.dtype(),
                       " requires the attributes x_scale and y_scale; otherwise x must be float32");
    return make_average_format({x, *x_params}, *y_params);
  };
}

PoolGeometry read_geometry(const Attributes& attributes) {
  const auto auto_pad = attributes.get_choice<AutoPad>("auto_pad");
  const PoolGeometry geometry = {attributes.get_dims("kernel_shape"),
                                 attributes.get_dims("strides"),
                                 attributes.get_dims("dilations"),
                                 auto_pad == AutoPad::none ? attributes.get_dims("pads") : Dims(),
                                 auto_pad,
                                 attributes.get_boolean("ceil_mode")};
  validate_geometry(geometry);
  return geometry;
}

AttributeSchemas make_window_attributes() {
  return {attribute::required("kernel_shape", AttributeType::integer_list),
          attribute::integer_list("strides"),
          attribute::integer_list("dilations"),
          attribute::integer_list("pads"),
          attribute::choice("auto_pad", {"none", "same_upper", "same_lower"}),
          attribute::boolean("ceil_mode", false)};
}

Operator create_window_pool(const Attributes& attributes, FormatSelector select_format,
                            bool count_include_pad = false) {
  return
      [select_format, geometry = read_geometry(attributes), count_include_pad](OpContext& context) {
        const Tensor& x = context.get_input(0);
        context.set_output(window_pool(x, select_format(x), geometry, count_include_pad));
      };
}

Operator create_global_pool(FormatSelector select_format) {
  return [select_format](OpContext& context) {
    const Tensor& x = context.get_input(0);
    const PoolFormat format = select_format(x);
    // A float average of no elements is NaN, as in the ReduceMean that this node may replace.
    const bool is_empty_mean = format.pooling == Pooling::average && x.dtype() == DType::float32 &&
                               x.rank() > 2 && x.size() == 0;
    constexpr unsigned kSpatialAxes = ~3u;
    context.set_output(is_empty_mean ? reduce_mean(x, kSpatialAxes) : global_pool(x, format));
  };
}

Operator create_average_pool(const Attributes& attributes) {
  return create_window_pool(attributes, make_average_selector(attributes),
                            attributes.get_boolean("count_include_pad"));
}

const Registration kAveragePool(
    {.name = "AveragePool",
     .inputs = {"x"},
     .attributes = make_window_attributes() + attribute::qparams("x", false) +
                   attribute::qparams("y", false) +
                   AttributeSchemas{attribute::boolean("count_include_pad", false)},
     .traits = {Trait::compute_bound},
     .rank_rule = RankRule::first_input},
    create_average_pool);

Operator create_max_pool(const Attributes& attributes) {
  return create_window_pool(attributes, make_max_format);
}

const Registration kMaxPool({.name = "MaxPool",
                             .inputs = {"x"},
                             .attributes = make_window_attributes(),
                             .traits = {Trait::selects_elements, Trait::compute_bound},
                             .rank_rule = RankRule::first_input},
                            create_max_pool);

Operator create_max_pool_with_indices(const Attributes& attributes) {
  return [geometry = read_geometry(attributes),
          is_column_major = attributes.get_boolean("storage_order")](OpContext& context) {
    const Tensor x = make_contiguous(context.get_input(0));
    const Tensor pooled = window_pool(x, make_max_format(x), geometry);
    context.set_output(pooled);
    context.set_output(find_max_pool_indices(x, pooled, geometry, is_column_major), 1);
  };
}

// Separate from MaxPool, because quantizing the input would create ties and so change the indices.
const Registration kMaxPoolWithIndices(
    {.name = "MaxPoolWithIndices",
     .inputs = {"x"},
     .attributes = make_window_attributes() +
                   AttributeSchemas{attribute::boolean("storage_order", false)},
     .traits = {Trait::compute_bound},
     .rank_rule = RankRule::first_input,
     .max_output_count = 2},
    create_max_pool_with_indices);

Operator create_col2im(const Attributes& attributes) {
  const PoolGeometry shared_geometry = {.strides = attributes.get_dims("strides"),
                                        .dilations = attributes.get_dims("dilations"),
                                        .pads = attributes.get_dims("pads")};
  return [shared_geometry](OpContext& context) {
    PoolGeometry geometry = shared_geometry;
    geometry.kernel = to_dims(context.get_input(2), "block_shape");
    const Dims image_shape = to_dims(context.get_input(1), "image_shape");
    context.set_output(col2im(context.get_input(0), image_shape, geometry));
  };
}

const Registration kCol2Im({.name = "Col2Im",
                            .inputs = {"columns", "image_shape", "block_shape"},
                            .attributes = {attribute::integer_list("strides"),
                                           attribute::integer_list("dilations"),
                                           attribute::integer_list("pads")},
                            .min_rank = 3},
                           create_col2im);

Operator create_global_average_pool(const Attributes& attributes) {
  return create_global_pool(make_average_selector(attributes));
}

const Registration kGlobalAveragePool({.name = "GlobalAveragePool",
                                       .inputs = {"x"},
                                       .attributes = attribute::qparams("x", false) +
                                                     attribute::qparams("y", false),
                                       .rank_rule = RankRule::first_input},
                                      create_global_average_pool);

Operator create_global_max_pool(const Attributes&) { return create_global_pool(make_max_format); }

const Registration kGlobalMaxPool({.name = "GlobalMaxPool",
                                   .inputs = {"x"},
                                   .traits = {Trait::selects_elements},
                                   .rank_rule = RankRule::first_input},
                                  create_global_max_pool);

}  // namespace
}  // namespace qops
