// Executable's constructor: validation, slot assignment and weight packing.
#include <algorithm>
#include <unordered_map>

#include "base/check.h"
#include "base/float_mode.h"
#include "ops/movement/copy.h"
#include "runtime/executable.h"

namespace qops {
namespace {

// Smaller constants are copied, which aligns them and releases the buffer that they may view.
constexpr int64_t kMinSharedConstantBytes = 64 << 10;

std::atomic<uint64_t> next_node_id = 0;

template <class Visit>
void for_each_read_id(const StepDefinition& step, const Visit& visit) {
  for (int id : step.input_ids) {
    if (id != kOmittedValue) visit(id);
  }
  for (const auto& [name, id] : step.dynamic_attributes) visit(id);
}

// Assigns each value of one program a constant index or a slot, and reuses dead values' slots.
template <class ValueLocation>
class SlotAllocator {
 public:
  explicit SlotAllocator(const ProgramDefinition& definition) {
    for (const StepDefinition& step : definition.steps) {
      for_each_read_id(step, [&](int id) { ++remaining_uses_[id]; });
    }
    for (int id : definition.output_ids) ++remaining_uses_[id];
  }

  int slot_count() const { return slot_count_; }

  void define_value(int id, ValueLocation location) {
    require(id >= 0, "value id ", id, " is negative");
    require(locations_.emplace(id, location).second, "value ", id, " is defined twice");
  }

  int allocate_slot(int id) {
    if (free_slots_.empty()) free_slots_.push_back(slot_count_++);
    const int slot = free_slots_.back();
    free_slots_.pop_back();
    define_value(id, {ValueLocation::slot, slot});
    return slot;
  }

  ValueLocation get_location(int id) const {
    const auto entry = locations_.find(id);
    require(entry != locations_.end(), "value ", id, " is used before it is defined");
    return entry->second;
  }

  // Returns the slots whose values are dead after `step`, and frees them.
  std::vector<int> release_slots(const StepDefinition& step) {
    std::vector<int> slots;
    const auto release = [&](int id) {
      const ValueLocation location = get_location(id);
      if (location.kind == ValueLocation::slot) slots.push_back(location.index);
    };
    for_each_read_id(step, [&](int id) {
      if (--remaining_uses_[id] == 0) release(id);
    });
    for (int id : step.output_ids) {
      if (id != kOmittedValue && remaining_uses_[id] == 0) release(id);
    }
    free_slots_.insert(free_slots_.end(), slots.begin(), slots.end());
    return slots;
  }

 private:
  std::unordered_map<int, ValueLocation> locations_;
  std::unordered_map<int, int> remaining_uses_;
  std::vector<int> free_slots_;
  int slot_count_ = 0;
};

}  // namespace

// Holds what a program and its subprograms share while they are prepared.
class Executable::Builder {
 public:
  void build_root(Executable& executable, ProgramDefinition& definition) {
    build_program(executable, definition);
    executable.weight_bytes_ = weight_bytes_;
    executable.total_step_count_ = step_count_;
    // The temporaries of packing are dead now.
    if (weight_arena_) weight_arena_->release_free_pages();
    if (error_messages_.size() == 1) std::rethrow_exception(last_error_);
    std::string message;
    for (const std::string& line : error_messages_) message += (message.empty() ? "" : "\n") + line;
    require(error_messages_.empty(), message);
  }

 private:
  void build_program(Executable& executable, ProgramDefinition& definition) {
    SlotAllocator<ValueLocation> slots(definition);
    for (int id : definition.input_ids) slots.allocate_slot(id);
    executable.input_count_ = slots.slot_count();
    for (auto& [id, value] : definition.constants) {
      slots.define_value(id, {ValueLocation::constant, int(executable.constants_.size())});
      executable.constants_.push_back(store_constant(std::move(value)));
    }
    std::unordered_map<int, int> step_indices;
    for (StepDefinition& source : definition.steps) {
      const OpSchema& schema = source.attributes.schema();
      Step step = {.static_attributes = Attributes(schema), .name = source.name};
      step.node_id = next_node_id++;
      step.profile_index = step_count_++;
      for (int id : source.input_ids) {
        step.inputs.push_back(id == kOmittedValue ? ValueLocation() : slots.get_location(id));
      }
      for (const auto& [name, id] : source.dynamic_attributes) {
        step.dynamic_attributes.emplace_back(name, slots.get_location(id));
      }
      for (int id : source.output_ids) {
        step.output_slots.push_back(id == kOmittedValue ? -1 : slots.allocate_slot(id));
        step_indices[id] = int(executable.steps_.size());
      }
      step.released_slots = slots.release_slots(source);
      try {
        prepare_step(step, std::move(source));
      } catch (const std::invalid_argument& error) {
        error_messages_.push_back(error.what());
        last_error_ = std::current_exception();
      }
      executable.steps_.push_back(std::move(step));
    }
    for (int id : definition.output_ids) {
      executable.outputs_.push_back(
          {slots.get_location(id), step_indices.contains(id) ? step_indices[id] : -1});
      if (step_indices.contains(id)) executable.steps_[step_indices[id]].computes_output = true;
    }
    executable.slot_count_ = slots.slot_count();
  }

  void prepare_step(Step& step, StepDefinition source) try {
    validate_step(source);
    Attributes& attributes = source.attributes;
    attributes.for_each_value([&](Attributes::Value& value) {
      if (const auto* definition = std::get_if<std::shared_ptr<ProgramDefinition>>(&value)) {
        const std::shared_ptr<Executable> subprogram(new Executable);
        build_program(*subprogram, **definition);
        value = std::shared_ptr<const Executable>(subprogram);
      }
    });
    if (!step.dynamic_attributes.empty()) {
      attributes.for_each<Tensor>([&](Tensor& x) { x = store_constant(std::move(x)); });
      step.static_attributes = std::move(attributes);
      return;
    }
    attributes.for_each<Tensor>([&](const Tensor& x) { count_weight(x); });
    attributes.set_weight_cache(&weight_cache_);
    const Arena::Scope scope(weight_arena_.get());
    step.prepared = create_operator(attributes);
  } catch (const std::exception&) {
    rethrow_with_node_name(step.static_attributes.schema(), step.name);
  }

  Tensor store_constant(Tensor value) {
    count_weight(value);
    if (value.size() * value.item_size() >= kMinSharedConstantBytes) return value;
    const Arena::Scope scope(weight_arena_.get());
    return clone(value);
  }

  void count_weight(const Tensor& x) {
    weight_bytes_ += count_arena_bytes(x);
    if (!weight_arena_ && weight_bytes_ >= kMinArenaBytes) weight_arena_ = Arena::create();
  }

  WeightCache weight_cache_;
  // Its blocks keep it alive.
  std::shared_ptr<Arena> weight_arena_;
  int64_t weight_bytes_ = 0;
  int step_count_ = 0;
  std::vector<std::string> error_messages_;
  std::exception_ptr last_error_;
};

Executable::Executable(ProgramDefinition definition) {
  const StandardFloatMode float_mode;
  Builder().build_root(*this, definition);
  arena_pool_.emplace();
}

}  // namespace qops
