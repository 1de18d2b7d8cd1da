// Attention. ops/attention/attention.h defines its inputs and attributes.
#include "ops/attention/attention.h"

#include "runtime/fused_layer.h"

namespace qops {
namespace {

Operator create_attention(const Attributes& attributes) {
  const auto get_optional_float = [&](const char* name) {
    return attributes.has(name) ? std::optional(attributes.get_float(name)) : std::nullopt;
  };
  const auto get_count = [&](const char* name) {
    const int64_t count = attributes.get_integer(name);
    require(count >= -1, name, " must be at least -1, not ", count);
    return count;
  };
  const AttentionOptions options = {
      .q_scale = get_optional_float("q_scale"),
      .k_scale = get_optional_float("k_scale"),
      .scale = attributes.get_float("scale"),
      .divisor = attributes.get_float("divisor"),
      .softcap = attributes.get_float("softcap"),
      .fill = attributes.get_float("fill"),
      .fill_where = attributes.get_boolean("fill_where"),
      .left_window = get_count("window"),
      .right_window = attributes.get_boolean("causal") ? 0 : get_count("right_window"),
      .zero_masked_rows = attributes.get_boolean("zero_masked_rows"),
      .nan_to_zero = attributes.get_boolean("nan_to_zero"),
      .zero_filled_weights = attributes.get_boolean("zero_filled_weights"),
      .mask_heads = attributes.get_integer("mask_heads"),
      .kv_heads = get_count("kv_heads")};
  return [options](OpContext& context) {
    const AttentionInputs inputs = {.q = context.get_input(0),
                                    .k_transposed = context.get_input(1),
                                    .v = context.get_input(2),
                                    .mask = context.get_optional_input(3),
                                    .token_mask = make_token_mask(context.get_optional_input(4)),
                                    .key_lengths = context.get_optional_input(5),
                                    .query_offset = context.get_optional_input(6),
                                    .bias = context.get_optional_input(7)};
    set_result(context, attention(inputs, options));
  };
}

const Registration kAttention(
    {.name = "Attention",
     .inputs = {"q", "k_transposed", "v", "mask?", "token_mask?", "key_lengths?", "query_offset?",
                "bias?"},
     .attributes = {attribute::optional("q_scale", AttributeType::float32),
                    attribute::optional("k_scale", AttributeType::float32),
                    attribute::float32("scale", 1), attribute::float32("divisor", 1),
                    attribute::float32("softcap", 0), attribute::float32("fill", 0),
                    attribute::boolean("fill_where", false), attribute::boolean("causal", false),
                    attribute::integer("window", -1), attribute::integer("right_window", -1),
                    attribute::integer("kv_heads", 0), attribute::integer("mask_heads", 0),
                    attribute::boolean("zero_filled_weights", false),
                    attribute::boolean("zero_masked_rows", false),
                    attribute::boolean("nan_to_zero", false)},
     .traits = {Trait::compute_bound},
     .rank_rule = RankRule::matmul,
     .min_rank = 1},
    create_attention);

}  // namespace
}  // namespace qops
