// Nodes whose output size depends on the input's values.
#include "ops/reduce/search.h"

#include "base/check.h"
#include "ops/movement/indexing.h"
#include "runtime/operator.h"

namespace qops {
namespace {

void run_nonzero(OpContext& context) { context.set_output(find_nonzero(context.get_input(0))); }

const Registration kNonZero({.name = "NonZero", .inputs = {"x"}, .rank_rule = RankRule::matrix},
                            run_nonzero);

Operator create_unique(const Attributes& attributes) {
  return [signed_axis = attributes.get_integer("axis"),
          is_sorted = attributes.get_boolean("sorted")](OpContext& context) {
    const Tensor& x = context.get_input(0);
    const int axis = normalize_axis(signed_axis, x.rank());
    const UniqueSlices unique = find_unique_slices(x, axis, is_sorted);
    context.set_output(gather(x, unique.first_indices, axis));
    context.set_output(unique.first_indices, 1);
    context.set_output(unique.group_indices, 2);
    context.set_output(unique.counts, 3);
  };
}

const Registration kUnique({.name = "Unique",
                            .inputs = {"x"},
                            .attributes = {attribute::integer("axis", 0),
                                           attribute::boolean("sorted", true)},
                            .min_rank = 1,
                            .max_output_count = 4},
                           create_unique);

}  // namespace
}  // namespace qops
