// Nodes whose outputs are views of their input, wherever its strides allow.
#include <algorithm>
#include <bit>

#include "base/check.h"
#include "ops/axes.h"
#include "ops/elementwise/blocks.h"
#include "ops/movement/copy.h"
#include "runtime/integer_inputs.h"
#include "runtime/operator.h"

namespace qops {
namespace {

void run_identity(OpContext& context) { context.set_output(context.get_input(0)); }

const Registration kIdentity({.name = "Identity",
                              .inputs = {"x"},
                              .traits = {Trait::elementwise},
                              .rank_rule = RankRule::broadcast},
                             run_identity);

Operator create_reshape(const Attributes& attributes) {
  return [allow_zero = attributes.get_boolean("allowzero")](OpContext& context) {
    const Tensor& x = context.get_input(0);
    context.set_output(
        reshape(x, resolve_shape(x, to_dims(context.get_input(1), "shape"), allow_zero)));
  };
}

const Registration kReshape({.name = "Reshape",
                             .inputs = {"x", "shape"},
                             .attributes = {attribute::boolean("allowzero", false)},
                             .traits = {Trait::rearranges, Trait::selects_elements,
                                        Trait::copies_elements},
                             .rank_rule = RankRule::shape_input},
                            create_reshape);

Operator create_flatten(const Attributes& attributes) {
  return [signed_axis = attributes.get_integer("axis")](OpContext& context) {
    const Tensor& x = context.get_input(0);
    const int axis = signed_axis == x.rank() ? x.rank() : normalize_axis(signed_axis, x.rank());
    context.set_output(reshape(
        x, {multiply_extents(x.shape(), 0, axis), multiply_extents(x.shape(), axis, x.rank())}));
  };
}

const Registration kFlatten({.name = "Flatten",
                             .inputs = {"x"},
                             .attributes = {attribute::integer("axis", 1)},
                             .traits = {Trait::rearranges, Trait::selects_elements,
                                        Trait::copies_elements},
                             .rank_rule = RankRule::matrix},
                            create_flatten);

void run_squeeze(OpContext& context) {
  const Tensor& x = context.get_input(0);
  const unsigned axis_mask =
      make_axis_mask(to_dims(context.get_optional_input(1), "axes"), x.rank());
  unsigned squeezed_axes = 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis_mask ? !(axis_mask >> axis & 1) : x.dim(axis) != 1) continue;
    require(x.dim(axis) == 1, "axis ", axis, " of shape ", x.shape(), " is not of extent 1");
    squeezed_axes |= 1u << axis;
  }
  context.set_output(squeeze_axes(x, squeezed_axes));
}

const Registration kSqueeze({.name = "Squeeze",
                             .inputs = {"x", "axes?"},
                             .traits = {Trait::rearranges, Trait::selects_elements,
                                        Trait::copies_elements},
                             .rank_rule = RankRule::squeeze},
                            run_squeeze);

void run_unsqueeze(OpContext& context) {
  const Tensor& x = context.get_input(0);
  const Dims axes = to_dims(context.get_input(1), "axes");
  Dims shape = x.shape(), strides = x.strides();
  for (unsigned remaining_axes = make_axis_mask(axes, x.rank() + axes.size()); remaining_axes;
       remaining_axes &= remaining_axes - 1) {
    shape.insert(std::countr_zero(remaining_axes), 1);
    strides.insert(std::countr_zero(remaining_axes), 0);
  }
  context.set_output(x.view(shape, strides));
}

const Registration kUnsqueeze({.name = "Unsqueeze",
                               .inputs = {"x", "axes"},
                               .traits = {Trait::rearranges, Trait::selects_elements,
                                          Trait::copies_elements},
                               .rank_rule = RankRule::unsqueeze},
                              run_unsqueeze);

Operator create_transpose(const Attributes& attributes) {
  return [permutation = attributes.get_dims("perm")](OpContext& context) {
    Dims axes = permutation.empty() ? make_axis_range(context.get_input(0).rank()) : permutation;
    if (permutation.empty()) std::reverse(axes.begin(), axes.end());
    context.set_output(context.get_input(0).permuted(axes));
  };
}

const Registration kTranspose({.name = "Transpose",
                               .inputs = {"x"},
                               .attributes = {attribute::integer_list("perm")},
                               .traits = {Trait::rearranges, Trait::selects_elements,
                                          Trait::copies_elements},
                               .rank_rule = RankRule::first_input},
                              create_transpose);

void run_expand(OpContext& context) {
  const Tensor& x = context.get_input(0);
  context.set_output(
      x.broadcast_to(broadcast_shapes(x.shape(), to_dims(context.get_input(1), "shape"))));
}

const Registration kExpand({.name = "Expand",
                            .inputs = {"x", "shape"},
                            .traits = {Trait::selects_elements, Trait::copies_elements},
                            .rank_rule = RankRule::expand},
                           run_expand);

void run_slice(OpContext& context) {
  const Dims starts = to_dims(context.get_input(1), "starts"),
             ends = to_dims(context.get_input(2), "ends");
  const int count = starts.size();
  const Dims axes = context.get_optional_input(3) ? to_dims(context.get_input(3), "axes")
                                                  : make_axis_range(count);
  const Dims steps = context.get_optional_input(4) ? to_dims(context.get_input(4), "steps")
                                                   : Dims::filled(count, 1);
  require(ends.size() == count && axes.size() == count && steps.size() == count,
          "starts, ends, axes and steps must have one length");
  Tensor x = context.get_input(0);
  make_axis_mask(axes, x.rank());
  for (int i = 0; i < count; ++i) {
    x = slice(x, normalize_axis(axes[i], x.rank()), starts[i], ends[i], steps[i]);
  }
  context.set_output(std::move(x));
}

const Registration kSlice({.name = "Slice",
                           .inputs = {"x", "starts", "ends", "axes?", "steps?"},
                           .traits = {Trait::selects_elements, Trait::copies_elements},
                           .rank_rule = RankRule::first_input},
                          run_slice);

// Without sizes the parts are equal, except that `allow_uneven` lets the last ones be shorter.
Operator create_split(const Attributes& attributes) {
  return [signed_axis = attributes.get_integer("axis"),
          allows_uneven = attributes.get_boolean("allow_uneven")](OpContext& context) {
    const Tensor &x = context.get_input(0), &split = context.get_optional_input(1);
    const int axis = normalize_axis(signed_axis, x.rank());
    const int64_t extent = x.dim(axis), count = std::ssize(context.outputs);
    require(count > 0 && (split ? split.size() == count : allows_uneven || extent % count == 0),
            "cannot split ", extent, " elements into ", count, " parts",
            split ? " with another number of sizes" : " of one size");
    const std::vector<int64_t> sizes = split ? to_integers(split, "split") : std::vector<int64_t>();
    int64_t start = 0;
    for (int i = 0; i < count; ++i) {
      const int64_t size = split ? sizes[i] : std::min(ceil_div(extent, count), extent - start);
      require(size >= 0 && size <= extent - start && (i + 1 < count || size == extent - start),
              "the sizes must add up to ", extent, " and not be negative");
      context.set_output(x.sliced(axis, start, size), i);
      start += size;
    }
  };
}

const Registration kSplit({.name = "Split",
                           .inputs = {"x", "split?"},
                           .attributes = {attribute::integer("axis", 0),
                                          attribute::boolean("allow_uneven", false)},
                           .traits = {Trait::selects_elements, Trait::copies_elements},
                           .rank_rule = RankRule::first_input,
                           .max_output_count = kVariadicOutputs},
                          create_split);

}  // namespace
}  // namespace qops
