#include "runtime/block_weights.h"

namespace qops {

AttributeSchemas make_block_attributes() {
  return {attribute::optional("block_scales", AttributeType::tensor),
          attribute::optional("block_zero_points", AttributeType::tensor),
          attribute::optional("depth", AttributeType::integer), attribute::integer("bits", 4),
          attribute::integer("block_size", 32)};
}

std::shared_ptr<const BlockMatrix> read_block_matrix(const Attributes& attributes) {
  const BlockQTensor weight = {attributes.get_tensor("weight"),
                               attributes.get_tensor("block_scales"),
                               attributes.get_optional_tensor("block_zero_points"),
                               attributes.get_integer("depth"),
                               attributes.get_integer("bits"),
                               attributes.get_integer("block_size")};
  // Like the weight, its parameters are identified by their memory and layout.
  std::string key = to_string(Dims{weight.column_count, weight.bits, weight.block_size});
  for (const Tensor* parameter : {&weight.scales, &weight.zero_points}) {
    key += std::to_string(reinterpret_cast<uintptr_t>(parameter->data())) +
           to_string(parameter->dtype()) + to_string(parameter->shape()) +
           to_string(parameter->strides());
  }
  return attributes.get_packed<BlockMatrix>(
      "weight", key, [&] { return std::make_shared<const BlockMatrix>(weight); });
}

}  // namespace qops
