// Nodes that draw random numbers. The nth execution of a node under one ExecutionState reads stream
// n of its `seed`, so the iterations of a loop differ, and runs without a state repeat.
#include "ops/random/random.h"

#include "runtime/execution_context.h"
#include "runtime/integer_inputs.h"
#include "runtime/operator.h"

namespace qops {
namespace {

RandomStream acquire_next_stream(OpContext& context, uint64_t seed) {
  return {seed, context.execution.state().get_or_create<uint64_t>(context.node_id)++};
}

Operator create_float_sampler(const Attributes& attributes, const Distribution& distribution) {
  return [distribution, seed = attributes.get_integer("seed")](OpContext& context) {
    const Dims shape = to_dims(context.get_input(0), "shape");
    context.set_output(sample_floats(shape, distribution, acquire_next_stream(context, seed)));
  };
}

OpSchema make_sampler_schema(const char* name, const char* offset_name, const char* scale_name) {
  return {.name = name,
          .inputs = {"shape"},
          .attributes = {attribute::integer("seed", 0), attribute::float32(offset_name, 0),
                         attribute::float32(scale_name, 1)},
          .traits = {Trait::stateful},
          .rank_rule = RankRule::shape_input};
}

Operator create_random_uniform(const Attributes& attributes) {
  const float low = attributes.get_float("low"), high = attributes.get_float("high");
  return create_float_sampler(attributes, make_uniform_distribution(low, high));
}

const Registration kRandomUniform(make_sampler_schema("RandomUniform", "low", "high"),
                                  create_random_uniform);

Operator create_random_normal(const Attributes& attributes) {
  const float mean = attributes.get_float("mean"), scale = attributes.get_float("scale");
  return create_float_sampler(attributes, make_normal_distribution(mean, scale));
}

const Registration kRandomNormal(make_sampler_schema("RandomNormal", "mean", "scale"),
                                 create_random_normal);

Operator create_multinomial(const Attributes& attributes) {
  return [seed = attributes.get_integer("seed"),
          sample_count = attributes.get_integer("sample_size")](OpContext& context) {
    context.set_output(
        sample_classes(context.get_input(0), sample_count, acquire_next_stream(context, seed)));
  };
}

const Registration kMultinomial({.name = "Multinomial",
                                 .inputs = {"logits"},
                                 .attributes = {attribute::integer("seed", 0),
                                                attribute::integer("sample_size", 1)},
                                 .traits = {Trait::stateful},
                                 .rank_rule = RankRule::matrix},
                                create_multinomial);

}  // namespace
}  // namespace qops
