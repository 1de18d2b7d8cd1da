// Elementwise operators that a layer applies to its result while that is in registers or in cache.
// The result is bit-identical to that of the separate operators in the same order.
//
//   PostOpKind  the category of a post-op, which can_append() checks
//   PostOp      one operator, which works in place and preserves the element size
//   PostOpList  the post-ops of one layer, in order
//
// A new post-op needs a kind, its case in can_append(), and a make_*_post_op function.
#pragma once

#include <functional>
#include <span>

#include "kernels/elementwise/add.h"
#include "kernels/elementwise/unary.h"

namespace qops {

enum class PostOpKind { clamp, add, quantized_add, lookup, activation };

// Whether `next` may follow `existing` on a layer whose own result has `layer_dtype`.
bool can_append(DType layer_dtype, std::span<const PostOpKind> existing, PostOpKind next);

struct QuantizedAdd {
  AddParams params;
  BinaryFormat format;
  // Whether the residual is the operand a.
  bool residual_first;
};

struct PostOp {
  PostOpKind kind;

  DType output_dtype;
  // Set for an add only.
  std::optional<DType> input_dtype = {}, residual_dtype = {};
  // in[0] is the same memory as out, and in[1] is the residual.
  std::function<void(const Block&)> apply_in_place = {};
  // The separate operator, which also broadcasts.
  std::function<Tensor(const Tensor& x, const Tensor& residual)> apply = {};
  // The parameters of the kinds that an epilogue can compute in registers.
  Clamp clamp = {};
  QuantizedAdd quantized_add = {};
};

PostOp make_clamp_post_op(const Clamp& clamp);
PostOp make_add_post_op();
// Computes qlinear_add(a, b, y, clamp). The residual is a if `residual_first`, and b otherwise.
PostOp make_quantized_add_post_op(const QParams& a, const QParams& b, const QParams& y,
                                  const Clamp& clamp, bool residual_first);
// `table` has 256 8-bit entries, indexed by the raw byte.
PostOp make_lookup_post_op(const Tensor& table);
PostOp make_activation_post_op(const Unary& function);

class PostOpList {
 public:
  explicit PostOpList(DType layer_dtype) : layer_dtype_(layer_dtype) {}

  // Throws std::invalid_argument unless can_append() allows `op`.
  void append(PostOp op);

  std::span<const PostOp> ops() const { return ops_; }
  DType output_dtype() const { return ops_.empty() ? layer_dtype_ : ops_.back().output_dtype; }
  // Empty if no post-op reads a residual.
  std::optional<DType> residual_dtype() const { return residual_dtype_; }

 private:
  DType layer_dtype_;
  std::optional<DType> residual_dtype_;
  std::vector<PostOp> ops_;
};

}  // namespace qops
