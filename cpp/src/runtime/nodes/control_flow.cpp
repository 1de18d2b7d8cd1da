// If and Loop, which run subprograms, and Fail, which replaces an invalid subprogram.
#include <limits>

#include "base/check.h"
#include "ops/movement/copy.h"
#include "runtime/executable.h"
#include "runtime/integer_inputs.h"

namespace qops {
namespace {

bool read_condition(const Tensor& condition) {
  require_dtype(condition, DType::boolean, "the condition");
  require(condition.size() == 1, "the condition must have one element, not shape ",
          condition.shape());
  return *condition.data<bool>();
}

void append_inputs(std::vector<Tensor>& values, const OpContext& context, int first, int count) {
  for (int i = first; i < first + count; ++i) {
    require(context.has_input(i), "input ", i, " is missing");
    values.push_back(context.get_input(i));
  }
}

// The inputs after the condition are those of `then_branch`, and then those of `else_branch`.
Operator create_if(const Attributes& attributes) {
  return [then_branch = attributes.get_subprogram("then_branch"),
          else_branch = attributes.get_subprogram("else_branch")](OpContext& context) {
    const bool condition = read_condition(context.get_input(0));
    const Executable& branch = condition ? *then_branch : *else_branch;
    std::vector<Tensor> values;
    append_inputs(values, context, 1 + (condition ? 0 : then_branch->input_count()),
                  branch.input_count());
    values = branch.run_nested(std::move(values), context.execution);
    for (int i = 0; i < std::ssize(values); ++i) context.set_output(std::move(values[i]), i);
  };
}

const Registration kIf(
    {.name = "If",
     .inputs = {"condition", "captured?..."},
     .attributes = {attribute::required("then_branch", AttributeType::subprogram),
                    attribute::required("else_branch", AttributeType::subprogram),
                    attribute::integer_list("output_ranks")},
     .traits = {Trait::compute_bound, Trait::stateful},
     .rank_rule = RankRule::declared,
     .max_output_count = kVariadicOutputs},
    create_if);

// The axis that a scan input is sliced along or a scan output is stacked along.
struct ScanAxis {
  int64_t axis;
  bool is_reversed;
};

std::vector<ScanAxis> read_scan_axes(const Attributes& attributes, const std::string& prefix) {
  const std::vector<int64_t> axes = attributes.get_integers(prefix + "_axes"),
                             directions = attributes.get_integers(prefix + "_directions");
  require(axes.size() == directions.size(), prefix, "_axes has ", axes.size(), " entries, but ",
          prefix, "_directions has ", directions.size());
  std::vector<ScanAxis> scan_axes;
  for (size_t i = 0; i < axes.size(); ++i) scan_axes.push_back({axes[i], directions[i] != 0});
  return scan_axes;
}

// Stacks one value per iteration, in amortized constant time per element.
class ScanOutput {
 public:
  // `max_count` is the greatest number of values that can follow, this one included.
  void append(const Tensor& value, int64_t max_count) {
    if (!buffer_ || count_ == buffer_.dim(0)) {
      grow_buffer(buffer_ ? buffer_.selected(0, 0) : value, std::min(max_count, count_ + 1));
    }
    const Tensor destination = buffer_.selected(0, count_);
    require_dtype(value, buffer_.dtype(), "a scan output");
    require(value.shape() == destination.shape(), "a scan output has shape ", value.shape(),
            " in iteration ", count_, ", but ", destination.shape(), " in iteration 0");
    copy(destination, value);
    ++count_;
  }

  // Requires at least one appended value.
  Tensor get_result(const ScanAxis& scan_axis) const {
    const int axis = normalize_axis(scan_axis.axis, buffer_.rank(), "scan output axis");
    Tensor result = scan_axis.is_reversed ? buffer_.sliced(0, count_ - 1, count_, -1)
                                          : buffer_.sliced(0, 0, count_);
    for (int i = 0; i < axis; ++i) result = result.swapped(i, i + 1);
    return result;
  }

 private:
  void grow_buffer(const Tensor& value, int64_t added_count) {
    Dims shape = value.shape();
    shape.insert(0, count_ + added_count);
    const Tensor new_buffer = Tensor::empty(value.dtype(), shape);
    if (buffer_) copy(new_buffer.sliced(0, 0, count_), buffer_);
    buffer_ = new_buffer;
  }

