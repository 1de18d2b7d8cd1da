#include "runtime/executable.h"

#include "base/check.h"
#include "base/float_mode.h"
#include "base/thread_count.h"
#include "ops/arguments.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

const Tensor* find_bound_output(const RunOptions& options, size_t position) {
  const std::vector<Tensor>& bound_outputs = options.bound_outputs;
  return position < bound_outputs.size() && bound_outputs[position] ? &bound_outputs[position]
                                                                    : nullptr;
}

// Copies each result that is in `arena`, or is a view that `options` disallows, and then fills the
// bound outputs.
void detach_results(std::vector<Tensor>& results, const Arena* arena, const RunOptions& options) {
  for (size_t i = 0; i < results.size(); ++i) {
    Tensor& result = results[i];
    const bool is_in_arena = arena && arena->contains(result.owner().get());
    if (const Tensor* destination = find_bound_output(options, i)) {
      validate_output(*destination, result.dtype(), result.shape(), {});
      // A view of an input may overlap any destination.
      if (!is_in_arena) result = clone(result);
    } else if (is_in_arena || (!options.allows_views &&
                               (result.owner().use_count() != 1 || !result.is_contiguous()))) {
      result = clone(result);
    }
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (const Tensor* destination = find_bound_output(options, i)) {
      copy(*destination, results[i]);
      results[i] = *destination;
    }
  }
}

}  // namespace

// The values of one run of one program.
class Executable::Frame {
 public:
  Frame(const Executable& executable, std::vector<Tensor> inputs, ExecutionContext& context)
      : executable_(executable), context_(context), slots_(std::move(inputs)) {
    require(std::ssize(slots_) == executable.input_count_, slots_.size(), " arrays were given for ",
            executable.input_count_, " inputs");
    slots_.resize(executable.slot_count_);
  }

  const Tensor* find_value(ValueLocation location) const {
    if (location.kind == ValueLocation::omitted) return nullptr;
    return &(location.kind == ValueLocation::slot ? slots_
                                                  : executable_.constants_)[location.index];
  }

  // The step allocates from `arena`, or from the heap if that is null.
  void run_step(const Step& step, Arena* arena) {
    if (!context_.is_profiling()) return static_cast<void>(call_operator(step, arena));
    context_.profile_step(step.profile_index, [&] {
      const OpContext op_context = call_operator(step, arena);
      return StepProfile{.kernel = op_context.kernel && *op_context.kernel
                                       ? op_context.kernel
                                       : step.static_attributes.schema().name,
                         .multiply_adds = op_context.multiply_adds};
    });
  }

 private:
  OpContext call_operator(const Step& step, Arena* arena) {
    inputs_.clear();
    outputs_.clear();
    for (ValueLocation location : step.inputs) inputs_.push_back(find_value(location));
    for (int slot : step.output_slots) outputs_.push_back(slot < 0 ? nullptr : &slots_[slot]);
    OpContext op_context = {inputs_, outputs_, context_, step.node_id};
    try {
      const Arena::Scope scope(arena);
      if (step.prepared) {
        step.prepared(op_context);
      } else {
        Attributes attributes = step.static_attributes;
        for (const auto& [name, location] : step.dynamic_attributes) {
          attributes.set(name, *find_value(location));
        }
        create_operator(attributes)(op_context);
      }
      for (size_t i = 0; i < outputs_.size(); ++i) {
        require(!outputs_[i] || *outputs_[i], "output ", i, " was requested, but not produced");
      }
    } catch (const std::exception&) {
      rethrow_with_node_name(step.static_attributes.schema(), step.name);
    }
    for (int slot : step.released_slots) slots_[slot] = Tensor();
    context_.poll();
    return op_context;
  }

  const Executable& executable_;
  ExecutionContext& context_;
  std::vector<Tensor> slots_;
  std::vector<const Tensor*> inputs_;
  std::vector<Tensor*> outputs_;
};

std::vector<Tensor> Executable::run(std::vector<Tensor> inputs, std::span<const int> output_indices,
                                    const RunOptions& options) const {
  const StandardFloatMode float_mode;
  int64_t total_bytes = weight_bytes_;
  for (const Tensor& input : inputs) total_bytes += count_arena_bytes(input);
  // A step whose result the caller keeps allocates from the heap, which saves a copy.
  std::vector<bool> uses_heap(steps_.size());
  for (size_t i = 0; i < output_indices.size(); ++i) {
    const int index = output_indices[i];
    require(index >= 0 && index < output_count(), "output index ", index, " is out of range for ",
            output_count(), " outputs");
    const int step_index = outputs_[index].step_index;
    if (step_index >= 0 && !find_bound_output(options, i)) uses_heap[step_index] = true;
  }

  const ThreadLimit thread_limit(options.thread_count);
  const AllocationLimit allocation_limit(options.max_allocation_bytes);
  const ArenaPool::Lease lease(total_bytes >= kMinArenaBytes ? &*arena_pool_ : nullptr);
  if (options.profile) options.profile->assign(total_step_count_, {});
  ExecutionContext context(options, lease.get_arena());
  context.poll();
  std::vector<Tensor> results;
  {
    Frame frame(*this, std::move(inputs), context);
    for (size_t i = 0; i < steps_.size(); ++i) {
      frame.run_step(steps_[i], uses_heap[i] ? nullptr : context.arena());
    }
    for (int index : output_indices) results.push_back(*frame.find_value(outputs_[index].location));
  }
  detach_results(results, context.arena(), options);
  return results;
}

std::vector<Tensor> Executable::run_nested(std::vector<Tensor> inputs,
                                           ExecutionContext& context) const {
  Frame frame(*this, std::move(inputs), context);
  Arena* const output_arena = Arena::get_current();
  for (const Step& step : steps_) {
    frame.run_step(step, step.computes_output ? output_arena : context.arena());
  }
  std::vector<Tensor> results;
  results.reserve(outputs_.size());
  for (const Output& output : outputs_) results.push_back(*frame.find_value(output.location));
  return results;
}

}  // namespace qops
