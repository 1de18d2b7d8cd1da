// AppendToCache. ops/attention/kv_cache.h defines its inputs.
#include "ops/attention/kv_cache.h"

#include "base/check.h"
#include "runtime/operator.h"

namespace qops {
namespace {

void run_append_to_cache(OpContext& context) {
  const std::vector<int64_t> total_length = to_integers(context.get_input(2), "total_length");
  require(total_length.size() == 1, "total_sequence_length must have one element, not ",
          total_length.size());
  context.set_output(append_to_cache(context.get_optional_input(3), context.get_input(0),
                                     context.get_input(1), total_length[0]));
}

const Registration kAppendToCache({.name = "AppendToCache",
                                   .inputs = {"tokens", "past_lengths", "total_length", "past?"},
                                   .rank_rule = RankRule::first_input},
                                  Operator(run_append_to_cache));

}  // namespace
}  // namespace qops
