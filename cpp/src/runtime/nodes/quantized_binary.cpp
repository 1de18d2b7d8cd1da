// QAdd and QMul.
#include "ops/elementwise/add.h"
#include "qops/elementwise.h"
#include "runtime/operator.h"

namespace qops {
namespace {

template <class Combine>
OperatorFactory make_quantized_binary_factory(Combine combine) {
  return [combine](const Attributes& attributes) -> Operator {
    return [combine, a = attributes.get_qparams("a"), b = attributes.get_qparams("b"),
            y = attributes.get_qparams("y"), clamp = attributes.get_clamp()](OpContext& context) {
      context.set_output(
          combine(QTensor{context.get_input(0), a}, QTensor{context.get_input(1), b}, y, clamp));
    };
  };
}

Tensor add_quantized(const QTensor& a, const QTensor& b, const QParams& y, Clamp clamp) {
  return qlinear_add(a, b, y, clamp);
}

Tensor multiply_quantized(const QTensor& a, const QTensor& b, const QParams& y, Clamp clamp) {
  return mul(a, b, y, {Rounding::half_even, clamp}).data;
}

OpSchema make_quantized_binary_schema(const char* name) {
  return {.name = name,
          .inputs = {"a", "b"},
          .attributes = attribute::qparams("a", true) + attribute::qparams("b", true) +
                        attribute::qparams("y", true) + attribute::clamp(),
          .traits = {Trait::elementwise},
          .rank_rule = RankRule::broadcast};
}

const Registration kQAdd(make_quantized_binary_schema("QAdd"),
                         make_quantized_binary_factory(add_quantized));
const Registration kQMul(make_quantized_binary_schema("QMul"),
                         make_quantized_binary_factory(multiply_quantized));

}  // namespace
}  // namespace qops
