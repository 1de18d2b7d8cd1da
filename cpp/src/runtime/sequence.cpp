#include "runtime/sequence.h"

#include "base/check.h"

namespace qops {
namespace {

// The deleter of a handle's owner, so that std::get_deleter both identifies a handle and finds its
// elements. Handles that share the storage are prefixes of `elements`.
struct SequenceStorage {
  std::vector<Tensor> elements;

  void operator()(const void*) const {}
};

constexpr uint8_t kHandleData = 0;

Tensor make_handle(std::shared_ptr<const void> owner, int64_t length) {
  return Tensor(&kHandleData, DType::uint8, {length}, {0}, std::move(owner));
}

std::vector<Tensor>& get_storage(const Tensor& sequence) {
  SequenceStorage* storage = std::get_deleter<SequenceStorage>(sequence.owner());
  require<TypeError>(storage && sequence.size() <= std::ssize(storage->elements),
                     "the input must be a sequence, not a tensor");
  return storage->elements;
}

}  // namespace

Tensor make_sequence(std::vector<Tensor> elements) {
  const int64_t length = std::ssize(elements);
  return make_handle({&kHandleData, SequenceStorage{std::move(elements)}}, length);
}

std::span<const Tensor> get_sequence_elements(const Tensor& sequence) {
  return std::span(get_storage(sequence)).first(sequence.size());
}

Tensor append_to_sequence(const Tensor& sequence, Tensor element) {
  std::vector<Tensor>& storage = get_storage(sequence);
  if (sequence.size() < std::ssize(storage)) {
    const Tensor prefix = make_sequence({storage.begin(), storage.begin() + sequence.size()});
    return append_to_sequence(prefix, std::move(element));
  }
  storage.push_back(std::move(element));
  return make_handle(sequence.owner(), sequence.size() + 1);
}

}  // namespace qops
