// Nodes that create and read sequences. An ONNX optional is a sequence of at most one element.
#include "base/check.h"
#include "ops/movement/assemble.h"
#include "runtime/integer_inputs.h"
#include "runtime/operator.h"
#include "runtime/sequence.h"

namespace qops {
namespace {

// Splitting an empty or broadcast tensor could otherwise take far more memory than the tensor has.
constexpr int64_t kMaxSplitCount = 1 << 24;

// Input `index` as an offset from the front of the sequence in input 0. `max_position` is
// inclusive.
int64_t read_position(const OpContext& context, int index, int64_t max_position) {
  const int64_t length = context.get_input(0).size();
  if (!context.has_input(index)) {
    require(max_position >= 0, "the sequence is empty");
    return max_position;
  }
  const int64_t position = to_integer(context.get_input(index), "position");
  require(position >= -length && position <= max_position, "position ", position,
          " is out of range for a sequence of length ", length);
  return position < 0 ? position + length : position;
}

void run_sequence_construct(OpContext& context) {
  std::vector<Tensor> elements;
  for (const Tensor* element : context.inputs) {
    if (element) elements.push_back(*element);
  }
  context.set_output(make_sequence(std::move(elements)));
}

const Registration kSequenceConstruct({.name = "SequenceConstruct",
                                       .inputs = {"elements?..."},
                                       .traits = {Trait::stateful}},
                                      run_sequence_construct);

void run_sequence_insert(OpContext& context) {
  const Tensor &sequence = context.get_input(0), &element = context.get_input(1);
  const std::span<const Tensor> elements = get_sequence_elements(sequence);
  const int64_t position = read_position(context, 2, sequence.size());
  if (position == sequence.size()) return context.set_output(append_to_sequence(sequence, element));
  std::vector<Tensor> result(elements.begin(), elements.end());
  result.insert(result.begin() + position, element);
  context.set_output(make_sequence(std::move(result)));
}

const Registration kSequenceInsert({.name = "SequenceInsert",
                                    .inputs = {"sequence", "element", "position?"},
                                    .traits = {Trait::stateful}},
                                   run_sequence_insert);

void run_sequence_erase(OpContext& context) {
  const std::span<const Tensor> elements = get_sequence_elements(context.get_input(0));
  std::vector<Tensor> result(elements.begin(), elements.end());
  result.erase(result.begin() + read_position(context, 1, std::ssize(elements) - 1));
  context.set_output(make_sequence(std::move(result)));
}

const Registration kSequenceErase({.name = "SequenceErase",
                                   .inputs = {"sequence", "position?"},
                                   .traits = {Trait::stateful}},
                                  run_sequence_erase);

void run_sequence_at(OpContext& context) {
  const std::span<const Tensor> elements = get_sequence_elements(context.get_input(0));
  context.set_output(elements[read_position(context, 1, std::ssize(elements) - 1)]);
}

const Registration kSequenceAt({.name = "SequenceAt", .inputs = {"sequence", "position"}},
                               run_sequence_at);

void run_sequence_length(OpContext& context) {
  const int64_t length = std::ssize(get_sequence_elements(context.get_input(0)));
  context.set_output(Tensor::scalar(length));
}

const Registration kSequenceLength({.name = "SequenceLength",
                                    .inputs = {"sequence"},
                                    .rank_rule = RankRule::scalar},
                                   run_sequence_length);

// `split` is undefined for parts of size 1, a scalar for equal parts, or a list of sizes.
std::vector<int64_t> get_part_sizes(const Tensor& split, int64_t extent) {
  if (split.rank() > 0) {
    const std::vector<int64_t> sizes = to_integers(split, "split");
    int64_t total = 0;
    for (int64_t size : sizes) {
      require(size >= 0, "split has the negative size ", size);
      total = add_sizes(total, size);
    }
    require(total == extent, "the sizes in split add up to ", total, ", not ", extent);
    return sizes;
  }
  const int64_t size = split ? to_integer(split, "split") : 1;
  require(size > 0, "split must be positive, not ", size);
  require(extent / size <= kMaxSplitCount, "the split gives ", extent / size,
          " parts; the limit is ", kMaxSplitCount);
  std::vector<int64_t> sizes(extent / size, size);
  if (extent % size) sizes.push_back(extent % size);
  return sizes;
}

Operator create_split_to_sequence(const Attributes& attributes) {
  return [signed_axis = attributes.get_integer("axis"),
          keeps_axis = attributes.get_boolean("keepdims")](OpContext& context) {
    const Tensor &x = context.get_input(0), &split = context.get_optional_input(1);
    const int axis = normalize_axis(signed_axis, x.rank());
    std::vector<Tensor> parts;
    int64_t start = 0;
    for (int64_t size : get_part_sizes(split, x.dim(axis))) {
      parts.push_back(split || keeps_axis ? x.sliced(axis, start, size) : x.selected(axis, start));
      start += size;
    }
    context.set_output(make_sequence(std::move(parts)));
  };
}

const Registration kSplitToSequence({.name = "SplitToSequence",
                                     .inputs = {"x", "split?"},
                                     .attributes = {attribute::integer("axis", 0),
                                                    attribute::boolean("keepdims", true)},
                                     .traits = {Trait::stateful}},
                                    create_split_to_sequence);

Operator create_concat_from_sequence(const Attributes& attributes) {
  return [axis = attributes.get_integer("axis"),
          adds_axis = attributes.get_boolean("new_axis")](OpContext& context) {
    const std::span<const Tensor> elements = get_sequence_elements(context.get_input(0));
    require(!elements.empty(), "the sequence is empty");
    std::vector<Tensor> parts(elements.begin(), elements.end());
    std::vector<const Tensor*> part_pointers;
    for (Tensor& part : parts) {
      if (adds_axis) part = part.unsqueezed(normalize_axis(axis, part.rank() + 1));
      part_pointers.push_back(&part);
    }
    context.set_output(concat(part_pointers, axis));
  };
}

const Registration kConcatFromSequence({.name = "ConcatFromSequence",
                                        .inputs = {"sequence"},
                                        .attributes = {attribute::required("axis",
                                                                           AttributeType::integer),
                                                       attribute::boolean("new_axis", false)},
                                        .min_rank = 1},
                                       create_concat_from_sequence);

}  // namespace
}  // namespace qops