  Tensor buffer_;
  int64_t count_ = 0;
};

// ONNX's Loop and Scan in one node.
//
//   node inputs   trip_count?, condition, carried..., scan inputs..., empty results..., captured...
//   body inputs   iteration, condition, carried..., slices of the scan inputs..., captured...
//   body outputs  condition, carried..., scan outputs...
//   node outputs  carried..., stacked scan outputs...
//
// An empty result is a scan output's value if no iteration runs. The scan inputs must have equal
// lengths, which bound the trip count. The iteration number has `iteration_rank` axes of extent 1.
class Loop {
 public:
  explicit Loop(const Attributes& attributes)
      : body_(attributes.get_subprogram("body")),
        input_axes_(read_scan_axes(attributes, "scan_input")),
        output_axes_(read_scan_axes(attributes, "scan_output")),
        iteration_shape_(attributes.get_integer("iteration_rank") ? Dims{1} : Dims{}),
        carried_count_(body_->output_count() - 1 - int(output_axes_.size())),
        captured_count_(body_->input_count() - 2 - carried_count_ - int(input_axes_.size())) {
    require(carried_count_ >= 0 && captured_count_ >= 0, "the body's ", body_->input_count(),
            " inputs and ", body_->output_count(), " outputs are too few for ", input_axes_.size(),
            " scan inputs and ", output_axes_.size(), " scan outputs");
  }

  void operator()(OpContext& context) const {
    const int first_scan_input = 2 + carried_count_;
    const int first_empty_result = first_scan_input + int(input_axes_.size());
    const int first_captured = first_empty_result + int(output_axes_.size());
    // `state` starts with the condition and the carried values, as the body's outputs do.
    std::vector<Tensor> state, scan_inputs, empty_results;
    append_inputs(state, context, 1, 1 + carried_count_);
    append_inputs(scan_inputs, context, first_scan_input, int(input_axes_.size()));
    append_inputs(empty_results, context, first_empty_result, int(output_axes_.size()));
    const int64_t trip_count = get_trip_count(context.get_optional_input(0), scan_inputs);

    std::vector<ScanOutput> scan_outputs(output_axes_.size());
    int64_t iteration = 0;
    for (; iteration < trip_count && read_condition(state[0]); ++iteration) {
      std::vector<Tensor> arguments;
      arguments.reserve(body_->input_count());
      *arguments.emplace_back(Tensor::empty(DType::int64, iteration_shape_)).data<int64_t>() =
          iteration;
      for (int i = 0; i <= carried_count_; ++i) arguments.push_back(std::move(state[i]));
      for (size_t i = 0; i < scan_inputs.size(); ++i) {
        const auto [axis, is_reversed] = input_axes_[i];
        arguments.push_back(scan_inputs[i].selected(
            int(axis), is_reversed ? scan_inputs[i].dim(int(axis)) - 1 - iteration : iteration));
      }
      append_inputs(arguments, context, first_captured, captured_count_);
      state = body_->run_nested(std::move(arguments), context.execution);
      for (size_t i = 0; i < scan_outputs.size(); ++i) {
        scan_outputs[i].append(std::exchange(state[1 + carried_count_ + i], {}),
                               trip_count - iteration);
      }
      context.execution.poll();
    }

    for (int i = 0; i < carried_count_; ++i) context.set_output(std::move(state[1 + i]), i);
    for (int i = 0; i < std::ssize(scan_outputs); ++i) {
      context.set_output(iteration ? scan_outputs[i].get_result(output_axes_[i]) : empty_results[i],
                         carried_count_ + i);
    }
  }

 private:
  int64_t get_trip_count(const Tensor& limit, const std::vector<Tensor>& scan_inputs) const {
    int64_t length = std::numeric_limits<int64_t>::max();
    for (size_t i = 0; i < scan_inputs.size(); ++i) {
      const Tensor& x = scan_inputs[i];
      const int64_t extent =
          x.dim(normalize_axis(input_axes_[i].axis, x.rank(), "scan input axis"));
      require(i == 0 || extent == length, "scan input ", i, " has length ", extent,
              ", but scan input 0 has length ", length);
      length = extent;
    }
    return limit ? std::min(length, to_integer(limit, "the trip count")) : length;
  }

  std::shared_ptr<const Executable> body_;
  std::vector<ScanAxis> input_axes_, output_axes_;
  Dims iteration_shape_;
  int carried_count_, captured_count_;
};

const Registration kLoop({.name = "Loop",
                          .inputs = {"trip_count?", "condition", "values?..."},
                          .attributes = {attribute::required("body", AttributeType::subprogram),
                                         attribute::integer("iteration_rank", 0),
                                         attribute::integer_list("scan_input_axes"),
                                         attribute::integer_list("scan_input_directions"),
                                         attribute::integer_list("scan_output_axes"),
                                         attribute::integer_list("scan_output_directions"),
                                         attribute::integer_list("output_ranks")},
                          .traits = {Trait::compute_bound, Trait::stateful},
                          .rank_rule = RankRule::declared,
                          .max_output_count = kVariadicOutputs},
                         OperatorFactory([](const Attributes& attributes) -> Operator {
                           return Loop(attributes);
                         }));

Operator create_fail(const Attributes& attributes) {
  return [message = attributes.get_string("message")](OpContext&) { fail(message); };
}

const Registration kFail({.name = "Fail",
                          .attributes = {attribute::required("message", AttributeType::string)},
                          .traits = {Trait::stateful},
                          .max_output_count = kVariadicOutputs},
                         create_fail);

}  // namespace
}  // namespace qops
