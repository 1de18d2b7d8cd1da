#include "ops/layer/post_ops.h"

#include "base/check.h"
#include "kernels/elementwise/convert.h"
#include "ops/arguments.h"
#include "ops/elementwise/add.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

bool reads_residual(PostOpKind kind) {
  return kind == PostOpKind::add || kind == PostOpKind::quantized_add;
}

}  // namespace

bool can_append(DType layer_dtype, std::span<const PostOpKind> existing, PostOpKind next) {
  // A layer has one residual input.
  if (reads_residual(next) && std::ranges::any_of(existing, reads_residual)) return false;
  switch (next) {
    case PostOpKind::clamp:
    case PostOpKind::add:
    case PostOpKind::activation:
      return layer_dtype == DType::float32;
    case PostOpKind::quantized_add:
    case PostOpKind::lookup:
      return is_8bit(layer_dtype);
  }
  return false;
}

PostOp make_activation_post_op(const Unary& function) {
  return {
      .kind = PostOpKind::activation,
      .output_dtype = DType::float32,
      .apply_in_place =
          [function](const Block& block) { get_kernels<UnaryKernels>().apply(block, function); },
      .apply = [function](const Tensor& x, const Tensor&) { return unary(function, x); }};
}

PostOp make_clamp_post_op(const Clamp& clamp) {
  PostOp op = make_activation_post_op({UnaryFunction::clip, clamp.min, clamp.max});
  op.kind = PostOpKind::clamp;
  op.clamp = clamp;
  return op;
}

PostOp make_add_post_op() {
  return {.kind = PostOpKind::add,
          .output_dtype = DType::float32,
          .input_dtype = DType::float32,
          .residual_dtype = DType::float32,
          .apply_in_place =
              [](const Block& block) {
                get_kernels<BinaryKernels>().find_kernel(BinaryOp::add, DType::float32)(block);
              },
          .apply = [](const Tensor& x,
                      const Tensor& residual) { return binary(BinaryOp::add, x, residual); }};
}

PostOp make_quantized_add_post_op(const QParams& a, const QParams& b, const QParams& y,
                                  const Clamp& clamp, bool residual_first) {
  const QuantizedAdd add = {make_qlinear_add_params(a, b, y),
                            make_qlinear_add_format(a.dtype(), b.dtype(), y, clamp),
                            residual_first};
  const auto add_in_place = [add](Block block) {
    if (add.residual_first) std::swap(block.in[0], block.in[1]);
    get_kernels<AddKernels>().add(block, add.params, add.format);
  };
  const auto add_tensors = [=](const Tensor& x, const Tensor& residual) {
    return qlinear_add({residual_first ? residual : x, a}, {residual_first ? x : residual, b}, y,
                       clamp);
  };
  return {.kind = PostOpKind::quantized_add,
          .output_dtype = y.dtype(),
          .input_dtype = (residual_first ? b : a).dtype(),
          .residual_dtype = (residual_first ? a : b).dtype(),
          .apply_in_place = add_in_place,
          .apply = add_tensors,
          .quantized_add = add};
}

PostOp make_lookup_post_op(const Tensor& source) {
  require(is_8bit(source.dtype()) && source.size() == 256,
          "a layer's table must have 256 8-bit entries, not ", source.dtype(), source.shape());
  const Tensor table = clone(source);
  return {.kind = PostOpKind::lookup,
          .output_dtype = table.dtype(),
          .apply_in_place =
              [table](const Block& block) {
                get_kernels<ConvertKernels>().lookup_bytes(block, table.data<uint8_t>());
              },
          .apply = [table](const Tensor& x, const Tensor&) { return lookup(x, table); }};
}

void PostOpList::append(PostOp op) {
  std::vector<PostOpKind> kinds;
  for (const PostOp& existing : ops_) kinds.push_back(existing.kind);
  require(can_append(layer_dtype_, kinds, op.kind) &&
              op.input_dtype.value_or(output_dtype()) == output_dtype(),
          "post_ops[", ops_.size(), "] does not accept the preceding ", output_dtype(),
          " result, or is a second add");
  if (op.residual_dtype) residual_dtype_ = op.residual_dtype;
  ops_.push_back(std::move(op));
}

}  // namespace qops
