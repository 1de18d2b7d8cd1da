// Nodes that combine the bits of two integers.
#include "base/check.h"
#include "ops/elementwise/elementwise.h"
#include "runtime/operator.h"

namespace qops {
namespace {

[[maybe_unused]] const bool kAreBitwiseNodesRegistered = [] {
  constexpr std::pair<const char*, BinaryOp> kNodes[] = {{"BitwiseAnd", BinaryOp::bitwise_and},
                                                         {"BitwiseOr", BinaryOp::bitwise_or},
                                                         {"BitwiseXor", BinaryOp::bitwise_xor},
                                                         {"ShiftLeft", BinaryOp::shift_left},
                                                         {"ShiftRight", BinaryOp::shift_right}};
  for (const auto& node : kNodes) {
    const Operator run = [op = node.second](OpContext& context) {
      const Tensor& a = context.get_input(0);
      require<TypeError>(!is_floating_point(a.dtype()), "a must hold integers, not ", a.dtype());
      context.set_output(binary(op, a, context.get_input(1)));
    };
    const Registration registration({.name = node.first,
                                     .inputs = {"a", "b"},
                                     .traits = {Trait::elementwise},
                                     .rank_rule = RankRule::broadcast},
                                    run);
  }
  return true;
}();

}  // namespace
}  // namespace qops
