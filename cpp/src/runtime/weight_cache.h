// Packed weights that the nodes of one Executable, subprograms included, share.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <typeindex>
#include <vector>

#include "qops/tensor.h"

namespace qops {

// Identifies a weight by its memory and layout, so no weight is hashed. This is sound because every
// weight is alive when the Executable's construction starts, and the cache does not outlive that.
class WeightCache {
 public:
  // Returns pack(), a std::shared_ptr<const Packed>, or its result from an earlier call with the
  // same `weight` and `variant`. `variant` encodes every other parameter that the result depends
  // on.
  template <class Packed, class Pack>
  std::shared_ptr<const Packed> get_or_pack(const Tensor& weight, const std::string& variant,
                                            const Pack& pack) {
    std::vector<int64_t> layout(weight.shape().begin(), weight.shape().end());
    layout.insert(layout.end(), weight.strides().begin(), weight.strides().end());
    std::shared_ptr<const void>& entry =
        entries_[{weight.data(), weight.dtype(), layout, typeid(Packed), variant}];
    if (!entry) entry = pack();
    return std::static_pointer_cast<const Packed>(entry);
  }

 private:
  using Key = std::tuple<const void*, DType, std::vector<int64_t>, std::type_index, std::string>;

  std::map<Key, std::shared_ptr<const void>> entries_;
};

}  // namespace qops
